"""The objects within a chat request: messages and tools."""

import hashlib
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StrictBool, model_validator
from pydantic_core import from_json

from skelter.core.types import Message, Tools
from skelter.deployments.protocols.fields import MAX_TOOLS, Body, JsonSchema, Name, Plain, Text
from skelter.deployments.protocols.json_text import replace_lone_surrogates

FunctionName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]

_FRAME = 64  # characters that each message or call counts for besides its text, as the chat template must render it


def _short_id(call_id: str) -> str:
    """Some templates take only ids of nine letters and digits."""
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


class _Called(Body):
    name: FunctionName
    arguments: Plain


class ToolCall(Body):
    id: Name
    type: Literal["function"] = "function"
    function: _Called

    def as_dict(self) -> dict[str, Any]:
        arguments: Any = self.function.arguments
        with suppress(ValueError):  # the arguments of a call that was cut off stay a string
            arguments = from_json(replace_lone_surrogates(arguments.encode()))
        function = {"name": self.function.name, "arguments": arguments}
        return {"id": _short_id(self.id), "type": self.type, "function": function}


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Text = ""
    reasoning_content: Plain = ""
    name: Name | None = None
    tool_calls: list[ToolCall] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_call_id: Name | None = None
    function_call: None = None

    @model_validator(mode="after")
    def _has_what_its_role_needs(self) -> Self:
        if (self.tool_calls or self.reasoning_content) and self.role != "assistant":
            raise ValueError("only the assistant can have tool_calls or reasoning_content")
        if self.role == "tool" and not self.tool_call_id:
            raise ValueError("a tool's message needs a tool_call_id")
        if "content" not in self.model_fields_set and self.role != "assistant":
            raise ValueError("it needs content")
        return self

    @property
    def size(self) -> int:
        """About the characters that it adds to a prompt."""
        calls = sum(_FRAME + len(call.function.name) + len(call.function.arguments) for call in self.tool_calls)
        return _FRAME + len(self.name or "") + len(self.content) + len(self.reasoning_content) + calls

    def as_dict(self) -> Message:
        extras = {
            "name": self.name,
            "reasoning_content": self.reasoning_content,
            "tool_calls": [call.as_dict() for call in self.tool_calls],
            "tool_call_id": self.tool_call_id and _short_id(self.tool_call_id),
        }
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": self.content, **{key: value for key, value in extras.items() if value}}


class TemplateOptions(Body):
    model_config = ConfigDict(extra="forbid")

    enable_thinking: StrictBool | None = None


class Function(Body):
    name: FunctionName
    description: Plain = ""
    parameters: JsonSchema = Field({})
    strict: bool = False


class Tool(Body):
    type: Literal["function"]
    function: Function


class _Allowed(Body):
    mode: Literal["auto", "required"]
    tools: list[Tool] = Field(min_length=1, max_length=MAX_TOOLS, fail_fast=True)


class AllowedTools(Body):
    type: Literal["allowed_tools"]
    allowed_tools: _Allowed


ToolChoice = Literal["none", "auto", "required"] | Tool | AllowedTools


def choose_tools(tools: list[Tool], choice: ToolChoice, parallel: bool) -> Tools | None:
    """Raises ValueError."""
    names = [tool.function.name for tool in tools]
    if len(set(names)) < len(names):
        raise ValueError("two tools have the same name")
    mode: str
    if isinstance(choice, Tool):
        mode, chosen, parallel = "required", [choice], False
    elif isinstance(choice, AllowedTools):
        mode, chosen = choice.allowed_tools.mode, choice.allowed_tools.tools
    else:
        mode, chosen = choice, tools
    allowed = [tool.function.name for tool in chosen]
    if unknown := [name for name in allowed if name not in names]:
        raise ValueError(f"tool_choice names {unknown[0]!r}, which is not among the tools")
    if mode == "required" and not allowed:
        raise ValueError("tool_choice is 'required', and there are no tools")
    if not tools:
        return None
    definitions = [tool.model_dump(exclude={"function": {"strict"}}) for tool in tools]
    return Tools(definitions, [] if mode == "none" else allowed, required=mode == "required", parallel=parallel)
