"""RMS norm."""

import numpy as np

from skelter.core.arrays import Floats
from skelter.engine.backends.cpu.primitives import add_in_any_order, kernel
from skelter.engine.backends.cpu.scalar import f32


@kernel
def normalise(out: Floats, row: Floats, gain: Floats, epsilon: float) -> None:
    """Of the first `len(gain)` values. `out` may be `row`."""
    squares = f32(0)
    for i in range(len(gain)):
        squares = add_in_any_order(squares, row[i] * row[i])
    scale = f32(1 / np.sqrt(squares / len(gain) + epsilon))
    for i in range(len(gain)):
        out[i] = row[i] * scale * gain[i]
