"""Which models the fused decoder computes exactly, and what it must know about each, from its transformers config."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import pi, sqrt
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from skelter.core.arrays import Floats, Ints
from skelter.engine.backends.cpu.attention import QUERIES
from skelter.engine.backends.cpu.products.isa import CPU_SUPPORTED


@dataclass(frozen=True, slots=True)
class Family:
    """Biases, norms of queries and keys, joined projections and experts are not here: a model's tensors show them."""

    norms_before: tuple[str, str] = ("input_layernorm", "post_attention_layernorm")  # attention and the MLP
    norms_after: tuple[str, ...] = ()
    gain_offset: float = 0.0
    activation: Callable[[Any], str] = attrgetter("hidden_act")  # these are functions of the config
    embedding_scale: Callable[[Any], float] = lambda config: 1.0
    residual_scale: Callable[[Any], float] = lambda config: 1.0
    logit_scale: Callable[[Any], float] = lambda config: 1.0
    attention_cap: Callable[[Any], float | None] = lambda config: None
    logit_cap: Callable[[Any], float | None] = lambda config: None
    renormalises_experts: Callable[[Any], bool] = lambda config: True
    rotates: Callable[[Any, int], bool] = lambda config, layer: True


_GEMMA = Family(
    norms_before=("input_layernorm", "pre_feedforward_layernorm"),
    norms_after=("post_attention_layernorm", "post_feedforward_layernorm"),
    gain_offset=1.0,
    activation=attrgetter("hidden_activation"),
    embedding_scale=lambda config: sqrt(config.hidden_size),
    logit_cap=attrgetter("final_logit_softcapping"),
)

FAMILIES = {
    **dict.fromkeys(["llama", "mistral", "mixtral", "phi3", "qwen2", "qwen3"], Family()),
    "gemma2": replace(_GEMMA, attention_cap=attrgetter("attn_logit_softcapping")),
    "gemma3_text": _GEMMA,
    "granite": Family(
        embedding_scale=attrgetter("embedding_multiplier"),
        residual_scale=attrgetter("residual_multiplier"),
        logit_scale=lambda config: 1 / config.logits_scaling,
    ),
    "qwen3_moe": Family(renormalises_experts=attrgetter("norm_topk_prob")),
    "smollm3": Family(rotates=lambda config, layer: config.no_rope_layers[layer]),
}

# Each is x * sigmoid(a * x + b * x**3).
ACTIVATIONS = {"silu": (1.0, 0.0), "gelu_pytorch_tanh": (2 * sqrt(2 / pi), 2 * sqrt(2 / pi) * 0.044715)}


def obstacle(full_config: Any) -> str | None:
    """Why the kernels would not compute exactly this kind of model on this CPU."""
    config = full_config.get_text_config()
    if not CPU_SUPPORTED:
        return "they need an x86 CPU with AVX2"
    if not (family := FAMILIES.get(config.model_type)):
        return f"they do not run models of the type {config.model_type}"
    if family.activation(config) not in ACTIVATIONS:
        return f"they do not have the activation {family.activation(config)}"
    if getattr(full_config, "quantization_config", None):
        return "this checkpoint is quantised, and is not a GGUF file"
    if getattr(config, "use_bidirectional_attention", False):
        return "this model's attention is not causal"
    if any(getattr(config, name, 0) % 2 for name in ("hidden_size", "intermediate_size", "moe_intermediate_size")):
        return "one of this model's widths is odd"
    if config.num_attention_heads // config.num_key_value_heads > QUERIES:
        return f"this model has more than {QUERIES} heads to a KV head"
    return None


class Rotary:
    """Rotary position embeddings, with the frequencies of the model's own definition."""

    def __init__(self, model: PreTrainedModel) -> None:
        config = model.config.get_text_config()
        with torch.device("cpu"):
            own = type(model.get_decoder().rotary_emb)(config)
        kinds = getattr(own, "layer_types", None)  # if sliding and full layers rotate differently
        prefixes = [f"{kind}_" for kind in kinds] if kinds else [""]
        self._frequencies = np.stack([getattr(own, f"{prefix}inv_freq").numpy() for prefix in prefixes])[:, None]
        self._scales = np.array([getattr(own, f"{prefix}attention_scaling") for prefix in prefixes])[:, None, None]
        rotates, layers = FAMILIES[config.model_type].rotates, range(config.num_hidden_layers)
        of_layer = [kinds.index(config.layer_types[layer]) if kinds else 0 for layer in layers]
        self.kinds = np.array([of_layer[layer] if rotates(config, layer) else -1 for layer in layers], np.int64)

    def at(self, positions: Ints) -> Floats:
        """[kinds, positions, rotated size] cosines, then sines."""
        angles = (positions[:, None].astype(np.float32) * self._frequencies).astype(np.float64)
        return np.asarray(np.concatenate([np.cos(angles), np.sin(angles)], axis=2) * self._scales, np.float32)
