"""Both backends against transformers' eager attention, on a tiny random Llama."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType
from transformers import AutoModelForCausalLM

from skelter.engine.backends.cpu.backend import CpuBackend
from skelter.engine.backends.cpu.products.isa import CPU_SUPPORTED
from skelter.engine.backends.hf.backend import HfBackend
from skelter.engine.batch import ScheduledChunk, pack
from skelter.engine.checkpoint import Checkpoint
from support import save_tiny_model

needs_x86 = pytest.mark.skipif(not CPU_SUPPORTED, reason="the fused kernels need AVX2")

TOKENS = np.random.default_rng(0).integers(0, 100, 150).tolist()
PAGES = [5, 1, 3]
SHAPES = {
    "grouped heads, tied": {"head_dim": 64, "num_attention_heads": 6, "tie_word_embeddings": True},
    "wide heads": {"head_dim": 128, "num_attention_heads": 2},
}


@pytest.fixture(scope="module", params=SHAPES)
def folder(request, tmp_path_factory):
    sizes = {"hidden_size": 384, "intermediate_size": 576, "initializer_range": 0.06, **SHAPES[request.param]}
    return save_tiny_model(tmp_path_factory.mktemp("llama"), vocabulary=100, **sizes)


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16, attn_implementation="eager")


def fused(folder, **options):
    return CpuBackend(Checkpoint.with_tensors(load(folder)), pages=8, **options)


def reference(folder, tokens):
    with torch.no_grad():
        return load(folder).float()(torch.tensor([tokens]), output_hidden_states=True, output_attentions=True)


@pytest.fixture(params=["portable", pytest.param("fused", marks=needs_x86)])
def backend(request, folder):
    """With the error that it is allowed."""
    if request.param == "fused":
        return fused(folder, threads=3), 0.08
    return HfBackend(load(folder).float(), pages=8), 1e-4


def test_chunks_over_scattered_pages_give_the_reference_logits_states_and_attention(backend, folder):
    (backend, error), expected = backend, reference(folder, TOKENS)
    first = backend.forward(pack([ScheduledChunk(TOKENS[:70], 0, PAGES)]), [])
    logits, states = backend.forward(
        pack([ScheduledChunk([7, 8], 0, [0], 1), ScheduledChunk(TOKENS[70:], 70, PAGES, 50)]), [0, 2]
    )
    assert len(first.logits) == 0
    np.testing.assert_allclose(logits[1:], expected.logits[0, -50:], atol=error)
    np.testing.assert_allclose(states[1, 2:], expected.hidden_states[2][0, 70:], atol=2 * error)
    rows = backend.attention(2 + 60, np.array(PAGES), 131, np.array([[2, 1], [0, 0]]))
    wanted = [expected.attentions[2][0, 1, 130, :131], expected.attentions[0][0, 0, 130, :131]]
    np.testing.assert_allclose(rows, np.stack(wanted), atol=error / 10)


def test_a_node_of_a_tree_sees_only_its_ancestors_even_from_an_earlier_pass(backend, folder):
    (backend, error), prefix = backend, TOKENS[:62]
    backend.forward(pack([ScheduledChunk([*prefix, 10, 11, 12], 0, PAGES, 0, [-1, -1, 0])]), [])
    logits, _ = backend.forward(pack([ScheduledChunk([13, 14], 65, PAGES, 2, [-1, -1, 0, 1, 2])]), [])
    for row, path in zip(logits, [[11, 13], [10, 12, 14]], strict=True):
        np.testing.assert_allclose(row, reference(folder, prefix + path).logits[0, -1], atol=error)


def test_copied_slots_stand_in_for_computed_ones(backend):
    backend, _ = backend
    backend.forward(pack([ScheduledChunk(TOKENS[:40], 0, [2])]), [])
    backend.copy(2 * 64, 6 * 64, 40)
    logits, _ = backend.forward(pack([ScheduledChunk([9], 40, [2], 1), ScheduledChunk([9], 40, [6], 1)]), [])
    np.testing.assert_allclose(logits[0], logits[1], atol=1e-5)


@needs_x86
def test_fused_logits_are_the_same_to_the_bit_whatever_the_width_threads_or_branch(folder):
    one, many = fused(folder, threads=1), fused(folder, threads=4)
    stepwise = [
        one.forward(pack([ScheduledChunk([token], at, PAGES, 1)]), []).logits[0] for at, token in enumerate(TOKENS)
    ]
    for width in (5, 9, 13, 126):
        np.testing.assert_array_equal(
            many.forward(pack([ScheduledChunk(TOKENS[:width], 0, PAGES, width)]), [])[0], stepwise[:width]
        )
    tree = ScheduledChunk([1, TOKENS[126], 2, TOKENS[127], 3, TOKENS[128]], 126, PAGES, 6, [-1, -1, 1, 1, 0, 3])
    np.testing.assert_array_equal(many.forward(pack([tree]), []).logits[1::2], stepwise[126:129])


@needs_x86
def test_int8_weights_stay_close(folder):
    backend = fused(folder, threads=2, rounding=GGMLQuantizationType.Q8_0)
    logits, _ = backend.forward(pack([ScheduledChunk(TOKENS, 0, PAGES, 150)]), [])
    expected = reference(folder, TOKENS).logits[0].numpy()
    assert np.abs(logits - expected).mean() < 0.05 * expected.std()


@pytest.mark.parametrize(
    ("needs", "features"), [("avx2", "+avx2,+fma"), ("avx512_bw", "+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl")]
)
def test_the_kernels_for_older_cpus_pass_these_tests_too(needs, features):
    if not torch.cpu.get_capabilities().get(needs):
        pytest.skip(f"needs {needs}")
    if not torch.cpu.get_capabilities().get("avx512_f"):
        pytest.skip("the other tests have run these kernels, which are this CPU's own")
    command = [sys.executable, "-m", "pytest", __file__, "-k", "(fused or int8) and tied"]
    environment = {**os.environ, "NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": f"{features},+f16c"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert "5 passed" in result.stdout, result.stdout + result.stderr
