"""Workload files: a JSON object a line, with `turns` (the user's messages) and `max_tokens`."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError


class BenchError(Exception):
    """Says what is wrong, in words meant for the user."""


class Conversation(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str = ""
    turns: list[str] = Field(min_length=1)
    max_tokens: PositiveInt = 256


def read_workload(path: Path) -> list[Conversation]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise BenchError(f"Cannot read {path} as UTF-8 text: {error}") from None
    conversations = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                conversation = Conversation.model_validate_json(line)
                conversations.append(conversation.model_copy(update={"id": conversation.id or f"line {number}"}))
        except ValidationError as error:
            first = error.errors()[0]
            raise BenchError(f"{path}, line {number}: {': '.join([*map(str, first['loc']), first['msg']])}") from None
    if not conversations:
        raise BenchError(f"{path} holds no requests.")
    return conversations
