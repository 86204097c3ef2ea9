"""Paged attention. A page of keys or values is laid out as a panel, so both products run on the linear layers' tile."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skelter.core.arrays import Floats, Ints
from skelter.engine.backends.cpu.norm import normalise
from skelter.engine.backends.cpu.primitives import address, call_at, floats_at, int64, kernel, larger
from skelter.engine.backends.cpu.products.isa import COLUMNS, HOST
from skelter.engine.backends.cpu.scalar import exp, f32, from_bf16, soft_cap, to_bf16
from skelter.engine.backends.cpu.team import Worker, phase
from skelter.engine.batch import PAGE, Batch

QUERIES = 60  # the most queries, over all heads that share a key head, in one task
_MASKED = -1e30
_WIDEN_QUERIES = not HOST.bf16

Bf16 = NDArray[np.int16]


class Pages(NamedTuple):
    keys: Bf16  # [pages, layers, kv heads, head size / 2, PAGE, 2]
    values: Bf16  # [pages, layers, kv heads, head size / 64 rounded up, PAGE, 64]


class Attention(NamedTuple):
    group: int  # heads to a KV head
    scale: float
    cap: float  # of the scores, or 0
    windows: Ints  # [layers] the most tokens that a query sees
    rotations: Ints  # [layers] which of the step's rotations a layer uses, or -1 for none
    gains: Floats  # [layers, 2, head size or 0] of the norms of queries and of keys
    times_keys: int  # the addresses of the two products
    times_values: int


@kernel
def _prepare(head: Floats, gain: Floats, epsilon: float, rotation: Floats) -> None:
    """Norm and rotate a query or a key. `rotation` is the cosines and the sines, and may be short of the head."""
    if len(gain):
        normalise(head, head, gain, epsilon)
    half = len(rotation) // 2
    upper, sin = head[half:], rotation[half:]
    for i in range(half):
        head[i], upper[i] = head[i] * rotation[i] - upper[i] * sin[i], upper[i] * rotation[i] + head[i] * sin[i]


@kernel
def store(
    worker: Worker,
    projected: Floats,  # [rows, n] queries, keys and values, each rounded up to whole panels
    queries: Bf16,  # [kv heads, most rows * group, head size]
    rotations: Floats,  # [kinds, rows, rotated size]
    attention: Attention,
    epsilon: float,
    batch: Batch,
    pages: Pages,
    layer: int,
) -> None:
    """One phase: rotate the queries and keys, and write the keys and values to their pages."""
    (kv_heads, _, size), group, kind = queries.shape, attention.group, attention.rotations[layer]
    kv_width = -(-kv_heads * size // COLUMNS) * COLUMNS
    for kv_head in phase(worker, kv_heads):
        for row in range(len(projected)):
            rotation = rotations[max(kind, 0), row, : rotations.shape[2] if kind >= 0 else 0]
            for member in range(group):
                head, query = (
                    projected[row, (kv_head * group + member) * size :],
                    queries[kv_head, row * group + member],
                )
                _prepare(head, attention.gains[layer, 0], epsilon, rotation)
                for i in range(size):
                    query[i] = to_bf16(head[i])
            page, offset = divmod(batch.slots[row], PAGE)
            key, keys = projected[row, kv_head * size - 2 * kv_width :], pages.keys[page, layer, kv_head]
            _prepare(key, attention.gains[layer, 1], epsilon, rotation)
            for i in range(size // 2):
                keys[i, offset, 0], keys[i, offset, 1] = to_bf16(key[2 * i]), to_bf16(key[2 * i + 1])
            for first in range(0, size, COLUMNS):
                value = projected[row, kv_head * size + first - kv_width :]
                values = pages.values[page, layer, kv_head, first // COLUMNS, offset]
                for i in range(min(COLUMNS, size - first)):
                    values[i] = to_bf16(value[i])


@kernel
def score(
    scores: Floats, queries: Bf16, spare: Floats, table: Ints, attention: Attention, pages: Pages, head: Any
) -> None:
    """scores[query, slot] = each query's product with the keys of a (layer, KV head) in the pages of `table`."""
    (layer, kv_head), count, size = head, len(scores), queries.shape[1]
    x, x_stride = address(queries), 2 * size
    if _WIDEN_QUERIES:
        narrow, wide = queries.reshape(-1), floats_at(address(spare), count * size)
        for i in range(len(wide)):
            wide[i] = from_bf16(narrow[i])
        x, x_stride = address(wide), 4 * size
    scores.fill(0)
    for page in range(len(table)):
        following = address(pages.values[table[0], layer, kv_head])
        if page + 1 < len(table):
            following = address(pages.keys[table[page + 1], layer, kv_head])
        out, panel = address(scores) + 4 * page * PAGE, address(pages.keys[table[page], layer, kv_head])
        call_at(attention.times_keys, out, scores.strides[0], x, x_stride, count, panel, size // 2, following)


@kernel
def weigh(row: Floats, slot: int, tree_mask: NDArray[np.bool_], attention: Attention, layer: int) -> float:
    """Turn the scores of the query at `slot` into softmax weights, not yet divided by their sum. Returns the sum."""
    factor = f32(attention.scale)
    if attention.cap:
        for i in range(len(row)):
            row[i] = soft_cap(row[i], f32(attention.cap / attention.scale))
    row[slot + 1 :].fill(_MASKED)
    first = slot + 1 - attention.windows[layer]
    for back in range(len(tree_mask)):
        if tree_mask[back] and slot - back >= first:
            row[slot - back] = _MASKED
            first -= 1  # other branches take up none of the window
    row[: max(0, first)].fill(_MASKED)
    top, total = f32(_MASKED), 0
    for i in range(len(row)):
        top = larger(top, row[i])
    for i in range(len(row)):
        row[i] = exp((row[i] - top) * factor)
    for i in range(len(row)):  # integers add up to the same wherever a tree has put a token's ancestors
        total += int64(np.int32(row[i] * f32(2**30)))
    return total / 2**30


@kernel
def attend(
    worker: Worker,
    out: Floats,  # [rows, heads * head size]
    queries: Bf16,  # [kv heads, most rows * group, head size]
    pieces: Ints,  # [pieces, 4] a chunk, the first of up to QUERIES / group of its rows, their count, the row in `out`
    attention: Attention,
    batch: Batch,
    pages: Pages,
    layer: int,
    scratch: Floats,  # [(pages + 2 + parts of a head) * QUERIES, 64] this thread's own
) -> None:
    """One phase, with a task for each key head and piece."""
    (kv_heads, _, size), group, parts = queries.shape, attention.group, pages.values.shape[3]
    for task in phase(worker, kv_heads * len(pieces)):
        kv_head, piece = task // len(pieces), pieces[task % len(pieces)]
        chunk, first, rows, target = piece[0], piece[1], piece[2], piece[3]
        lowest_position = batch.logical_slots[first] - batch.tree_mask.shape[1]  # or lower
        skipped = max(0, lowest_position + 1 - attention.windows[layer]) // PAGE
        count, length = rows * group, batch.logical_slots[first + rows - 1] + 1 - skipped * PAGE
        table = batch.pages[chunk, skipped : skipped - (-length // PAGE)]
        pitch = len(table) | 1  # an odd number of pages keeps the rows out of each other's cache sets
        totals, sums = scratch[0], scratch[1 : 1 + count]
        scores = scratch[1 + count * parts : 1 + count * (parts + pitch)].reshape(count, pitch * PAGE)

        score(scores, queries[kv_head, first * group :], sums, table, attention, pages, (layer, kv_head))
        for query in range(count):
            row = first + query // group
            slot = batch.logical_slots[row] - skipped * PAGE
            totals[query] = weigh(scores[query, : len(table) * PAGE], slot, batch.tree_mask[row], attention, layer)
        for part in range(parts):
            sums.fill(0)
            for page in range(len(table)):
                panel = address(pages.values[table[page], layer, kv_head, part])
                following = address(pages.values[table[min(page + 1, len(table) - 1)], layer, kv_head, part])
                x, steps = address(scores) + 4 * page * PAGE, min(PAGE, length - page * PAGE)
                call_at(
                    attention.times_values,
                    address(sums),
                    4 * COLUMNS,
                    x,
                    scores.strides[0],
                    count,
                    panel,
                    steps,
                    following,
                )
            for query in range(count):
                head = out[target + query // group, (kv_head * group + query % group) * size + part * COLUMNS :]
                for i in range(min(COLUMNS, size - part * COLUMNS)):
                    head[i] = sums[query, i] / totals[query]
