"""The fields that chat and text completions have in common."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, StrictInt, model_validator

from skelter.core.types import Json, Message, Request, SamplingParams
from skelter.deployments.errors import ApiError
from skelter.deployments.protocols.base import Query, RequestBody
from skelter.deployments.protocols.fields import (
    MAX_SEQUENCES,
    Body,
    Name,
    Plain,
    Stops,
    Text,
)
from skelter.deployments.protocols.openai.errors import encode_error
from skelter.deployments.protocols.options import Options
from skelter.deployments.protocols.response_format import ResponseFormat
from skelter.deployments.protocols.safeguards import cache_scope, check_total_size
from skelter.deployments.protocols.sampling import Sampling
from skelter.graph.planners.base import PlanOptions
from skelter.schemas.source import SchemaSpec

# Fields of OpenAI's and of other servers that we lack, with the values at which they do nothing.
UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "best_of": (1,),
    "repeat_penalty": (1,),
    "length_penalty": (1,),
    "typical_p": (1,),
    "min_tokens": (0,),
    "stop_token_ids": ([],),
    "bad_words": ([],),
    "functions": ([],),
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
    "verbosity": ("medium",),
    "suffix": ("",),
    **dict.fromkeys(("add_generation_prompt", "skip_special_tokens"), (True,)),
    **dict.fromkeys(("continue_final_message", "use_beam_search", "include_stop_str_in_output"), (False,)),
    **dict.fromkeys(("audio", "web_search_options", "grammar", "json_schema", "structured_outputs"), ()),
    **dict.fromkeys(("guided_json", "guided_regex", "guided_choice", "guided_grammar", "chat_template"), ()),
    **dict.fromkeys(("allowed_token_ids", "prompt_logprobs", "truncate_prompt_tokens"), ()),
    # Honoured by one of the two routes.
    "reasoning_effort": ("none",),
    "chat_template_kwargs": ({},),
    "echo": (False,),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "top_logprobs": (0,),
}

Alternatives = Annotated[StrictInt, Field(ge=0, le=20)]
Identifier = Plain | StrictInt


class StreamOptions(Body):
    include_usage: bool = False


class Prediction(Body):
    type: Literal["content"]
    content: Text


class CompletionBody(RequestBody, Sampling):
    model_config = ConfigDict(extra="allow")
    default_max_tokens: ClassVar[int | None] = None

    ignore_eos: bool = False
    model: Name = "auto"
    n: StrictInt = Field(1, ge=1, le=MAX_SEQUENCES)
    max_tokens: StrictInt | None = Field(None, ge=1)
    max_completion_tokens: StrictInt | None = Field(None, ge=1)
    stop: Stops = ()
    response_format: ResponseFormat = ResponseFormat()
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    prediction: Prediction | None = None
    cache_salt: Name | None = None
    user: Identifier = ""
    safety_identifier: Identifier = ""
    skelter: Options = Options()

    @classmethod
    def parse(cls, body: bytes | Json) -> Self:
        parsed = super().parse(body)
        for name, value in (parsed.model_extra or {}).items():
            if name in UNSUPPORTED and value not in UNSUPPORTED[name]:
                raise ApiError(400, f"Skelter does not support {name} here.", "unsupported_parameter", name)
        return parsed

    @classmethod
    def error_body(cls, error: ApiError) -> Json:
        return encode_error(error)

    @property
    def predicted_text(self) -> str:
        return self.prediction.content if self.prediction else ""

    def _check_size(self, prompts: list[int]) -> None:
        schema = len(named.instruction) if (named := self.response_format.json_schema) else 0
        check_total_size(prompts, self.n, len(self.predicted_text) + schema)

    @model_validator(mode="after")
    def _can_end(self) -> Self:
        if self.ignore_eos and self.response_format.spec:
            raise ValueError("ignore_eos cannot be used with response_format")
        return self

    def _request(self, prompt: list[Message] | list[int] | str, logprobs: int | None) -> Request:
        limits = filter(None, (self.max_tokens, self.max_completion_tokens))
        return Request(
            prompt,
            SamplingParams(**{each.name: getattr(self, each.name) for each in fields(SamplingParams)}),
            max_tokens=min(limits, default=self.default_max_tokens),
            stop=self.stop,
            logprobs=logprobs,
            speculation=self.skelter.speculation,
            draft_tokens=self.skelter.draft_tokens,
            prediction=self.predicted_text,
            cache_salt=cache_scope(self.cache_salt, str(self.user), str(self.safety_identifier)),
            live=self.skelter.live,
        )

    def _query(self, requests: Sequence[Request], tool_schemas: Sequence[SchemaSpec] = ()) -> Query:
        options = PlanOptions(quality=self.skelter.quality, nodes=self.skelter.nodes, choices=self.n)
        schemas = [*filter(None, [self.response_format.spec]), *tool_schemas, *self.skelter.schemas]
        return Query(self.model, requests, options, schemas, self.skelter.timeout, self.stream)
