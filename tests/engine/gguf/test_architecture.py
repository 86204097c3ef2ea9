import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from gguf_files import write_gguf, write_raw
from skelter.engine.gguf.architecture import read_config, read_generation_config
from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.file import GgufFile
from skelter.engine.gguf.tensors import decode_model
from support import save_tiny_model


def rope(kind, theta=500.0, **parameters):
    return {"rope_type": kind, "rope_theta": theta, **parameters}


def llama3(original):
    bands = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    return rope("llama3", original_max_position_embeddings=original, **bands)


LONG = rope("longrope", partial_rotary_factor=0.75, long_factor=[2.0, 3, 4, 5, 6, 7], short_factor=[1.0, 1, 1, 2, 2, 3])
GEMMA = {"sliding_window": 6, "query_pre_attn_scalar": 32, "head_dim": 32}
GRANITE = {"attention_multiplier": 0.1, "embedding_multiplier": 3.0, "residual_multiplier": 0.3, "logits_scaling": 2.0}
MODELS = {
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.01}),
    "llama 3": ("llama", {"rope_parameters": llama3(64), "tie_word_embeddings": True}),
    "llama, linear": ("llama", {"rope_parameters": rope("linear", factor=4.0)}),
    "mistral": ("mistral", {"head_dim": 32}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 3}),
    "qwen2, yarn": ("qwen2", {"rope_parameters": rope("yarn", factor=4.0, original_max_position_embeddings=128)}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3 moe": (
        "qwen3_moe",
        {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True},
    ),
    "smollm3": ("smollm3", {"num_hidden_layers": 5}),
    "granite": ("granite", GRANITE),
    "phi3, sliding": ("phi3", {"sliding_window": 6, "original_max_position_embeddings": 512}),
    "phi3, long": ("phi3", {"rope_parameters": LONG, "original_max_position_embeddings": 16}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": (
        "gemma3_text",
        GEMMA
        | {
            "num_hidden_layers": 7,
            "rope_parameters": {
                "full_attention": rope("linear", factor=8.0),
                "sliding_attention": rope("default", 10_000.0),
            },
        },
    ),
}


def save_varied(folder, model_type, **overrides):
    """A fresh model's norms are all alike and its biases zero, which would hide their being mixed up."""
    model = AutoModelForCausalLM.from_pretrained(save_tiny_model(folder, model_type, **overrides))
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data = parameter.data + 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize(("model_type", "overrides"), MODELS.values(), ids=MODELS)
@torch.inference_mode()
def test_a_converted_model_gives_the_originals_logits(tmp_path, model_type, overrides):
    original = save_varied(tmp_path, model_type, **overrides)
    file = GgufFile(write_gguf(tmp_path, tmp_path / "model.gguf"))
    model = decode_model(file, read_config(file), torch.float32)
    assert model.config.model_type == model_type.replace("mistral", "llama")
    for length in (12, 40):  # on both sides of long RoPE's original length
        prompt = torch.randint(32, (1, length))
        torch.testing.assert_close(model(prompt).logits, original(prompt).logits, atol=1e-3, rtol=0)


def test_llama_3s_parameters_are_recovered_from_its_divisors(tmp_path):
    parameters = llama3(8192) | {"factor": 32.0, "rope_theta": 500_000.0}
    save_tiny_model(tmp_path, head_dim=64, max_position_embeddings=131_072, rope_parameters=parameters)
    assert read_config(GgufFile(write_gguf(tmp_path, tmp_path / "model.gguf"))).rope_parameters == parameters


def described(path, architecture="llama", keys=None, others=None, tensors=None):
    """A file that has metadata, and enough tensors to pass for a model."""
    sizes = {"block_count": 2, "embedding_length": 64, "feed_forward_length": 128, "context_length": 512}
    sizes |= {"attention.head_count": 4, "attention.layer_norm_rms_epsilon": 1e-5} | (keys or {})
    metadata = {"general.architecture": architecture} | {f"{architecture}.{key}": each for key, each in sizes.items()}
    metadata |= {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.tokens": ["a", "b"]} | (others or {})
    filler = {f"filler{index}": np.zeros(1, np.float32) for index in range(64)}
    return GgufFile(write_raw(path / "model.gguf", metadata, filler | (tensors or {})))


@pytest.mark.parametrize(
    ("architecture", "layers", "scalar"), [("gemma2", 46, 16), ("gemma3", 62, 16), ("gemma3", 46, 32)]
)
def test_only_the_largest_gemma_scales_queries_by_its_hidden_size(tmp_path, architecture, layers, scalar):
    file = described(tmp_path, architecture, {"block_count": layers, "attention.key_length": 32})
    assert read_config(file).query_pre_attn_scalar == scalar


def test_a_files_own_layer_patterns_replace_the_familys(tmp_path):
    window = {"attention.sliding_window": 8, "attention.sliding_window_pattern": [False, True]}
    assert read_config(described(tmp_path, "gemma3", window)).layer_types == ["full_attention", "sliding_attention"]
    assert read_config(described(tmp_path, "gemma3")).layer_types == ["full_attention"] * 2
    assert read_config(described(tmp_path, "smollm3", {"attention.rope_pattern": [False, True]})).no_rope_layers == [
        0,
        1,
    ]


def test_a_size_may_be_given_for_each_layer(tmp_path):
    assert read_config(described(tmp_path, keys={"attention.head_count_kv": [2, 2]})).num_key_value_heads == 2


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"architecture": "mamba"}, "its architecture is mamba, and only these are known: gemma2, "),
        ({"others": {"general.type": "adapter"}}, "its type is adapter"),
        ({"keys": {"embedding_length": None}}, "has no llama.embedding_length"),
        ({"keys": {"attention.head_count": 0}}, "head_count is 0"),
        ({"keys": {"attention.head_count_kv": 3}}, "4 heads cannot share 3"),
        ({"keys": {"attention.head_count_kv": [2, 4]}}, "head_count_kv is not one int"),
        ({"keys": {"attention.causal": False}}, "not causal"),
        ({"keys": {"block_count": 4_000_000_000}}, "too few for its 4000000000 layers"),
        ({"keys": {"expert_count": 2, "expert_used_count": 3}}, "more experts than it has"),
        ({"keys": {"rope.dimension_count": 8}}, "rotates 8 of a head's 16"),
        ({"keys": {"rope.scaling.type": "spiral"}}, "spiral, is unknown"),
        ({"tensors": {"rope_freqs.weight": np.float32([1, 8, 1, 8, 1, 8, 1, 8])}}, "does not follow Llama 3's rule"),
        ({"tensors": {"rope_factors_long.weight": np.ones(8, np.float32)}}, "rope_factors_short.weight is not 8"),
    ],
)
def test_metadata_that_cannot_be_honoured_is_refused(tmp_path, changes, reason):
    with pytest.raises(GgufError, match=reason):
        read_config(described(tmp_path, **changes))


def test_end_tokens_are_the_declared_ones_and_those_known_by_their_text(tmp_path):
    tokens = ["a", "<|im_start|>", "<|im_end|>", "<|endoftext|>", "<|fim_prefix|>", "<|file_sep|>", "stop", "over"]
    others = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.eos_token_id": 6, "tokenizer.ggml.eot_token_id": 7}
    assert sorted(read_generation_config(described(tmp_path, others=others)).eos_token_id) == [2, 3, 5, 6, 7]


def test_sampling_defaults_are_the_files_and_no_others(tmp_path):
    others = {"general.sampling.temp": 0.6, "general.sampling.top_k": 20, "general.sampling.penalty_repeat": 1.05}
    config = read_generation_config(described(tmp_path, others=others))
    assert (config.temperature, config.top_k, config.repetition_penalty, config.top_p) == (0.6, 20, 1.05, None)
