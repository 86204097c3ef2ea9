"""What a graph needs from the models, wherever they run."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from skelter.routing.load import Load, Size

Message = dict[str, Any]

CHARACTERS_A_TOKEN = 4  # for estimates, where there is no tokenizer


@dataclass(frozen=True, slots=True)
class Job:
    messages: list[Message]  # none if the request is a text to continue
    opening: str = ""
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    grammar: str = ""
    priority: float | None = None
    gate: float | None = None  # write nothing if the `split` probe reads this much after the prompt
    by_line: bool = False
    greedy: bool = False  # whatever sampling the request asks for
    may_think: bool = False  # if the request and the model would have it so
    stream: int = 0  # jobs of one request that differ in this get independent samples
    replica: str = ""  # that the router chose, if it has been asked


class Line(Protocol):
    @property
    def text(self) -> str: ...
    @property
    def choices(self) -> int: ...
    @property
    def doubt(self) -> float: ...
    @property
    def readings(self) -> Mapping[str, float]: ...


def mean_doubt(lines: Sequence[Line]) -> float:
    return sum(line.doubt for line in lines) / max(1, sum(line.choices for line in lines))


class Mark(NamedTuple):
    """Where a character came from."""

    source: str
    within: int | str | None = None  # what it was copied from: a message's number, "prediction", or the job's "turn"
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Progress:
    """A job's new text and lines, and its counts so far."""

    text: str = ""
    lines: Sequence[Line] = ()
    marks: Sequence[Mark] = ()  # for each character of the text, if the request is live
    reasoning: str = ""
    readings: Mapping[str, float] = field(default_factory=dict)
    room: int = 0  # tokens that the context has left after the prompt
    tokens: int = 0
    reasoning_tokens: int = 0  # among those
    steps: int = 0
    drafted: int = 0
    accepted: int = 0
    cut_off: bool = False
    gated: bool = False
    thinks: bool = False  # the prompt lets the model think, so the gate has not read it
    moved: bool = False  # the large model failed, and the small one writes this


class Refused(Exception):
    """A model will not take a job: its prompt is too long, for one."""

    def __init__(self, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.code, self.param = code, param


class Models(Protocol):
    async def fleet(self) -> list[Load]:
        """What each replica that answers is doing. A large one comes first."""

    def write(self, model: Size, job: Job) -> AsyncGenerator[Progress]:
        """May raise Refused. Closing the stream stops the job."""

    async def count(self, texts: list[str]) -> list[int]:
        """Each text's length in the large model's tokens."""
