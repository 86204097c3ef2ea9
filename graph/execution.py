"""Runs a graph's nodes, each as soon as those that it needs have ended. Nodes may be added while others run."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from skelter.core.events import Text, Thinking
from skelter.core.types import InvalidRequest
from skelter.graph.dag import MAX_NODES, Node, subgraph
from skelter.graph.generation import Generation
from skelter.graph.models import Models
from skelter.graph.node_run import NodeRun
from skelter.graph.prompts import SEPARATOR
from skelter.routing.placement import LARGE_ONLY, NodeEstimate, dispatch

_NODE_SEED_SHIFT = 48  # bits. Each node of a seeded request samples from a stream of its own
_QUEUED = 4  # nodes for each replica beyond those that it runs at once, so that it never waits for the next
_FIRST_WINDOW = 16  # nodes, until the replicas' loads are known


class Execution:
    def __init__(self, models: Models, reserved: int, spare: Callable[[], int]) -> None:
        """`reserved` nodes can always run at once. `spare` says how many more the server has room for."""
        self.models, self._reserved, self._spare = models, reserved, spare
        self.runs: dict[str, NodeRun] = {}  # by id, in the order in which they were added
        self.on_change: Callable[[], object] = lambda: None  # when a node is added, placed, accepted, redone or ended
        self._waiting: dict[str, NodeRun] = {}
        self._running: dict[str, NodeRun] = {}
        self._window = _FIRST_WINDOW  # as many nodes as keep the replicas busy
        self._began, self._began_monotonic = time.time(), time.monotonic()
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._failure: BaseException | None = None

    @property
    def sequences(self) -> int:
        """How many of the server's `max_requests` the answer takes up now."""
        return max(self._reserved, len(self._running))

    def now(self) -> float:
        return round(time.monotonic() - self._began_monotonic, 4)

    def add(self, nodes: Sequence[Node]) -> None:
        self._enter([NodeRun(node, number) for number, node in enumerate(nodes, len(self.runs))])
        self._start_ready()

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something alongside the nodes. If it fails, the answer fails."""
        task = asyncio.create_task(coroutine)
        task.add_done_callback(self._task_done)
        self._tasks.add(task)
        return task

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def clear(self) -> None:
        """Stop and forget every node, so that the answer can be made in another way. The clock runs on."""
        self.stop()
        self.runs, self._waiting, self._running, self._tasks, self._failure = {}, {}, {}, set(), None

    async def wait_for_change(self) -> None:
        """Raises the first failure of any node."""
        if not self._failure:
            self._changed.clear()
            await self._changed.wait()
        if self._failure:
            raise self._failure

    async def finished(self, nodes: Sequence[Node]) -> list[NodeRun]:
        """Add these, and wait until all have ended."""
        self.add(nodes)
        runs = [self.runs[node.id] for node in nodes]
        for run in runs:
            while run.end is None:
                await self.wait_for_change()
        return runs

    async def follow(self, id: str) -> AsyncGenerator[Text | Thinking]:
        """A node's output, as it is generated."""
        run = self.runs[id]
        sent_reasoning = sent_text = sent_logprobs = 0
        while True:
            text, logprobs = run.text[sent_text:], run.logprobs[sent_logprobs : run.last.counts.shown]
            if reasoning := run.reasoning[sent_reasoning:]:
                sent_reasoning += len(reasoning)
                yield Thinking(reasoning)
            elif text or logprobs:
                sent_text, sent_logprobs = sent_text + len(text), sent_logprobs + len(logprobs)
                yield Text(text, logprobs)
            elif run.end is None:
                await self.wait_for_change()
            else:
                return

    async def dry_run(self, nodes: Sequence[Node]) -> None:
        """Place every node as if it were ready now, and run none."""
        self.runs = {node.id: NodeRun(node) for node in nodes}
        for first in range(0, len(nodes), MAX_NODES):
            await self._place([self.runs[node.id] for node in nodes[first : first + MAX_NODES]])

    def _enter(self, runs: Sequence[NodeRun]) -> None:
        for run in runs:
            self.runs[run.node.id] = self._waiting[run.node.id] = run

    def _task_done(self, task: asyncio.Task[None]) -> None:
        error = RuntimeError("a node was cancelled") if task.cancelled() else task.exception()
        if task in self._tasks:  # otherwise it is from before `clear`
            self._tasks.remove(task)
            self._failure = self._failure or error
            self._changed.set()

    def _start_ready(self) -> None:
        """A large graph runs a window of nodes at a time, so that it fills neither the queues nor the server."""
        running = len(self._running)
        most = max(self._reserved, min(self._window, self.sequences + self._spare()))
        ready = list(islice(filter(self._is_ready, self._waiting.values()), max(0, most - running)))
        for run in ready:
            self._running[run.node.id] = self._waiting.pop(run.node.id)
            run.start = self.now() if run.start is None else run.start
        if ready:
            self.spawn(self._dispatch(ready))
        self.on_change()

    def _is_ready(self, run: NodeRun) -> bool:
        return all(self.runs[need].end is not None for need in reversed(run.node.needs))

    async def _dispatch(self, ready: list[NodeRun]) -> None:
        for run in await self._place(ready):
            self.spawn(self._map(run) if run.node.expand else self._run(run))
        self.on_change()

    async def _place(self, ready: list[NodeRun]) -> list[NodeRun]:
        """Choose each one's model and replica. Returns them in the order in which to start them."""
        if all(run.node.urgent for run in ready):
            for run in ready:  # with nothing to choose, there is no need to ask for loads
                run.reason = LARGE_ONLY
        else:
            ready = await self._route(ready)
        for run in ready:
            if run.node.model:
                run.model, run.reason = run.node.model, "the request named its model"
        return ready

    async def _route(self, ready: list[NodeRun]) -> list[NodeRun]:
        loads = await self.models.loads()
        if all(run.node.excerpt for run in ready):  # no replica needs the whole chat, so holding it is no advantage
            loads = [replace(load, backlog=load.backlog - load.missing) for load in loads]
        self._window = sum(load.max_nodes + _QUEUED for load in loads if load.size == "large")
        runs, began = self.runs, self._began
        if len(runs) > MAX_NODES:  # each window counts as a new graph, so that none keeps its place in front for long
            runs, began = self._running | {run.node.id: run for run in ready}, time.time()
        dag, estimates = subgraph([run.node for run in runs.values()]), {id: self._estimate(runs[id]) for id in runs}
        ordered = []
        for placement in dispatch(dag, estimates, [run.node.id for run in ready], loads, began):
            run, load = runs[placement.node], loads[placement.replica]
            run.placement, run.model, run.replica, run.reason = placement, load.size, load.replica, placement.reason
            ordered.append(run)
        return ordered

    def _estimate(self, run: NodeRun) -> NodeEstimate:
        node, left = run.node, None
        if run.end is not None:
            left = 0.0
        elif run.placement and run.start is not None:
            left = max(0.0, run.start + run.placement.seconds - self.now())
        needed = [self.runs[need].node for need in node.needs if node.complete]
        # An urgent node's text is cached.
        prompt = node.prompt_tokens + sum(each.expected_tokens for each in needed if not each.urgent)
        tokens = min(node.expected_tokens, node.request.max_tokens or node.expected_tokens)
        return NodeEstimate(prompt, tokens, node.small_try.redo if node.small_try else 1.0, left)

    async def _run(self, run: NodeRun) -> None:
        node = run.node
        request = node.request_after([self.runs[need].passage for need in node.needs])
        request = request.with_seed_offset(run.number << _NODE_SEED_SHIFT)
        if run.placement and not node.urgent:
            request = replace(request, priority=run.placement.priority)
        try:
            await Generation(self.models, run, self._changed.set, lambda: self.on_change()).complete(request)
        except InvalidRequest:
            if not node.optional:
                raise
        run.end = self.now()
        del self._running[node.id]
        self._start_ready()

    async def _map(self, run: NodeRun) -> None:
        """A map runs twice: first to add its parts and wait for them, and then to join their text."""
        node = run.node
        assert node.expand
        run.accepted, run.reason = True, "it joins the text of its items"
        if run.parts is None:
            run.parts = [NodeRun(part, run.number) for part in node.expand(node)]
            run.node = replace(node, needs=(*node.needs, *(part.node.id for part in run.parts)))
            self._enter([*run.parts, run])
        else:
            run.text, run.end = SEPARATOR.join(part.text.strip() for part in run.parts), self.now()
        del self._running[node.id]
        self._start_ready()
