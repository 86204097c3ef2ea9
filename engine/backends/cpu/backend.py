"""Feeds batches to the fused decoder, and owns its buffers and its KV cache."""

from collections.abc import Sequence

import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from torch import Tensor

from skelter.core.arrays import Floats, Ints
from skelter.engine.backends.base import ModelDims, Output
from skelter.engine.backends.cpu import decoder
from skelter.engine.backends.cpu.attention import QUERIES, Pages
from skelter.engine.backends.cpu.decoder import DOWN, GATE, OUTPUT, ROUTER, Step, Workspace
from skelter.engine.backends.cpu.experts import Routing
from skelter.engine.backends.cpu.linear import Rows
from skelter.engine.backends.cpu.packing import PackedModel
from skelter.engine.backends.cpu.products.compiled import LARGEST_RECORD
from skelter.engine.backends.cpu.products.isa import COLUMNS, RUN
from skelter.engine.backends.cpu.team import Team
from skelter.engine.backends.host import HostBackend
from skelter.engine.backends.memory import allocate, release
from skelter.engine.batch import MAX_BATCH_TOKENS, PAGE, Batch, pages_for
from skelter.engine.checkpoint import Checkpoint


def _value_parts(dims: ModelDims) -> int:
    """The panels that a head's values take."""
    return -(-dims.head_size // COLUMNS)


def kv_of_one_token(dims: ModelDims) -> list[Tensor]:
    """Tensors of the sizes that the cache holds."""
    widths = (dims.head_size, _value_parts(dims) * COLUMNS)
    return [torch.empty(dims.layers, dims.kv_heads, width, dtype=torch.bfloat16) for width in widths]


class CpuBackend(HostBackend):
    def __init__(
        self,
        checkpoint: Checkpoint,
        pages: int,
        threads: int,
        state_layer: int | None = None,
        rounding: Type | None = None,
    ) -> None:
        self._dims = dims = ModelDims.of(checkpoint.model)
        super().__init__(dims.hidden, pages, state_layer)
        self._team = Team(threads)
        self._model = PackedModel(checkpoint, rounding, threads)
        per_head = (pages, dims.layers, dims.kv_heads)
        self._pages = Pages(
            keys=allocate((*per_head, dims.head_size // 2, PAGE, 2), np.int16),
            values=allocate((*per_head, _value_parts(dims), PAGE, COLUMNS), np.int16),
        )
        per_token = getattr(checkpoint.model.config.get_text_config(), "num_experts_per_tok", 1)
        self._space = _workspace(self._model, dims, per_token, pages, threads)

    def forward(self, batch: Batch, state_layers: Sequence[int]) -> Output:
        rows, output_rows, dims, model = len(batch.tokens), batch.output_rows, self._dims, self._model
        assert rows <= MAX_BATCH_TOKENS, "the kernels check no bounds"
        step = Step(
            batch=batch,
            rotations=model.rotary.at(batch.positions),
            pieces=self._pieces(batch, np.diff(batch.bounds)),
            output_pieces=self._pieces(batch, batch.outputs),
            rows=_first_rows(rows),
            outputs=_first_rows(len(output_rows)),
            output_rows=output_rows,
            residual=model.embed(batch.tokens),
            experts_used=np.zeros(dims.layers, np.int64),
            state_layers=np.array(state_layers, np.int64),
            states=np.empty((len(state_layers), rows, dims.hidden), np.float32),
            logits=np.empty((len(output_rows), model.head.width), np.float32),
        )
        phases = (dims.layers + 1) * decoder.PHASES_PER_LAYER
        self._team.run(lambda worker: decoder.forward(worker, model.decoder, self._pages, self._space, step), phases)
        return Output(step.logits[:, : dims.vocabulary], step.states)

    def _pieces(self, batch: Batch, counts: Ints) -> Ints:
        """Cut the last `counts` rows of each chunk into attention tasks."""
        pieces, most, target = [], QUERIES // self._model.decoder.attention.group, 0
        for chunk, (end, count) in enumerate(zip(batch.bounds[1:].tolist(), counts.tolist(), strict=True)):
            for offset in range(0, count, most):
                pieces.append((chunk, end - count + offset, min(most, count - offset), target + offset))
            target += count
        return np.array(pieces, np.int64).reshape(-1, 4)

    def attention(self, row: int, pages: Ints, length: int, heads: Ints) -> Floats:
        out, table, space = np.empty((len(heads), length), np.float32), pages[: pages_for(length)], self._space
        attention = self._model.decoder.attention
        decoder.attention_weights(out, heads, row, table, attention, self._pages, space.queries, space.scratch[0])
        return out

    def copy_kv(self, source: int, target: int, count: int) -> None:
        (source_page, start), (target_page, to) = divmod(source, PAGE), divmod(target, PAGE)
        for store in (self._pages.keys.view(np.int32), self._pages.values):
            store[target_page, ..., to : to + count, :] = store[source_page, ..., start : start + count, :]

    def release_kv(self, page: int) -> None:
        for store in self._pages:
            release(store, page)


def _first_rows(count: int) -> Rows:
    return Rows(np.arange(count), np.array([[0, 0, count]] if count else [], np.int64).reshape(-1, 3))


def _workspace(model: PackedModel, dims: ModelDims, per_token: int, pages: int, threads: int) -> Workspace:
    """`per_token` is how many experts a token takes, or 1."""
    rows, choices = MAX_BATCH_TOKENS, MAX_BATCH_TOKENS * per_token
    widths = model.decoder.matrices["panels"].max(axis=0) * COLUMNS
    experts = max(len(gate.panels) for layer in model.layers if (gate := layer[GATE]))
    runs = -(-model.decoder.matrices["inputs"].max() // RUN)
    scratch = max(2 * choices, widths[DOWN] // COLUMNS, (pages + 2 + _value_parts(dims)) * QUERIES)
    routing = Routing(
        renormalise=model.renormalises_experts,
        scores=np.empty((rows, widths[ROUTER]), np.float32),
        chosen=np.empty((rows, per_token), np.int64),
        weights=np.empty((rows, per_token), np.float32),
        places=np.empty((rows, per_token), np.int64),
        sources=np.empty(choices, np.int64),
        in_order=np.arange(choices),
        groups=np.empty((experts, 3), np.int64),
    )
    return Workspace(
        projected=allocate((rows, widths[:OUTPUT].sum()), np.float32),
        queries=allocate((dims.layers, dims.kv_heads, rows * dims.heads // dims.kv_heads, dims.head_size), np.int16),
        attended=allocate((rows, dims.heads * dims.head_size), np.float32),
        gated=allocate((choices, widths[GATE]), np.float32),
        expert_outputs=allocate((choices, widths[DOWN]), np.float32),
        update=allocate((rows, widths[DOWN]), np.float32),
        routing=routing,
        records=allocate((3, runs * choices * LARGEST_RECORD), np.uint8),
        scratch=allocate((threads, scratch, COLUMNS), np.float32),
    )
