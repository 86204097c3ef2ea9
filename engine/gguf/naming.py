"""Which model a file was converted from, by its metadata.

llama.cpp's converter takes `general.name` from the model's card, else from the name that its config was last loaded
under, else from its folder. It puts spaces for hyphens and changes the case. `general.base_model` is what the model
was trained from, so it never names the model itself.
"""

import re
from collections.abc import Mapping
from typing import Any

# What files call the models whose profiles ship: a training run that the config once named, as in the makers' own
# files, or the hash that names the folder of a hub revision.
_ALIASES = {
    "SmolLM2-135M-Instruct": ("smollm2-135m-8k-lc100k-mix1-ep2", "12fd25f77366fa6b3b4b768ec3050bf629380bac"),
    "SmolLM2-360M-Instruct": ("smollm2-360m-8k-lc100k-mix1-ep2", "a10cc1512eabd3dde888204e902eca88bddb4951"),
    "SmolLM2-1.7B-Instruct": ("smollm2-1.7b-8k-mix7-ep2-v2", "31b70e2e869a7173562077fd711b654946d38674"),
}
_LONGEST = 120  # characters, well within what a file's name may have


def model_name(metadata: Mapping[str, Any]) -> str:
    name = _words(metadata, "name") or _words(metadata, "basename") + _words(metadata, "size_label")
    if not name:
        name = ["unnamed", *_words(metadata, "architecture")]
    # A fine-tune's config often still names the model that it began as. Its folder or its card gives it away.
    known = _lower(name)
    name += [word for word in _words(metadata, "finetune") if word.lower() not in known]
    is_own_base = _lower(name) == _lower(_words(metadata, "base_model.0.name"))
    if is_own_base and "general.quantized_by" not in metadata:  # a quantiser's card calls the original its base
        name.append("finetune")
    joined = "-".join(name)
    return next((model for model, aliases in _ALIASES.items() if joined.lower() in aliases), joined[:_LONGEST])


def _words(metadata: Mapping[str, Any], key: str) -> list[str]:
    """Only of characters that a hub id may have, and without the organisation."""
    last = str(metadata.get(f"general.{key}", "")).rstrip("/").rpartition("/")[2]
    return re.findall(r"[A-Za-z0-9_]+(?:\.[A-Za-z0-9_]+)*", last)


def _lower(words: list[str]) -> list[str]:
    return [word.lower() for word in words]
