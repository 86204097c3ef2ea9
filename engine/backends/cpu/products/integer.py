"""The product of int8 inputs and a panel of quantised weights."""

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
    block_bytes, unpacked_bytes, lines = form.nbytes * COLUMNS, plan.buffer_bytes, plan.prefetches * plan.sections

    @primitive(types.int64)
    def new_buffer(b: Any, *_: Any) -> Any:
        buffer = cgutils.alloca_once(b, I8, unpacked_bytes * RUN // size)
        buffer.align = LINE
        return b.ptrtoint(buffer, I64)

    @primitive(types.void)
    def tile(b: Any, unpacking_rows: Any, blocks: Any, out: Any, x: Any, weights: Any, *rest: Any) -> None:
        """With no `unpacking_rows`, a full tile that reads from the buffer."""
        column, buffer, ahead, ahead_stride = rest
        for rows in switch(b, unpacking_rows, range(height + 1)):
            with cgutils.for_range(b, blocks) as loop:
                at, unpacked, following = (
                    b.add(base, b.mul(loop.index, stride))
                    for base, stride in (
                        (weights, I64(block_bytes)),
                        (buffer, I64(unpacked_bytes)),
                        (ahead, b.mul(ahead_stride, I64(lines))),
                    )
                )
                shape = b, plan, rows or height, bool(rows)
                Tile(*shape, out, x, loop.index, at, column, unpacked, following, ahead_stride).emit()

    def multiply(out: int, x: int, rows: int, weights: int, inputs: int) -> None:
        buffer, blocks, tiles = new_buffer(), inputs // size, -(-rows // height)
        # The tiles share the prefetching of the next run, so that reading memory and multiplying overlap.
        ahead, share = weights + RUN // size * block_bytes, blocks * block_bytes * strip // COLUMNS // tiles
        ahead_stride = -(-share // (blocks * lines))
        for column in range(0, COLUMNS, strip):
            row, count = 0, rows - (tiles - 1) * height
            while row < rows:
                sums, records = out + 4 * (row * COLUMNS + column), x + row * RECORD
                tile(0 if row else count, blocks, sums, records, weights, column, buffer, ahead, ahead_stride)
                row, count, ahead = row + count, height, ahead + share

    return multiply
