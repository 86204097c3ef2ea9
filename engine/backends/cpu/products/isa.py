"""What the products need from a CPU's vector instructions. All that is particular to x86 is here."""

from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import config
from numba.core.codegen import get_host_cpu_features

from skelter.engine.backends.cpu.primitives import I8, I16, I32, call, pointer

COLUMNS = 64  # outputs in a panel
RUN = 256  # inputs multiplied at a time, so that their weights stay in the L1 cache
LINE = 64  # bytes in a cache line

F32 = ir.FloatType()


class _BFloat(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloat()


@dataclass(frozen=True, slots=True)
class Isa:
    """Each method writes IR with the builder `b`. Integer vectors are passed as 32-bit lanes, whatever they hold."""

    lanes: int
    vnni: bool  # it adds the products of bytes to 32-bit sums. Without it, a lane holds two 16-bit sums
    bf16: bool

    @classmethod
    def of(cls, features: set[str]) -> "Isa":
        if "+avx512bw" in features:
            return cls(16, "+avx512vnni" in features, "+avx512bf16" in features)
        return cls(8, "+avxvnni" in features, bf16=False)

    @property
    def vectors(self) -> int:
        """Across a tile, whose sums must leave some of the 32 or 16 registers free."""
        return self.lanes // 4

    @property
    def strip(self) -> int:
        """Columns in a tile."""
        return self.lanes * self.vectors

    def type(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes * 32 // getattr(element, "width", 32))

    def constant(self, value: int, element: Any = I32) -> Any:
        return self.type(element)([value] * self.type(element).count)

    def load(self, b: Any, base: Any, offset: Any, element: Any = I32) -> Any:
        """A value for each lane."""
        return b.load(pointer(b, base, offset, ir.VectorType(element, self.lanes)), align=1)

    def broadcast(self, b: Any, base: Any, offset: Any, element: Any = I32) -> Any:
        return self.splat(b, b.load(pointer(b, base, offset, element), align=1))

    def splat(self, b: Any, value: Any) -> Any:
        vector = b.insert_element(self.type(value.type)(None), value, I32(0))
        return b.shuffle_vector(vector, vector, self.type(I32)(None))

    def load_halves(self, b: Any, base: Any, offset: Any) -> Any:
        """float16s, as float32."""
        halves = b.bitcast(self.load(b, base, offset, I16), ir.VectorType(ir.HalfType(), self.lanes))
        return b.fpext(halves, self.type(F32))

    def fma(self, b: Any, x: Any, y: Any, total: Any) -> Any:
        return call(b, f"llvm.fma.v{self.lanes}f32", self.type(F32), x, y, total)

    def dot_bf16(self, b: Any, total: Any, x: Any, y: Any) -> Any:
        pairs = [b.bitcast(each, ir.VectorType(_BFLOAT, 2 * self.lanes)) for each in (x, y)]
        return call(b, "llvm.x86.avx512bf16.dpbf16ps.512", self.type(F32), total, *pairs)

    def dot_shorts(self, b: Any, x: Any, y: Any) -> Any:
        """The sum of each lane's two products."""
        name = "llvm.x86.avx512.pmaddw.d.512" if self.lanes == 16 else "llvm.x86.avx2.pmadd.wd"
        return call(b, name, self.type(I32), b.bitcast(x, self.type(I16)), b.bitcast(y, self.type(I16)))

    def dot_bytes(self, b: Any, partial: Any, unsigned: Any, signed: Any) -> Any:
        """Add each lane's four products to a partial sum, which wraps around."""
        if self.vnni:
            name = f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}"
            return call(b, name, self.type(I32), partial, unsigned, signed)
        name = "llvm.x86.avx512.pmaddubs.w.512" if self.lanes == 16 else "llvm.x86.avx2.pmadd.ub.sw"
        products = call(b, name, self.type(I16), b.bitcast(unsigned, self.type(I8)), b.bitcast(signed, self.type(I8)))
        return b.bitcast(b.add(b.bitcast(partial, self.type(I16)), products), self.type(I32))

    @property
    def partial_type(self) -> Any:
        return I32 if self.vnni else I16

    def scale_partial(self, b: Any, partial: Any, scale: Any) -> Any:
        """As 32-bit sums. `scale` is laid out as the partial sum is."""
        return b.mul(partial, scale) if self.vnni else self.dot_shorts(b, partial, scale)

    def pin(self, b: Any, vector: Any) -> Any:
        """Have a value in a register here. LLVM would otherwise regroup a chain of sums, and run out of registers."""
        return b.asm(ir.FunctionType(vector.type, [vector.type]), "", "=v,0", [vector], side_effect=True)


def forget_memory(b: Any) -> None:
    """Keeps LLVM from holding in registers what was loaded or stored before this point."""
    b.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


def prefetch(b: Any, base: Any, offset: Any) -> None:
    read, into_l2, data = I32(0), I32(2), I32(1)
    call(b, "llvm.prefetch.p0", ir.VoidType(), pointer(b, base, offset, I8), read, into_l2, data)


_FEATURES = set((vars(config)["CPU_FEATURES"] or get_host_cpu_features()).split(","))
CPU_SUPPORTED = {"+avx2", "+fma", "+f16c"} <= _FEATURES
HOST = Isa.of(_FEATURES)
