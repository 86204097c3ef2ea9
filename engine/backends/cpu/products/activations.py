"""Rounds a linear layer's input to int8, in the blocks of its weights' format.

A row becomes a record for each run of 256 inputs. Beside the values, it holds the sums that the tile would otherwise
compute again for every output.
"""

from typing import Any

from llvmlite import ir

from skelter.engine.backends.cpu.primitives import I8, I16, I32, I64, call, pointer
from skelter.engine.backends.cpu.products.formats import BlockFormat
from skelter.engine.backends.cpu.products.isa import F32, RUN, Isa

# Where a record's parts begin. Each part has the run's blocks one after another.
VALUES = 0  # int8
STARTS = RUN  # for each span, the partial sum to start from, which takes the weights' `zero` away
SCALES = STARTS + 64  # float32, for each block
SUMS = SCALES + 32  # of each group's values, for the weights' offset. As float32, or as int16 in `minimum_order`
RECORD = SUMS + 32

_PIECE = 32  # values converted at a time


def digit_bits(form: BlockFormat, isa: Isa) -> int:
    """The products of 8-bit weights overflow 16-bit sums, so there a weight is multiplied as two digits."""
    return 4 if form.bits == 8 and not isa.vnni else form.bits


def top_zero(form: BlockFormat, isa: Isa) -> int:
    """The `zero` of a weight's highest digit."""
    return form.zero >> form.bits - digit_bits(form, isa)


def span(form: BlockFormat, isa: Isa) -> int:
    """How many products go into one partial sum. Each of its two 16-bit halves gets half of them."""
    largest = top_zero(form, isa) or 2 ** digit_bits(form, isa) - 1
    fits = isa.vnni or form.group // 2 * largest * 127 < 2**15
    return form.group if fits else form.group // 2


def minimum_order(groups: int) -> list[int]:
    """Masking a word of four minimums gives the first and third as int16s. Shifting it first gives the others."""
    return [first + index for first in range(0, groups, 4) for index in (0, 2, 1, 3)]


def emit_block(b: Any, form: BlockFormat, isa: Isa, record: Any, block: Any, source: Any) -> None:
    """Convert the float32s at `source` into the block of this number in a record."""
    floats, ints = ir.VectorType(F32, _PIECE), ir.VectorType(I32, _PIECE)

    def put(part: int, block_bytes: int, offset: int, value: Any) -> None:
        at = b.add(b.mul(block, I64(block_bytes)), I64(part + offset))
        b.store(value, pointer(b, record, at, value.type), align=1)

    def larger(x: Any, y: Any) -> Any:
        return b.select(b.icmp_signed(">", x, y), x, y)

    pieces = [b.load(pointer(b, source, 4 * first, floats), align=1) for first in range(0, form.size, _PIECE)]
    # Compared as integers, a NaN is the largest magnitude. So it reaches the scale, and from there the logits.
    magnitudes = ints([0x0D000000] * _PIECE)  # about 4e-31, so that a block of zeros has a scale to divide by
    for piece in pieces:
        magnitudes = larger(magnitudes, b.and_(b.bitcast(piece, ints), ints([2**31 - 1] * _PIECE)))
    largest = b.bitcast(call(b, f"llvm.vector.reduce.smax.v{_PIECE}i32", I32, magnitudes), F32)
    put(SCALES, 4, 0, b.fdiv(largest, F32(127)))
    factor = b.insert_element(floats(None), b.fdiv(F32(127), largest), I32(0))
    factor = b.shuffle_vector(factor, factor, ints(None))
    values = [b.fptosi(call(b, f"llvm.rint.v{_PIECE}f32", floats, b.fmul(piece, factor)), ints) for piece in pieces]
    for index, piece in enumerate(values):
        put(VALUES, form.size, index * _PIECE, b.trunc(piece, ir.VectorType(I8, _PIECE)))

    def total(inputs: list[int]) -> Any:
        piece, order = values[inputs[0] // _PIECE], [index % _PIECE for index in inputs]
        chosen = b.shuffle_vector(piece, piece, ir.VectorType(I32, len(order))(order))
        return call(b, f"llvm.vector.reduce.add.v{len(order)}i32", I32, chosen)

    length, zero = span(form, isa), top_zero(form, isa)
    for index in range(form.size // length if zero else 0):
        inputs = list(range(index * length, (index + 1) * length))
        halves = [inputs] if isa.vnni else [[each for each in inputs if each // 2 % 2 == half] for half in (0, 1)]
        for half, chosen in enumerate(halves):
            start = b.trunc(b.mul(total(chosen), I32(-zero)), isa.partial_type)
            put(STARTS, 4 * form.size // length, 4 * index + 2 * half, start)
    if form.minimums:
        for index, group in enumerate(minimum_order(form.size // form.group)):
            inputs = list(range(group * form.group, (group + 1) * form.group))
            put(SUMS, 0, 2 * index, b.trunc(b.neg(total(inputs)), I16))
    elif form.has_offset:
        put(SUMS, 4, 0, b.sitofp(total(list(range(form.size))), F32))
