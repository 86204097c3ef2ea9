"""Large arrays that start on a cache line, use huge pages and take up memory only once they are written."""

import mmap
from math import prod
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T", bound=np.generic)


def allocate(shape: tuple[int, ...], dtype: type[T]) -> NDArray[T]:
    memory = mmap.mmap(-1, prod(shape) * np.dtype(dtype).itemsize, flags=mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, memory)


def release(array: NDArray[T], index: int) -> None:
    """Give the memory of `array[index]` back to the system. It must be whole pages of an allocated array."""
    assert isinstance(array.base, mmap.mmap)
    array.base.madvise(mmap.MADV_DONTNEED, index * array.strides[0], array.strides[0])
