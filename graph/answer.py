"""Writes a route's nodes, each as soon as what it needs is there, and streams them in reading order."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from skelter.graph.dag import Node, to_dag
from skelter.graph.models import Job, Message, Models, Progress
from skelter.graph.prompts import node_messages
from skelter.graph.route import SEPARATOR, Route
from skelter.routing.placement import Placement, Size, place


@dataclass(slots=True)
class _Work:
    node: Node
    placement: Placement
    model: Size
    text: str = ""
    progress: Progress = field(default_factory=Progress)
    start: float | None = None
    end: float | None = None
    done: asyncio.Event = field(default_factory=asyncio.Event)


class Answer:
    """A direct answer is a graph of one node."""

    def __init__(
        self, route: Route, conversation: Sequence[Message], models: Models, clock: Callable[[], float]
    ) -> None:
        self.route, self._conversation, self._models, self._clock = route, conversation, models, clock
        placements = place(to_dag(route.nodes), {node.id: node.difficulty for node in route.nodes})
        self._work: dict[str, _Work] = {}
        for node in route.nodes:
            model = route.only or placements[node.id].model
            self._work[node.id] = _Work(node, placements[node.id], model if models.has(model) else "large")
        self._shown = [work for work in self._work.values() if work.node.shown]
        self._news = asyncio.Event()
        self._failure: Exception | None = None

    async def stream(self) -> AsyncGenerator[str]:
        """Closing the stream stops every node."""
        tasks = [asyncio.create_task(self._write(index, work)) for index, work in enumerate(self._work.values())]
        try:
            for index, work in enumerate(self._shown):
                lead, sent = SEPARATOR * bool(index) + work.node.heading, 0
                while not work.done.is_set() or sent < len(work.text):
                    if self._failure:
                        raise self._failure
                    if text := work.text[sent:]:
                        sent += len(text)
                        yield lead + text
                        lead = ""
                    else:
                        self._news.clear()
                        await self._news.wait()
        finally:
            for task in tasks:
                task.cancel()

    async def _write(self, index: int, work: _Work) -> None:
        node, needed = work.node, [self._work[need] for need in work.node.needs]
        for need in needed:
            await need.done.wait()
        messages = node_messages(self._conversation, node, [need.node.heading + need.text for need in needed])
        work.start = self._clock()
        try:
            await self._run(work, Job(messages, node.heading, self.route.limit, node.stop, stream=index))
            if node.heading and not work.text.strip():  # it began with the blank line that should have ended it
                await self._run(work, Job(messages, node.heading, self.route.limit, node.stop[1:], stream=index))
            work.end = self._clock()
            work.done.set()
        except Exception as error:
            self._failure = error
        self._news.set()

    async def _run(self, work: _Work, job: Job) -> None:
        async with aclosing(self._models.write(work.model, job)) as stream:
            async for work.progress in stream:
                work.text += work.progress.text
                self._news.set()

    @property
    def tokens(self) -> int:
        return sum(
            self.route.given.get(work.node.id, 0) + work.progress.tokens
            for work in self._shown
            if work.text or not work.node.task
        )

    @property
    def cut_off(self) -> bool:
        return any(work.progress.cut_off for work in self._work.values())

    def trace(self) -> dict[str, Any]:
        nodes = [
            {
                "id": work.node.id,
                "title": work.node.title,
                "needs": list(work.node.needs),
                "difficulty": work.node.difficulty,
                "critical": work.placement.critical,
                "slack": work.placement.slack,
                "model": work.model,
                "start": work.start,
                "end": work.end,
                "tokens": work.progress.tokens,
                "steps": work.progress.steps,
                "drafted": work.progress.drafted,
                "accepted": work.progress.accepted,
                **({"text": work.text} if work.node.task else {}),
            }
            for work in self._work.values()
        ]
        return {"route": self.route.kind, "reason": self.route.reason, "nodes": nodes}
