"""What goes into an engine and what comes out. Importing this loads no torch."""

from dataclasses import dataclass
from typing import Literal

Speculation = Literal["auto", "off", "ngram", "hidden", "attention"]
FinishReason = Literal["stop", "length"]
Message = dict[str, str]

MAX_DRAFT = 128


@dataclass(frozen=True, slots=True)
class Request:
    """A chat to answer or, if `prompt` holds token ids, a text to continue."""

    prompt: list[Message] | list[int]
    opening: str = ""  # the start of the answer, which is given and not returned
    max_tokens: int | None = None
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None
    stop: tuple[str, ...] = ()
    speculation: Speculation = "auto"
    draft_tokens: int | None = None
    prediction: str = ""
    cache_salt: str = ""


@dataclass(slots=True)
class Counts:
    prompt: int = 0
    cached: int = 0  # of the prompt's tokens
    tokens: int = 0
    steps: int = 0  # that produced tokens
    drafted: int = 0
    accepted: int = 0
    prediction_drafted: int = 0
    prediction_accepted: int = 0


@dataclass(frozen=True, slots=True)
class Delta:
    """New text, and the counts so far."""

    text: str
    counts: Counts
    finish_reason: FinishReason | None = None


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a request cannot be answered. Plain data, so that it crosses processes as it is."""

    message: str
    code: str | None = None
    param: str | None = None


class InvalidRequest(ValueError):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal)
        self.refusal = refusal

    def __str__(self) -> str:
        return self.refusal.message
