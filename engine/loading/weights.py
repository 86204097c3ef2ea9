"""From a model's name to its weights: on which devices, in which number format, or why not at all."""

from collections import Counter
from importlib.util import find_spec
from math import prod
from typing import Any, cast

import psutil
import torch
from accelerate import dispatch_model, infer_auto_device_map
from accelerate.utils import get_balanced_memory
from gguf import GGMLQuantizationType
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, TorchAoConfig

from skelter.engine.backends.hf.definition import UnsupportedModel
from skelter.engine.backends.selection import has_cpu_kernel, runs_on_cpu_kernels
from skelter.engine.checkpoint import Checkpoint
from skelter.engine.config import GIB, EngineConfig
from skelter.engine.gguf.architecture import read_config, read_generation_config
from skelter.engine.gguf.file import GgufFile
from skelter.engine.gguf.source import is_gguf
from skelter.engine.gguf.tensors import decode_model, read_tensors
from skelter.engine.gguf.tokenizer import read_tokenizer
from skelter.engine.parallel import sharding

_TOO_LARGE = "its weights do not fit in GPU memory; raise large_shards, or set weights to int8"


def load_tokenizer(model: str) -> Any:
    if is_gguf(model):
        return read_tokenizer(GgufFile(model))
    return AutoTokenizer.from_pretrained(model, trust_remote_code=False)


def load_weights(config: EngineConfig) -> Checkpoint:
    """With several ranks, this process's shard."""
    if torch.cuda.device_count() < config.gpus:
        raise RuntimeError(f"it needs {config.gpus:g} GPUs, but torch sees {torch.cuda.device_count()}")
    if config.ranks > 1:
        sharding.join(config)  # first, so that a rank that fails is missed at once
    checkpoint = _from_gguf(config) if is_gguf(config.model) else _from_safetensors(config)
    if config.gpus and any(parameter.device.type != "cuda" for parameter in checkpoint.model.parameters()):
        raise RuntimeError(_TOO_LARGE)
    return checkpoint


def _from_safetensors(config: EngineConfig) -> Checkpoint:
    full_config = AutoConfig.from_pretrained(config.model, trust_remote_code=False)
    architecture = full_config.get_text_config()
    on_meta = _without_weights(full_config, dtype := _dtype(config, full_config))
    if config.ranks > 1:
        sharding.check_divides(architecture, config.ranks)
    if not config.gpus:
        _check_memory(on_meta.get_memory_footprint() // config.ranks, config)

    options: dict[str, Any] = {"dtype": dtype, "trust_remote_code": False}
    if runs_on_cpu_kernels(config, full_config, dtype):
        return Checkpoint.with_tensors(AutoModelForCausalLM.from_pretrained(config.model, **options))
    int8 = _int8() if config.weights == "int8" else None
    if config.ranks > 1:
        return Checkpoint(sharding.load_shard(config, architecture, options, int8))
    if int8:
        options["quantization_config"] = TorchAoConfig(int8)
    if config.gpus:
        options["device_map"] = "balanced" if config.gpus > 1 else {"": 0}
    return Checkpoint(AutoModelForCausalLM.from_pretrained(config.model, **options))


def _from_gguf(config: EngineConfig) -> Checkpoint:
    """Only the fused kernels read quantised blocks. For the others, the weights are decoded."""
    if config.ranks > 1:
        raise UnsupportedModel("parallel=tensor needs safetensors weights")
    file = GgufFile(config.model)
    architecture, sizes = read_config(file), Counter[GGMLQuantizationType]()
    for tensor in [each for each in file.tensors.values() if len(each.shape) > 1]:
        sizes[tensor.type] += tensor.data.nbytes if has_cpu_kernel(tensor.type) else 2 * prod(tensor.shape)
    types, tensors = [kind for kind, _ in sizes.most_common()], read_tensors(file, architecture)
    on_meta = _without_weights(architecture, dtype := _dtype(config, architecture))
    if runs_on_cpu_kernels(config, architecture, dtype):
        _check_memory(sizes.total(), config)
        on_meta.generation_config = read_generation_config(file)
        return Checkpoint(on_meta, tensors, types, sizes.total())

    _check_memory(on_meta.get_memory_footprint(), config)
    model = decode_model(file, architecture, dtype)
    if config.weights == "int8":
        int8 = _int8()
        from torchao.quantization import quantize_

        quantize_(model.get_decoder(), int8)
    return Checkpoint(_onto_gpus(model, config.gpus) if config.gpus else model, file_types=types)


def _onto_gpus(model: PreTrainedModel, gpus: float) -> PreTrainedModel:
    if gpus <= 1:
        return cast(PreTrainedModel, cast(Any, model).to("cuda:0"))
    whole = list(model._no_split_modules or ())
    devices = infer_auto_device_map(model, get_balanced_memory(model, no_split_module_classes=whole), whole)
    if {"cpu", "disk"} & set(devices.values()):
        raise RuntimeError(_TOO_LARGE)
    return cast(PreTrainedModel, dispatch_model(model, devices))


def _without_weights(config: Any, dtype: torch.dtype) -> PreTrainedModel:
    """The model on the meta device, which is enough to size it or refuse it."""
    kinds = getattr(config.get_text_config(), "layer_types", None) or ()
    if others := sorted({*kinds} - {"full_attention", "sliding_attention"}):
        raise UnsupportedModel(
            f"it has layers of type {others[0]}, and only full and sliding attention are implemented"
        )
    with torch.device("meta"):
        model: PreTrainedModel = AutoModelForCausalLM.from_config(config, dtype=dtype, trust_remote_code=False)
    if not model.is_backend_compatible():
        raise UnsupportedModel("its transformers definition does not take an attention function")
    return model


def _check_memory(needed: int, config: EngineConfig) -> None:
    free = min(psutil.virtual_memory().available, config.memory or needed)
    if needed > free:
        raise RuntimeError(
            f"its weights need {needed / GIB:.1f} GiB of memory, and {free / GIB:.1f} GiB is free; "
            "free some, or choose a smaller model"
        )


def _dtype(config: EngineConfig, architecture: Any) -> torch.dtype:
    if config.dtype != "auto":
        dtype: torch.dtype = getattr(torch, config.dtype)
        return dtype
    if config.gpus:
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # Without instructions for it, torch's bf16 matrix product is several times slower than a float32 one.
    capabilities = torch.cpu.get_capabilities()
    native = capabilities.get("avx512_bf16") or capabilities.get("bf16")
    return torch.bfloat16 if native or runs_on_cpu_kernels(config, architecture, torch.bfloat16) else torch.float32


def _int8() -> Any:
    if not find_spec("torchao"):
        raise RuntimeError("int8 weights need torchao here; install Skelter with its int8 extra")
    from torchao.quantization import Int8WeightOnlyConfig

    return Int8WeightOnlyConfig()
