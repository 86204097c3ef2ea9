"""Engines that are loaded from GGUF files."""

from itertools import cycle

import numpy as np
import pytest
import torch

from gguf_files import write_gguf
from skelter.engine.backends.cpu.products.compiled import FORMATS
from skelter.engine.backends.cpu.products.isa import CPU_SUPPORTED
from skelter.engine.batch import ScheduledChunk, pack
from skelter.engine.config import EngineConfig
from skelter.engine.gguf.architecture import read_config
from skelter.engine.gguf.file import GgufFile
from skelter.engine.gguf.tensors import decode_model
from skelter.engine.loading.loader import load_engine
from skelter.engine.loading.names import LoadError, base_name
from skelter.spec import profile
from support import DRAFTERS, SMALL, chat, make_drafting_cheap, make_request, reference_output, save_tiny_model

needs_x86 = pytest.mark.skipif(not CPU_SUPPORTED, reason="the fused kernels need AVX2")

PROMPT = np.random.default_rng(0).integers(0, 32, 70).tolist()


def tiny_file(folder, types, model_type="llama", **options):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "initializer_range": 0.05}
    return str(write_gguf(save_tiny_model(folder, model_type, **sizes, **options), folder / "model.gguf", types))


def decoded(path):
    file = GgufFile(path)
    return decode_model(file, read_config(file), torch.float32).requires_grad_(False)


def assert_near_the_decoded_model(engine, path):
    logits = engine.runner.backend.forward(pack([ScheduledChunk(PROMPT, 0, [0, 1], len(PROMPT))]), []).logits
    expected = decoded(path)(torch.tensor([PROMPT])).logits[0].numpy()
    assert np.median(np.abs(logits - expected)) < 0.03 * expected.std()


@needs_x86
@pytest.mark.parametrize(
    ("model_type", "options"),
    [("llama", {}), ("phi3", {}), ("gemma2", {"query_pre_attn_scalar": 64}), ("mixtral", {"num_local_experts": 4})],
)
def test_any_mix_of_types_is_near_the_decoded_model_and_no_drafter_changes_its_answer(tmp_path, model_type, options):
    types = cycle(FORMATS)
    path = tiny_file(tmp_path, lambda name: next(types), model_type, **options)
    engine = make_drafting_cheap(load_engine(EngineConfig(path, draft=path, kv_gib=0.01)))
    assert (engine.setup.kernels, engine.setup.slow_because) == ("fused", ())
    sampling = {"max_tokens": 30, "temperature": 0.3, "seed": 1}
    (plain,) = engine.generate(make_request(PROMPT, speculation="off", **sampling))
    drafted = engine.generate(*(make_request(PROMPT, speculation=mode, **sampling) for mode in DRAFTERS))
    assert [each.output for each in drafted] == [plain.output] * len(DRAFTERS)
    assert drafted[-1].counts.accepted
    assert_near_the_decoded_model(engine, path)


@needs_x86
def test_a_type_with_no_kernel_is_decoded_and_start_up_names_it(tmp_path):
    path = tiny_file(tmp_path, lambda name: "IQ4_NL" if "ffn" in name else "Q8_0")
    engine = load_engine(EngineConfig(path, draft_optional=True, kv_gib=0.01))
    assert engine.setup.weights == "IQ4_NL+Q8_0"
    assert engine.setup.slow_because == (
        "Its IQ4_NL weights have no kernel, and take more time and memory as float16.",
    )
    assert_near_the_decoded_model(engine, path)


@pytest.mark.parametrize("gpus", [0, 1, 2], ids=["cpu", "1 gpus", "2 gpus"])
def test_other_kernels_run_the_decoded_weights_and_say_so(tmp_path, gpus):
    if torch.cuda.device_count() < gpus:
        pytest.skip(f"needs {gpus} GPUs")
    path = tiny_file(tmp_path, "Q4_0")
    engine = load_engine(EngineConfig(path, dtype="float32", gpus=gpus, kv_gib=0.01))
    assert "Its Q4_0 weights have no kernel" in str(engine.setup)
    assert engine.generate(make_request(PROMPT, max_tokens=10))[0].output == reference_output(decoded(path), PROMPT, 10)


def test_a_truncated_file_gets_one_line_that_names_it(tmp_path):
    path = tiny_file(tmp_path, "Q4_0")
    with open(path, "r+b") as file:
        file.truncate(100_000)
    for load in (base_name, lambda name: load_engine(EngineConfig(name))):
        with pytest.raises(LoadError, match=r"^Cannot load \S*model.gguf: [^\n]*truncated[^\n]*$"):
            load(path)


@needs_x86
def test_a_real_model_gets_its_profile_by_its_metadata_and_ends_its_answer(tmp_path):
    path = str(write_gguf(SMALL, tmp_path / "any.bin", "Q8_0", {"general.name": "Smollm2 135M Instruct"}))
    found = profile.find(base_name(path))
    assert found.model == SMALL
    engine = make_drafting_cheap(load_engine(EngineConfig(path, profile=found, kv_gib=0.1)))
    (sequence,) = engine.generate(make_request(chat("What is the capital of France?"), max_tokens=100, temperature=0))
    assert "Paris" in engine.tokenizer.raw.decode(sequence.output)
    assert sequence.finish_reason == "stop"
