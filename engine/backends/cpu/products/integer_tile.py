"""The inner loop for quantised weights: a few rows of int8 inputs times one block of a strip of columns.

A panel holds, for each block, its words and then its float16s, each as a row of 64 columns. So a vector has the same
four weights of several outputs, and no sum runs across lanes. A block's integer sums are exact, and blocks are added
in order, so a row's result depends neither on the rows beside it nor on the instruction set.

The first tile of a run unpacks the weights and leaves them in a buffer, from which the other tiles read.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from skelter.engine.backends.cpu.primitives import I8, I32, I64, pointer
from skelter.engine.backends.cpu.products import activations
from skelter.engine.backends.cpu.products.activations import RECORD, SCALES, STARTS, SUMS, VALUES
from skelter.engine.backends.cpu.products.formats import BlockFormat, Quad
from skelter.engine.backends.cpu.products.isa import COLUMNS, F32, LINE, Isa, forget_memory, prefetch

Vectors = list[Any]  # one for each vector across the strip
Cells = dict[tuple[int, int], Any]  # by row and vector

# A longer block is a loop over sections of this many weights. Unrolled, it would not fit the CPU's cache of decoded
# instructions, of which a core that is shared by two threads has half, and would take seconds to compile.
_SECTION = 32


@dataclass(frozen=True, slots=True)
class TilePlan:
    """The sizes that follow from a format and an instruction set."""

    form: BlockFormat
    isa: Isa

    @property
    def rows(self) -> int:
        return 6 if self.isa.lanes == 16 else 4

    @property
    def section(self) -> int:
        return min(self.form.size, _SECTION)

    @property
    def sections(self) -> int:
        return self.form.size // self.section

    @property
    def digits(self) -> int:
        return self.form.bits // activations.digit_bits(self.form, self.isa)

    @property
    def prefetches(self) -> int:
        """That a tile issues for a section."""
        return -(-self.form.nbytes * self.isa.strip // (LINE * self.sections))

    @property
    def buffer_parts(self) -> dict[str, int]:
        """Of an unpacked block, in rows of a strip's width."""
        form = self.form
        return {
            "weights": len(form.weights) * self.digits,
            "scales": 4 * len(form.scales),
            "minimums": 2 * len(form.minimums),
            "floats": form.floats,
            "totals": self.rows if form.scales else 0,
        }

    @property
    def buffer_bytes(self) -> int:
        return 4 * self.isa.strip * sum(self.buffer_parts.values())


@dataclass(slots=True)
class Tile:
    """Writes the IR that adds one block's product to `out`. The fields from `out` on are integers in the IR."""

    b: Any
    plan: TilePlan
    rows: int
    unpacks: bool
    shares: bool  # other tiles will read what it unpacks
    out: Any  # the address of [rows, 64] float32 sums, at the strip's first column
    x: Any  # of the first row's record
    block: Any  # its number in the run
    weights: Any  # the address of the block in its panel
    column: Any  # the strip's first
    buffer: Any
    ahead: Any  # the first address to prefetch
    ahead_stride: Any

    def emit(self) -> None:
        b, form, isa = self.b, self.plan.form, self.plan.isa
        cells = list(product(range(self.rows), range(isa.vectors)))
        if not form.scales:
            totals = dict.fromkeys(cells, isa.constant(0))
            for cell, value in self._products(I64(0)):
                totals[cell] = isa.pin(b, b.add(totals[cell], value))
            self._add_to_out(totals.__getitem__)
            return
        # The partial sums fill the registers, so the totals wait in memory.
        homes = {(row, vector): self._home("totals", I64(row), vector) for row, vector in cells}
        for home in homes.values():
            b.store(isa.constant(0), home)
        for group in range(form.size // form.group if self.unpacks else 0):
            self._shared("scales", I64(group), partial(self._scale, group))
        with cgutils.for_range(b, I64(self.plan.sections)) as loop:
            for cell, value in self._products(loop.index):
                b.store(b.add(b.load(homes[cell]), value), homes[cell])
                forget_memory(b)
        self._add_to_out(lambda cell: b.load(homes[cell]))

    def _products(self, section: Any) -> Iterator[tuple[tuple[int, int], Any]]:
        """The terms that a section adds to each cell's 32-bit total."""
        b, plan, form, isa = self.b, self.plan, self.plan.form, self.plan.isa
        span, bits = activations.span(form, isa), activations.digit_bits(form, isa)
        for first, digit in product(range(0, plan.section, span), range(plan.digits)):
            partials = self._partial_sums(section, first, digit)
            scales = [b.bitcast(isa.constant(1 << bits * digit, isa.partial_type), isa.type(I32))] * isa.vectors
            if form.scales:
                group = self._index(section, plan.section // form.group, first // form.group)
                scales = [b.load(self._home("scales", group, vector)) for vector in range(isa.vectors)]
            for (row, vector), each in partials.items():
                yield (row, vector), isa.scale_partial(b, each, scales[vector])

    def _partial_sums(self, section: Any, first: int, digit: int) -> Cells:
        """The products of a span of inputs with one digit of their weights."""
        b, plan, form, isa = self.b, self.plan, self.plan.form, self.plan.isa
        span, quads = activations.span(form, isa), plan.section // 4
        in_run = b.add(b.mul(self.block, I64(plan.sections)), section)
        partials: Cells = {}
        for row in range(self.rows):
            start = isa.constant(0)
            if form.zero and digit == plan.digits - 1:
                start = self._input(row, STARTS, self._index(in_run, plan.section // span, first // span))
            partials |= {(row, vector): start for vector in range(isa.vectors)}
        for quad in range(first // 4, (first + span) // 4):
            for line in range(plan.prefetches * quad // quads, plan.prefetches * (quad + 1) // quads):
                if not digit:
                    prefetch(b, self.ahead, b.mul(self._index(section, plan.prefetches, line), self.ahead_stride))
            index = self._index(section, quads * plan.digits, quad * plan.digits + digit)
            weights = self._shared("weights", index, partial(self._digits, section, quad, digit))
            for row in range(self.rows):
                x = self._input(row, VALUES, self._index(in_run, quads, quad))
                for vector, each in enumerate(weights):
                    partials[row, vector] = isa.pin(b, isa.dot_bytes(b, partials[row, vector], each, x))
        return partials

    def _add_to_out(self, total_of: Callable[[tuple[int, int]], Any]) -> None:
        b, form, isa = self.b, self.plan.form, self.plan.isa
        floats = [self._shared("floats", I64(index), partial(self._float, index)) for index in range(form.floats)]
        pairs = range(2 * len(form.minimums))
        minimums = [self._shared("minimums", I64(pair), partial(self._minimums, pair)) for pair in pairs]
        for row, vector in product(range(self.rows), range(isa.vectors)):
            d, *offset = (b.bitcast(each[vector], isa.type(F32)) for each in floats)
            value = b.fmul(b.sitofp(total_of((row, vector)), isa.type(F32)), d)
            if minimums:
                terms = [isa.dot_shorts(b, minimums[pair][vector], self._input(row, SUMS, I64(pair))) for pair in pairs]
                value = isa.fma(b, b.sitofp(reduce(b.add, terms), isa.type(F32)), offset[0], value)
            elif offset:
                value = isa.fma(b, self._input(row, SUMS, self.block, F32), offset[0], value)
            home = pointer(b, self.out, 4 * (row * COLUMNS + vector * isa.lanes), isa.type(F32))
            scale = self._input(row, SCALES, self.block, F32)
            b.store(isa.fma(b, value, scale, b.load(home, align=4)), home, align=4)

    def _index(self, outer: Any, length: int, inner: int) -> Any:
        return self.b.add(self.b.mul(outer, I64(length)), I64(inner))

    def _input(self, row: int, part: int, word: Any, element: Any = I32) -> Any:
        return self.plan.isa.broadcast(self.b, self.x, self._index(word, 4, row * RECORD + part), element)

    def _home(self, part: str, index: Any, vector: int) -> Any:
        isa, parts = self.plan.isa, self.plan.buffer_parts
        before = sum(list(parts.values())[: list(parts).index(part)])
        offset = self._index(index, 4 * isa.strip, 4 * (before * isa.strip + vector * isa.lanes))
        return pointer(self.b, self.buffer, offset, isa.type(I32))

    def _shared(self, part: str, index: Any, unpack: Callable[[int], Any]) -> Vectors:
        """Values that are the same for every row, so that only the first tile unpacks them."""
        b, isa, values = self.b, self.plan.isa, []
        for vector in range(isa.vectors):
            home = self._home(part, index, vector)
            values.append(isa.pin(b, unpack(vector) if self.unpacks else b.load(home)))
            if self.unpacks and (self.shares or part == "scales"):
                b.store(values[-1], home)
        return values

    def _gather(self, quads: Sequence[Quad], which: Any, vector: int) -> Any:
        """Four numbers in each lane, a byte each. `which` of the quads may be known only when the code runs."""
        b, isa, parts, place = self.b, self.plan.isa, [], 0

        def look_up(table: list[int]) -> Any:
            if len(set(table)) == 1:
                return I64(table[0])
            packed = int.from_bytes(bytes(each - min(table) for each in table), "little")
            return b.add(b.and_(b.lshr(I64(packed), b.mul(which, I64(8))), I64(255)), I64(min(table)))

        base = b.add(self.weights, b.mul(self.column, I64(4)))
        for fields in zip(*quads, strict=True):
            word, shift = look_up([each.word for each in fields]), look_up([each.shift for each in fields])
            words = isa.load(b, base, self._index(word, 4 * COLUMNS, 4 * vector * isa.lanes))
            moved = b.lshr(words, isa.splat(b, b.trunc(shift, I32)))
            parts.append(
                b.shl(b.and_(moved, isa.constant(0x01010101 * (2 ** fields[0].bits - 1))), isa.constant(place))
            )
            place += fields[0].bits
        return reduce(b.or_, parts)

    def _digits(self, section: Any, quad: int, digit: int, vector: int) -> Any:
        b, form, isa = self.b, self.plan.form, self.plan.isa
        whole = self._gather(form.weights[quad :: self.plan.section // 4], section, vector)
        if form.signed:
            whole = b.xor(whole, isa.constant(0x01010101 * form.zero))
        if self.plan.digits == 1:
            return whole
        return b.and_(b.lshr(whole, isa.constant(4 * digit)), isa.constant(0x0F0F0F0F))

    def _scale(self, group: int, vector: int) -> Any:
        """A signed byte, widened to the type of the partial sums."""
        b, isa, wide = self.b, self.plan.isa, self.plan.isa.partial_type
        four = b.bitcast(self._gather([self.plan.form.scales[group // 4]], None, vector), isa.type(I8))
        order = [index // 4 * 4 + group % 4 for index in range(4 * isa.lanes)]
        repeated = b.bitcast(b.shuffle_vector(four, four, ir.VectorType(I32, len(order))(order)), isa.type(wide))
        return b.bitcast(b.ashr(repeated, isa.constant(wide.width - 8, wide)), isa.type(I32))

    def _minimums(self, pair: int, vector: int) -> Any:
        b, isa = self.b, self.plan.isa
        four = self._gather([self.plan.form.minimums[pair // 2]], None, vector)
        return b.and_(b.lshr(four, isa.constant(pair % 2 * 8)), isa.constant(0x00FF00FF))

    def _float(self, index: int, vector: int) -> Any:
        b, isa = self.b, self.plan.isa
        offset = 4 * self.plan.form.words * COLUMNS + 2 * (index * COLUMNS + vector * isa.lanes)
        return b.bitcast(isa.load_halves(b, b.add(self.weights, b.mul(self.column, I64(2))), offset), isa.type(I32))
