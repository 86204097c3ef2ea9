"""Parses one file on disk, with the `gguf` package."""

import struct
from pathlib import Path
from typing import Any, Literal

import numpy as np
from gguf import GGUFReader, GGUFValueType, ReaderField
from numpy.typing import DTypeLike, NDArray

from skelter.engine.gguf.errors import GgufError
from skelter.engine.stored import StoredTensor

_LENGTH = struct.Struct("<Q")


def read_part(path: Path) -> tuple[dict[str, Any], dict[str, StoredTensor]]:
    """Its metadata as plain values, and its tensors as read-only views of the mapped file."""
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise GgufError(f"{path.name} is not a GGUF file")
        reader = _Reader(path)
        metadata = {name: reader.value(field) for name, field in reader.fields.items()}
        tensors = {each.name: StoredTensor(each.tensor_type, each.data.view(np.uint8)) for each in reader.tensors}
    except GgufError:
        raise
    except OSError as error:
        raise GgufError(f"{path.name} cannot be read: {error.strerror}") from error
    except (EOFError, struct.error) as error:
        raise GgufError(f"{path.name} is truncated; download it again") from error
    except (ValueError, LookupError, OverflowError) as error:
        raise GgufError(f"{path.name} is damaged, or too new for the gguf package: {error}") from error
    return metadata, tensors


class _Reader(GGUFReader):
    """The stock reader makes NumPy arrays for each element of a list, which takes seconds for a vocabulary."""

    def __init__(self, path: Path) -> None:
        self._lists: dict[int, list[Any]] = {}  # by where they start in the file
        super().__init__(path)

    def value(self, field: ReaderField) -> Any:
        match field.types[0]:
            case GGUFValueType.ARRAY:
                return self._lists[field.offset + sum(part.nbytes for part in field.parts)]
            case GGUFValueType.STRING:
                return field.parts[-1].tobytes().decode(errors="replace")
            case GGUFValueType.FLOAT32:
                return float(str(field.parts[-1][0]))  # 0.6 as it was written, not 0.6000000238
        return field.contents()

    def _get(
        self, offset: int, dtype: DTypeLike, count: int = 1, override_order: Literal["I", "S", "<"] | None = None
    ) -> NDArray[Any]:
        if self.byte_order == "S":
            raise GgufError("its byte order is not this machine's")
        if int(offset) + np.dtype(dtype).itemsize * int(count) > len(self.data):
            raise EOFError
        return np.frombuffer(self.data, dtype, int(count), int(offset))

    def _get_field_parts(
        self, orig_offs: int, raw_type: int
    ) -> tuple[int, list[NDArray[Any]], list[int], list[GGUFValueType]]:
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        item_type, count = struct.unpack_from("<IQ", self.data.data, orig_offs)
        start = orig_offs + struct.calcsize("<IQ")
        if item_type == GGUFValueType.STRING:
            self._lists[orig_offs], end = self._strings(start, count)
        else:
            numbers = self._get(start, self.gguf_scalar_to_np[item_type], count)
            self._lists[orig_offs], end = numbers.tolist(), start + numbers.nbytes
        return end - orig_offs, [], [], [GGUFValueType.ARRAY]

    def _strings(self, offset: int, count: int) -> tuple[list[str], int]:
        """And where they end."""
        if offset + count * _LENGTH.size > len(self.data):
            raise EOFError
        data, size, strings = self.data.data, len(self.data), []
        for _ in range(count):
            start = offset + _LENGTH.size
            offset = start + _LENGTH.unpack_from(data, offset)[0]
            if offset > size:
                raise EOFError
            strings.append(str(data[start:offset], "utf-8", "replace"))
        return strings, offset
