"""`/v1/chat/completions`."""

import secrets
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic_core import to_json

from skelter.core.types import Call, Json, Message, Tools
from skelter.deployments.protocols.base import Query
from skelter.deployments.protocols.fields import MAX_MESSAGES, MAX_TOOLS, within_schema_size
from skelter.deployments.protocols.openai.chat_parts import ChatMessage, TemplateOptions, Tool, ToolChoice, choose_tools
from skelter.deployments.protocols.openai.common import Alternatives, CompletionBody
from skelter.deployments.protocols.openai.encoder import CompletionEncoder, Content, encode_logprob
from skelter.deployments.protocols.spans import Spans
from skelter.deployments.protocols.tool_results import Placed, pair_results
from skelter.graph.prompts import with_instruction
from skelter.schemas.source import SchemaSpec


class ChatBody(CompletionBody):
    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    tools: Annotated[list[Tool], Field(max_length=MAX_TOOLS, fail_fast=True), AfterValidator(within_schema_size)] = (
        Field([])
    )
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Literal["none"] | None = None
    chat_template_kwargs: TemplateOptions = TemplateOptions()

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        node_sizes = [len(node.prompt) for node in self.skelter.nodes]
        said = (each.get(key) for each in self.conversation for key in ("content", "reasoning_content", "tool_calls"))
        if not (any(said) or node_sizes):
            raise ValueError("the messages are empty")
        shared = sum(message.size for message in self.messages) + (len(to_json(self.tools)) if self.tools else 0)
        self._check_size([shared + size for size in node_sizes or [0]])
        if self.skelter.live and self.n > 1:
            raise ValueError("skelter.live cannot be used with an n over 1")
        if self.reasoning_effort and self.chat_template_kwargs.enable_thinking:
            raise ValueError("reasoning_effort is 'none', but enable_thinking is true")
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs to be true")
        if self._tools and self.ignore_eos:  # `_tools` also checks tool_choice
            raise ValueError("ignore_eos cannot be used with tools")
        return self

    @cached_property
    def _paired(self) -> list[Placed]:
        return pair_results([message.as_dict() for message in self.messages])

    @property
    def conversation(self) -> list[Message]:
        """The messages as a chat template takes them."""
        return [message for _, message in self._paired]

    @cached_property
    def _tools(self) -> Tools | None:
        tools = choose_tools(self.tools, self.tool_choice, self.parallel_tool_calls)
        # If no tool may be called, the model needs a grammar only if the history has calls that it could imitate.
        return tools if tools and (tools.callable or any(message.tool_calls for message in self.messages)) else None

    def query(self) -> Query:
        messages = self.conversation
        if named := self.response_format.json_schema:
            messages = with_instruction(messages, named.instruction)
        request = self._request(messages, self.top_logprobs if self.logprobs else None)
        thinking = False if self.reasoning_effort else self.chat_template_kwargs.enable_thinking
        callable_names = self._tools.callable if self._tools else []
        functions = [tool.function for tool in self.tools if tool.function.name in callable_names]
        schemas = [SchemaSpec(function.parameters, function.strict, function.name) for function in functions]
        return self._query([replace(request, tools=self._tools, thinking=thinking)], schemas)

    def encoder(self) -> ChatEncoder:
        if not self.skelter.live:
            return ChatEncoder(self, None)
        contents, indices = [message.content for message in self.messages], [index for index, _ in self._paired]
        return ChatEncoder(self, Spans(contents, indices, self.predicted_text))


class ChatEncoder(CompletionEncoder):
    id_prefix, response_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, body: ChatBody, spans: Spans | None) -> None:
        super().__init__(body, prompts=1, spans=spans)
        self._with_logprobs, self._begun = body.logprobs, set[int]()

    def choice(self, index: int, content: Content) -> Json:
        message: Json = {"role": "assistant", "content": content.text, "refusal": None}
        if content.reasoning:
            message["reasoning_content"] = content.reasoning
        if content.calls:
            message |= {"content": content.text or None, "tool_calls": [_call(call) for call in content.calls]}
        return {**self._common(index, content), "message": message}

    def chunk_choice(self, index: int, content: Content) -> Json:
        is_first = index not in self._begun
        self._begun.add(index)
        delta: Json = {"role": "assistant"} if is_first else {}
        if content.text or (is_first and not content.calls):
            delta["content"] = content.text
        if content.reasoning:
            delta["reasoning_content"] = content.reasoning
        if content.calls:
            delta["tool_calls"] = [{"index": number, **_call(call)} for number, call in enumerate(content.calls)]
        return {**self._common(index, content), "delta": delta}

    def _common(self, index: int, content: Content) -> Json:
        entries = [
            {**encode_logprob(own), "top_logprobs": [encode_logprob(each) for each in best]}
            for own, *best in content.logprobs
        ]
        logprobs = {"content": entries, "refusal": None} if self._with_logprobs else None
        return {"index": index, "logprobs": logprobs, "finish_reason": content.finish_reason}


def _call(call: Call) -> Json:
    return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": call._asdict()}
