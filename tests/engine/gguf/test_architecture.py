import pytest
import torch
from gguf_files import write_gguf
from transformers import AutoModelForCausalLM

from skelter.engine.gguf.architecture import read_config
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
        torch.testing.assert_close(model(prompt).logits, original(prompt).logits, atol=2e-4, rtol=0)
