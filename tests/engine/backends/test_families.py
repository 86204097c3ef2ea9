"""The fused decoder against transformers, on tiny random weights of each family."""

import copy

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType
from transformers import AutoConfig, AutoModelForCausalLM

from skelter.engine.backends.cpu.backend import CpuBackend
from skelter.engine.backends.cpu.families import FAMILIES
from skelter.engine.backends.cpu.products.isa import CPU_SUPPORTED
from skelter.engine.backends.selection import select
from skelter.engine.batch import ScheduledChunk, pack
from skelter.engine.checkpoint import Checkpoint
from skelter.engine.config import EngineConfig
from support import save_tiny_model

pytestmark = pytest.mark.skipif(not CPU_SUPPORTED, reason="the fused kernels need AVX2")

TOKENS = np.random.default_rng(0).integers(0, 100, 170).tolist()
PAGES = [2, 0, 3]
WINDOW = {"sliding_window": 24}
SOME_SLIDE = {**WINDOW, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 1e3, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.5] * 36, "long_factor": [4.0] * 36, "rope_theta": 1e4}
OPTIONS = {
    "llama": {
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": {**LLAMA3_ROPE, "original_max_position_embeddings": 64},
    },
    "mistral": WINDOW,
    "mixtral": {"num_local_experts": 4},
    "qwen2": {**SOME_SLIDE, "use_sliding_window": True, "tie_word_embeddings": True},
    "qwen3": {"head_dim": 128},
    "qwen3_moe": {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 96, "mlp_only_layers": [1]},
    "smollm3": {"no_rope_layer_interval": 2},
    "granite": {
        "embedding_multiplier": 3.0,
        "attention_multiplier": 0.1,
        "residual_multiplier": 0.5,
        "logits_scaling": 2.0,
    },
    "phi3": {
        **WINDOW,
        "hidden_size": 384,
        "head_dim": 96,
        "initializer_range": 0.05,
        "original_max_position_embeddings": 256,
        "rope_parameters": {**LONG_ROPE, "partial_rotary_factor": 0.75},
    },
    "gemma2": {**WINDOW, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0, "query_pre_attn_scalar": 20},
    "gemma3_text": {**SOME_SLIDE, "head_dim": 256, "query_pre_attn_scalar": 200},
}


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, tmp_path_factory):
    sizes = {"hidden_size": 96, "intermediate_size": 160, "initializer_range": 0.1, **OPTIONS[request.param]}
    folder = save_tiny_model(tmp_path_factory.mktemp("model"), request.param, vocabulary=100, **sizes)
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # gains and biases start out with no effect
            parameter += 0.3 * torch.randn_like(parameter)
    return model


def test_logits_match_transformers(model):
    backend = CpuBackend(Checkpoint.with_tensors(model), pages=4, threads=2)
    chunks = [ScheduledChunk(TOKENS[:130], 0, PAGES, 130), ScheduledChunk(TOKENS[130:], 130, PAGES, 40)]
    logits = np.concatenate([backend.forward(pack([chunk]), []).logits for chunk in chunks])
    expected = model(torch.tensor([TOKENS])).logits[0].numpy()
    errors = np.abs(logits - expected).mean(axis=1) / expected.std()
    # Keys and values are bf16, and that can tip a near tie between experts for a token or two.
    assert np.quantile(errors, 0.95) < 0.01


def test_quantised_logits_are_the_same_to_the_bit_whatever_the_width_neighbours_threads_or_branch(model):
    one, many = (
        CpuBackend(Checkpoint.with_tensors(model), 4, threads, None, GGMLQuantizationType.Q8_0) for threads in (1, 3)
    )
    stepwise = [
        one.forward(pack([ScheduledChunk([token], at, PAGES, 1)]), []).logits[0] for at, token in enumerate(TOKENS)
    ]
    for width in (2, 7, 13, 126):
        batch = pack([ScheduledChunk([5, 6, 7], 0, [1]), ScheduledChunk(TOKENS[:width], 0, PAGES, width)])
        np.testing.assert_array_equal(many.forward(batch, []).logits, stepwise[:width])
    # Each true token has a wrong sibling before it, and the tree is longer than a sliding window.
    tokens = [each for token in TOKENS[126:156] for each in (1, token)]
    parents = [node // 2 * 2 - 1 for node in range(60)]
    tree = ScheduledChunk(tokens, 126, PAGES, 60, parents)
    np.testing.assert_array_equal(many.forward(pack([tree]), []).logits[1::2], stepwise[126:156])


def test_the_text_model_of_a_multimodal_checkpoint_runs():
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {**sizes, "vocab_size": 100, "num_key_value_heads": 1, "head_dim": 32, "initializer_range": 0.1}
    torch.manual_seed(0)
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=sizes)
    model = AutoModelForCausalLM.from_config(config).requires_grad_(False)
    assert select(EngineConfig("any"), copy.deepcopy(model).bfloat16()).kernels == "fused"
    backend = CpuBackend(Checkpoint.with_tensors(model), pages=4, threads=1)
    logits = backend.forward(pack([ScheduledChunk(TOKENS[:20], 0, PAGES, 20)]), []).logits
    np.testing.assert_allclose(logits, model(torch.tensor([TOKENS[:20]])).logits[0], atol=0.05)
