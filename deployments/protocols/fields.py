"""The types and limits that request bodies are made of. All are checked before anything is tokenised or compiled."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator
from pydantic_core import to_json

MAX_BODY = 2 * 2**20  # bytes over HTTP, and characters of text by any way in
MAX_STRUCTURE = 2**17  # objects, arrays and keys in a body
MAX_FIELDS = 256  # of one object, outside schemas and logit_bias
MAX_PARTS = 4096  # of one message's content
MAX_MESSAGES = 2048
MAX_STOPS = 16
MAX_SEQUENCES = 128  # choices, times prompts or nodes
MAX_TOOLS = 128
MAX_SCHEMA = 2**17  # bytes of one schema, and of all tools together
MAX_DEPTH = 64  # of objects and arrays in a schema
MAX_BIASES = 1024


class Body(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if len(data) > MAX_FIELDS:
            raise ValueError(f"it has {len(data)} fields; the limit is {MAX_FIELDS}")
        return {key: value for key, value in data.items() if value is not None}


def at_most(limit: int) -> BeforeValidator:
    """pydantic would first build an error for every bad item, however many there are."""

    def check(items: Any) -> Any:
        if isinstance(items, list | dict) and len(items) > limit:
            raise ValueError(f"it has {len(items)} items, and may have at most {limit}")
        return items

    return BeforeValidator(check)


def _joined(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    if not all(isinstance(part, dict) and part.get("type") in ("text", "refusal") for part in content):
        raise ValueError("only parts of type 'text' are supported")
    if not all(isinstance(part.get(part["type"]), str) for part in content):
        raise ValueError("a text part needs a string in 'text'")
    return "\n".join(part[part["type"]] for part in content)


def within_schema_size(value: Any) -> Any:
    if (size := len(to_json(value))) > MAX_SCHEMA:
        raise ValueError(f"it comes to {size} bytes; the limit is {MAX_SCHEMA}")
    return value


def _within_depth(schema: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [schema]
    for _ in range(MAX_DEPTH):
        inner = (each for outer in level for each in (outer.values() if isinstance(outer, dict) else outer))
        level = [each for each in inner if isinstance(each, dict | list)]
    if level:
        raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    return schema


Plain = Annotated[str, Field(max_length=MAX_BODY)]
Text = Annotated[Plain, BeforeValidator(_joined, json_schema_input_type=str | list[dict[str, str]]), at_most(MAX_PARTS)]
Name = Annotated[str, Field(min_length=1, max_length=256)]
Stops = Annotated[
    tuple[Name, ...],
    Field(max_length=MAX_STOPS),
    BeforeValidator(lambda x: [x] if isinstance(x, str) else x, json_schema_input_type=str | list[str]),
    at_most(MAX_STOPS),
]
JsonSchema = Annotated[dict[str, Any], AfterValidator(within_schema_size), AfterValidator(_within_depth)]
