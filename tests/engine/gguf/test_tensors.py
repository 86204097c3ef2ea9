import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from gguf import dequantize
from transformers import AutoModelForCausalLM

from gguf_files import random_blocks, write_gguf
from skelter.engine.gguf import tensors as tensors_module
from skelter.engine.gguf.architecture import read_config
from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.file import GgufFile
from skelter.engine.gguf.tensors import decode_model, read_tensors
from support import save_tiny_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Wide enough for blocks of 256."""
    return save_tiny_model(tmp_path_factory.mktemp("model"), hidden_size=256, num_hidden_layers=1)


def test_matrices_stay_quantised_and_in_the_file(folder, tmp_path):
    file = GgufFile(write_gguf(folder, tmp_path / "model.gguf", "Q8_0"))
    tensors = read_tensors(file, read_config(file))
    original = AutoModelForCausalLM.from_pretrained(folder).state_dict()
    assert tensors.keys() == original.keys()
    for name, tensor in tensors.items():
        np.testing.assert_allclose(tensor.decode(), original[name], atol=0.005)
        assert tensor.type == (Type.F32 if "norm" in name else Type.Q8_0)
        is_view = any(np.shares_memory(tensor.data, stored.data) for stored in file.tensors.values())
        assert is_view != name.endswith(("q_proj.weight", "k_proj.weight"))


@pytest.mark.parametrize("kind", [Type.BF16, Type.F16, Type.Q5_1, Type.Q4_K, Type.IQ2_XS], ids=lambda kind: kind.name)
def test_a_matrix_is_decoded_in_pieces_as_gguf_decodes_it(folder, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(tensors_module, "_DECODED_AT_ONCE", 256 * 50)
    blocks = random_blocks(kind, (128, 256))
    file = GgufFile(write_gguf(folder, tmp_path / "model.gguf", tensors={"blk.0.ffn_up.weight": (kind, blocks)}))
    model = decode_model(file, read_config(file), torch.bfloat16)
    assert torch.equal(model.model.layers[0].mlp.up_proj.weight, torch.tensor(dequantize(blocks, kind)).bfloat16())


def test_an_experts_gate_and_up_may_differ_in_type(tmp_path):
    save_tiny_model(tmp_path, "mixtral", num_local_experts=3, num_hidden_layers=1, tie_word_embeddings=True)
    file = GgufFile(write_gguf(tmp_path, tmp_path / "model.gguf", lambda name: "Q4_0" if "up" in name else "Q8_0"))
    tensors = read_tensors(file, read_config(file))
    experts = [tensors[f"model.layers.0.mlp.experts.{part}_proj"] for part in ("gate", "up", "down")]
    expected = [(Type.Q8_0, (3, 128, 64)), (Type.Q4_0, (3, 128, 64)), (Type.Q8_0, (3, 64, 128))]
    assert [(each.type, each.shape) for each in experts] == expected
    assert "lm_head.weight" not in tensors


@pytest.mark.parametrize(
    ("name", "tensor", "reason"),
    [
        ("blk.0.attn_v.weight", None, "blk.0.attn_v.weight is missing"),
        ("blk.0.attn_v.bias", np.zeros(32, np.float32), "blk.0.attn_v.bias, which is no part of a llama model"),
        ("blk.1.attn_norm.weight", np.zeros(256, np.float32), "blk.1.attn_norm.weight, which is no part"),
        ("blk.0.ffn_up.weight", np.zeros((256, 128), np.float32), r"is \[256, 128\], and should be \[128, 256\]"),
        ("token_embd.weight", np.zeros((31, 256), np.float32), r"should be \[32, 256\]"),
        ("blk.0.ffn_up.weight", np.zeros((128, 256), np.int8), "type I8, which cannot be decoded"),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused_before_any_is_read(folder, tmp_path, name, tensor, reason):
    file = GgufFile(write_gguf(folder, tmp_path / "model.gguf", tensors={name: tensor}))
    config = read_config(file)
    with pytest.raises(GgufError, match=reason):
        read_tensors(file, config)
