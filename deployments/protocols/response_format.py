"""The `response_format` of a request, or of one of its graph's nodes."""

import json
from typing import Literal, Self

from pydantic import Field, model_validator

from skelter.deployments.protocols.fields import Body, JsonSchema, Plain
from skelter.schemas.source import SchemaSpec


class _NamedSchema(Body):
    description: Plain = ""
    definition: JsonSchema = Field({"type": "object"}, alias="schema")
    strict: bool = False

    @property
    def instruction(self) -> str:
        """A grammar alone would not show the model the fields' descriptions, or a keyword that is not enforced."""
        schema = json.dumps(self.definition, ensure_ascii=False)
        return f"{self.description}\nReply in JSON with this schema: {schema}".strip()


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _NamedSchema | None = None
    misplaced: None = Field(None, alias="schema")  # some servers take the schema here. It is refused, not ignored

    @model_validator(mode="after")
    def _has_a_schema_if_it_says_so(self) -> Self:
        if (self.type == "json_schema") != bool(self.json_schema):
            raise ValueError("the type 'json_schema' and the field json_schema go together")
        return self

    @property
    def spec(self) -> SchemaSpec | None:
        if self.json_schema:
            return SchemaSpec(self.json_schema.definition, self.json_schema.strict)
        return SchemaSpec({"type": "object"}) if self.type == "json_object" else None
