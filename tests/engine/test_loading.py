import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from skelter.engine.config import EngineConfig
from skelter.engine.loading import LoadError, load_engine
from skelter.engine.request import Request
from skelter.spec.profile import Profile
from support import DRAFTERS, SMALL, make_drafting_cheap, reference_output, save_tiny_model

PROMPT = np.random.default_rng(0).integers(0, 32, 70).tolist()


def assert_matches_generate(config):
    engine = make_drafting_cheap(load_engine(config))
    reference = AutoModelForCausalLM.from_pretrained(config.model, attn_implementation="eager")
    expected = reference_output(reference, PROMPT, 40)
    for sequence in engine.generate(*(Request(PROMPT, max_tokens=40, speculation=mode) for mode in DRAFTERS)):
        assert sequence.output == expected
        assert sequence.counts.drafted


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("llama", {}),
        ("qwen2", {}),
        ("qwen3", {}),
        ("phi3", {}),
        ("mixtral", {"num_local_experts": 4}),
        ("gemma2", {"sliding_window": 24, "attn_logit_softcapping": 0.5}),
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
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, "dynamic RoPE"),
        ("lfm2", {"layer_types": ["conv", "full_attention", "conv"]}, "layers of type conv"),
    ],
)
def test_a_model_that_would_not_be_exact_is_refused_with_the_reason(tmp_path, model_type, options, cause):
    with pytest.raises(LoadError, match=cause):
        load_engine(EngineConfig(save_tiny_model(tmp_path, model_type, **options)))


def test_a_draft_model_with_another_tokenizer_is_refused_unless_it_was_only_the_default(tmp_path):
    folder = save_tiny_model(tmp_path)
    with pytest.raises(LoadError, match="another tokenizer"):
        load_engine(EngineConfig(folder, draft=SMALL))
    assert load_engine(EngineConfig(folder, draft=SMALL, draft_optional=True)).drafter.model is None


def test_the_cache_fits_the_memory_of_a_container_or_is_refused(tmp_path):
    folder = save_tiny_model(tmp_path)
    assert load_engine(EngineConfig(folder, dtype="float32", memory=6 * 2**18)).model.limit == 256
    with pytest.raises(LoadError, match=r"kv_gib is 2, but its weights leave 1\.0 GiB"):
        load_engine(EngineConfig(folder, kv_gib=2, memory=2**30))


def test_another_models_profile_is_refused(tmp_path):
    with pytest.raises(LoadError, match="profile is for other/model"):
        load_engine(EngineConfig(save_tiny_model(tmp_path), profile=Profile.guess("other/model", 24, 32)))


def test_the_engine_imports_without_ray():
    code = "import sys; sys.modules['ray'] = None; from skelter.engine import calibration, loading, runner"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
