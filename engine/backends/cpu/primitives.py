"""How kernels are compiled, and what Numba cannot say in Python: atomics, bit casts and raw addresses."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))

OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nnan", "nsz"}}

int64: Callable[[Any], int] = cast(Any, np.int64)  # Numba compiles a function again for each literal that it is given


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that allocates nothing. Without reference counts, threads share arrays at no cost."""
    internal: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, njit(**internal, **OPTIONS)(function))


def primitive(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `emit(builder, *values)`, which writes LLVM IR, into a function that kernels can call."""

    def wrap(emit: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, *cgutils.unpack_tuple(builder, args[0]))

        def infer(context: Any, *args: Any) -> Any:
            return result(types.StarArgTuple.from_types(args)), lower

        infer.__name__ = emit.__name__
        return cast(Callable[..., Any], intrinsic(infer))

    return wrap


def call(b: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return b.call(cgutils.get_or_insert_function(b.module, signature, name), args)


def pointer(b: Any, base: Any, offset: Any, kind: Any) -> Any:
    offset = I64(offset) if isinstance(offset, int) else offset
    return b.bitcast(b.gep(b.inttoptr(base, I8.as_pointer()), [offset]), kind.as_pointer())


@primitive(types.int64)
def fetch_add(b: Any, address: Any, amount: Any) -> Any:
    return b.atomic_rmw("add", pointer(b, address, 0, I64), amount, "seq_cst")


@primitive(types.int64)
def load_acquire(b: Any, address: Any) -> Any:
    return b.load_atomic(pointer(b, address, 0, I64), "acquire", 8)


@primitive(types.int32)
def yield_core(b: Any, *_: Any) -> Any:
    return call(b, "sched_yield", I32)


@primitive(types.float32)
def larger(b: Any, x: Any, y: Any) -> Any:
    """`max` in the form that LLVM knows how to reduce in vectors."""
    function = cgutils.get_or_insert_function(b.module, ir.FunctionType(x.type, [x.type] * 2), "llvm.maxnum.f32")
    return b.call(function, [x, y], fastmath=("nnan", "nsz"))


@primitive(types.float32)
def add_in_any_order(b: Any, x: Any, y: Any) -> Any:
    """Lets LLVM sum in vectors. The order that it picks depends only on the count."""
    return b.fadd(x, y, flags=("reassoc", "nsz"))


@primitive(types.int32)
def bits_of(b: Any, value: Any) -> Any:
    return b.bitcast(value, I32)


@primitive(types.float32)
def float_of(b: Any, bits: Any) -> Any:
    return b.bitcast(b.trunc(bits, I32), ir.FloatType())


@primitive(types.void)
def call_at(b: Any, function: Any, *args: Any) -> None:
    """Call the C function at an address, with integers."""
    b.call(b.inttoptr(function, ir.FunctionType(ir.VoidType(), [I64] * len(args)).as_pointer()), args)


def _array_at(element: Any) -> Callable[[int, int], Any]:
    """A function of an address and a count. Numba's own `carray` needs reference counts."""
    kind = types.Array(element, 1, "C")

    def array_at(b: Any, address: Any, count: Any) -> Any:
        array, size = (
            cpu_target.target_context.make_array(kind)(cpu_target.target_context, b),
            I64(element.bitwidth // 8),
        )
        populate_array(array, b.inttoptr(address, array.data.type), [count], [size], size, meminfo=None)
        return array._getvalue()

    return primitive(kind)(array_at)


floats_at, shorts_at = _array_at(types.float32), _array_at(types.int16)


@kernel
def address(array: Any) -> int:
    return int64(array.ctypes.data)


def switch(b: Any, value: Any, cases: Iterable[int]) -> Iterator[int]:
    """Yields each case while the builder is in its branch."""
    done = b.append_basic_block()
    instruction = b.switch(value, done)
    for case in cases:
        block = b.append_basic_block()
        instruction.add_case(I64(case), block)
        b.position_at_end(block)
        yield case
        b.branch(done)
    b.position_at_end(done)
