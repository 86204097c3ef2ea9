"""The product of int8 inputs and a panel of quantised weights, a run of inputs at a time."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from skelter.engine.backends.cpu.primitives import I8, I64, primitive, switch
from skelter.engine.backends.cpu.products import activations
from skelter.engine.backends.cpu.products.activations import RECORD
from skelter.engine.backends.cpu.products.formats import BlockFormat
from skelter.engine.backends.cpu.products.integer_tile import Tile, TilePlan
from skelter.engine.backends.cpu.products.isa import COLUMNS, LINE, RUN, Isa

_NARROW = 2  # up to this many rows, filling the buffer would slow a step, so they get tiles that do not


def converter(form: BlockFormat, isa: Isa) -> Callable[[int, int, int], None]:
    size = form.size

    @primitive(types.void)
    def convert_block(b: Any, record: Any, block: Any, source: Any) -> None:
        activations.emit_block(b, form, isa, record, block, source)

    def convert(record: int, source: int, inputs: int) -> None:
        for block in range(inputs // size):
            convert_block(record, block, source + 4 * size * block)

    return convert


def multiplier(form: BlockFormat, isa: Isa) -> Callable[[int, int, int, int, int], None]:
    plan = TilePlan(form, isa)
    size, height, strip = form.size, plan.rows, isa.strip
    block_bytes, lines = form.nbytes * COLUMNS, plan.prefetches * plan.sections

    @primitive(types.int64)
    def new_buffer(b: Any, *_: Any) -> Any:
        buffer = cgutils.alloca_once(b, I8, plan.buffer_bytes * RUN // size)
        buffer.align = LINE
        return b.ptrtoint(buffer, I64)

    @primitive(types.void)
    def tile(b: Any, kind: Any, blocks: Any, out: Any, x: Any, weights: Any, column: Any, *rest: Any) -> None:
        """`kind` is the rows of a first tile, negated if it is narrow and alone, or 0 for a full tile after it."""
        buffer, ahead, ahead_stride = rest
        for case in switch(b, kind, range(-_NARROW, height + 1)):
            with cgutils.for_range(b, blocks) as loop:
                Tile(
                    b,
                    plan,
                    rows=abs(case) or height,
                    unpacks=case != 0,
                    shares=case > 0,
                    out=out,
                    x=x,
                    block=loop.index,
                    weights=b.add(weights, b.mul(loop.index, I64(block_bytes))),
                    column=column,
                    buffer=b.add(buffer, b.mul(loop.index, I64(plan.buffer_bytes))),
                    ahead=b.add(ahead, b.mul(loop.index, b.mul(ahead_stride, I64(lines)))),
                    ahead_stride=ahead_stride,
                ).emit()

    def multiply(out: int, x: int, rows: int, weights: int, inputs: int) -> None:
        buffer, blocks, tiles = new_buffer(), inputs // size, -(-rows // height)
        # The tiles share the prefetching of the next run, so that reading memory and multiplying overlap.
        ahead, share = weights + RUN // size * block_bytes, blocks * block_bytes * strip // COLUMNS // tiles
        ahead_stride = -(-share // (blocks * lines))
        for column in range(0, COLUMNS, strip):
            row, count = 0, rows - (tiles - 1) * height
            kind = -rows if rows <= _NARROW else count
            while row < rows:
                sums, records = out + 4 * (row * COLUMNS + column), x + row * RECORD
                tile(kind, blocks, sums, records, weights, column, buffer, ahead, ahead_stride)
                row, count, kind, ahead = row + count, height, 0, ahead + share

    return multiply
