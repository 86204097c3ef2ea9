"""What a model's name stands for. Importing this loads no torch."""

from skelter.engine.gguf.file import GgufFile
from skelter.engine.gguf.source import GgufError, is_gguf


class LoadError(RuntimeError):
    """Names the model and the cause, in one line."""


def base_name(model: str) -> str:
    """The name that profiles know a model by. For a GGUF file, that is the model that it was made from."""
    try:
        return GgufFile(model).base_model if is_gguf(model) else model
    except GgufError as error:
        raise LoadError(f"Cannot load {model}: {error}") from error
