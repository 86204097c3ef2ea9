"""How the parts of a split file are named."""

import re

_ENDING = re.compile(r"(?:-\d{5}-of-(\d{5}))?\.gguf$", re.IGNORECASE)


def stem(name: str) -> str:
    """What all the parts' names have in common."""
    return _ENDING.sub("", name)


def all_parts(name: str) -> list[str]:
    """In order, given any one of them. A file that is not split is its own only part."""
    ending = _ENDING.search(name)
    count = int(ending[1] or 0) if ending else 0
    suffix = name[-len(".gguf") :]
    return [f"{stem(name)}-{part:05}-of-{count:05}{suffix}" for part in range(1, count + 1)] or [name]
