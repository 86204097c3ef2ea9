import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gguf_files import write_raw
from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.file import GgufFile

METADATA = {"text": "naïve", "rate": 0.1, "flag": True, "words": ["", "a", "日本"], "numbers": [3, -4], "count": 7}
TENSORS = {name: np.full((2, 16), index, np.float32) for index, name in enumerate("abc")}


def test_metadata_is_read_as_plain_values(tmp_path):
    file = GgufFile(write_raw(tmp_path / "model.gguf", METADATA, TENSORS))
    assert {key: file.metadata[key] for key in METADATA} == METADATA
    assert file.nbytes == 3 * 2 * 16 * 4


def test_a_file_is_read_without_torch_or_transformers(tmp_path):
    program = "import sys; from skelter.engine.gguf.file import GgufFile; GgufFile(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", program, write_raw(tmp_path / "model.gguf", METADATA)]
    assert not {"torch", "transformers"} & {*subprocess.check_output(command, text=True).split()}


def test_a_file_that_is_cut_anywhere_is_called_truncated(tmp_path):
    path = Path(write_raw(tmp_path / "model.gguf", METADATA, TENSORS))
    whole = path.read_bytes()
    for length in range(4, len(whole), 3):
        path.write_bytes(whole[:length])
        with pytest.raises(GgufError, match=r"model\.gguf is truncated"):
            GgufFile(str(path))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is not a GGUF file"),
        (b"<!doctype html><title>Not found</title>", "is not a GGUF file"),
        (b"GGUF\x09" + bytes(19), "too new .* version 9"),
        (b"GGUF\0\0\0\x03" + bytes(16), "byte order"),
    ],
)
def test_a_foreign_file_is_refused(tmp_path, content, reason):
    (tmp_path / "model.gguf").write_bytes(content)
    with pytest.raises(GgufError, match=reason):
        GgufFile(str(tmp_path / "model.gguf"))


@pytest.fixture
def parts(tmp_path):
    write_raw(tmp_path / "model.gguf", METADATA, TENSORS, tensors_per_part=1)
    return sorted(tmp_path.iterdir())


def test_any_part_of_a_split_file_gives_the_whole(parts):
    file = GgufFile(str(parts[1]))
    assert file.metadata["count"] == 7
    np.testing.assert_equal({name: tensor.decode() for name, tensor in file.tensors.items()}, TENSORS)


def test_parts_that_are_mixed_up_or_renamed_are_refused(parts):
    parts[2].write_bytes(parts[1].read_bytes())
    with pytest.raises(GgufError, match="do not belong together"):
        GgufFile(str(parts[0]))
    renamed = parts[0].rename(parts[0].with_name("model.gguf"))
    with pytest.raises(GgufError, match="it has 3 parts"):
        GgufFile(str(renamed))
    with pytest.raises(GgufError, match=r"model-00001-of-00003\.gguf is missing"):
        GgufFile(str(parts[1]))


INSTRUCT = {"name": "SmolLM2 1.7B Instruct", "finetune": "Instruct"}


@pytest.mark.parametrize(
    ("general", "expected"),
    [
        (INSTRUCT | {"base_model.0.name": "SmolLM2 1.7B"}, "SmolLM2-1.7B-Instruct"),
        (INSTRUCT | {"base_model.0.name": "Smollm2 1.7B Instruct", "quantized_by": "X"}, "SmolLM2-1.7B-Instruct"),
        ({"name": "Smollm2 1.7B 8k Mix7 Ep2 v2", "finetune": "8k-mix7-ep2"}, "SmolLM2-1.7B-Instruct"),
        ({"name": "A10Cc1512Eabd3Dde888204E902Eca88Bddb4951", "size_label": "362M"}, "SmolLM2-360M-Instruct"),
        ({"name": "SmolLM2 1.7B", "finetune": "Instruct"}, "SmolLM2-1.7B-Instruct"),
        ({"basename": "SmolLM2", "size_label": "1.7B", "finetune": "Instruct"}, "SmolLM2-1.7B-Instruct"),
        ({"name": "HuggingFaceTB/SmolLM2-1.7B"}, "SmolLM2-1.7B"),
        ({"name": "Pirate 1.7B", "base_model.0.name": "SmolLM2 1.7B Instruct"}, "Pirate-1.7B"),
        (INSTRUCT | {"base_model.0.name": "SmolLM2 1.7B Instruct"}, "SmolLM2-1.7B-Instruct-finetune"),
        (INSTRUCT | {"finetune": "Instruct-pirate"}, "SmolLM2-1.7B-Instruct-pirate"),
        ({"name": "..\\a\0b\n" + "c" * 300}, "a-b-" + "c" * 116),
        ({"name": "../.."}, "unnamed-llama"),
    ],
)
def test_a_file_is_named_for_the_model_that_was_converted(tmp_path, general, expected):
    path = write_raw(tmp_path / "other-name.gguf", {f"general.{key}": value for key, value in general.items()})
    assert GgufFile(path).base_model == expected
