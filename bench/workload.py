"""Workload files: a JSON object a line, with `turns` (the user's messages) and `max_tokens`."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

Row = TypeVar("Row", bound=BaseModel)


class BenchError(Exception):
    """Says what is wrong, in words meant for the user."""


class Conversation(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, frozen=True)

    id: str = ""
    turns: tuple[str, ...] = Field(min_length=1)
    max_tokens: PositiveInt = 256
    answer: str | None = None  # to the first turn: a number or an option's letter
    splittable: bool | None = None


def read_lines(path: Path, kind: type[Row]) -> dict[int, Row]:
    """The objects of a JSON Lines file, by line number."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise BenchError(f"Cannot read {path} as UTF-8 text: {error}") from None
    rows = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                rows[number] = kind.model_validate_json(line)
        except ValidationError as error:
            first = error.errors()[0]
            raise BenchError(f"{path}, line {number}: {': '.join([*map(str, first['loc']), first['msg']])}") from None
    if not rows:
        raise BenchError(f"{path} holds no requests.")
    return rows


def read_workload(path: Path) -> list[Conversation]:
    rows = read_lines(path, Conversation).items()
    return [row.model_copy(update={"id": row.id or f"line {number}"}) for number, row in rows]
