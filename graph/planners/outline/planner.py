"""Outlines an answer, or answers directly if the outline is unusable."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress

from skelter.core.events import Text, Thinking
from skelter.core.types import Counts, Delta, InvalidRequest, Request
from skelter.graph.composer import Composer
from skelter.graph.dag import Node
from skelter.graph.execution import Execution
from skelter.graph.planners.base import Planner, PlanOptions
from skelter.graph.planners.direct import direct_node, stream_direct
from skelter.graph.planners.outline.assembly import assemble
from skelter.graph.planners.outline.skeleton import MIN_POINTS, PROBE_YES, Skeleton
from skelter.graph.planners.outline.subjects import Coverage
from skelter.graph.prompts import SEPARATOR

_MIN_TOKENS = 100
_TOO_FEW_POINTS = "the outline had too few distinct points"
_UNCOVERED = "the outline left out a subject that the user named"


class _Unusable(Exception):
    """Why an outlined answer is given up, before any of it has been sent."""


class OutlinePlanner(Planner):
    def __init__(self, request: Request, options: PlanOptions, execution: Execution, probe: Delta) -> None:
        """`probe` is the end of a probe pass over the request."""
        super().__init__(request, options, execution)
        self._probe, self._coverage = probe, Coverage(request.messages)

    async def plan(self) -> list[Node]:
        if skeleton := self._decide():
            await self._generate_headings(skeleton, start=lambda nodes: None)
            if len(skeleton.points) >= MIN_POINTS:
                return skeleton.nodes
            self.route, self.reason = "direct", _TOO_FEW_POINTS
        return [direct_node(self.request)]

    async def write(self, composer: Composer) -> AsyncGenerator[Text | Thinking]:
        if skeleton := self._decide():
            try:
                async for event in self._held_until_covered(composer, skeleton):
                    yield event
                return
            except _Unusable as error:
                self.route, self.reason = "direct", str(error)
                composer.restart()
        async for event in stream_direct(composer, direct_node(self.request)):
            yield event

    def prompt_counts(self) -> list[Counts]:
        """The conversation counts once, however many points share it."""
        return [self._probe.counts]

    def _decide(self) -> Skeleton | None:
        """Sets the route and the reason."""
        context_left = self._probe.counts.context_left
        budget = min(context_left, self.request.max_tokens or context_left)
        wants_verdict = self._probe.probe_scores.get("verdict", 0.0) >= PROBE_YES
        skeleton = Skeleton(self.request, budget, wants_verdict)
        if self._probe.thinks:
            self.reason = "the model thinks first, which the points of a split answer cannot"
        elif budget < _MIN_TOKENS:
            self.reason = "max_tokens or the context leaves too little room to share among points"
        elif len(self._coverage.missing) > skeleton.max_points:
            self.reason = f"it names more subjects than the {skeleton.max_points} points that there is room for"
        else:
            self.route, self.reason = "graph", "the request asked for a graph"
            return skeleton
        return None

    async def _generate_headings(self, skeleton: Skeleton, start: Callable[[Sequence[Node]], None]) -> None:
        with suppress(InvalidRequest):  # then there are no points, and the answer goes on from its lead
            async with aclosing(self.execution.models.generate("large", skeleton.headings_request())) as deltas:
                async for delta in deltas:
                    start([node for line in delta.lines for node in skeleton.add(line)])
                    skeleton.cut_off |= delta.finish_reason == "length"
        start(skeleton.closing())

    async def _held_until_covered(self, composer: Composer, skeleton: Skeleton) -> AsyncGenerator[Text | Thinking]:
        """Nothing is sent until the text has mentioned every subject that the user named. Raises _Unusable."""
        held: list[Text | Thinking] = []
        sent_some = False
        try:
            async for event in self._outlined(composer, skeleton):
                held.append(event)
                while held and not self._coverage.missing:
                    sent_some = True
                    yield held.pop(0)
        except InvalidRequest as error:
            if sent_some:
                raise
            raise _Unusable(f"it cannot be planned: {error}") from None
        if not sent_some and len(skeleton.points) < MIN_POINTS:
            raise _Unusable(_TOO_FEW_POINTS)
        if not sent_some and self._coverage.loses_some:
            raise _Unusable(_UNCOVERED)
        for event in held:
            yield event

    async def _outlined(self, composer: Composer, skeleton: Skeleton) -> AsyncGenerator[Text | Thinking]:
        """The lead streams while the headings are generated, and each point starts as soon as it has its heading."""
        self.execution.add([skeleton.lead])
        headings = self.execution.spawn(self._generate_headings(skeleton, self.execution.add))
        async for event in composer.stream(skeleton.lead):
            yield event
        async for section in assemble(self.execution, skeleton, headings):
            composer.tokens += section.tokens
            composer.cut_off |= section.shortened
            if section.text:
                self._coverage.note(section.text)
                yield composer.passage(SEPARATOR, section.node, section.skipped, section.text)
        if len(skeleton.points) >= MIN_POINTS:
            composer.cut_off |= skeleton.cut_off
        elif not self._coverage.missing:  # the lead has been sent, so the answer has to go on from it
            self.route, self.reason, composer.cut_off = "direct", _TOO_FEW_POINTS, False
            async for event in composer.stream(skeleton.rest(composer.tokens)):
                yield event
