"""Moves a matrix between a file's rows and panels of 64 outputs. It only reorders bytes, so the size stays the same."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skelter.core.arrays import Ints
from skelter.engine.backends.cpu.products.compiled import FORMATS, Format
from skelter.engine.backends.cpu.products.formats import BlockFormat
from skelter.engine.backends.cpu.products.isa import COLUMNS, LINE
from skelter.engine.stored import StoredTensor

Bytes = NDArray[np.uint8]

# In a format's bitmap, bit 4 * quad + byte is packed as bit 8 * byte + quad.
_PACKED_BITS = [8 * (bit % 4) + bit // 4 for bit in range(32)]


def _bit_mover(targets: list[int]) -> NDArray[np.uint32]:
    """[4, 256] what each value of each of a word's bytes becomes."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    moved: NDArray[np.uint32] = ((1 << np.reshape(targets, (4, 8))) @ bits.T).astype(np.uint32)
    return moved


_PACK_BITS, _UNPACK_BITS = _bit_mover(_PACKED_BITS), _bit_mover(np.argsort(_PACKED_BITS).tolist())


def _move_bits(words: NDArray[np.uint32], table: NDArray[np.uint32]) -> None:
    words[...] = sum(table[byte].take(words >> 8 * byte & 255) for byte in range(4))


def _parts(form: Format, blocks: Bytes, panels: Bytes) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """For the words and for the float16s: a view [..., blocks, n] of rows, and [panels, 64, blocks, n] of panels."""
    if isinstance(form, BlockFormat):
        words, floats = 4 * form.words, 2 * form.floats
        layout = [(0, words, 4), (words, floats, 2)] if form.floats_last else [(floats, words, 4), (0, floats, 2)]
    else:
        layout = [(0, form.nbytes, form.nbytes)]
    packed, at = panels.reshape(len(panels), -1, COLUMNS * form.nbytes), 0
    for start, size, unit in layout:
        part = packed[..., at : at + COLUMNS * size].view(f"u{unit}").reshape(*packed.shape[:2], -1, COLUMNS)
        yield blocks[..., start : start + size].view(f"u{unit}"), part.transpose(0, 3, 1, 2)
        at += COLUMNS * size


def pack(matrix: StoredTensor, panels: Bytes) -> None:
    """`panels` is [panels, 64 * a row's bytes]. Outputs past the matrix's last are zero."""
    form, row_bytes = FORMATS[matrix.type], matrix.data.shape[1]
    # A panel's rows are staged an odd number of lines apart. In the file they would all compete for one cache set.
    staged = np.zeros((COLUMNS, (-(-row_bytes // LINE) | 1) * LINE), np.uint8)[:, :row_bytes]
    parts = list(_parts(form, staged.reshape(COLUMNS, -1, form.nbytes, copy=False), panels))
    for panel in range(len(panels)):
        rows = matrix.data[panel * COLUMNS : (panel + 1) * COLUMNS]
        staged[: len(rows)], staged[len(rows) :] = rows, 0
        for source, target in parts:
            target[panel] = source
    if isinstance(form, BlockFormat) and form.bitmap:
        _move_bits(parts[0][1][..., 0], _PACK_BITS)


def unpack_rows(kind: Any, panels: Bytes, rows: Ints) -> StoredTensor:
    """So that tied embeddings need no copy of their own."""
    form = FORMATS[kind]
    data = np.empty((len(rows), panels.shape[1] // COLUMNS), np.uint8)
    parts = list(_parts(form, data.reshape(len(rows), -1, form.nbytes), panels))
    for target, source in parts:
        target[...] = source[rows // COLUMNS, rows % COLUMNS]
    if isinstance(form, BlockFormat) and form.bitmap:
        _move_bits(parts[0][0][..., 0], _UNPACK_BITS)
    return StoredTensor(kind, data)
