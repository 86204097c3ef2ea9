"""A direct answer: a graph of one node."""

from collections.abc import AsyncGenerator
from dataclasses import replace

from skelter.core.events import Text, Thinking
from skelter.core.types import Delta, Request
from skelter.graph.composer import Composer
from skelter.graph.dag import Node
from skelter.graph.execution import Execution
from skelter.graph.models import Models
from skelter.graph.planners.base import Planner, PlanOptions
from skelter.routing.load import Size


class DirectPlanner(Planner):
    def __init__(self, request: Request, options: PlanOptions, execution: Execution, reason: str) -> None:
        super().__init__(request, options, execution)
        self.reason, self._node = reason, direct_node(request, options.named_model)

    async def plan(self) -> list[Node]:
        await probe_pass(self.execution.models, self.request, self.options.named_model or "large")  # it may refuse
        return [self._node]

    def write(self, composer: Composer) -> AsyncGenerator[Text | Thinking]:
        return stream_direct(composer, self._node)


def direct_node(request: Request, model: Size | None = None) -> Node:
    return Node("answer", "Answer", request=request, model=model, urgent=True)


def stream_direct(composer: Composer, node: Node) -> AsyncGenerator[Text | Thinking]:
    composer.stops_applied = True
    return composer.stream(node)


async def probe_pass(models: Models, request: Request, model: Size = "large") -> Delta:
    """Prefill the prompt and score the probes, but generate nothing."""
    *_, last = [delta async for delta in models.generate(model, replace(request, probe_only=True))]
    return last
