"""From the name that a user gives to files on this machine."""

import os
import re
from pathlib import Path

from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.parts import all_parts

__all__ = ["GgufError", "is_gguf", "locate"]

_ON_HUB = re.compile(r"(\w[\w.-]*/[\w.-]+):([\w./-]+)")


def is_gguf(name: str) -> bool:
    """Any file counts, as other models are folders and some tools name their GGUF files by a hash."""
    path = os.path.expanduser(name)
    if os.path.exists(path):
        return os.path.isfile(path)
    return name.lower().endswith(".gguf") or bool(_ON_HUB.fullmatch(name))


def locate(name: str) -> list[Path]:
    """Every part of the model, in order. Those on the hub are downloaded."""
    path = os.path.expanduser(name)
    if not os.path.isfile(path):
        if on_hub := _ON_HUB.fullmatch(name):
            from skelter.engine.gguf.hub import download  # the hub's client is slow to import

            return download(repo=on_hub[1], tag=on_hub[2])
        raise GgufError("there is no such file; a file on the hub is named as ORG/REPO:Q4_K_M")
    parts = [*map(Path, all_parts(path))]
    if missing := [part for part in parts if not part.is_file()]:
        raise GgufError(f"it is split in {len(parts)} parts, and {missing[0].name} is missing")
    return parts
