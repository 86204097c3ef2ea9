"""A file's rotary position embedding, as transformers' `rope_parameters`."""

from typing import Any

import numpy as np

from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.file import GgufFile

_LLAMA3, _LONG, _SHORT = "rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"
FACTOR_TENSORS = frozenset({_LLAMA3, _LONG, _SHORT})  # these go into the config, not among the weights

_SCALING = "{arch}.rope.scaling."
_YARN_OPTIONS: dict[str, tuple[str, type]] = {
    "attention_factor": ("yarn_attn_factor", float),
    "beta_fast": ("yarn_beta_fast", float),
    "beta_slow": ("yarn_beta_slow", float),
    "truncate": ("yarn_truncate", bool),
}
_LLAMA3_CONTEXT = 8192


def read_rope(file: GgufFile, rotated: int, context: int) -> dict[str, Any]:
    """`rotated` is how many of a head's dimensions rotate."""
    theta = file.get("{arch}.rope.freq_base", float, 10_000.0)
    if not theta > 1:
        raise GgufError(f"its RoPE base is {theta}")
    scalings = [_by_keys(file, context), _long(file, rotated, context), _llama3(file, rotated, context, theta)]
    scaling, *others = [each for each in scalings if each] or [{"rope_type": "default"}]
    if others:
        raise GgufError(f"it scales RoPE in two ways at once, {scaling['rope_type']} and {others[0]['rope_type']}")
    return {"rope_theta": theta, **scaling}


def _by_keys(file: GgufFile, context: int) -> dict[str, Any] | None:
    kind = file.get(f"{_SCALING}type", str, "linear")
    factor = file.get(f"{_SCALING}factor", float, file.get("{arch}.rope.scale_linear", float, 0.0))  # the older key
    if kind not in ("none", "linear", "yarn") and not (kind == "longrope" and _LONG in file.tensors):
        raise GgufError(f"its RoPE scaling, {kind}, is unknown or lacks its factors")
    if kind in ("none", "longrope") or factor in (0, 1):
        return None
    if not factor > 0:
        raise GgufError(f"its RoPE scaling factor is {factor}")
    scaling: dict[str, Any] = {"rope_type": kind, "factor": factor}
    if kind == "yarn":
        scaling["original_max_position_embeddings"] = file.get(f"{_SCALING}original_context_length", int, context)
        for name, (key, value_type) in _YARN_OPTIONS.items():
            if file.has(_SCALING + key):
                scaling[name] = file.get(_SCALING + key, value_type)
    return scaling


def _long(file: GgufFile, rotated: int, context: int) -> dict[str, Any] | None:
    if _LONG not in file.tensors and _SHORT not in file.tensors:
        return None
    original = file.get(f"{_SCALING}original_context_length", int, 0) or context
    return {
        "rope_type": "longrope",
        "long_factor": _factors(file, _LONG, rotated),
        "short_factor": _factors(file, _SHORT, rotated),
        "original_max_position_embeddings": original,
        "factor": context / original,
        "attention_factor": file.get(f"{_SCALING}attn_factor", float, 1.0),
    }


def _llama3(file: GgufFile, rotated: int, context: int, theta: float) -> dict[str, Any] | None:
    """The file has only each frequency's divisor, so this recovers the rule's parameters from those.

    Against the turns that a frequency makes in the original context, its multiplier is flat at 1 / factor up to
    `low`, rises in a line, and is flat at 1 from `high`. The steepest step between neighbours lies on that line.
    """
    if _LLAMA3 not in file.tensors:
        return None
    divisors = np.array(_factors(file, _LLAMA3, rotated))
    if (divisors == 1).all():
        return None
    factor = float(divisors.max())
    original = min(_LLAMA3_CONTEXT, context // 2)  # any would do, as `low` and `high` scale with it
    turns = original * theta ** -(np.arange(0, rotated, 2) / rotated) / (2 * np.pi)
    with np.errstate(all="ignore"):  # divisors that follow no such rule fail the check below
        rise = (1 / divisors - 1 / factor) / (1 - 1 / factor)
        slopes = np.diff(rise) / np.diff(turns)
        step = slopes.argmax()
        low = turns[step] - rise[step] / slopes[step]
        high = low + 1 / slopes[step]
        fits = np.allclose(np.clip((turns - low) / (high - low), 0, 1), rise, atol=1e-4)
    if not (fits and 0 < low < high):
        raise GgufError(f"its {_LLAMA3} does not follow Llama 3's rule, the only one that is known")
    return {
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": float(f"{low:.6g}"),
        "high_freq_factor": float(f"{high:.6g}"),
        "original_max_position_embeddings": original,
    }


def _factors(file: GgufFile, name: str, rotated: int) -> list[float]:
    tensor = file.tensors.get(name)
    if not tensor or tensor.shape != (rotated // 2,) or tensor.type.name != "F32" or not (tensor.decode() > 0).all():
        raise GgufError(f"its tensor {name} is not {rotated // 2} positive factors")
    factors: list[float] = tensor.decode().tolist()
    return factors
