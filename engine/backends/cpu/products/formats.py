"""GGUF's quantised blocks, described as data. The integer tile is generated from these descriptions.

A weight is `d * scale * (q - zero)`, plus an offset in some formats. A block has a float16 `d`, and in the K formats
each of its groups also has an integer `scale`. The offset is a second float16, which the K formats multiply by minus
the group's integer `minimum`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type


class Field(NamedTuple):
    """The same bits of each byte in one of a block's 4-byte words."""

    word: int
    shift: int
    bits: int


Quad = tuple[Field, ...]  # where four consecutive numbers are stored, lowest bits first


@dataclass(frozen=True, slots=True)
class BlockFormat:
    type: Type
    weights: tuple[Quad, ...]
    zero: int = 0
    signed: bool = False  # q is in two's complement, so flipping its top bit adds `zero`
    scales: tuple[Quad, ...] = ()
    minimums: tuple[Quad, ...] = ()
    has_offset: bool = False
    floats_last: bool = False  # the float16s follow the words
    bitmap: bool = False  # word 0 has a bit of each weight in turn. Packing transposes it into fields

    @property
    def size(self) -> int:
        """Weights in a block."""
        return 4 * len(self.weights)

    @property
    def nbytes(self) -> int:
        return GGML_QUANT_SIZES[self.type][1]

    @property
    def bits(self) -> int:
        return sum(field.bits for field in self.weights[0])

    @property
    def group(self) -> int:
        """Weights that share a scale."""
        return self.size // (4 * len(self.scales) or 1)

    @property
    def floats(self) -> int:
        return 1 + self.has_offset

    @property
    def words(self) -> int:
        return (self.nbytes - 2 * self.floats) // 4


def _q6_k(quad: int) -> Quad:
    half, quarter, word = quad // 32, quad // 8 % 4, quad % 8
    low = Field(16 * half + 8 * (quarter % 2) + word, 4 * (quarter // 2), 4)
    return low, Field(32 + 8 * half + word, 2 * quarter, 2)


def _k_nibble(first_word: int, quad: int) -> Field:
    return Field(first_word + quad // 16 * 8 + quad % 8, quad // 8 % 2 * 4, 4)


_Q4 = tuple((Field(quad % 4, quad // 4 * 4, 4),) for quad in range(8))
_Q5 = tuple((Field(1 + quad % 4, quad // 4 * 4, 4), Field(0, quad, 1)) for quad in range(8))
_Q4_K = BlockFormat(
    Type.Q4_K,
    weights=tuple((_k_nibble(3, quad),) for quad in range(64)),
    scales=((Field(0, 0, 6),), (Field(2, 0, 4), Field(0, 6, 2))),
    minimums=((Field(1, 0, 6),), (Field(2, 4, 4), Field(1, 6, 2))),
    has_offset=True,
)

BLOCK_FORMATS = {
    each.type: each
    for each in (
        BlockFormat(Type.Q4_0, _Q4, zero=8),
        BlockFormat(Type.Q4_1, _Q4, has_offset=True),
        BlockFormat(Type.Q5_0, _Q5, zero=16, bitmap=True),
        BlockFormat(Type.Q5_1, _Q5, has_offset=True, bitmap=True),
        BlockFormat(Type.Q8_0, tuple((Field(quad, 0, 8),) for quad in range(8)), zero=128, signed=True),
        _Q4_K,
        replace(
            _Q4_K,
            type=Type.Q5_K,
            weights=tuple((_k_nibble(11, quad), Field(3 + quad % 8, quad // 8, 1)) for quad in range(64)),
        ),
        BlockFormat(
            Type.Q6_K,
            weights=tuple(map(_q6_k, range(64))),
            zero=32,
            scales=tuple((Field(48 + quad, 0, 8),) for quad in range(4)),
            floats_last=True,
        ),
    )
}
