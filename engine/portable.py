"""Runs a transformers model definition on any device, with our paged attention in place of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from skelter.engine.backend import Output, Shape
from skelter.engine.batch import PAGE, Batch, Floats, Ints, slots_of

ATTENTION = "skelter"
_UNIMPLEMENTED = ("softcap", "s_aux", "position_bias")


class UnsupportedModel(ValueError):
    """The engine would not compute this model exactly."""


@dataclass(frozen=True, slots=True)
class _View:
    """What one span's rows may attend to."""

    rows: slice
    slots: Tensor  # [length]
    visible: Tensor  # [rows, length]


@dataclass(slots=True)
class _Layer:
    keys: Tensor  # [slots, kv heads, head size]
    values: Tensor
    queries: Tensor  # [heads, rows, head size] of the last batch
    scale: float
    window: int | None


def _view(batch: Batch, span: int, first: int, end: int) -> _View:
    places = batch.places[first:end]
    everything = np.arange(places[-1] + 1)
    visible = everything <= places[:, None]
    row, back = batch.blind[first:end].nonzero()
    visible[row, places[row] - back] = False
    slots = slots_of(batch.pages[span], everything)
    return _View(slice(first, end), torch.from_numpy(slots), torch.from_numpy(visible))


@dataclass(frozen=True, slots=True)
class _Pass:
    """Travels through the model as one keyword argument."""

    layers: dict[int, _Layer]
    capacity: int
    slots: Tensor  # [rows]
    views: list[_View]


def _attend(
    module: nn.Module,
    query: Tensor,  # [1, heads, rows, head size]
    key: Tensor,  # [1, kv heads, rows, head size]
    value: Tensor,
    attention_mask: None,
    *,
    paged: _Pass,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    index: int = module.layer_idx  # type: ignore[assignment]
    if index not in paged.layers:
        if unknown := [name for name in _UNIMPLEMENTED if options.get(name) is not None]:
            raise UnsupportedModel(f"its attention uses {unknown[0]}")
        keys, values = (x.new_empty(paged.capacity, x.shape[1], x.shape[3]) for x in (key, value))
        paged.layers[index] = _Layer(keys, values, query[0], scaling or query.shape[3] ** -0.5, sliding_window)
    layer, device = paged.layers[index], query.device
    layer.queries = query[0]
    layer.keys[paged.slots] = key[0].transpose(0, 1)
    layer.values[paged.slots] = value[0].transpose(0, 1)
    parts = []
    for view in paged.views:
        slots, visible = view.slots.to(device), view.visible.to(device)
        if layer.window:
            visible = visible & (visible.flip(1).cumsum(1).flip(1) <= layer.window)
        keys, values = (store.index_select(0, slots).transpose(0, 1)[None] for store in (layer.keys, layer.values))
        parts.append(
            nn.functional.scaled_dot_product_attention(
                query[:, :, view.rows], keys, values, visible, scale=layer.scale, enable_gqa=True
            )
        )
    return torch.cat(parts, dim=2).transpose(1, 2), None


AttentionInterface.register(ATTENTION, _attend)


class _PrepackedLinear(nn.Module):
    """A linear layer whose weight oneDNN lays out once, instead of in every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 16)
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")
        return out


def _prepack(module: nn.Module) -> None:
    for name, child in module.named_children():
        if type(child) is nn.Linear:
            setattr(module, name, _PrepackedLinear(child))
        else:
            _prepack(child)


class PortableBackend:
    def __init__(self, model: PreTrainedModel, pages: int) -> None:
        self._model, self._shape, self._capacity = model, Shape.of(model), pages * PAGE
        self._device = model.device
        self._layers: dict[int, _Layer] = {}
        model.set_attn_implementation(ATTENTION)
        on_cpu = model.device.type == "cpu" and torch.backends.mkldnn.is_available()
        bf16 = on_cpu and model.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        if bf16 or (on_cpu and model.dtype == torch.float32):
            _prepack(model)

    @torch.inference_mode()
    def forward(self, batch: Batch, state_layers: Sequence[int]) -> Output:
        views = [_view(batch, span, *bounds) for span, bounds in enumerate(pairwise(batch.bounds.tolist()))]
        output_rows = batch.output_rows
        result = self._model(
            input_ids=torch.from_numpy(batch.tokens).to(self._device)[None],
            position_ids=torch.from_numpy(batch.positions).to(self._device)[None],
            logits_to_keep=torch.from_numpy(output_rows) if len(output_rows) else 1,
            output_hidden_states=list(state_layers) or False,
            use_cache=False,
            paged=_Pass(self._layers, self._capacity, torch.from_numpy(batch.slots), views),
        )
        if len(self._layers) != self._shape.layers:
            raise UnsupportedModel("not all of its layers are attention layers")
        states = torch.empty(len(state_layers), len(batch.tokens), self._shape.hidden)
        for index, layer in enumerate(state_layers):
            states[index] = result.hidden_states[layer][0]
        return Output(result.logits[0, : len(output_rows)].cpu().float().numpy(), states.numpy())

    @torch.inference_mode()
    def attention(self, row: int, pages: Ints, length: int, heads: Ints) -> Floats:
        slots = torch.from_numpy(slots_of(pages, np.arange(length)))
        group = self._shape.heads // self._shape.kv_heads
        out = np.empty((len(heads), length), np.float32)
        for index in np.unique(heads[:, 0]).tolist():
            layer, chosen = self._layers[index], heads[:, 0] == index
            own = torch.from_numpy(heads[chosen, 1])
            keys = layer.keys[slots[:, None], own // group]  # [length, chosen, head size]
            scores = torch.einsum("hd,lhd->hl", layer.queries[own, row].float(), keys.float()) * layer.scale
            scores[:, : max(0, length - (layer.window or length))] = -torch.inf
            out[chosen] = scores.softmax(dim=1).cpu().numpy()
        return out

    @torch.inference_mode()
    def copy(self, source: int, target: int, count: int) -> None:
        for layer in self._layers.values():
            for store in (layer.keys, layer.values):
                store[target : target + count] = store[source : source + count].clone()

    def release(self, page: int) -> None:
        """The pages are slices of one tensor a layer, which torch frees only as a whole."""
