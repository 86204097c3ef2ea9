"""A file's tensors under transformers' names and in its conventions."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize

from skelter.engine.gguf.architecture import read_generation_config
from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.families import Family, family_of
from skelter.engine.gguf.file import GgufFile
from skelter.engine.gguf.rope import FACTOR_TENSORS
from skelter.engine.stored import StoredTensor

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedConfig, PreTrainedModel

_DECODED_AT_ONCE = 1 << 22  # values


@dataclass(frozen=True, slots=True)
class _Source:
    name: str  # in the file
    shape: tuple[int, ...]
    interleaved_heads: int = 0
    offset: float = 0


class _Tensors(Mapping[str, StoredTensor]):
    """Views of the file. The few tensors that need changing are copied each time that they are asked for."""

    def __init__(self, file: GgufFile, sources: dict[str, _Source]) -> None:
        self._stored, self._sources = file.tensors, sources

    def __getitem__(self, name: str) -> StoredTensor:
        source = self._sources[name]
        tensor = self._stored[source.name]
        if len(source.shape) == 1 and (source.interleaved_heads or source.offset):
            values = tensor.decode() - np.float32(source.offset)
            if source.interleaved_heads:
                values = values[_halves(len(values), source.interleaved_heads)]
            return StoredTensor(GGMLQuantizationType.F32, values.view(np.uint8))
        if source.interleaved_heads:
            return StoredTensor(tensor.type, tensor.data[_halves(source.shape[0], source.interleaved_heads)])
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)


def read_tensors(file: GgufFile, config: "PreTrainedConfig") -> Mapping[str, StoredTensor]:
    """By parameter name, except that experts have `gate_proj` and `up_proj` apart, as their types may differ."""
    sources = dict(_sources(family_of(file), config))
    for source in sources.values():
        tensor = file.tensors.get(source.name)
        if tensor is None:
            raise GgufError(f"its tensor {source.name} is missing")
        if tensor.shape != source.shape:
            raise GgufError(f"its tensor {source.name} is {list(tensor.shape)}, and should be {list(source.shape)}")
        if not _can_decode(tensor.type):
            raise GgufError(f"its tensor {source.name} is of the type {tensor.type.name}, which cannot be decoded")
    if unexpected := file.tensors.keys() - {source.name for source in sources.values()} - FACTOR_TENSORS:
        raise GgufError(f"it has a tensor {min(unexpected)}, which is no part of a {config.model_type} model")
    return _Tensors(file, sources)


def decode_model(file: GgufFile, config: "PreTrainedConfig", dtype: "torch.dtype") -> "PreTrainedModel":
    """On the CPU. It takes little more memory than the result."""
    from transformers import AutoModelForCausalLM
    from transformers.initialization import no_init_weights

    tensors = read_tensors(file, config)
    with no_init_weights():
        model: PreTrainedModel = AutoModelForCausalLM.from_config(deepcopy(config), dtype=dtype)
    model.tie_weights()
    for name, parameter in model.named_parameters():
        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate", "up"), parameter.data.chunk(2, dim=1), strict=True):
                _decode_into(half, tensors[name.replace("gate_up", part)])
        else:
            _decode_into(parameter.data, tensors[name])
    model.generation_config = read_generation_config(file)
    model.eval()
    return model


def _decode_into(target: "torch.Tensor", tensor: StoredTensor) -> None:
    step = max(1, _DECODED_AT_ONCE // target[0].numel())
    if target.ndim == 1:
        target.copy_(target.new_tensor(tensor.decode()))
        return
    for start in range(0, len(target), step):
        rows = StoredTensor(tensor.type, tensor.data[start : start + step])
        target[start : start + step] = target.new_tensor(rows.decode())


def _sources(family: Family, config: Any) -> Iterator[tuple[str, _Source]]:
    table = (config.vocab_size, config.hidden_size)
    yield "model.embed_tokens.weight", _Source("token_embd.weight", table)
    shapes = _shapes(config)
    rotating = {"self_attn.q_proj": config.num_attention_heads, "self_attn.k_proj": config.num_key_value_heads}
    biased = {*family.always_biased}.union(*(each for switch, each in family.biases.items() if getattr(config, switch)))
    for layer in range(config.num_hidden_layers):
        for module, stored in family.modules.items():
            ours, theirs = f"model.layers.{layer}.{module}", f"blk.{layer}.{stored}"
            shape = shapes.get(module, (config.hidden_size,))
            heads = rotating.get(module, 0) if family.interleaved else 0
            offset = family.norm_offset if module.endswith("norm") else 0
            yield ours if ".experts." in ours else f"{ours}.weight", _Source(f"{theirs}.weight", shape, heads, offset)
            if module in biased:
                yield f"{ours}.bias", _Source(f"{theirs}.bias", shape[:1], heads)
    yield "model.norm.weight", _Source("output_norm.weight", (config.hidden_size,), offset=family.norm_offset)
    if not config.tie_word_embeddings:
        yield "lm_head.weight", _Source("output.weight", table)


def _shapes(config: Any) -> dict[str, tuple[int, ...]]:
    """Of each module that a layer may have, but for the norms of the hidden state."""
    hidden, head = config.hidden_size, config.head_dim
    queries, keys = config.num_attention_heads * head, config.num_key_value_heads * head
    inner = getattr(config, "moe_intermediate_size", config.intermediate_size)
    experts = getattr(config, "num_local_experts", 0)
    return {
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.qkv_proj": (queries + 2 * keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "self_attn.q_norm": (head,),
        "self_attn.k_norm": (head,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.gate_up_proj": (2 * inner, hidden),
        "mlp.down_proj": (hidden, inner),
        "mlp.gate": (experts, hidden),
        "mlp.experts.gate_proj": (experts, inner, hidden),
        "mlp.experts.up_proj": (experts, inner, hidden),
        "mlp.experts.down_proj": (experts, hidden, inner),
    }


def _halves(outputs: int, heads: int) -> Any:
    """The order that takes each head's even outputs first and then its odd ones, as transformers pairs them."""
    return np.arange(outputs).reshape(heads, -1, 2).swapaxes(1, 2).ravel()


@cache
def _can_decode(kind: GGMLQuantizationType) -> bool:
    try:
        dequantize(np.zeros((1, GGML_QUANT_SIZES[kind][1]), np.uint8), kind)
    except NotImplementedError:
        return False
    return True
