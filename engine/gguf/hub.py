"""Finds one quantisation among a hub repository's files, and downloads it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from huggingface_hub import HfApi, constants, hf_hub_download
from huggingface_hub.errors import RepositoryNotFoundError
from huggingface_hub.file_download import repo_folder_name

from skelter.core.validation import one_line
from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.parts import all_parts, stem

_TAG = re.compile(r"(?<![A-Z0-9])(?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|(?:BF|FP|F)(?:16|32)|(?:MX|NV)FP4)(?![A-Z0-9])")
_LISTING_SECONDS = 10


def download(repo: str, tag: str) -> list[Path]:
    try:
        listing = HfApi().model_info(repo, timeout=_LISTING_SECONDS).siblings or []
        return [Path(hf_hub_download(repo, part)) for part in choose([each.rfilename for each in listing], tag)]
    except GgufError:
        raise
    except Exception as error:  # the client raises its own errors, its HTTP library's and the system's
        if cached := _cached(repo, tag):
            return cached
        if isinstance(error, RepositoryNotFoundError):
            raise GgufError(f"the hub has no repository {repo}, or it needs a token that allows access") from error
        raise GgufError(f"it is not in the cache, and the download failed: {one_line(error)}") from error


def choose(files: Iterable[str], tag: str) -> list[str]:
    """The parts of the one model that has this tag. Where two have it, more of a name tells them apart."""
    usable = [name for name in files if name.lower().endswith(".gguf") and "mmproj" not in name.lower()]
    if not usable:
        raise GgufError("the repository has no GGUF model")
    # A model that is offered both whole and split is taken whole.
    models = {stem(name): name for name in sorted(usable, key=len, reverse=True)}
    wanted = stem(tag).upper()
    found = (
        [model for model in models if model.upper() == wanted]
        or [model for model in models if _tag(model) == wanted]
        or [model for model in models if re.search(rf"[-./]{re.escape(wanted)}$", model.upper())]
    )
    if not found:
        tags = sorted({_tag(model) or model for model in models})
        raise GgufError(f"the repository has no {tag} file; it has {', '.join(tags)}")
    if len(found) > 1:
        raise GgufError(f"several files match {tag}; put one of these after the colon: {', '.join(sorted(found))}")
    return all_parts(models[found[0]])


def _tag(model: str) -> str | None:
    """The last one, as a name may also say what the file was quantised from."""
    tags: list[str] = _TAG.findall(model.upper())
    return tags[-1] if tags else None


def _cached(repo: str, tag: str) -> list[Path] | None:
    """From the latest revision that has all the parts."""
    folder = Path(constants.HF_HUB_CACHE) / repo_folder_name(repo_id=repo, repo_type="model")
    for snapshot in sorted(folder.glob("snapshots/*"), key=lambda each: each.stat().st_mtime, reverse=True):
        with suppress(GgufError):
            files = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")]
            parts = [snapshot / part for part in choose(files, tag)]
            if all(part.is_file() for part in parts):
                return parts
    return None
