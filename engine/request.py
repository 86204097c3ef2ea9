"""What goes into an engine and what comes out. Importing this loads no torch."""

from dataclasses import dataclass, field
from typing import Literal

Speculation = Literal["auto", "off", "ngram", "hidden", "attention"]
FinishReason = Literal["stop", "length", "gate"]
Message = dict[str, str]
Readings = dict[str, float]  # of the probes in the model's profile, by name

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
    grammar: str = ""  # that the answer must follow, in Lark's syntax
    priority: float | None = None  # the time by which it should start. With one, it may have to sit out steps
    gate: float | None = None  # read the probes after the prompt, and write nothing if `split` reads this much
    by_line: bool = False  # report each line, when it ends


@dataclass(slots=True)
class Counts:
    prompt: int = 0
    cached: int = 0  # of the prompt's tokens
    room: int = 0  # that the context has left after the prompt
    tokens: int = 0
    steps: int = 0  # that produced tokens
    drafted: int = 0
    accepted: int = 0
    prediction_drafted: int = 0
    prediction_accepted: int = 0


@dataclass(frozen=True, slots=True)
class Line:
    text: str
    choices: int  # tokens that were not forced
    doubt: float  # -log of the likeliest token's probability, summed over those
    readings: Readings  # where the last of them was chosen


@dataclass(frozen=True, slots=True)
class Delta:
    """New text, and the counts so far."""

    text: str
    counts: Counts
    finish_reason: FinishReason | None = None
    readings: Readings = field(default_factory=dict)  # after the prompt, if the request has a gate
    lines: tuple[Line, ...] = ()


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
