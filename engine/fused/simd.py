"""What Numba cannot say in Python: the register tile of a matrix product, atomics and raw addresses.

Every product in the forward pass is built from `tile`, which adds `x @ panel` to up to 6 rows of 64 float32 sums.
That is 24 of the 32 vector registers. A panel is read front to back, a step at a time; a step takes 4 bytes from each
row of x. A sum is always added up in step order, so a row's result does not depend on the rows beside it.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

COLUMNS = 64
ROWS = 6

# Panel formats. Each constant is also the format's index in STEP_BYTES.
BF16_PAIRS = 0  # [steps, 64, 2] bf16, times two bf16 of x
INT8_PAIRS = 1  # [steps, 64, 2] int8, times two int16 of x
BF16_ROWS = 2  # [steps, 64] bf16, times one float32 of x
STEP_BYTES = (256, 128, 128)

_LANES = 16
_LINE = 64  # bytes in a cache line


class _BFloat(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_FLOATS = ir.VectorType(ir.FloatType(), _LANES)
_INTS = ir.VectorType(_I32, _LANES)
_SHORTS = ir.VectorType(_I16, 2 * _LANES)
_BFLOATS = ir.VectorType(_BFloat(), 2 * _LANES)

int64: Callable[[Any], int] = cast(Any, np.int64)  # Numba compiles a function again for each literal that it is given

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a function that allocates nothing. Without reference counts, threads share arrays at no cost."""
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, njit(error_model="numpy", fastmath={"contract", "nnan", "nsz"}, **options)(function))


def _primitive(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `emit(builder, *values)`, which writes LLVM IR, into a function that kernels can call."""

    def wrap(emit: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, *cgutils.unpack_tuple(builder, args[0]))

        def infer(context: Any, *args: Any) -> Any:
            return result(types.StarArgTuple.from_types(args)), lower

        infer.__name__ = emit.__name__
        return cast(Callable[..., Any], intrinsic(infer))

    return wrap


def _call(b: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return b.call(cgutils.get_or_insert_function(b.module, signature, name), args)


def _pointer(b: Any, base: Any, offset: Any, kind: Any) -> Any:
    offset = _I64(offset) if isinstance(offset, int) else offset
    return b.bitcast(b.gep(b.inttoptr(base, _I8.as_pointer()), [offset]), kind.as_pointer())


def _load(b: Any, base: Any, offset: Any, kind: Any) -> Any:
    return b.load(_pointer(b, base, offset, kind), align=1)


def _splat(b: Any, value: Any) -> Any:
    vector = b.insert_element(_INTS(None), value, _I32(0))
    return b.shuffle_vector(vector, vector, _INTS(None))


def _multiply_add(b: Any, form: int, total: Any, x: Any, panel: Any, offset: Any) -> Any:
    """`total` plus one step's product for 16 columns. LLVM merges the loads that rows have in common."""
    if form == BF16_PAIRS:
        weights = _load(b, panel, offset, _BFLOATS)
        return _call(b, "llvm.x86.avx512bf16.dpbf16ps.512", _FLOATS, total, weights, b.bitcast(x, _BFLOATS))
    if form == INT8_PAIRS:
        weights = b.sext(_load(b, panel, offset, ir.VectorType(_I8, 2 * _LANES)), _SHORTS)
        return _call(b, "llvm.x86.avx512.vpdpwssd.512", _INTS, total, weights, b.bitcast(x, _SHORTS))
    weights = b.shl(b.zext(_load(b, panel, offset, ir.VectorType(_I16, _LANES)), _INTS), _INTS([16] * _LANES))
    return _call(b, "llvm.fma.v16f32", _FLOATS, b.bitcast(weights, _FLOATS), b.bitcast(x, _FLOATS), total)


def _prefetch(b: Any, base: Any, offset: Any) -> None:
    read, into_l2, data = _I32(0), _I32(2), _I32(1)
    _call(b, "llvm.prefetch.p0", ir.VoidType(), _pointer(b, base, offset, _I8), read, into_l2, data)


def _emit_tile(b: Any, form: int, rows: int, args: tuple[Any, ...]) -> None:
    out, out_stride, x, x_stride, panel, steps, ahead, ahead_stride = args
    vectors, lines = COLUMNS // _LANES, STEP_BYTES[form] // _LINE
    cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
    homes = [_pointer(b, b.add(out, b.mul(out_stride, _I64(row))), vector * _LINE, _FLOATS) for row, vector in cells]
    integer = form == INT8_PAIRS
    totals = [cgutils.alloca_once_value(b, _INTS(None) if integer else b.load(home, align=4)) for home in homes]
    with cgutils.for_range(b, steps) as loop:
        for line in range(lines):
            _prefetch(b, ahead, b.mul(b.add(b.mul(loop.index, _I64(lines)), _I64(line)), ahead_stride))
        for (row, vector), total in zip(cells, totals, strict=True):
            value = _load(b, x, b.add(b.mul(x_stride, _I64(row)), b.mul(loop.index, _I64(4))), _I32)
            offset = b.add(b.mul(loop.index, _I64(STEP_BYTES[form])), _I64(vector * STEP_BYTES[form] // vectors))
            b.store(_multiply_add(b, form, b.load(total), _splat(b, value), panel, offset), total)
    for home, total in zip(homes, totals, strict=True):
        value = b.load(total)
        b.store(b.fadd(b.load(home, align=4), b.sitofp(value, _FLOATS)) if integer else value, home, align=4)


@_primitive(types.void)
def tile(b: Any, form: Any, rows: Any, *args: Any) -> None:
    """tile(form, rows, out, out_stride, x, x_stride, panel, steps, ahead, ahead_stride), in addresses and bytes.

    For each cache line of the panel that it reads, it prefetches at `ahead` and moves that on by `ahead_stride`.
    """
    done = b.append_basic_block()
    switch = b.switch(b.add(b.mul(form, _I64(ROWS)), rows), done)
    for case_form in range(len(STEP_BYTES)):
        for case_rows in range(1, ROWS + 1):
            block = b.append_basic_block()
            switch.add_case(_I64(case_form * ROWS + case_rows), block)
            b.position_at_end(block)
            _emit_tile(b, case_form, case_rows, args)
            b.branch(done)
    b.position_at_end(done)


@_primitive(types.int64)
def fetch_add(b: Any, address: Any, amount: Any) -> Any:
    return b.atomic_rmw("add", _pointer(b, address, 0, _I64), amount, "seq_cst")


@_primitive(types.int64)
def load_acquire(b: Any, address: Any) -> Any:
    return b.load_atomic(_pointer(b, address, 0, _I64), "acquire", 8)


@_primitive(types.int32)
def yield_core(b: Any, *_: Any) -> Any:
    return _call(b, "sched_yield", _I32)


@_primitive(types.float32)
def larger(b: Any, x: Any, y: Any) -> Any:
    """`max` in the form that LLVM knows how to reduce in vectors."""
    function = cgutils.get_or_insert_function(b.module, ir.FunctionType(x.type, [x.type] * 2), "llvm.maxnum.f32")
    return b.call(function, [x, y], fastmath=("nnan", "nsz"))


@_primitive(types.int32)
def bits_of(b: Any, value: Any) -> Any:
    return b.bitcast(value, _I32)


@_primitive(types.float32)
def float_of(b: Any, bits: Any) -> Any:
    return b.bitcast(b.trunc(bits, _I32), ir.FloatType())


@kernel
def address(array: Any) -> int:
    return int64(array.ctypes.data)


@kernel
def multiply(form: int, out: Any, x: Any, panel: int, steps: int, following: int) -> None:
    """out[rows, 64] += x[rows, steps] @ panel, while the panel at `following` comes in from memory.

    The prefetches are spread over all the rows, so that reading memory and multiplying take place at the same time.
    """
    rows = out.shape[0]
    groups = (rows + ROWS - 1) // ROWS
    share = steps * STEP_BYTES[form] // groups
    for group in range(groups):
        first, end = rows * group // groups, rows * (group + 1) // groups
        out_at, x_at = address(out) + first * out.strides[0], address(x) + first * x.strides[0]
        ahead, ahead_stride = following + group * share, (_LINE + groups - 1) // groups
        tile(form, end - first, out_at, out.strides[0], x_at, x.strides[0], panel, steps, ahead, ahead_stride)
