"""Generates one node's text: by the small model if that may try and is confident, and otherwise by the large one."""

import logging
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from math import inf

from skelter.core.types import Delta, Request
from skelter.graph.models import Models
from skelter.graph.node_run import NodeRun
from skelter.routing.load import Size

logger = logging.getLogger(__name__)


def nll_of(deltas: Sequence[Delta]) -> float:
    """That of the least likely token. A text that is empty or cut off is never to be kept."""
    lines = [line for delta in deltas for line in delta.lines]
    is_whole = any(line.text.strip() for line in lines) and deltas[-1].finish_reason != "length"
    return max(line.max_nll for line in lines) if is_whole else inf


@dataclass(frozen=True, slots=True)
class Generation:
    models: Models
    run: NodeRun
    on_text: Callable[[], object]
    on_change: Callable[[], object]  # when the node is accepted, or moves to another model

    async def complete(self, request: Request) -> None:
        run = self.run
        run.assistant_prefix = request.assistant_prefix
        if run.model == "small" and not run.node.model and await self._try_small(request):
            return
        async with aclosing(self._without_false_start(request)) as deltas:
            async for delta in deltas:
                run.append(delta)
                self._accept()
                if delta.stand_in and run.model == "large":
                    self._move("small", "the large model failed")
                self.on_text()

    async def _try_small(self, request: Request) -> bool:
        """Whether the small model's text is kept. Nobody sees any of it until all of it has been judged."""
        run, deltas = self.run, list[Delta]()
        assert run.node.small_try
        try:
            whole_lines = replace(request, by_line=True)
            async with aclosing(self.models.generate("small", whole_lines, run.replica, "try")) as stream:
                async for delta in stream:
                    deltas.append(delta)
                    self._accept()
        except Exception as error:
            logger.warning("The small model failed (%s), so the large one takes its node.", type(error).__name__)
            self._move("large", "the small model failed")
            return False
        if nll_of(deltas) >= run.node.small_try.max_nll:
            self._move("large", "the small model was not confident, so the node was redone")
            return False
        for delta in deltas:
            run.append(delta)
        return True

    async def _without_false_start(self, request: Request) -> AsyncGenerator[Delta]:
        """Text that may yet turn out to be the node's false start is held back."""
        false_start, held, text = self.run.node.false_start, list[Delta](), ""
        async with aclosing(self._deltas(request)) as deltas:
            async for delta in deltas:
                held.append(delta)
                if false_start and (text := text + delta.text).startswith(false_start.text):
                    break
                undecided = false_start and text and false_start.text.startswith(text)
                while held and not undecided:
                    yield held.pop(0)
        if false_start and held:
            async with aclosing(self._deltas(replace(request, grammar=false_start.grammar))) as deltas:
                async for delta in deltas:
                    yield delta

    def _deltas(self, request: Request) -> AsyncGenerator[Delta]:
        run = self.run
        return self.models.generate(run.model, request, run.replica, "named" if run.node.model else "default")

    def _accept(self) -> None:
        if not self.run.accepted:
            self.run.accepted = True
            self.on_change()

    def _move(self, model: Size, reason: str) -> None:
        self.run.model, self.run.reason = model, reason
        self.on_change()
