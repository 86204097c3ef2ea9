import subprocess
import sys

import numpy as np
import pytest
import torch
from accelerate import dispatch_model
from torch._lazy import ts_backend
from torchao.quantization import Int8WeightOnlyConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, TorchAoConfig

from skelter.engine.backends.base import ModelDims
from skelter.engine.backends.hf.definition import kv_of_one_token
from skelter.engine.checkpoint import Checkpoint
from skelter.engine.config import EngineConfig
from skelter.engine.loading.kv_budget import bytes_per_token
from skelter.engine.loading.loader import assemble, load_engine
from skelter.engine.loading.names import LoadError, default_draft
from skelter.spec.profile import Profile
from support import DRAFTERS, SMALL, make_drafting_cheap, make_request, reference_output, save_tiny_model

PROMPT = np.random.default_rng(0).integers(0, 32, 70).tolist()
EXPERTS = {"num_experts": 4, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.5] * 8, "long_factor": [4.0] * 8, "rope_theta": 1e4}


def assert_matches_generate(config, engine=None, count=40):
    engine = make_drafting_cheap(engine or load_engine(config))
    reference = AutoModelForCausalLM.from_pretrained(config.model, attn_implementation="eager")
    expected = reference_output(reference, PROMPT, count)
    for sequence in engine.generate(*(make_request(PROMPT, max_tokens=count, speculation=mode) for mode in DRAFTERS)):
        assert sequence.output == expected
        assert sequence.counts.drafted


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
        ("qwen2", {}),
        ("qwen3", {}),
        ("phi3", {"sliding_window": 24, "original_max_position_embeddings": 256, "rope_parameters": LONG_ROPE}),
        ("mixtral", {"num_local_experts": 4}),
        ("gemma2", {"sliding_window": 24, "attn_logit_softcapping": 0.5}),
        ("qwen2_moe", {**EXPERTS, "use_sliding_window": True, "sliding_window": 24, "max_window_layers": 2}),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}),
        ("mistral", {"sliding_window": 24}),
        (
            "gemma3_text",
            {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
        ),
    ],
)
def test_a_family_matches_transformers_with_every_drafter(tmp_path, model_type, options):
    folder = save_tiny_model(tmp_path, model_type, **options)
    assert_matches_generate(EngineConfig(folder, draft=folder, dtype="float32", kv_gib=0.01))


@pytest.mark.parametrize("model_type", ["deepseek_v2", "deepseek_v3"])
def test_latent_attention_matches_transformers_and_its_cache_stays_within_the_budget(tmp_path, model_type):
    latent = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_nope_head_dim": 32, "qk_rope_head_dim": 8, "v_head_dim": 24}
    sizes = {"head_dim": 8, "num_key_value_heads": 4, "first_k_dense_replace": 3}
    config = EngineConfig(save_tiny_model(tmp_path, model_type, **latent, **sizes), dtype="float32", kv_gib=0.01)
    assert_matches_generate(config, engine := load_engine(config), count=20)
    layers = engine.runner.backend._layers.values()
    stored = sum(layer.keys.nbytes + layer.values.nbytes for layer in layers) + engine.runner.backend._states.nbytes
    assert 0.9 < stored / (0.01 * 2**30) <= 1


@pytest.mark.parametrize(
    ("options", "kernels", "causes"),
    [
        ({"model_type": "olmo2"}, "torch", ["of the type olmo2"]),
        ({"head_dim": 64, "dtype": "float32"}, "torch", ["need dtype to be bfloat16", "dtype is set so"]),
        ({"head_dim": 64, "kernels": "torch"}, "torch", ["kernels is set to torch"]),
        ({"hidden_act": "relu"}, "torch", ["the activation relu"]),
        ({"head_dim": 64, "draft": SMALL}, "fused", ["over half the size"]),
        ({"head_dim": 64}, "fused", []),
    ],
)
def test_the_setup_names_the_kernels_and_why_anything_is_slow(tmp_path, options, kernels, causes):
    own = {name: options.pop(name) for name in ("dtype", "kernels", "draft") if name in options}
    config = EngineConfig(save_tiny_model(tmp_path, **options), draft_optional=True, **{"dtype": "bfloat16", **own})
    setup = load_engine(config).setup
    assert (setup.kernels, setup.dtype, setup.drafter) == (kernels, config.dtype, "lookup")
    assert all(cause in sentence for cause, sentence in zip(causes, setup.slow_because, strict=True))


def test_long_rope_is_served_up_to_the_length_at_which_it_would_rescale_the_batch(tmp_path):
    folder = save_tiny_model(tmp_path, "phi3", original_max_position_embeddings=256, rope_parameters=LONG_ROPE)
    assert load_engine(EngineConfig(folder)).runner.max_length == 256


def test_layers_on_two_devices_keep_their_kv_there_and_match_transformers(tmp_path):
    """torch's lazy device computes on the CPU, but like a GPU it refuses to mix its tensors with another device's."""
    ts_backend.init()
    config = EngineConfig(save_tiny_model(tmp_path), kv_gib=0.001)
    cpu, lazy = torch.device("cpu"), torch.device("lazy:0")
    with pytest.raises(RuntimeError):
        torch.ones(2, 2) @ torch.ones(2, 2, device=lazy)
    devices = dict.fromkeys(
        ["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm", "lm_head"], "cpu"
    )
    devices |= dict.fromkeys(["model.layers.1", "model.layers.2"], "lazy:0")
    weights = dispatch_model(AutoModelForCausalLM.from_pretrained(config.model), devices, main_device="cpu")
    weights._hf_hook.execution_device = lazy  # as on GPUs, the inputs go to a device that the last layer is not on
    assert bytes_per_token(ModelDims.of(weights), [kv_of_one_token(weights)]) == {
        cpu: 64 * 4 + 64 * 4,
        lazy: 2 * 64 * 4,
    }
    engine = assemble(config, AutoTokenizer.from_pretrained(config.model), Checkpoint(weights))
    assert_matches_generate(config, engine, count=10)
    assert [layer.keys.device for layer in engine.runner.backend._layers.values()] == [cpu, lazy, lazy]


def test_int8_weights_give_what_transformers_gives_with_torchao_whatever_the_drafter(tmp_path):
    folder = save_tiny_model(tmp_path, "qwen3")
    engine = make_drafting_cheap(load_engine(EngineConfig(folder, draft=folder, dtype="float32", weights="int8")))
    rounded = AutoModelForCausalLM.from_pretrained(folder, quantization_config=TorchAoConfig(Int8WeightOnlyConfig()))
    expected = reference_output(rounded, PROMPT, 40)
    assert expected != reference_output(AutoModelForCausalLM.from_pretrained(folder), PROMPT, 40)
    sequences = engine.generate(*(make_request(PROMPT, max_tokens=40, speculation=mode) for mode in DRAFTERS))
    assert [sequence.output for sequence in sequences] == [expected] * len(DRAFTERS)


@pytest.mark.parametrize("gpus", [1, 2])
def test_torchs_own_kernels_on_gpus_match_transformers(tmp_path, gpus):
    if torch.cuda.device_count() < gpus:
        pytest.skip(f"needs {gpus} GPUs")
    folder = save_tiny_model(tmp_path)
    assert_matches_generate(
        EngineConfig(folder, draft=folder, dtype="float32", gpus=gpus, kernels="torch", kv_gib=0.01)
    )


@pytest.mark.parametrize(
    ("model_type", "options", "cause"),
    [
        ("gpt_oss", {"num_local_experts": 4, "layer_types": ["full_attention"] * 3}, "s_aux"),
        ("mamba", {}, "layers of type linear_attention"),
        ("lfm2", {"layer_types": ["conv", "full_attention", "conv"]}, "layers of type conv"),
    ],
)
def test_a_model_that_would_not_be_exact_is_refused_with_the_reason(tmp_path, model_type, options, cause):
    with pytest.raises(LoadError, match=cause):
        load_engine(EngineConfig(save_tiny_model(tmp_path, model_type, **options)))


def test_a_draft_model_that_does_not_load_is_an_error_unless_it_was_only_the_default(tmp_path):
    folder, missing = save_tiny_model(tmp_path), str(tmp_path / "missing.gguf")
    with pytest.raises(LoadError, match="no such file"):
        load_engine(EngineConfig(folder, draft=missing))
    engine = load_engine(EngineConfig(folder, draft=missing, draft_optional=True))
    assert engine.drafter.draft_model is None
    assert "missing.gguf: there is no such file" in engine.setup.slow_because[0]


@pytest.mark.parametrize(
    ("large", "draft"),
    [
        ("Qwen/Qwen3-8B", "Qwen/Qwen3-0.6B"),
        ("/models/Qwen2.5-Coder-7B-Instruct", "Qwen/Qwen2.5-Coder-0.5B-Instruct"),
        ("meta-llama/Meta-Llama-3.1-8B-Instruct", "meta-llama/Llama-3.2-1B-Instruct"),
        ("Qwen/Qwen3-1.7B", SMALL),
    ],
)
def test_the_default_draft_is_a_much_smaller_sibling_or_else_the_general_one(large, draft):
    assert default_draft(large) == draft


def test_the_cache_fits_the_memory_of_a_container_or_is_refused(tmp_path):
    folder = save_tiny_model(tmp_path)
    assert load_engine(EngineConfig(folder, dtype="float32", memory=2**22 + 2**19)).runner.max_length == 256
    with pytest.raises(LoadError, match=r"kv_gib is 2, but its weights leave 1\.0 GiB"):
        load_engine(EngineConfig(folder, kv_gib=2, memory=2**30))
    with pytest.raises(LoadError, match=r"its weights need .* GiB of memory"):
        load_engine(EngineConfig(folder, memory=2**16))


def test_another_models_profile_is_refused(tmp_path):
    with pytest.raises(LoadError, match="profile is for other/model"):
        load_engine(EngineConfig(save_tiny_model(tmp_path), profile=Profile.guess("other/model", 24, 32)))


def test_the_engine_imports_without_ray():
    code = "import sys; sys.modules['ray'] = None; import skelter.engine.loading.loader, skelter.engine.async_engine"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
