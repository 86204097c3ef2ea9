"""What a planner is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from skelter.core.events import Text, Thinking
from skelter.core.types import Counts, Json, JsonRule, Request
from skelter.graph.composer import Composer
from skelter.graph.dag import Node
from skelter.graph.execution import Execution
from skelter.routing.certificate import DEFAULT_QUALITY, Calibration
from skelter.routing.load import Size

Mode = Literal["auto", "large", "small", "graph"]
Route = Literal["direct", "graph"]


@dataclass(frozen=True, slots=True)
class GivenNode:
    """A node of the caller's own graph. What it leaves unset is the request's."""

    id: str
    prompt: str
    needs: tuple[str, ...] = ()
    map: str | None = None  # one of `needs`, for each of whose items it runs
    difficulty: float = 1.0
    model: Size | None = None
    max_tokens: int | None = None
    sampling: Json = field(default_factory=dict)  # fields of `SamplingParams`
    stop: tuple[str, ...] = ()
    schema: JsonRule | None = None


@dataclass(frozen=True, slots=True)
class PlanOptions:
    """What the client and the server say about planning and routing. No model sees these."""

    mode: Mode = "auto"
    quality: float | None = None
    nodes: Sequence[GivenNode] = ()
    choices: int = 1  # answers to each prompt
    calibration: Calibration = field(default_factory=Calibration)

    @property
    def named_model(self) -> Size | None:
        return self.mode if self.mode == "large" or self.mode == "small" else None

    @property
    def agreement(self) -> float:
        """The share of items that must agree with the large model's answers."""
        return DEFAULT_QUALITY if self.quality is None else self.quality

    @property
    def accepts_weaker(self) -> bool:
        """Whether the user has allowed text of the small model's that no certificate covers."""
        return self.agreement < DEFAULT_QUALITY


class Planner(ABC):
    """Turns one request into nodes, and their text into the answer. One of `plan` and `write` is called, once.

    To add a planner, subclass this and give it its case in `selection.choose_planner`.
    """

    # For the trace. A planner may change them as it learns more.
    route: Route = "direct"
    reason: str | None = None
    sources: list[Json] | None = None  # the parts of a document that the answer was made from

    def __init__(self, request: Request, options: PlanOptions, execution: Execution) -> None:
        self.request, self.options, self.execution = request, options, execution

    @abstractmethod
    async def plan(self) -> list[Node]:
        """The nodes that `write` would run, as far as they can be known without running them."""

    @abstractmethod
    def write(self, composer: Composer) -> AsyncGenerator[Text | Thinking]:
        """Add nodes to the execution, and yield the answer in reading order.

        With more than one node:
        - Set `route` to "graph", and give each node its own copy of the request.
        - Divide `max_tokens` among the nodes that are shown.
        - Clear `stop` in those copies. `Answer` applies it to the whole text.
        - Add to `composer.tokens` for text that no node generated, and set `composer.cut_off` if any was lost.
        """

    def prompt_counts(self) -> list[Counts]:
        """The prompts that usage reports. By default, every node's."""
        return [run.last.counts for run in self.execution.runs.values()]
