"""The one place that chooses a backend, and says why if it is not the fastest for the hardware."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

import torch
from gguf import GGMLQuantizationType
from torch import Tensor
from transformers import PreTrainedModel

from skelter.engine.backends.base import Backend, ModelDims
from skelter.engine.backends.cpu import backend as cpu
from skelter.engine.backends.cpu.families import obstacle
from skelter.engine.backends.cpu.products.compiled import FORMATS
from skelter.engine.backends.cuda.fusing import merge_projections
from skelter.engine.backends.cuda.plan import TILE
from skelter.engine.backends.hf.backend import HfBackend
from skelter.engine.backends.hf.definition import kv_of_one_token
from skelter.engine.batch import MAX_BATCH_TOKENS
from skelter.engine.checkpoint import Checkpoint
from skelter.engine.config import EngineConfig, cores


class Selection(NamedTuple):
    kernels: Literal["fused", "triton", "torch"]  # the names by which users know `cpu`, `cuda` and `hf`
    slow_because: str | None = None


def select(config: EngineConfig, weights: PreTrainedModel, token_kv: Sequence[Tensor] = ()) -> Selection:
    """`token_kv` is one token's keys and values, if they are known yet."""
    fastest: Literal["fused", "triton"]
    if config.gpus:
        fastest, why_not = "triton", _why_not_cuda(config, weights, token_kv)
    else:
        fastest, why_not = "fused", _why_not_cpu(config, weights.config, weights.dtype)
    return Selection("torch", f"The faster {fastest} kernels are off: {why_not}.") if why_not else Selection(fastest)


def prepare_weights(config: EngineConfig, weights: PreTrainedModel) -> list[Tensor]:
    """Returns one token's keys and values, by which the KV cache is sized. Merging can leave holes in GPU memory."""
    kernels = select(config, weights).kernels
    if kernels == "triton":
        merge_projections(weights)
    return cpu.kv_of_one_token(ModelDims.of(weights)) if kernels == "fused" else kv_of_one_token(weights)


def create_backend(
    config: EngineConfig, checkpoint: Checkpoint, token_kv: Sequence[Tensor], pages: int, state_layer: int | None
) -> Backend:
    """The backend takes the weights over."""
    threads, weights = config.threads or cores(), checkpoint.model
    torch.set_num_threads(threads)
    match select(config, weights, token_kv).kernels:
        case "triton":
            from skelter.engine.backends.cuda.backend import CudaBackend  # Triton comes only with torch's CUDA builds

            return CudaBackend(weights, pages, state_layer)
        case "fused":
            rounding = GGMLQuantizationType.Q8_0 if config.weights == "int8" else None
            return cpu.CpuBackend(checkpoint, pages, threads, state_layer, rounding)
        case "torch":
            return HfBackend(weights, pages, state_layer)


def has_cpu_kernel(kind: GGMLQuantizationType) -> bool:
    return kind in FORMATS


def runs_on_cpu_kernels(config: EngineConfig, architecture: Any, dtype: torch.dtype) -> bool:
    """Known before the weights are loaded, as it decides their number format."""
    return not _why_not_cpu(config, architecture, dtype)


def _why_not_cpu(config: EngineConfig, architecture: Any, dtype: torch.dtype) -> str | None:
    if config.kernels == "torch":
        return "kernels is set to torch"
    if config.gpus or config.ranks > 1:
        return "they run a whole model on a CPU"
    return obstacle(architecture) or (None if dtype == torch.bfloat16 else "they need dtype to be bfloat16")


def _why_not_cuda(config: EngineConfig, weights: PreTrainedModel, token_kv: Sequence[Tensor]) -> str | None:
    if config.kernels != "triton":
        return "kernels is not set to triton"
    if {parameter.device for parameter in weights.parameters()} != {torch.device("cuda", 0)}:
        return "they need the whole model, or a tensor-parallel shard, on one GPU"
    if torch.cuda.get_device_capability(0) < (8, 0) or not find_spec("triton"):
        return "they need Triton, and a GPU of compute capability 8.0"
    dims = ModelDims.of(weights).local
    if dims.heads // dims.kv_heads > TILE or any(each.shape != (dims.kv_heads, dims.head_size) for each in token_kv):
        return "they do not take this model's layout of heads"
    window = getattr(weights.config.get_text_config(), "sliding_window", None)
    if window and window < MAX_BATCH_TOKENS:
        return f"they need a sliding window of at least {MAX_BATCH_TOKENS} tokens"
    return None
