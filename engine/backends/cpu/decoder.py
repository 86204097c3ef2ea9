"""The decoder of every family, as each thread of the team runs it. What sets a family apart is data in `Decoder`."""

from typing import Any, NamedTuple

import numpy as np

from skelter.core.arrays import Floats, Ints
from skelter.engine.backends.cpu.attention import Attention, Bf16, Pages, attend, score, store, weigh
from skelter.engine.backends.cpu.compiling import entry_point
from skelter.engine.backends.cpu.experts import Routing, combine, route
from skelter.engine.backends.cpu.linear import Records, Rows, Scratch, convert, multiply, multiply_gated
from skelter.engine.backends.cpu.norm import normalise
from skelter.engine.backends.cpu.primitives import int64, kernel
from skelter.engine.backends.cpu.scalar import f32, soft_cap
from skelter.engine.backends.cpu.team import Worker, phase
from skelter.engine.batch import PAGE, Batch

PHASES_PER_LAYER = 20  # at most

QUERY, KEY, VALUE, OUTPUT, ROUTER, GATE, UP, DOWN = range(8)  # a layer's matrices


class Decoder(NamedTuple):
    matrices: Any  # [layers, 8] descriptors
    head: Any  # [1]
    gains_before: Floats  # [layers, 2, hidden] of the norms before attention and before the MLP
    gains_after: Floats  # [layers, 2, hidden or 0] and of those after them
    final_gain: Floats
    epsilon: float
    attention: Attention
    activation: Floats  # as `multiply_gated` takes it
    residual_scale: float
    logit_cap: float  # or 0


class Workspace(NamedTuple):
    """Buffers for the widest step, used again by every step."""

    projected: Floats  # [rows, n] queries, keys and values
    queries: Bf16  # [layers, kv heads, rows * group, head size]
    attended: Floats  # [rows, heads * head size]
    gated: Floats  # [rows * experts a token, intermediate]
    expert_outputs: Floats  # [rows * experts a token, hidden]
    update: Floats  # [rows, hidden] what attention or the MLP adds to the residual
    routing: Routing
    records: Records
    scratch: Floats  # [threads, n, 64]


class Step(NamedTuple):
    batch: Batch
    rotations: Floats  # [kinds, rows, rotated size] cosines, then sines
    pieces: Ints  # attention tasks for every row
    output_pieces: Ints  # and for the rows that need logits
    rows: Rows
    outputs: Rows  # as many as need logits
    output_rows: Ints
    residual: Floats  # [rows, hidden] starts as the embeddings
    experts_used: Ints  # [layers] receives how many
    state_layers: Ints
    states: Floats  # [state layers, rows, hidden] receives their inputs
    logits: Floats  # [output rows, vocabulary rounded up to 64]


@kernel
def _copy_rows(worker: Worker, out: Floats, source: Floats, rows: Ints) -> None:
    """One task, so that rows may move up within one array."""
    for _ in phase(worker, int64(1)):
        for index in range(len(rows)):
            target, row = out[index], source[rows[index]]
            for i in range(len(row)):
                target[i] = row[i]


@kernel
def _add(worker: Worker, residual: Floats, update: Floats, gain: Floats, model: Decoder) -> None:
    for row in phase(worker, len(residual)):
        total, added, scale = residual[row], update[row], f32(model.residual_scale)
        if len(gain):
            normalise(added, added, gain, model.epsilon)
        for i in range(len(total)):
            total[i] += scale * added[i]


@kernel
def _mlp(
    worker: Worker, model: Decoder, layer: int, residual: Floats, rows: Rows, space: Workspace, used: Ints
) -> None:
    matrices, gain, update = model.matrices[layer], model.gains_before[layer, 1], space.update
    scratch, has_experts = Scratch(space.records, space.scratch[worker.rank]), matrices[ROUTER].panels > 0
    if has_experts:
        convert(worker, residual, gain, model.epsilon, rows, matrices[ROUTER:GATE], scratch)
        multiply(worker, space.routing.scores, rows, matrices[ROUTER:GATE], scratch)
        rows, update = route(worker, space.routing, len(residual), used), space.expert_outputs
    convert(worker, residual, gain, model.epsilon, rows, matrices[GATE:DOWN], scratch)
    multiply_gated(worker, space.gated, rows, matrices[GATE:DOWN], model.activation, scratch)
    in_order = Rows(space.routing.in_order[: len(rows.sources)], rows.groups)
    convert(worker, space.gated, gain[:0], model.epsilon, in_order, matrices[DOWN:], scratch)
    multiply(worker, update, rows, matrices[DOWN:], scratch)
    if has_experts:
        combine(worker, space.update[: len(residual)], update, space.routing)


@entry_point
def forward(worker: Worker, model: Decoder, pages: Pages, space: Workspace, step: Step) -> None:
    scratch, epsilon, no_norm = Scratch(space.records, space.scratch[worker.rank]), model.epsilon, model.final_gain[:0]
    layers, residual, rows, pieces = len(model.matrices), step.residual, step.rows, step.pieces
    for layer in range(layers):
        matrices, queries, projected = model.matrices[layer], space.queries[layer], space.projected[: len(residual)]
        for index in range(len(step.state_layers)):
            if step.state_layers[index] == layer:
                _copy_rows(worker, step.states[index], residual, rows.sources)
        convert(worker, residual, model.gains_before[layer, 0], epsilon, rows, matrices[QUERY:OUTPUT], scratch)
        multiply(worker, projected, rows, matrices[QUERY:OUTPUT], scratch)
        store(worker, projected, queries, step.rotations, model.attention, epsilon, step.batch, pages, layer)
        if layer == layers - 1:  # a row that needs no logits is complete once its last keys and values are stored
            _copy_rows(worker, residual, residual, step.output_rows)
            residual, rows, pieces = residual[: len(step.output_rows)], step.outputs, step.output_pieces
        attend(worker, space.attended, queries, pieces, model.attention, step.batch, pages, layer, scratch.own)
        convert(worker, space.attended, no_norm, epsilon, rows, matrices[OUTPUT:ROUTER], scratch)
        multiply(worker, space.update, rows, matrices[OUTPUT:ROUTER], scratch)
        _add(worker, residual, space.update, model.gains_after[layer, 0], model)
        _mlp(worker, model, layer, residual, rows, space, step.experts_used[layer:])
        _add(worker, residual, space.update, model.gains_after[layer, 1], model)
    convert(worker, residual, model.final_gain, epsilon, rows, model.head, scratch)
    multiply(worker, step.logits, rows, model.head, scratch)
    for row in phase(worker, len(step.logits) if model.logit_cap else 0):
        logits = step.logits[row]
        for i in range(len(logits)):
            logits[i] = soft_cap(logits[i], f32(model.logit_cap))


@entry_point
def attention_weights(
    out: Floats, heads: Ints, row: int, table: Ints, attention: Attention, pages: Pages, queries: Bf16, scratch: Floats
) -> None:
    """out[heads, length] for a row of the last step."""
    length, scores = out.shape[1], scratch[: len(table)].reshape(1, len(table) * PAGE)
    weights, nothing_hidden = scores[0], scratch[0, :0].view(np.bool_)
    for index in range(len(heads)):
        layer, (kv_head, member) = heads[index, 0], divmod(heads[index, 1], attention.group)
        query = queries[layer, kv_head, row * attention.group + member :]
        score(scores, query, scratch[len(table) :], table, attention, pages, (layer, kv_head))
        share = f32(1 / weigh(weights, length - 1, nothing_hidden, attention, layer))
        target = out[index]
        for i in range(length):
            target[i] = weights[i] * share
