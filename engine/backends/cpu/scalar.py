"""Scalar maths in forms that LLVM turns into vector code."""

from typing import Any

import numpy as np

from skelter.engine.backends.cpu.primitives import bits_of, float_of, kernel, larger

f32 = np.float32

ROUNDER = f32(1.5 * 2**23)  # adding it rounds to a whole number, which is then in the low bits


@kernel
def to_bf16(value: Any) -> Any:
    """The bits of the nearest bfloat16, ties to even."""
    bits = bits_of(f32(value))
    return np.int16(np.int32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)


@kernel
def from_bf16(bits: Any) -> Any:
    return float_of(np.int64(bits) << 16)


@kernel
def exp(x: Any) -> Any:
    """e**x to float32 precision; exactly 0 below -87, so that a masked score has no weight at all."""
    clamped = -larger(-larger(x, f32(-87)), f32(-87))
    shifted = clamped * f32(1.442695041) + ROUNDER
    power = shifted - ROUNDER
    r = clamped - power * f32(0.693359375) + power * f32(2.12194440e-4)  # ln 2, in two parts
    series = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * series)))
    return series * float_of(np.int64(bits_of(shifted) + 127) << 23) if x > f32(-87) else f32(0)


@kernel
def soft_cap(x: Any, cap: Any) -> Any:
    """cap * tanh(x / cap)"""
    return cap - f32(2) * cap / (exp(x * (f32(2) / cap)) + f32(1))
