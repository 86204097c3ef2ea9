"""From a model's name to a running engine: the device, the number format, the kernels and the size of the cache."""

import ctypes
import gc
import logging
import os
from importlib.util import find_spec
from typing import Any

import psutil
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from skelter.engine.backend import MAX_ROWS, Backend, Shape
from skelter.engine.batch import PAGE, pages_for
from skelter.engine.config import EngineConfig
from skelter.engine.copying import Copier
from skelter.engine.cuda.fusing import merge_projections
from skelter.engine.cuda.plan import TILE
from skelter.engine.definition import UnsupportedModel
from skelter.engine.draft_model import DraftModel
from skelter.engine.drafting import Drafter
from skelter.engine.engine import Engine
from skelter.engine.fused import backend as fused
from skelter.engine.intake import Intake
from skelter.engine.model import Model
from skelter.engine.portable import PortableBackend
from skelter.engine.scheduler import MAX_RUNNING
from skelter.engine.stepper import HostStepper
from skelter.engine.text import Codec
from skelter.spec.profile import DraftFit, Profile, short_name

logger = logging.getLogger(__name__)

_GIB = 2**30
_CPU_KV_GIB = 4.0
_GPU_HEADROOM = 0.85


class LoadError(RuntimeError):
    """Names the model and the cause, in one line."""


def load_engine(config: EngineConfig) -> Engine:
    try:
        tokenizer = AutoTokenizer.from_pretrained(config.model, trust_remote_code=False)
        if not tokenizer.chat_template:
            raise UnsupportedModel("it has no chat template; use an instruction-tuned model")
        engine = assemble(config, tokenizer, load_weights(config.model, config), _load_draft(config, tokenizer))
    except Exception as error:
        raise LoadError(f"Cannot load {config.model}: {' '.join(str(error).split())}") from error
    _return_memory()
    return engine


def assemble(
    config: EngineConfig, tokenizer: Any, weights: PreTrainedModel, draft_weights: PreTrainedModel | None
) -> Engine:
    """The engine takes the weights over."""
    shape = Shape.of(weights)
    profile = config.profile or Profile.guess(config.model, shape.layers, shape.heads)
    profile.check(config.model, shape.layers, shape.heads, shape.hidden)
    declared = weights.generation_config.eos_token_id
    end_tokens = {*(declared if isinstance(declared, list) else [declared]), tokenizer.eos_token_id} - {None}

    for each in (weights, draft_weights):
        if each and _fits_triton(each, config):
            merge_projections(each)  # first, as it can leave holes in the GPU's memory
    pages = _pages(config, weights, draft_weights)
    model = _model(weights, pages, config, profile)
    draft = None
    if draft_weights and config.draft:
        small = _model(draft_weights, pages, config)
        draft = DraftModel(small, profile.drafts.get(short_name(config.draft), DraftFit()), shape.vocabulary)
    intake = Intake(Codec(tokenizer), shape.vocabulary, model.limit, end_tokens, weights.generation_config.to_dict())
    return Engine(model, Drafter(Copier(model, profile), draft), intake)


def load_weights(name: str, config: EngineConfig) -> PreTrainedModel:
    architecture = AutoConfig.from_pretrained(name, trust_remote_code=False).get_text_config()
    _refuse_inexact(architecture)
    options: dict[str, Any] = {"dtype": _dtype(config, architecture), "trust_remote_code": False}
    if config.gpus:
        if torch.cuda.device_count() < config.gpus:
            raise RuntimeError(f"it needs {config.gpus:g} GPUs, but torch sees {torch.cuda.device_count()}")
        options["device_map"] = "balanced" if config.gpus > 1 and name == config.model else {"": 0}
    model: PreTrainedModel = AutoModelForCausalLM.from_pretrained(name, **options)
    if config.gpus and any(parameter.device.type != "cuda" for parameter in model.parameters()):
        raise RuntimeError("its weights do not fit in GPU memory")
    if not model.is_backend_compatible():
        raise UnsupportedModel("its transformers definition does not take an attention function")
    return model


def _model(weights: PreTrainedModel, pages: int, config: EngineConfig, profile: Profile | None = None) -> Model:
    """One with no profile only drafts."""
    threads, shape, layer = config.threads or cores(), Shape.of(weights), profile.state_layer if profile else None
    torch.set_num_threads(threads)
    if _fits_triton(weights, config):
        from skelter.engine.cuda.stepper import CudaStepper  # Triton comes only with torch's CUDA builds

        return Model(CudaStepper(weights, pages, layer), shape, pages, profile)
    backend: Backend
    if weights.dtype == torch.bfloat16 and _fusable(config, weights.config):
        backend = fused.FusedBackend(weights, pages, threads, quantise=profile is None)
    else:
        backend = PortableBackend(weights, pages)
    return Model(HostStepper(backend, shape, pages, layer), shape, pages, profile)


def _fits_triton(weights: PreTrainedModel, config: EngineConfig) -> bool:
    devices, shape = {parameter.device for parameter in weights.parameters()}, Shape.of(weights)
    window = getattr(weights.config.get_text_config(), "sliding_window", None) or MAX_ROWS
    return (
        config.kernels == "triton"
        and devices == {torch.device("cuda", 0)}
        and torch.cuda.get_device_capability(0) >= (8, 0)
        and find_spec("triton") is not None
        and shape.heads // shape.kv_heads <= TILE
        and window >= MAX_ROWS
    )


def cores() -> int:
    """The physical cores that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def _load_draft(config: EngineConfig, tokenizer: Any) -> PreTrainedModel | None:
    if not config.draft:
        return None
    if AutoTokenizer.from_pretrained(config.draft, trust_remote_code=False).get_vocab() == tokenizer.get_vocab():
        return load_weights(config.draft, config)
    reason = f"the draft model {config.draft} has another tokenizer"
    if not config.draft_optional:
        raise UnsupportedModel(f"{reason}; choose one of the same family, or set draft to none")
    logger.warning("Drafting by lookup only: %s.", reason)
    return None


def _refuse_inexact(config: Any) -> None:
    if others := set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        raise UnsupportedModel(f"it has layers of type {others.pop()}")
    rope = getattr(config, "rope_parameters", None) or {}
    for parameters in [rope, *(value for value in rope.values() if isinstance(value, dict))]:
        if (kind := parameters.get("rope_type")) in ("dynamic", "longrope"):
            raise UnsupportedModel(f"with {kind} RoPE, requests in one batch would change each other's answers")


def _fusable(config: EngineConfig, architecture: Any) -> bool:
    return config.kernels != "torch" and not config.gpus and fused.supports(architecture)


def _dtype(config: EngineConfig, architecture: Any) -> torch.dtype:
    if config.dtype != "auto":
        dtype: torch.dtype = getattr(torch, config.dtype)
        return dtype
    if config.gpus:
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # Without instructions for it, torch's bf16 matrix product is several times slower than a float32 one.
    capabilities = torch.cpu.get_capabilities()
    native = capabilities.get("avx512_bf16") or capabilities.get("bf16")
    return torch.bfloat16 if native or _fusable(config, architecture) else torch.float32


def _pages(config: EngineConfig, weights: PreTrainedModel, draft: PreTrainedModel | None) -> int:
    """How many pages the budget buys. The draft model gets as many, and a page has its hidden states too."""
    memory = config.memory or psutil.virtual_memory().total
    if config.kv_gib:
        budget = config.kv_gib * _GIB
        # Pages are touched only as they fill, so on a CPU too large a cache would be found out by a kill, under load.
        if not config.gpus and budget > (left := memory - sum(m.get_memory_footprint() for m in (weights, draft) if m)):
            raise RuntimeError(f"kv_gib is {config.kv_gib:g}, but its weights leave {left / _GIB:.1f} GiB of memory")
    elif config.gpus:  # layers, and so their pages, are spread evenly: the fullest device sets the limit
        torch.cuda.empty_cache()
        devices, share = range(max(1, int(config.gpus))), min(1.0, config.gpus) * _GPU_HEADROOM
        free = [torch.cuda.mem_get_info(each)[1] * share - torch.cuda.memory_reserved(each) for each in devices]
        budget = min(free) * len(devices)
    else:
        budget = min(_CPU_KV_GIB * _GIB, memory / 6)
    shape = Shape.of(weights)
    per_token = 4 * shape.hidden + sum(Shape.of(m).kv_values * m.dtype.itemsize for m in (weights, draft) if m)
    if budget < 2 * PAGE * per_token:
        raise RuntimeError(f"{budget / _GIB:.3g} GiB is too little for its KV cache")
    return min(int(budget // (PAGE * per_token)), MAX_RUNNING * pages_for(shape.context))


def _return_memory() -> None:
    """Packing weights leaves the heap full of holes, which glibc keeps unless it is asked."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
