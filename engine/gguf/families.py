"""What sets each architecture apart from Llama, in a file and in transformers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.file import GgufFile

# A layer's modules: from transformers' name to the file's.
_ATTENTION = {f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"} | {"self_attn.o_proj": "attn_output"}
_HEAD_NORMS = {"self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm"}
_MLP = {f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")}
_EXPERTS = {f"mlp.experts.{part}_proj": f"ffn_{part}_exps" for part in ("gate", "up", "down")}
_ROUTED = _EXPERTS | {"mlp.gate": "ffn_gate_inp"}
_NORMS = {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}
_LLAMA = _ATTENTION | _MLP | _NORMS
_PHI = _NORMS | {
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_GEMMA = _LLAMA | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}

# The config's switches for biases, and the modules that each gives one.
_ATTENTION_BIAS = {"attention_bias": tuple(_ATTENTION)}
_BIASES = _ATTENTION_BIAS | {"mlp_bias": tuple(_MLP)}


@dataclass(frozen=True, slots=True)
class Setting:
    """Where a config's field is in the metadata. A zero there, like no key, means the default."""

    key: str
    kind: type
    default: Any = None
    required: bool = False


_EXPERT_COUNTS = {
    "num_local_experts": Setting("expert_count", int, required=True),
    "num_experts_per_tok": Setting("expert_used_count", int, required=True),
}


@dataclass(frozen=True, slots=True)
class Family:
    model_type: str
    modules: Mapping[str, str]
    settings: Mapping[str, Setting] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)  # config fields that llama.cpp takes for granted
    biases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    always_biased: tuple[str, ...] = ()
    interleaved: bool = False  # in the file, q's and k's rows that rotate together are neighbours
    partial_rotary: bool = False
    norm_offset: float = 0  # what the converter added to each norm's weights
    full_attention_every: int = 0  # layers; the others have a sliding window
    local_rope_theta: float = 0  # of those others, if they have their own
    layers_at_27b: int = 0  # that size scales its queries by hidden / heads, which no key records


_FAMILIES = {
    "llama": Family("llama", _LLAMA, biases=_BIASES, interleaved=True),
    "qwen2": Family("qwen2", _LLAMA, always_biased=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")),
    "qwen3": Family("qwen3", _LLAMA | _HEAD_NORMS, biases=_ATTENTION_BIAS),
    "qwen3moe": Family(
        "qwen3_moe",
        _ATTENTION | _HEAD_NORMS | _ROUTED | _NORMS,
        _EXPERT_COUNTS | {"moe_intermediate_size": Setting("expert_feed_forward_length", int, required=True)},
        constants={"norm_topk_prob": True},
        biases=_ATTENTION_BIAS,
    ),
    "smollm3": Family(
        "smollm3",
        _LLAMA,
        {"no_rope_layers": Setting("attention.rope_pattern", list)},
        biases=_BIASES,
        interleaved=True,
    ),
    "granite": Family(
        "granite",
        _LLAMA,
        {
            "attention_multiplier": Setting("attention.scale", float, required=True),
            "embedding_multiplier": Setting("embedding_scale", float, 1.0),
            "residual_multiplier": Setting("residual_scale", float, 1.0),
            "logits_scaling": Setting("logit_scale", float, required=True),
        },
        biases=_BIASES,
        interleaved=True,
    ),
    "phi3": Family(
        "phi3",
        _PHI,
        {
            "sliding_window": Setting("attention.sliding_window", int),
            "original_max_position_embeddings": Setting("rope.scaling.original_context_length", int, 4096),
        },
        partial_rotary=True,
    ),
    "gemma2": Family(
        "gemma2",
        _GEMMA,
        {
            "sliding_window": Setting("attention.sliding_window", int, 4096),
            "attn_logit_softcapping": Setting("attn_logit_softcapping", float, 50.0),
            "final_logit_softcapping": Setting("final_logit_softcapping", float, 30.0),
        },
        norm_offset=1,
        full_attention_every=2,
        layers_at_27b=46,
    ),
    "gemma3": Family(
        "gemma3_text",
        _GEMMA | _HEAD_NORMS,
        {
            "sliding_window": Setting("attention.sliding_window", int),
            "final_logit_softcapping": Setting("final_logit_softcapping", float),
        },
        norm_offset=1,
        full_attention_every=6,
        local_rope_theta=10_000.0,
        layers_at_27b=62,
    ),
}
_MIXTRAL = Family("mixtral", _ATTENTION | _ROUTED | _NORMS, _EXPERT_COUNTS, interleaved=True)


def family_of(file: GgufFile) -> Family:
    """Files call Mistral and Mixtral `llama`. They record no sliding window, so a Mistral is read as a Llama."""
    if (kind := file.get("general.type", str, "model")) != "model":
        raise GgufError(f"it is not a language model: its type is {kind}")
    architecture = file.get("general.architecture", str)
    if architecture not in _FAMILIES:
        raise GgufError(f"its architecture is {architecture}, and only these are known: {', '.join(sorted(_FAMILIES))}")
    has_experts = file.get("{arch}.expert_count", int, 0) > 0
    return _MIXTRAL if architecture == "llama" and has_experts else _FAMILIES[architecture]
