"""The product of a few rows and a panel of unquantised weights, keys or values.

A panel is read a step at a time. A sum is always added up in step order, so a row's result does not depend on the rows
beside it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

from gguf import GGMLQuantizationType as Type
from numba import types
from numba.core import cgutils

from skelter.engine.backends.cpu.primitives import I16, I32, I64, pointer, primitive, switch
from skelter.engine.backends.cpu.products.isa import COLUMNS, F32, HOST, LINE, prefetch

ROWS = 6 if HOST.bf16 else 5  # in a tile. Widening bf16 without the instruction for it takes registers


@dataclass(frozen=True, slots=True)
class FloatFormat:
    """A panel is [steps, 64 columns, `size`] numbers."""

    type: Type
    size: int = 1

    @property
    def nbytes(self) -> int:
        return self.size * (4 if self.type == Type.F32 else 2)

    @property
    def takes_bf16(self) -> bool:
        """As its other factor, which is otherwise float32."""
        return self.size == 2 and HOST.bf16


BF16_PAIRS, BF16_ROWS = FloatFormat(Type.BF16, size=2), FloatFormat(Type.BF16)
FLOAT_FORMATS = {each.type: each for each in (BF16_PAIRS, FloatFormat(Type.F16), FloatFormat(Type.F32))}


def _weights(b: Any, form: FloatFormat, member: int, panel: Any, offset: Any) -> Any:
    """Of a step: a vector of columns, as the multiplication takes them."""
    if form.type == Type.F16:
        return HOST.load_halves(b, panel, offset)
    if form == BF16_ROWS:
        words = b.shl(b.zext(HOST.load(b, panel, offset, I16), HOST.type(I32)), HOST.constant(16))
    else:
        words = HOST.load(b, panel, offset)
    if form == BF16_PAIRS and not form.takes_bf16:
        words = b.and_(words, HOST.constant(-(2**16))) if member else b.shl(words, HOST.constant(16))
    return b.bitcast(words, HOST.type(F32))


def _lines(form: FloatFormat, width: int) -> int:
    """That a tile prefetches in a step."""
    return max(1, form.nbytes * width // LINE)


def _emit_tile(b: Any, form: FloatFormat, rows: int, args: tuple[Any, ...]) -> None:
    out, out_stride, x, x_stride, panel, steps, ahead, ahead_stride = args
    width = COLUMNS if rows == 1 else HOST.strip  # a strip of one row has too few sums to hide their latency
    members, vectors, lines = 1 if form.takes_bf16 else form.size, range(width // HOST.lanes), _lines(form, width)
    homes = {
        (row, vector): pointer(b, b.add(out, b.mul(out_stride, I64(row))), 4 * vector * HOST.lanes, HOST.type(F32))
        for row, vector in product(range(rows), vectors)
    }
    totals = {cell: cgutils.alloca_once_value(b, b.load(home, align=4)) for cell, home in homes.items()}
    with cgutils.for_range(b, steps) as loop:
        for line in range(lines):
            prefetch(b, ahead, b.mul(b.add(b.mul(loop.index, I64(lines)), I64(line)), ahead_stride))
        step, inputs = b.add(panel, b.mul(loop.index, I64(form.nbytes * COLUMNS))), b.mul(loop.index, I64(4 * members))
        for member in range(members):
            weights = [_weights(b, form, member, step, vector * HOST.lanes * form.nbytes) for vector in vectors]
            for row in range(rows):
                value = HOST.broadcast(b, b.add(x, b.mul(x_stride, I64(row))), b.add(inputs, I64(4 * member)), F32)
                for vector, each in enumerate(weights):
                    total = b.load(totals[row, vector])
                    total = HOST.dot_bf16(b, total, each, value) if form.takes_bf16 else HOST.fma(b, each, value, total)
                    b.store(total, totals[row, vector])
    for cell, home in homes.items():
        b.store(b.load(totals[cell]), home, align=4)


def strided_multiplier(form: FloatFormat) -> Callable[[int, int, int, int, int, int, int, int], None]:
    nbytes = form.nbytes
    one_row, more_rows = ((width, _lines(form, width)) for width in (COLUMNS, HOST.strip))

    @primitive(types.void)
    def tile(b: Any, rows: Any, *args: Any) -> None:
        for case in switch(b, rows, range(1, ROWS + 1)):
            _emit_tile(b, form, case, args)

    def multiply(
        out: int, out_stride: int, x: int, x_stride: int, rows: int, panel: int, steps: int, ahead: int
    ) -> None:
        """out[rows, 64] += x[rows, steps] @ panel, in addresses and bytes, while the panel at `ahead` is fetched.

        The prefetches are spread over all the tiles, so that reading memory and multiplying overlap.
        """
        width, lines = one_row if rows == 1 else more_rows
        groups, strips = -(-rows // ROWS), COLUMNS // width
        ahead_stride = -(-nbytes * COLUMNS // (groups * strips * lines))
        for group in range(groups):
            first, end = rows * group // groups, rows * (group + 1) // groups
            for column in range(0, COLUMNS, width):
                sums, inputs = out + first * out_stride + 4 * column, x + first * x_stride
                strip = panel + column * nbytes
                following = ahead + (group * strips + column // width) * steps * nbytes * width // groups
                tile(end - first, sums, out_stride, inputs, x_stride, strip, steps, following, ahead_stride)

    return multiply
