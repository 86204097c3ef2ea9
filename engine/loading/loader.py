"""Puts an engine together: its weights, its backend, its cache and its drafters."""

import ctypes
import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import torch
from gguf import GGMLQuantizationType
from torch import Tensor
from transformers import PreTrainedModel

from skelter.core.validation import one_line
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
from skelter.engine.loading.draft import Draft, load_draft
from skelter.engine.loading.kv_budget import count_pages
from skelter.engine.loading.names import LoadError, base_name
from skelter.engine.loading.weights import load_tokenizer, load_weights
from skelter.engine.model_runner import ModelRunner
from skelter.engine.parallel.ranks import TensorParallelBackend, follow
from skelter.engine.setup import Setup
from skelter.engine.text.tokenizer import ChatTokenizer
from skelter.spec.profile import DraftFit, Profile, fit_for

_FLOATS = {GGMLQuantizationType.F32, GGMLQuantizationType.F16, GGMLQuantizationType.BF16}


def load_engine(config: EngineConfig, links: Sequence[Connection] = ()) -> Engine:
    """With several ranks this is rank 0, and each link leads to another's `run_rank`."""
    with _explained(config):
        tokenizer = load_tokenizer(config.model)
        if not tokenizer.chat_template:
            raise UnsupportedModel("it has no chat template; use an instruction-tuned model")
        engine = assemble(config, tokenizer, load_weights(config), links)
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


def assemble(config: EngineConfig, tokenizer: Any, weights: Checkpoint, links: Sequence[Connection] = ()) -> Engine:
    """The engine takes the weights over."""
    model, chat = weights.model, ChatTokenizer(tokenizer)
    dims, name = ModelDims.of(model), base_name(config.model)
    profile = config.profile or Profile.guess(name, dims.layers, dims.heads)
    profile.check(name, dims.layers, dims.heads, dims.hidden)
    draft, passed_over = load_draft(config, chat, dims)

    checkpoints = [weights, draft.weights] if draft else [weights]
    token_kvs = [prepare_weights(config, each.model) for each in checkpoints]
    pages = count_pages(config, checkpoints, token_kvs)
    for link in links:
        link.send(pages)

    setup = _describe(config, select(config, model, token_kvs[0]), weights, draft, passed_over)
    backend = create_backend(config, weights, token_kvs[0], pages, profile.state_layer)
    if links:
        backend = TensorParallelBackend(backend, dims, links)
    runner = ModelRunner(backend, dims, pages, _kv_share(config, weights, token_kvs[0]), profile)
    draft_model = None
    if draft:
        fit = fit_for(profile.drafts, draft.name) or DraftFit()
        draft_runner = _draft_runner(config, draft.weights, token_kvs[1], pages)
        draft_model = DraftModel(draft_runner, fit, dims.vocabulary, draft.translator)
    end_tokens, defaults = _end_tokens(model, tokenizer), model.generation_config.to_dict()
    processor = InputProcessor(chat, dims.vocabulary, runner.max_length, end_tokens, defaults)
    return Engine(runner, Drafter(LookupDrafter(runner, profile), draft_model), processor, setup)


def _draft_runner(config: EngineConfig, weights: Checkpoint, token_kv: list[Tensor], pages: int) -> ModelRunner:
    """A draft model changes no answer, so it is int8 wherever that is faster, whatever the settings say."""
    config = replace(config, ranks=1, weights="int8")
    backend = create_backend(config, weights, token_kv, pages, state_layer=None)
    return ModelRunner(backend, ModelDims.of(weights.model), pages, _kv_share(config, weights, token_kv))


def _kv_share(config: EngineConfig, weights: Checkpoint, token_kv: Sequence[Tensor]) -> float:
    read = min(weights.memory, weights.model.num_parameters()) if config.weights == "int8" else weights.memory
    return sum(tensor.nbytes for tensor in token_kv) / read


def _end_tokens(model: PreTrainedModel, tokenizer: Any) -> set[int]:
    declared = model.generation_config.eos_token_id
    tokens = [*(declared if isinstance(declared, list) else [declared]), tokenizer.eos_token_id]
    return {token for token in tokens if token is not None}


@contextmanager
def _explained(config: EngineConfig) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise LoadError(f"Cannot load {config.model}: {one_line(error)}") from error


def _describe(
    config: EngineConfig, selection: Selection, weights: Checkpoint, draft: Draft | None, passed_over: list[str]
) -> Setup:
    slow_because = [selection.slow_because] if selection.slow_because else []
    dtype, fused = str(weights.model.dtype).removeprefix("torch."), selection.kernels == "fused"
    quantised = [kind for kind in weights.file_types if kind not in _FLOATS]
    if decoded := [kind.name for kind in quantised if not (fused and has_cpu_kernel(kind))]:
        wide = "float16" if fused else dtype
        slow_because.append(f"Its {'+'.join(decoded)} weights have no kernel, and take more time and memory as {wide}.")
    if weights.model.dtype == torch.float32:
        cause = "dtype is set so" if config.dtype == "float32" else "this CPU has no instructions for bfloat16"
        slow_because.append(f"Each step reads twice the bytes in float32: {cause}.")
    formats = [kind.name for kind in weights.file_types] + (["int8"] if config.weights == "int8" else [])
    drafter = f"lookup and {draft.name}" if draft else "lookup"
    return Setup(selection.kernels, dtype, "+".join(formats) or "full", drafter, (*slow_because, *passed_over))


def _return_memory() -> None:
    """Packing weights leaves the heap full of holes, which glibc keeps unless it is asked."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
