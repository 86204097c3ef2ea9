"""One answer to one request: a planner's text, then its calls and its end."""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager

from skelter.core.events import End, Event, Text, Usage
from skelter.core.stops import StopScanner
from skelter.core.types import InvalidRequest, Json, Provenance, Request
from skelter.graph.composer import Composer
from skelter.graph.dag import MAX_NODES
from skelter.graph.execution import Execution
from skelter.graph.models import Models, count_tokens
from skelter.graph.node_run import NodeRun
from skelter.graph.planners.base import Planner, PlanOptions, Route
from skelter.graph.planners.selection import choose_planner
from skelter.graph.trace import describe
from skelter.routing.load import Size


class Answer:
    """Use one of `events` and `plan`, once. Both raise InvalidRequest."""

    def __init__(self, request: Request, options: PlanOptions, models: Models, spare: Callable[[], int]) -> None:
        """`spare` says how many more nodes the server has room for."""
        self._request, self._options, self._models = request, options, models
        self._execution = Execution(models, max(1, len(options.nodes)), spare)
        self._composer = Composer(self._execution, request.live)
        self._planner: Planner | None = None
        self._traced_to_end: set[str] = set()

    async def plan(self) -> None:
        """Decide all that can be decided without answering. `trace` then shows it."""
        with self._naming_graph():
            self._planner = await choose_planner(self._request, self._options, self._execution)
            await self._execution.dry_run(await self._planner.plan())

    async def events(self) -> AsyncGenerator[Event]:
        """Closing the stream stops every node."""
        composer, stops = self._composer, _Stops(self._request.stop)
        try:
            with self._naming_graph():
                self._planner = planner = await choose_planner(self._request, self._options, self._execution)
                async with aclosing(planner.write(composer)) as events:
                    async for event in events:
                        # In text that is put together, a stop string may span nodes and marks, which no engine sees.
                        if isinstance(event, Text) and not composer.stops_applied:
                            event = stops.filter(event)
                        if event.text or (isinstance(event, Text) and event.logprobs):
                            yield event
                        if stops.found:
                            break
        finally:
            self._execution.stop()
        if stops.found:
            (shown,) = await count_tokens(self._models, [stops.sent])
            composer.tokens, composer.cut_off = composer.reasoning_tokens + shown, False
        elif (rest := stops.flush()).text:
            yield rest
        for call in composer.calls:
            yield call
        yield End("length" if composer.cut_off else "tool_calls" if composer.calls else "stop", self._usage(planner))

    def watch(self, on_change: Callable[[], object]) -> None:
        self._execution.on_change = on_change

    @property
    def accepted(self) -> bool:
        """Whether the models have accepted every node that has been started."""
        return all(run.accepted for run in self._execution.runs.values() if run.start is not None)

    @property
    def sequences(self) -> int:
        return self._execution.sequences

    @property
    def route(self) -> Route:
        return self._planner.route if self._planner else "direct"

    @property
    def tokens(self) -> int:
        return self._composer.tokens

    @property
    def node_models(self) -> list[Size]:
        return [run.model for run in self._execution.runs.values() if run.start is not None and not run.node.expand]

    def trace(self, final: bool = True) -> Json:
        """A graph's node has its text once it has ended. A live request's trace also has the time."""
        now, runs, planner = self._execution.now() if self._request.live else 0.0, self._execution.runs, self._planner
        is_partial = not final and len(runs) > MAX_NODES
        shown = self._in_progress() if is_partial else list(runs.values())
        nodes = describe(runs, shown, now)
        for node, run in zip(nodes, shown, strict=True):
            if self.route == "graph" and (final or run.end is not None):
                node["text"] = run.text
        trace: Json = {"route": self.route, "reason": planner and planner.reason, "nodes": nodes}
        if planner and planner.sources is not None:
            trace["sources"] = planner.sources
        if is_partial:
            trace["total_nodes"] = len(runs)
        return {**trace, "now": now} if self._request.live else trace

    def _in_progress(self) -> list[NodeRun]:
        """Those that are running, or have ended since the last call. To repeat all in each chunk would be quadratic."""
        runs = self._execution.runs.items()
        shown = [run for id, run in runs if run.start is not None and id not in self._traced_to_end]
        self._traced_to_end.update(run.node.id for run in shown if run.end is not None)
        return [run for run in shown if run.end is not None or not run.node.expand]

    @contextmanager
    def _naming_graph(self) -> Iterator[None]:
        """Tells of the way to ask about a text that is past the context."""
        try:
            yield
        except InvalidRequest as error:
            could_be_read = self._request.messages and self._options.mode != "graph" and not self._options.nodes
            if error.code != "context_length_exceeded" or not could_be_read:
                raise
            hint = 'The model "graph" reads a longer document in parts.'
            raise InvalidRequest(f"{error} {hint}", error.code, error.param) from None

    def _usage(self, planner: Planner) -> Usage:
        prompts, nodes = planner.prompt_counts(), [run.last.counts for run in self._execution.runs.values()]
        prediction_accepted = sum(counts.prediction_accepted for counts in nodes)
        return Usage(
            prompt=sum(counts.prompt for counts in prompts),
            cached=sum(counts.cached for counts in prompts),
            completion=self.tokens,
            reasoning=self._composer.reasoning_tokens,
            prediction_accepted=prediction_accepted,
            prediction_rejected=sum(counts.prediction_drafted for counts in nodes) - prediction_accepted,
        )


class _Stops:
    """A `StopScanner` for events. Provenance is held back with the text that it belongs to."""

    def __init__(self, stops: tuple[str, ...]) -> None:
        self._scanner, self._provenance = StopScanner(stops), list[Provenance]()
        self.sent = ""

    @property
    def found(self) -> bool:
        return self._scanner.stopped

    def filter(self, event: Text) -> Text:
        self._provenance += event.provenance
        return self._send(self._scanner.feed(event.text))

    def flush(self) -> Text:
        return self._send(self._scanner.flush())

    def _send(self, text: str) -> Text:
        start, self.sent = len(self.sent), self.sent + text
        return Text(text, provenance=self._provenance[start : len(self.sent)])
