"""Runs a transformers model definition with our attention in place of its own."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from skelter.engine.backends.base import sliding_window

_ATTENTION = "skelter"
_UNIMPLEMENTED = ("s_aux", "position_bias")


class UnsupportedModel(ValueError):
    """The engine would not compute this model exactly."""


class AttentionParams(NamedTuple):
    """How a layer turns the products of queries and keys into weights."""

    scale: float
    window: int | None
    cap: float | None

    def scores(self, products: Tensor) -> Tensor:
        scaled = products * self.scale
        return (scaled / self.cap).tanh() * self.cap if self.cap else scaled

    def weights(self, query: Tensor, keys: Tensor) -> Tensor:
        """[heads, length] for the last token. `query` is [heads, head size]; `keys` is [length, heads, head size]."""
        scores = self.scores(torch.einsum("hd,lhd->hl", query.float(), keys.float()))
        scores[:, : max(0, len(keys) - (self.window or len(keys)))] = -torch.inf
        return scores.softmax(dim=1)


# Takes a layer's index and parameters, then its queries, keys and values. Every tensor is [rows, heads, head size].
Attend = Callable[[int, AttentionParams, Tensor, Tensor, Tensor], Tensor]


@torch.compiler.disable  # type: ignore[untyped-decorator]  # so that one compiled layer serves for all of them
def _attention(
    module: nn.Module,
    query: Tensor,  # [1, heads, rows, head size]
    key: Tensor,  # [1, kv heads, rows, head size]
    value: Tensor,
    attention_mask: None,
    *,
    attend: Attend,
    scaling: float | None = None,
    softcap: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if unknown := [name for name in _UNIMPLEMENTED if options.get(name) is not None]:
        raise UnsupportedModel(f"its attention uses {unknown[0]}")
    index: int = module.layer_idx  # type: ignore[assignment]
    params = AttentionParams(scaling or query.shape[3] ** -0.5, _window(module.config, index, options), softcap)
    return attend(index, params, *(each[0].transpose(0, 1) for each in (query, key, value)))[None], None


def _window(config: Any, layer: int, options: dict[str, Any]) -> int | None:
    """Some definitions put their window only in the mask, which is not made for our attention."""
    return options["sliding_window"] if "sliding_window" in options else sliding_window(config, layer)


AttentionInterface.register(_ATTENTION, _attention)


def adopt(model: PreTrainedModel) -> None:
    model.set_attn_implementation(_ATTENTION)
    # accelerate would move these indices to the first device, and the last cannot index with them there.
    if hook := getattr(model, "_hf_hook", None):
        hook.skip_keys = [*(hook.skip_keys or ()), "logits_to_keep"]


def run(
    model: PreTrainedModel, tokens: Tensor, positions: Tensor, outputs: Tensor, layers: Sequence[int], attend: Attend
) -> tuple[Tensor, list[Tensor]]:
    """The logits of the rows in `outputs`, and the input of each of `layers`, [rows, hidden]."""
    attended = set[int]()

    def counting(index: int, *arguments: Any) -> Tensor:
        attended.add(index)
        return attend(index, *arguments)

    result = model(
        input_ids=tokens[None],
        position_ids=positions[None],
        logits_to_keep=outputs if len(outputs) else 1,
        output_hidden_states=list(layers) or False,
        use_cache=False,
        attend=counting,
    )
    if len(attended) != model.config.get_text_config().num_hidden_layers:
        raise UnsupportedModel("not all of its layers are attention layers")
    return result.logits[0, : len(outputs)], [result.hidden_states[layer][0] for layer in layers]


@torch.no_grad()
def kv_of_one_token(model: PreTrainedModel) -> list[Tensor]:
    """Each layer's keys and values, [kv heads, size], as a pass makes them. With several ranks, all must call this.

    A config does not give these sizes reliably: with latent attention, `head_dim` is only a key's rotary part.
    """
    stored: list[Tensor] = []

    def note(index: int, params: AttentionParams, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        stored.extend([key[0], value[0]])
        return query.new_zeros(*query.shape[:2], value.shape[2])

    adopt(model)
    first = torch.zeros(1, dtype=torch.long, device=model.device)
    run(model, first, first, first.cpu(), [], note)
    return stored
