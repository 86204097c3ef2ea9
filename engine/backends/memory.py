"""Large arrays that start on a cache line, use huge pages and take up memory only once they are written."""

import mmap
from math import prod
from threading import Lock

import numpy as np
from numpy.typing import NDArray

_ARENA_BYTES = 2**29
_CACHE_LINE = 64


def allocate[T: np.generic](shape: tuple[int, ...], dtype: type[T]) -> NDArray[T]:
    memory = mmap.mmap(-1, prod(shape) * np.dtype(dtype).itemsize, flags=mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, memory)


class Arena:
    """Hands out arrays side by side, so that small ones share huge pages. Threads may share it."""

    def __init__(self) -> None:
        self._free, self._lock = np.empty(0, np.uint8), Lock()

    def take(self, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        size = prod(shape)
        with self._lock:
            if size > len(self._free):
                self._free = allocate((max(size, _ARENA_BYTES),), np.uint8)
            taken, self._free = self._free[:size], self._free[size + -size % _CACHE_LINE :]
        return taken.reshape(shape)


def release[T: np.generic](array: NDArray[T], index: int, count: int = 1) -> None:
    """Give back the memory of `array[index : index + count]`, as far as it fills the system's pages."""
    assert isinstance(array.base, mmap.mmap)
    start, end = index * array.strides[0], (index + count) * array.strides[0]
    start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    if start < end:
        array.base.madvise(mmap.MADV_DONTNEED, start, end - start)
