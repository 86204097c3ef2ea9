"""A schema as a request gives it, and the error for one that is refused."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class SchemaSpec:
    schema: dict[str, Any]
    strict: bool = True  # enforce it in full, or refuse it
    tool: str | None = None  # whose parameters it describes
    node: str | None = None  # whose text it describes. With neither, it is the answer's


class SchemaError(ValueError):
    """Why a schema is refused, as a clause."""

    @property
    def sentence(self) -> str:
        return f"The schema cannot be followed: {self}"
