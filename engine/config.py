"""How to load an engine. Importing this loads no torch."""

from dataclasses import dataclass
from typing import Literal

from skelter.spec.profile import Profile

DType = Literal["auto", "bfloat16", "float16", "float32"]
Kernels = Literal["auto", "torch", "triton"]

# What a model's folder must hold. Hub repositories also carry other formats, which can be many times larger.
MODEL_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"]
OTHER_FORMATS = ["*/*", "consolidated*"]


@dataclass(frozen=True, slots=True)
class EngineConfig:
    model: str
    draft: str | None = None
    draft_optional: bool = False  # go without it, not fail, if it has another tokenizer
    profile: Profile | None = None
    dtype: DType = "auto"
    kernels: Kernels = "auto"
    gpus: float = 0  # a share of one, or how many to split the layers over
    threads: int | None = None
    memory: int | None = None  # bytes that the machine or its container has
    kv_gib: float | None = None
