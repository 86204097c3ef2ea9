"""A tensor as a file stores it, which may be in quantised blocks."""

from dataclasses import dataclass, replace

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize
from numpy.typing import NDArray

from skelter.core.arrays import Floats, Ints


@dataclass(frozen=True, slots=True)
class StoredTensor:
    type: GGMLQuantizationType
    data: NDArray[np.uint8]  # the tensor's own shape, except that the last axis is a row's bytes

    @property
    def shape(self) -> tuple[int, ...]:
        values, size = GGML_QUANT_SIZES[self.type]  # of a block
        return (*self.data.shape[:-1], self.data.shape[-1] // size * values)

    def rows(self, which: slice | Ints) -> "StoredTensor":
        """Of a matrix, or of each matrix in a stack."""
        return replace(self, data=self.data[..., which, :])

    def decode(self) -> Floats:
        return dequantize(self.data, self.type).astype(np.float32, copy=False)
