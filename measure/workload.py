"""Workload files: a JSON object a line, with the user's `turns` or with a chat request's `messages`."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from skelter.core.types import Json
from skelter.core.validation import cause
from skelter.deployments.errors import ApiError
from skelter.deployments.protocols.json_text import replace_lone_surrogates
from skelter.deployments.protocols.openai.chat import ChatBody
from skelter.deployments.protocols.openai.common import UNSUPPORTED

REQUEST_FIELDS = {*ChatBody.model_fields, *UNSUPPORTED}

_EXAMPLE = '{"messages": [{"role": "user", "content": "Hello"}]}'
_ROUTE = "/v1/chat/completions"
_REQUEST_TOKENS = 1024  # for a request with no limit, as a small model may go round in circles


class BenchError(Exception):
    """Says what is wrong, in words meant for the user."""


class Conversation(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, frozen=True, extra="allow")

    id: str = ""
    turns: tuple[str, ...] = Field(min_length=1)  # of a line with messages: their text, as one turn
    messages: list[Json] = Field([])
    system: str = ""
    max_tokens: PositiveInt = 256
    answer: str | None = None  # to the first turn: a number or an option's letter
    items: tuple[str, ...] = ()  # of a list in the first turn, for scoring
    answers: tuple[str, ...] = ()  # to each of those
    splittable: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_any_form(cls, line: Any) -> Any:
        if not isinstance(line, dict):
            return line
        if isinstance(line.get("body"), dict):  # the Batch API's
            if line.get("url", _ROUTE) != _ROUTE:
                raise ValueError(f"its url is {line['url']}, and only {_ROUTE} can be measured")
            outer = {key: value for key, value in line.items() if key not in ("body", "custom_id", "method", "url")}
            line = {"id": line.get("custom_id"), **outer, **line["body"]}
        line = {key: value for key, value in line.items() if value is not None}
        if ("turns" in line) == ("messages" in line):
            raise ValueError(f"it needs either turns or messages, as in {_EXAMPLE}")
        if "max_tokens" not in line and "max_completion_tokens" in line:  # every server knows the older name
            line["max_tokens"] = line.pop("max_completion_tokens")
        if "messages" in line:
            messages = _checked(line).messages
            if messages[-1].role == "assistant":
                raise ValueError("its messages end with the assistant's, which is the answer that would be timed")
            return {"max_tokens": _REQUEST_TOKENS, **line, "turns": ["\n\n".join(each.content for each in messages)]}
        return line

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if self.answers and len(self.items) != len(self.answers):
            raise ValueError(f"it has {len(self.answers)} answers for {len(self.items)} items")
        if not self.messages:
            _checked({**self.fields, "messages": self.first_messages})
        return self

    @property
    def first_messages(self) -> list[Json]:
        """The messages of the first request."""
        system = [{"role": "system", "content": self.system}] if self.system else []
        return [*system, *(self.messages or [{"role": "user", "content": self.turns[0]}])]

    @property
    def chat(self) -> list[Json]:
        """Those messages as a chat template takes them."""
        return _checked({"messages": self.first_messages}).conversation

    @property
    def fields(self) -> Json:
        """What goes along with the messages. Beside `turns`, a key that no request has is the file's own label."""
        return {key: value for key, value in (self.model_extra or {}).items() if self.messages or key in REQUEST_FIELDS}


def _checked(body: Json) -> ChatBody:
    """A request that would be refused should not wait until its turn in a long run."""
    try:
        return ChatBody.parse(body)
    except ApiError as error:
        raise ValueError(error.message) from None


def read_lines[Row: BaseModel](path: Path, kind: type[Row]) -> dict[int, Row]:
    """The objects of a JSON Lines file, by line number."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise BenchError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise BenchError(
            f"{path} is not UTF-8 text ({error.reason} at byte {error.start}). Save it as UTF-8."
        ) from None
    rows = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                rows[number] = kind.model_validate_json(replace_lone_surrogates(line.encode()))
        except ValidationError as error:
            raise BenchError(f"{path}, line {number}: {_complaint(error)}") from None
    if not rows:
        raise BenchError(f"{path} holds no requests. Give it one a line, such as {_EXAMPLE}.")
    return rows


def _complaint(error: ValidationError) -> str:
    first = error.errors()[0]
    reason = cause(first).replace(" line 1 column", " column")
    if first["type"] in ("json_invalid", "model_type"):
        return f"{reason}. Each line must hold one whole JSON object, such as {_EXAMPLE}."
    return f"{': '.join([*map(str, first['loc']), reason])}. Mend the line, or remove it."


def read_workload(path: Path) -> list[Conversation]:
    rows = read_lines(path, Conversation).items()
    return [row.model_copy(update={"id": row.id or f"line {number}"}) for number, row in rows]
