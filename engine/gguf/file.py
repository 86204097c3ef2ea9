"""A model's GGUF file, or all the parts of a split one."""

from typing import Any

from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.naming import model_name
from skelter.engine.gguf.reader import read_part
from skelter.engine.gguf.source import locate
from skelter.engine.stored import StoredTensor


class GgufFile:
    """Opening it reads the metadata and maps the tensors, which keep llama.cpp's names and conventions."""

    def __init__(self, name: str) -> None:
        self.paths = locate(name)
        parts = [read_part(path) for path in self.paths]
        self.metadata: dict[str, Any] = parts[0][0]
        self.tensors: dict[str, StoredTensor] = {key: each for _, tensors in parts for key, each in tensors.items()}
        expected = self.get("split.count", int, 0) or 1
        if expected != len(parts):
            raise GgufError(f"it has {expected} parts, whose names must end like -00001-of-{expected:05}.gguf")
        numbers = [metadata.get("split.no", 0) for metadata, _ in parts]
        counts = {len(self.tensors), sum(len(tensors) for _, tensors in parts)}
        if numbers != [*range(expected)] or counts != {self.get("split.tensors.count", int, len(self.tensors))}:
            raise GgufError("its parts do not belong together; download them again")

    @property
    def nbytes(self) -> int:
        """Of the tensors as they are stored."""
        return sum(tensor.data.nbytes for tensor in self.tensors.values())

    @property
    def base_model(self) -> str:
        """The model that was converted, as the hub names it but for case. It is safe as the name of a file."""
        return model_name(self.metadata)

    def get[T](self, key: str, kind: type[T], default: T | None = None) -> T:
        """A value that is required, unless there is a default. `{arch}` in a key stands for the architecture."""
        key = self.spell(key)
        value = self.metadata.get(key, default)
        if value is None:
            raise GgufError(f"its metadata has no {key}")
        if kind is not list and isinstance(value, list) and len({*value}) == 1:
            value = value[0]  # given for each layer, and the same for all
        if kind is float and isinstance(value, int):
            value = float(value)
        if not isinstance(value, kind):
            raise GgufError(f"its {key} is not one {kind.__name__}")
        return value

    def get_list[T](self, key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
        values = self.get(key, list, default)
        if values and not isinstance(values[0], kind):  # the format gives all the items one type
            raise GgufError(f"its {self.spell(key)} is not a list of {kind.__name__}")
        return values

    def has(self, key: str) -> bool:
        return self.spell(key) in self.metadata

    def spell(self, key: str) -> str:
        return key.replace("{arch}", str(self.metadata.get("general.architecture")))
