"""How many pages of KV cache a replica gets, from the memory that its weights leave."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import psutil
import torch
from torch import Tensor

from skelter.engine.backends.base import ModelDims
from skelter.engine.batch import PAGE, pages_for
from skelter.engine.checkpoint import Checkpoint
from skelter.engine.config import GIB, EngineConfig
from skelter.engine.scheduler import MAX_RUNNING

_CPU_MAX = 4 * GIB
_CPU_OTHERS = 3 * GIB  # set aside for Ray and the other model's weights
_GPU_HEADROOM = 0.15  # of a replica's share of a GPU, for activations, graphs and NCCL


def bytes_per_token(dims: ModelDims, token_kvs: Sequence[Sequence[Tensor]]) -> Counter[torch.device]:
    """On each device, from one token's keys and values in each model. The first model also keeps a hidden state."""
    sizes = Counter({token_kvs[0][0].device: 4 * dims.hidden})
    for tensor in chain(*token_kvs):
        sizes[tensor.device] += tensor.numel() * tensor.element_size()
    return sizes


def count_pages(config: EngineConfig, models: Sequence[Checkpoint], token_kvs: Sequence[Sequence[Tensor]]) -> int:
    """The first model is the main one. Its draft model, if it has one, gets the same number of pages."""
    sizes = bytes_per_token(ModelDims.of(models[0].model), token_kvs)
    asked = config.kv_gib * GIB / config.ranks if config.kv_gib else None
    if not config.gpus:
        tokens = _cpu_budget(config, models, asked) / sizes.total()
    elif asked:
        tokens = asked / sizes.total()
    else:
        torch.cuda.empty_cache()
        tokens = min(_gpu_room(device, min(1.0, config.gpus)) / size for device, size in sizes.items())
    if tokens < 2 * PAGE:
        cure = "raise kv_gib" if config.kv_gib else "choose a smaller model"
        raise RuntimeError(f"{max(0, tokens) * sizes.total() / GIB:.3g} GiB is too little for its KV cache; {cure}")
    return min(int(tokens // PAGE), MAX_RUNNING * pages_for(ModelDims.of(models[0].model).context))


def _cpu_budget(config: EngineConfig, models: Sequence[Checkpoint], asked: float | None) -> float:
    """In bytes, for one rank."""
    memory = config.memory or psutil.virtual_memory().total
    left = memory - sum(model.memory for model in models)
    # Pages are touched only as they fill, so too large a cache would otherwise show only as a kill under load.
    if asked and asked > left:
        raise RuntimeError(
            f"kv_gib is {config.kv_gib:g}, but its weights leave {left / GIB:.1f} GiB of memory; lower it"
        )
    return asked or min(_CPU_MAX, memory / 6, max(left / 16, (left - _CPU_OTHERS) / 3)) / config.ranks


def _gpu_room(device: torch.device, share: float) -> float:
    """The free bytes, but no more than this replica's share, as another replica may not have loaded yet."""
    free, total = torch.cuda.mem_get_info(device)
    return min(free, total * share - torch.cuda.memory_reserved(device)) - total * share * _GPU_HEADROOM
