"""What a model's name stands for. Importing this loads no torch."""

import re
from functools import cache

from skelter.engine.gguf.file import GgufFile
from skelter.engine.gguf.source import GgufError, is_gguf
from skelter.spec.profile import short_name

GENERAL_DRAFT = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Models with the same tokenizer and at most a sixth of the size, by a pattern in the large model's name.
_SIBLINGS = {
    r"qwen2\.5-coder-(3|7|14|32)b": "Qwen/Qwen2.5-Coder-0.5B-Instruct",
    r"qwen2\.5-(3|7|14|32|72)b": "Qwen/Qwen2.5-0.5B-Instruct",
    r"qwen3-(4|8|14|32|235)b": "Qwen/Qwen3-0.6B",
    r"llama-3(\.\d)?-(8|70)b": "meta-llama/Llama-3.2-1B-Instruct",
    r"gemma-3-(4|12|27)b": "google/gemma-3-270m-it",
}


class LoadError(RuntimeError):
    """Names the model and the cause, in one line."""


@cache
def base_name(model: str) -> str:
    """The name that profiles know a model by. For a GGUF file, that is the model that it was made from."""
    try:
        return GgufFile(model).base_model if is_gguf(model) else model
    except GgufError as error:
        raise LoadError(f"Cannot load {model}: {error}") from error


def default_draft(model: str) -> str:
    name = short_name(base_name(model)).lower()
    return next((draft for pattern, draft in _SIBLINGS.items() if re.search(pattern, name)), GENERAL_DRAFT)
