"""Finds and loads the draft model."""

from dataclasses import dataclass, replace
from typing import Any

from skelter.core.validation import one_line
from skelter.engine.backends.base import ModelDims
from skelter.engine.checkpoint import Checkpoint
from skelter.engine.config import EngineConfig
from skelter.engine.drafting.translation import Translator
from skelter.engine.loading.names import GENERAL_DRAFT, base_name
from skelter.engine.loading.weights import load_tokenizer, load_weights
from skelter.engine.text.tokenizer import ChatTokenizer
from skelter.spec.profile import short_name


@dataclass(frozen=True, slots=True)
class Draft:
    name: str  # as profiles know it
    weights: Checkpoint
    translator: Translator | None  # if its tokenizer is not the large model's


def load_draft(config: EngineConfig, tokenizer: ChatTokenizer, large: ModelDims) -> tuple[Draft | None, list[str]]:
    """Also returns a sentence for each model that was passed over. One that the user chose must load."""
    if not config.draft:
        return None, [] if config.draft_optional else ["Open text is slower with no draft model: draft is set to none."]
    if not config.draft_optional:
        return _load(config, config.draft, tokenizer, large), []
    passed_over = list[str]()
    for name in dict.fromkeys([config.draft, GENERAL_DRAFT]):
        try:
            return _load(config, name, tokenizer, large), passed_over
        except Exception as error:  # it may be gated, or the hub out of reach
            passed_over.append(f"Open text is slower without the draft model {name}: {one_line(error).rstrip('.')}.")
    return None, passed_over


def _load(config: EngineConfig, name: str, tokenizer: ChatTokenizer, large: ModelDims) -> Draft:
    own: Any = load_tokenizer(name)
    weights = load_weights(replace(config, model=name, gpus=min(1, config.gpus), ranks=1, weights="full"))
    dims, translator = ModelDims.of(weights.model), None
    if config.draft_optional and 2 * dims.parameters > large.parameters:
        raise ValueError("it is over half the size of the model that it would draft for")
    if not _same_tokens(own.get_vocab(), tokenizer.raw.get_vocab()):
        translator = Translator(tokenizer, large.vocabulary, ChatTokenizer(own), dims.vocabulary)
    return Draft(short_name(base_name(name)), weights, translator)


def _same_tokens(one: dict[str, int], other: dict[str, int]) -> bool:
    """A GGUF file has a token for each row that its vocabulary is padded with, so one may have more at the end."""
    return one.items() <= other.items() or other.items() <= one.items()
