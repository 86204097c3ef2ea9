"""What goes into a model and what comes out. A `Request` goes in, and a stream of `Delta`s comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
# As chat templates take it: a `role`, a string `content`, and any `tool_calls` or `tool_call_id` in OpenAI's form.
Message = dict[str, Any]
ProbeScores = dict[str, float]  # by the name of a probe in the model's profile

Speculation = Literal["auto", "off", "ngram", "hidden", "attention"]
FinishReason = Literal["stop", "length", "probed"]

MAX_DRAFT = 128  # tokens


@dataclass(frozen=True, slots=True)
class SamplingParams:
    """How tokens are chosen. A None leaves the value to the model's generation config.

    A new field goes here, in `deployments.protocols.sampling` under the same name, and in `engine.sampling`.
    """

    temperature: float | None = 0.0
    top_p: float | None = 1.0
    top_k: int | None = 0
    min_p: float | None = 0.0
    repetition_penalty: float | None = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    seed: int | None = None
    ignore_eos: bool = False

    @property
    def adjusts_logits(self) -> bool:
        repeats_penalised = self.repetition_penalty not in (None, 1)
        return bool(self.logit_bias or self.frequency_penalty or self.presence_penalty or repeats_penalised)


@dataclass(frozen=True, slots=True)
class JsonRule:
    """A JSON schema, compiled to a grammar rule."""

    text: str  # in llguidance's Lark syntax
    forces_little: bool = True  # whether every run of text that the rule forces is known to be short
    unenforced: tuple[str, ...] = ()  # JSON pointers to the schema's keywords that the rule leaves out


@dataclass(frozen=True, slots=True)
class Tools:
    definitions: list[Json]  # in the form that chat templates take, which is OpenAI's
    callable: list[str]  # the names of the tools that may be called in this turn
    arguments: Mapping[str, JsonRule] = field(default_factory=dict)  # for each callable tool
    required: bool = False
    parallel: bool = True


@dataclass(frozen=True, slots=True)
class Request:
    """A chat to answer, or a text to continue. A protocol's parser makes one, and each node runs a copy of it."""

    prompt: list[Message] | list[int] | str
    sampling: SamplingParams = SamplingParams()
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    logprobs: int | None = None  # how many alternatives to report with each token
    schema: JsonRule | None = None  # that the answer must fit
    tools: Tools | None = None
    thinking: bool | None = False  # None leaves it to the chat template. An assistant prefix turns it off
    speculation: Speculation = "auto"
    draft_tokens: int | None = None
    prediction: str = ""
    cache_salt: str = ""
    live: bool = False  # send an empty delta once the request is accepted, and the provenance of each character

    # Set by planners.
    assistant_prefix: str = ""  # the start of the answer, which is given and not returned
    grammar: str = ""  # that the answer must follow, in Lark's syntax
    priority: float | None = None  # the time by which it should start. A request that has one may be left out of steps
    probe_only: bool = False  # score the probes after prefill, and generate nothing
    by_line: bool = False  # send a delta for each finished line, with its `Line`

    # Set by failover.
    resumed_tokens: tuple[int, ...] = ()  # what a lost replica had generated and sent

    @property
    def messages(self) -> list[Message]:
        """Empty if the prompt is a text to continue."""
        prompt: Any = self.prompt
        return prompt if prompt and isinstance(prompt[0], dict) else []

    @property
    def begins_turn(self) -> bool:
        return bool(self.messages) and not self.assistant_prefix

    def with_seed_offset(self, offset: int) -> "Request":
        """The same request with a random stream of its own, which the caller's seed still decides."""
        seed = self.sampling.seed
        return self if seed is None else replace(self, sampling=replace(self.sampling, seed=seed + offset))


@dataclass(slots=True)
class Counts:
    """In tokens, except for `steps`."""

    prompt: int = 0
    cached: int = 0  # of the prompt
    context_left: int = 0  # after the prompt
    tokens: int = 0  # generated
    reasoning: int = 0  # of `tokens`, those before the answer
    shown: int = 0  # of `tokens`, those of the answer whose text has been sent, at least in part
    steps: int = 0  # that generated tokens
    drafted: int = 0
    accepted: int = 0
    prediction_drafted: int = 0
    prediction_accepted: int = 0
    model_drafted: int = 0
    model_accepted: int = 0


class Line(NamedTuple):
    """A line of an answer, and how confident the model was.

    A token's NLL is the negative log probability of the likeliest token at its position, whichever was sampled.
    """

    text: str
    max_nll: float  # among the tokens that no grammar forced
    probe_scores: ProbeScores  # at the last sampled token


class Logprob(NamedTuple):
    token: bytes
    logprob: float


class Provenance(NamedTuple):
    """Where one character of an answer came from."""

    source: Literal["copied", "draft", "generated", "fixed"]
    # The text that it was copied from. A number is a message's index. An engine says "turn", which is the assistant
    # prefix and the generated text, and the graph translates that to "answer".
    within: int | Literal["turn", "answer", "prediction"] | None = None
    offset: int = 0


class Call(NamedTuple):
    name: str
    arguments: str  # JSON, unless the answer was cut off in it


@dataclass(frozen=True, slots=True)
class Delta:
    """What a request has generated since its last delta, and its counts so far."""

    text: str = ""
    counts: Counts = field(default_factory=Counts)
    finish_reason: FinishReason | None = None
    reasoning: str = ""
    tokens: tuple[int, ...] = ()
    logprobs: tuple[list[Logprob], ...] = ()  # for each token of the answer: its own, then the likeliest tokens'
    provenance: tuple[Provenance, ...] = ()  # for each character of `text`, if the request is live
    lines: tuple[Line, ...] = ()  # if the request is by line
    calls: tuple[Call, ...] = ()  # in the last delta
    probe_scores: ProbeScores = field(default_factory=dict)  # after prefill, if the request is only a probe
    thinks: bool = False  # whether the prompt lets the model think
    stand_in: bool = False  # whether the small model generated this because the large one was lost


class InvalidRequest(ValueError):
    """Why a request cannot be answered, in words for its sender."""

    def __init__(self, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.code, self.param = code, param


class EngineLost(RuntimeError):
    """The engine is dead or stuck, through no fault of the request. Another replica could take the request."""
