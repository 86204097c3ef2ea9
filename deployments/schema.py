"""The body of a chat request. A field that would change the answer is honoured or refused, never ignored."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, ValidationError, model_validator

from skelter.deployments.errors import ApiError
from skelter.engine.request import MAX_DRAFT, Message, Request, Speculation
from skelter.graph.dag import Node
from skelter.graph.gate import Ask, Mode

MAX_BODY = 2 * 2**20  # bytes over HTTP, and characters of text by any way in
MAX_MESSAGES = 2048
MAX_NODES = 64
MAX_STOPS = 16

# Fields of OpenAI's and of other servers that we lack, with the values at which they do nothing.
UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "logit_bias": ({},),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
    "repeat_penalty": (1,),
    "top_k": (0, -1),
    "min_p": (0,),
    "typical_p": (1,),
    "min_tokens": (0,),
    "ignore_eos": (False,),
    "stop_token_ids": ([],),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "functions": ([],),
    "function_call": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    "verbosity": ("medium",),
    "chat_template_kwargs": ({},),
    "add_generation_prompt": (True,),
    "continue_final_message": (False,),
    "echo": (False,),
    **dict.fromkeys(("audio", "web_search_options", "grammar", "json_schema", "structured_outputs"), ()),
    **dict.fromkeys(("guided_json", "guided_regex", "guided_choice", "guided_grammar", "chat_template"), ()),
}


def _joined(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    if not all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        raise ValueError("only parts of type 'text' are supported")
    if not all(isinstance(part.get("text"), str) for part in content):
        raise ValueError("a text part needs a string in 'text'")
    return "\n".join(part["text"] for part in content)


Text = Annotated[str, Field(max_length=MAX_BODY), BeforeValidator(_joined)]
Name = Annotated[str, Field(min_length=1, max_length=256)]
Stops = Annotated[
    tuple[Name, ...], Field(max_length=MAX_STOPS), BeforeValidator(lambda x: [x] if isinstance(x, str) else x)
]


class _Body(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class ChatMessage(_Body):
    role: Literal["system", "developer", "user", "assistant"]
    tool_calls: list[Any] = Field([], max_length=0)
    content: Text
    name: Name | None = None

    def as_dict(self) -> Message:
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": self.content, **({"name": self.name} if self.name else {})}


class GraphNode(_Body):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    id: Name
    prompt: str = Field(min_length=1, max_length=MAX_BODY)
    needs: list[Name] = Field([], max_length=MAX_NODES)
    difficulty: float = Field(1.0, ge=0, le=1)

    def as_node(self) -> Node:
        return Node(self.id, self.id, tuple(dict.fromkeys(self.needs)), self.difficulty, self.prompt)


def _few_enough(nodes: Any) -> Any:
    if isinstance(nodes, list) and len(nodes) > MAX_NODES and isinstance(first := nodes[MAX_NODES], dict):
        raise ValueError(f"node {str(first.get('id'))[:256]!r} is the first past the limit of {MAX_NODES} nodes")
    return nodes


class Graph(_Body):
    model_config = ConfigDict(extra="forbid")

    nodes: Annotated[list[GraphNode], BeforeValidator(_few_enough)] = Field(min_length=1, max_length=MAX_NODES)


class Options(_Body):
    model_config = ConfigDict(extra="forbid")

    speculation: Speculation = "auto"
    draft_tokens: StrictInt | None = Field(None, ge=0, le=MAX_DRAFT)
    quality: float | None = Field(None, ge=0, le=1)
    graph: Graph | None = None


class StreamOptions(_Body):
    include_usage: bool = False


class Prediction(_Body):
    type: Literal["content"]
    content: Text


class ChatRequest(_Body):
    model_config = ConfigDict(extra="allow")

    model: Name = "auto"
    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    max_tokens: StrictInt | None = Field(None, ge=1)
    max_completion_tokens: StrictInt | None = Field(None, ge=1)
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, ge=0, le=1)
    seed: StrictInt | None = None
    stop: Stops = ()
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    prediction: Prediction | None = None
    cache_salt: Name | None = None
    skelter: Options = Options()

    @model_validator(mode="after")
    def _has_a_fitting_amount_of_text(self) -> Self:
        shared, own = sum(len(message.content) for message in self.messages), [len(node.task) for node in self.nodes]
        if not (shared or own):
            raise ValueError("the messages are empty")
        shared += len(self.prediction.content) if self.prediction else 0
        if (size := shared * max(1, len(own)) + sum(own)) > MAX_BODY:
            raise ValueError(f"its prompts come to {size} characters over all nodes; the limit is {MAX_BODY}")
        return self

    @property
    def nodes(self) -> list[Node]:
        return [node.as_node() for node in self.skelter.graph.nodes] if self.skelter.graph else []

    def ask(self, mode: Mode) -> Ask:
        limit = min(filter(None, (self.max_tokens, self.max_completion_tokens)), default=None)
        conversation = [message.as_dict() for message in self.messages]
        return Ask(conversation, mode, self.nodes, limit, self.stop, predicted=bool(self.prediction))

    @property
    def shared(self) -> Request:
        """What all jobs of the answer have in common."""
        return Request(
            prompt=[],
            temperature=self.temperature,
            top_p=self.top_p,
            seed=self.seed,
            speculation=self.skelter.speculation,
            draft_tokens=self.skelter.draft_tokens,
            prediction=self.prediction.content if self.prediction else "",
            cache_salt=self.cache_salt or "",
        )


def parse_chat(body: bytes | dict[str, Any]) -> ChatRequest:
    try:
        request = ChatRequest.model_validate_json(body) if isinstance(body, bytes) else ChatRequest.model_validate(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        param = ".".join(map(str, first["loc"])) or None
        cause = first["msg"].removeprefix("Value error, ")
        raise ApiError(400, f"Invalid {param or 'request'}: {cause}.", param=param) from None
    for name, value in (request.model_extra or {}).items():
        if name in UNSUPPORTED and value not in UNSUPPORTED[name]:
            raise ApiError(400, f"Skelter does not support {name}.", "unsupported_parameter", name)
    return request
