"""What a graph needs from the models, wherever they run."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Protocol

from skelter.routing.placement import Size

Message = dict[str, str]


@dataclass(frozen=True, slots=True)
class Job:
    messages: list[Message]
    opening: str = ""
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    greedy: bool = False  # whatever sampling the request asks for
    stream: int = 0  # jobs of one request that differ in this get independent samples


@dataclass(frozen=True, slots=True)
class Progress:
    """A job's new text, and its counts so far."""

    text: str = ""
    tokens: int = 0
    steps: int = 0
    drafted: int = 0
    accepted: int = 0
    cut_off: bool = False


class Refused(Exception):
    """A model will not take a job: its prompt is too long, for one."""

    def __init__(self, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.code, self.param = code, param


class Models(Protocol):
    def has(self, model: Size) -> bool: ...

    def write(self, model: Size, job: Job) -> AsyncGenerator[Progress]:
        """May raise Refused. Closing the stream stops the job."""

    async def count(self, texts: list[str]) -> list[int]:
        """Each text's length in the large model's tokens."""
