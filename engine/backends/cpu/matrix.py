"""Weight matrices in the form that the kernels read."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType as Type

from skelter.core.arrays import Floats, Ints
from skelter.engine.backends.cpu.products.compiled import functions
from skelter.engine.backends.cpu.products.isa import COLUMNS, RUN
from skelter.engine.backends.cpu.products.panels import Bytes, pack, unpack_rows
from skelter.engine.backends.memory import Arena
from skelter.engine.stored import StoredTensor

# A matrix as compiled code sees it: the same type for every format, so that the decoder is compiled only once. All
# zero stands for a matrix that the model does not have.
DESCRIPTOR = np.dtype(
    [
        (name, np.int64)
        for name in (
            "weights",  # the address of the first panel
            "bias",  # of float32s, or 0
            "inputs",
            "panels",  # of each expert
            "panel_bytes",
            "run_bytes",
            "convert",  # the addresses of the format's functions
            "multiply",
            "record_bytes",
        )
    ]
)


@dataclass(frozen=True, slots=True)
class Matrix:
    """Owns the memory that its descriptor points to."""

    type: Type
    inputs: int
    panels: Bytes  # [experts, panels, bytes]. A matrix that is not of experts counts as one
    bias: Floats | None

    @classmethod
    def packed(cls, stored: StoredTensor, arena: Arena, bias: StoredTensor | None = None) -> "Matrix":
        *experts, outputs, inputs = stored.shape
        panels = arena.take((prod(experts), -(-outputs // COLUMNS), COLUMNS * stored.data.shape[-1]))
        for rows, target in zip(stored.data if experts else [stored.data], panels, strict=True):
            pack(StoredTensor(stored.type, rows), target)
        return cls(stored.type, inputs, panels, np.pad(bias.decode(), (0, -outputs % COLUMNS)) if bias else None)

    @property
    def width(self) -> int:
        """Its outputs, rounded up to whole panels."""
        return int(self.panels.shape[1]) * COLUMNS

    def rows(self, rows: Ints) -> Floats:
        return unpack_rows(self.type, self.panels[0], rows).decode()

    def descriptor(self) -> Any:
        convert, multiply, record_bytes = functions(self.type)
        _, panels, panel_bytes = self.panels.shape
        bias = 0 if self.bias is None else self.bias.ctypes.data
        sizes = self.inputs, panels, panel_bytes, panel_bytes * RUN // self.inputs
        return self.panels.ctypes.data, bias, *sizes, convert.address, multiply.address, record_bytes
