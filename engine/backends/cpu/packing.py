"""Turns a checkpoint's tensors into the fused decoder's data."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from math import gcd, prod

import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import quantize

from skelter.core.arrays import Floats, Ints
from skelter.engine.backends.base import ModelDims, sliding_window
from skelter.engine.backends.cpu.attention import Attention
from skelter.engine.backends.cpu.decoder import Decoder
from skelter.engine.backends.cpu.families import ACTIVATIONS, FAMILIES, Rotary
from skelter.engine.backends.cpu.matrix import DESCRIPTOR, Matrix
from skelter.engine.backends.cpu.products.compiled import FORMATS, attention_products
from skelter.engine.backends.cpu.products.floating import FLOAT_FORMATS
from skelter.engine.backends.cpu.products.formats import BLOCK_FORMATS
from skelter.engine.backends.memory import Arena
from skelter.engine.checkpoint import Checkpoint
from skelter.engine.stored import StoredTensor

_EMBEDDINGS, _HEAD = "model.embed_tokens", "lm_head"
_NO_MATRIX = np.zeros((), DESCRIPTOR).item()


class PackedModel:
    """Owns the memory that `decoder` points to. With `rounding`, matrices of floats are quantised to that type."""

    def __init__(self, checkpoint: Checkpoint, rounding: Type | None, threads: int) -> None:
        self._tensors, self._rounding = checkpoint.tensors, rounding
        self._arena = Arena()
        self._config = config = checkpoint.model.config.get_text_config()
        self._dims, self._family = ModelDims.of(checkpoint.model), FAMILIES[config.model_type]
        with ThreadPoolExecutor(threads) as pool:
            tables = pool.map(self._matrix, [name for name in (_EMBEDDINGS, _HEAD) if self._has(name)])
            self.layers = list(pool.map(self._layer, range(self._dims.layers)))
        self._embeddings, *untied = tables
        self.head = untied[0] if untied else self._embeddings
        self.rotary = Rotary(checkpoint.model)
        self.renormalises_experts = bool(self._family.renormalises_experts(config))
        self.decoder = self._describe(checkpoint.model.get_decoder().layers[0].self_attn.scaling)
        del self._tensors

    def embed(self, tokens: Ints) -> Floats:
        return self._embeddings.rows(tokens) * np.float32(self._family.embedding_scale(self._config))

    def _describe(self, attention_scale: float) -> Decoder:
        config, family, dims = self._config, self._family, self._dims
        windows = [sliding_window(config, layer) or dims.context for layer in range(dims.layers)]
        times_keys, times_values = attention_products()
        attention = Attention(
            group=dims.heads // dims.kv_heads,
            scale=float(attention_scale),
            cap=float(family.attention_cap(config) or 0),
            windows=np.array(windows, np.int64),
            rotations=self.rotary.kinds,
            gains=self._gains(["self_attn.q_norm", "self_attn.k_norm"]),
            times_keys=times_keys.address,
            times_values=times_values.address,
        )
        descriptors = [[each.descriptor() if each else _NO_MATRIX for each in layer] for layer in self.layers]
        return Decoder(
            matrices=np.array(descriptors, DESCRIPTOR),
            head=np.array([self.head.descriptor()], DESCRIPTOR),
            gains_before=self._gains(family.norms_before),
            gains_after=self._gains(family.norms_after),
            final_gain=self._gain("model.norm") * np.float32(family.logit_scale(config)),
            epsilon=float(config.rms_norm_eps),
            attention=attention,
            activation=np.array(ACTIVATIONS[family.activation(config)], np.float32),
            residual_scale=float(family.residual_scale(config)),
            logit_cap=float(family.logit_cap(config) or 0),
        )

    def _has(self, module: str) -> bool:
        return f"{module}.weight" in self._tensors

    def _gain(self, module: str) -> Floats:
        return self._tensors[f"{module}.weight"].decode() + np.float32(self._family.gain_offset)

    def _gains(self, norms: Iterable[str]) -> Floats:
        """[layers, 2, width], where the width is 0 if the model lacks these norms."""
        layers, norms = range(self._dims.layers), [norm for norm in norms if self._has(f"model.layers.0.{norm}")]
        gains = [[self._gain(f"model.layers.{layer}.{norm}") for norm in norms] for layer in layers]
        return np.array(gains, np.float32) if norms else np.empty((len(layers), 2, 0), np.float32)

    def _layer(self, layer: int) -> list[Matrix | None]:
        """In the decoder's order."""
        attention, mlp, dims = f"model.layers.{layer}.self_attn", f"model.layers.{layer}.mlp", self._dims
        if self._has(f"{attention}.qkv_proj"):
            queries, keys = dims.heads * dims.head_size, dims.kv_heads * dims.head_size
            qkv = self._split(self._tensors[f"{attention}.qkv_proj.weight"], [queries, queries + keys])
        else:
            qkv = [self._matrix(f"{attention}.{each}_proj") for each in "qkv"]
        router, suffix = None, ".weight"
        if self._has(f"{mlp}.gate"):  # rounding a router would change which experts run
            router = Matrix.packed(_runnable(self._tensors[f"{mlp}.gate.weight"]), self._arena)
            mlp, suffix = f"{mlp}.experts", ""
        if joined := self._tensors.get(f"{mlp}.gate_up_proj{suffix}"):
            gate_up = self._split(joined, [joined.shape[-2] // 2])
        else:
            gate_up = [self._matrix(f"{mlp}.{each}_proj", suffix) for each in ("gate", "up")]
        return [*qkv, self._matrix(f"{attention}.o_proj"), router, *gate_up, self._matrix(f"{mlp}.down_proj", suffix)]

    def _matrix(self, module: str, suffix: str = ".weight") -> Matrix:
        return self._pack(self._tensors[f"{module}{suffix}"], self._tensors.get(f"{module}.bias"))

    def _split(self, joined: StoredTensor, bounds: list[int]) -> list[Matrix]:
        parts = zip([0, *bounds], [*bounds, None], strict=True)
        return [self._pack(joined.rows(slice(start, end))) for start, end in parts]

    def _pack(self, stored: StoredTensor, bias: StoredTensor | None = None) -> Matrix:
        kind = self._rounding
        if kind and stored.type in FLOAT_FORMATS and not stored.shape[-1] % BLOCK_FORMATS[kind].size:
            stored = _rounded(stored, kind)
        return Matrix.packed(_runnable(stored), self._arena, bias)


def _rounded(stored: StoredTensor, kind: Type) -> StoredTensor:
    """gguf converts 16 rows at a time. With rows joined, it spends its time outside Python and the GIL."""
    *rows, row_bytes = stored.data.shape
    joined = StoredTensor(stored.type, stored.data.reshape(-1, row_bytes * gcd(prod(rows), 8)))
    return StoredTensor(kind, quantize(joined.decode(), kind).reshape(*rows, -1))


def _runnable(stored: StoredTensor) -> StoredTensor:
    """A type with no kernel becomes float16."""
    if stored.type in FORMATS:
        return stored
    return StoredTensor(Type.F16, stored.decode().astype(np.float16).view(np.uint8))
