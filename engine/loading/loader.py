"""Puts an engine together: its weights, its backend, its cache and its drafters."""

import ctypes
import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from skelter.engine.backends.base import ModelDims
from skelter.engine.backends.hf.definition import UnsupportedModel
from skelter.engine.backends.selection import Selection, create_backend, has_cpu_kernel, prepare_weights, select
from skelter.engine.checkpoint import Checkpoint
from skelter.engine.config import EngineConfig
from skelter.engine.drafting.draft_model import DraftModel
from skelter.engine.drafting.drafter import Drafter
from skelter.engine.drafting.lookup_drafter import LookupDrafter
from skelter.engine.engine import Engine
from skelter.engine.input_processor import InputProcessor
from skelter.engine.loading.kv_budget import count_pages
from skelter.engine.loading.names import LoadError, base_name
from skelter.engine.loading.weights import load_tokenizer, load_weights
from skelter.engine.model_runner import ModelRunner
from skelter.engine.parallel.ranks import TensorParallelBackend, follow
from skelter.engine.setup import Setup
from skelter.engine.text.tokenizer import ChatTokenizer
from skelter.spec.profile import DraftFit, Profile, fit_for, short_name


def load_engine(config: EngineConfig, links: Sequence[Connection] = ()) -> Engine:
    """With several ranks this is rank 0, and each link leads to another's `run_rank`."""
    with _explained(config):
        tokenizer = load_tokenizer(config.model)
        if not tokenizer.chat_template:
            raise UnsupportedModel("it has no chat template; use an instruction-tuned model")
        engine = assemble(config, tokenizer, load_weights(config), _load_draft(config, tokenizer), links)
    _return_memory()
    return engine


def run_rank(config: EngineConfig, link: Connection) -> None:
    """Load a shard, and follow rank 0 until it has gone."""
    with _explained(config):
        weights = load_weights(config)
        dims, token_kv = ModelDims.of(weights.model), prepare_weights(config, weights.model)
        backend = create_backend(config, weights, token_kv, pages=link.recv(), state_layer=None)
    _return_memory()
    follow(backend, dims, config.rank, link)


def assemble(
    config: EngineConfig,
    tokenizer: Any,
    weights: Checkpoint,
    draft_weights: Checkpoint | None,
    links: Sequence[Connection] = (),
) -> Engine:
    """The engine takes the weights over."""
    dims, name = ModelDims.of(weights.model), base_name(config.model)
    profile = config.profile or Profile.guess(name, dims.layers, dims.heads)
    profile.check(name, dims.layers, dims.heads, dims.hidden)

    models = [each for each in (weights, draft_weights) if each]
    token_kvs = [prepare_weights(config, each.model) for each in models]
    pages = count_pages(config, models, token_kvs)
    for link in links:
        link.send(pages)

    setup = _describe(config, select(config, weights.model, token_kvs[0]), weights, bool(draft_weights))
    backend = create_backend(config, weights, token_kvs[0], pages, profile.state_layer)
    if links:
        backend = TensorParallelBackend(backend, dims, links)
    runner = ModelRunner(backend, dims, pages, _kv_share(config, weights, token_kvs[0]), profile)
    draft_model = None
    if draft_weights and config.draft:
        fit = fit_for(profile.drafts, base_name(config.draft)) or DraftFit()
        draft_model = DraftModel(_draft_runner(config, draft_weights, token_kvs[1], pages), fit, dims.vocabulary)
    processor = InputProcessor(
        ChatTokenizer(tokenizer),
        dims.vocabulary,
        runner.max_length,
        _end_tokens(weights.model, tokenizer),
        weights.model.generation_config.to_dict(),
    )
    return Engine(runner, Drafter(LookupDrafter(runner, profile), draft_model), processor, setup)


def _draft_runner(config: EngineConfig, weights: Checkpoint, token_kv: list[Tensor], pages: int) -> ModelRunner:
    """A draft model changes no answer, so it is int8 wherever that is faster, whatever the settings say."""
    config = replace(config, ranks=1, weights="int8")
    backend = create_backend(config, weights, token_kv, pages, state_layer=None)
    return ModelRunner(backend, ModelDims.of(weights.model), pages, _kv_share(config, weights, token_kv))


def _kv_share(config: EngineConfig, weights: Checkpoint, token_kv: Sequence[Tensor]) -> float:
    read = min(weights.memory, weights.model.num_parameters()) if config.weights == "int8" else weights.memory
    return sum(tensor.nbytes for tensor in token_kv) / read


def _end_tokens(weights: PreTrainedModel, tokenizer: Any) -> set[int]:
    declared = weights.generation_config.eos_token_id
    tokens = [*(declared if isinstance(declared, list) else [declared]), tokenizer.eos_token_id]
    return {token for token in tokens if token is not None}


@contextmanager
def _explained(config: EngineConfig) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise LoadError(f"Cannot load {config.model}: {' '.join(str(error).split())}") from error


def _describe(config: EngineConfig, selection: Selection, weights: Checkpoint, has_draft: bool) -> Setup:
    slow_because, dtype = [selection.slow_because] if selection.slow_because else [], weights.model.dtype
    fused = selection.kernels == "fused"
    if decoded := [
        kind.name
        for kind in weights.file_types
        if "Q" in kind.name or not has_cpu_kernel(kind)
        if not (fused and has_cpu_kernel(kind))
    ]:
        wide = "float16" if fused else _short(dtype)
        slow_because.append(
            f"These kernels cannot read {_listed(decoded)} weights, which are decoded to {wide}: larger and slower."
        )
    if dtype == torch.float32:
        cause = "dtype is set so" if config.dtype == "float32" else "this CPU has no instructions for bfloat16"
        slow_because.append(f"Each step reads twice the bytes in float32: {cause}.")
    drafter = "lookup"
    if has_draft and config.draft:
        drafter = f"lookup and {short_name(config.draft)}"
    elif config.draft:
        cause = f"{short_name(config.draft)} has another tokenizer; set draft to a small model of this family"
        slow_because.append(f"Open text is slower with no draft model: {cause}.")
    elif not config.draft_optional:
        slow_because.append("Open text is slower with no draft model: draft is set to none.")
    formats = [kind.name for kind in weights.file_types] + ["int8"] * (config.weights == "int8")
    return Setup(selection.kernels, _short(dtype), _listed(formats) or "full", drafter, tuple(slow_because))


def _short(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _listed(names: Sequence[str]) -> str:
    return "+".join(names)


def _load_draft(config: EngineConfig, tokenizer: Any) -> Checkpoint | None:
    if not config.draft:
        return None
    if load_tokenizer(config.draft).get_vocab() == tokenizer.get_vocab():
        return load_weights(replace(config, model=config.draft, gpus=min(1, config.gpus), ranks=1, weights="full"))
    reason = f"the draft model {config.draft} has another tokenizer"
    if not config.draft_optional:
        raise UnsupportedModel(f"{reason}; choose one of the same family, or set draft to none")
    return None


def _return_memory() -> None:
    """Packing weights leaves the heap full of holes, which glibc keeps unless it is asked."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
