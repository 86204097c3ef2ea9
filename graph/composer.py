"""Joins the text of nodes into an answer, and keeps the answer's totals."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from sys import maxsize

from skelter.core.events import Text, Thinking
from skelter.core.types import Call
from skelter.graph.dag import Node
from skelter.graph.execution import Execution
from skelter.graph.models import count_tokens
from skelter.graph.node_run import NodeRun
from skelter.graph.provenance import AnswerProvenance


class Composer:
    """A planner makes every event of its answer through `stream`, `entries` or `passage`, in reading order."""

    def __init__(self, execution: Execution, live: bool) -> None:
        self._execution, self._live = execution, live
        self.restart()

    def restart(self) -> None:
        """Forget all that was composed, and stop every node. None of its text may have been sent."""
        self._execution.clear()
        self.tokens = 0
        self.cut_off = False
        self.stops_applied = False  # whether the text is one node's, whose engine has looked for the stop strings
        self._streamed: list[NodeRun] = []
        self._provenance = AnswerProvenance()

    @property
    def reasoning_tokens(self) -> int:
        return sum(run.last.counts.reasoning for run in self._streamed)

    @property
    def calls(self) -> list[Call]:
        return [call for run in self._streamed for call in run.last.calls]

    async def stream(self, node: Node, separator: str = "") -> AsyncGenerator[Text | Thinking]:
        """A node's output as it is generated. The node is started if it has not been added yet."""
        if node.id not in self._execution.runs:
            self._execution.add([node])
        run, shown = self._execution.runs[node.id], 0
        before_thinking = separator if any(earlier.reasoning for earlier in self._streamed) else ""
        self._streamed.append(run)
        async for event in self._execution.follow(node.id):
            if isinstance(event, Thinking):
                yield Thinking(before_thinking + event.text)
                before_thinking = ""
            else:
                text = self.passage("" if shown else separator, node.id, shown, event.text)
                yield replace(text, logprobs=event.logprobs) if event.logprobs else text
                shown += len(event.text)
        self.tokens += run.last.counts.tokens
        self.cut_off |= run.cut_off

    async def entries(self, entries: Sequence[tuple[str, Node]], limit: int | None) -> AsyncGenerator[Text | Thinking]:
        """Each added node's text without its outer blanks, after its own lead-in, up to `limit` tokens in all."""
        lead_ins = await count_tokens(self._execution.models, [lead_in for lead_in, _ in entries])
        last_token = self.tokens + (limit or maxsize)
        for (lead_in, node), lead_in_tokens in zip(entries, lead_ins, strict=True):
            if self.tokens + lead_in_tokens >= last_token:
                self.cut_off = True
                return
            self.tokens += lead_in_tokens
            async for event in self._entry(lead_in, node, last_token - self.tokens):
                yield event

    async def _entry(self, lead_in: str, node: Node, limit: int) -> AsyncGenerator[Text | Thinking]:
        """The node's own limit is higher, as it started before the earlier entries' lengths were known."""
        run, sent, used = self._execution.runs[node.id], 0, 0
        self._streamed.append(run)
        async with aclosing(self._execution.follow(node.id)) as events:
            async for event in events:
                text, counts = run.text, run.last.counts
                if isinstance(event, Thinking):
                    yield event
                if (used := counts.reasoning + counts.shown) > limit:
                    (ends,) = await self._execution.models.token_ends([text])
                    text = text[: [0, *ends][: max(0, limit - counts.reasoning) + 1][-1]]
                start, end = sent or len(text) - len(text.lstrip()), len(text.rstrip())
                if end > start:
                    yield self.passage("" if sent else lead_in, node.id, start, text[start:end])
                    sent = end
                if used > limit:
                    break
        if not sent:
            yield self.passage(lead_in.rstrip(" "), node.id, 0, "")
        self.tokens += min(limit, run.last.counts.reasoning + run.last.counts.shown)
        self.cut_off |= run.cut_off or used > limit or not sent

    def passage(self, separator: str, id: str, start: int, text: str) -> Text:
        """`text` is the part of a node's passage from `start` on. The caller counts its tokens."""
        if not self._live:
            return Text(separator + text)
        provenance = self._provenance.add_fixed(len(separator))
        provenance += self._provenance.add(self._execution.runs, id, start, len(text))
        return Text(separator + text, provenance=provenance)
