"""Answers a request whose longest message is past the context: read its parts, drop some, and combine the rest."""

from asyncio import to_thread
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from skelter.core.events import Text, Thinking
from skelter.core.types import Counts, InvalidRequest, Message, Request
from skelter.graph.composer import Composer
from skelter.graph.dag import Node
from skelter.graph.execution import Execution
from skelter.graph.planners.base import Planner, PlanOptions
from skelter.graph.planners.direct import direct_node, probe_pass, stream_direct
from skelter.graph.planners.document import relevance
from skelter.graph.planners.document.parts import Span, body_of, cut, pack
from skelter.graph.prompts import SEPARATOR, with_content

# Tokens of the document in one prompt. A model overlooks more in a longer one, and attends for longer.
_GROUP = 3072
_PARTS_IN_GROUP = 3
_NOTES_IN_GROUP = 4  # at least, so that each level has fewer nodes than the one before
_SMALLEST_GROUP = 96
_SEPARATOR_TOKENS = 2


class _Piece(NamedTuple):
    """A part of the document, or a node's note on several pieces."""

    text: str
    tokens: int
    node: str | None = None  # that read the part, or wrote the note


class DocumentPlanner(Planner):
    route = "graph"

    def __init__(self, request: Request, options: PlanOptions, execution: Execution, too_long: InvalidRequest) -> None:
        super().__init__(request, options, execution)
        messages, self._too_long = request.messages, too_long
        self._index = max(range(len(messages)), key=lambda index: len(messages[index]["content"]))
        self._is_last = self._index == len(messages) - 1
        text, last = messages[self._index]["content"], _before_schema(request)
        start, end = body_of(last if self._is_last else text)
        self._head, self._body, self._tail = text[:start], text[start:end], text[end:]
        told = (self._head, last[end:]) if self._is_last else ("", last)
        self._question = relevance.question_in(*told)
        self._prompt, self._group = Counts(), 0

    async def plan(self) -> list[Node]:
        pieces = self._pieces(await self._cut())
        first = self._checks(pieces) if self._question else self._notes(1, self._groups(pieces))
        return [*first, replace(direct_node(self.request), needs=tuple(node.id for node in first))]

    async def write(self, composer: Composer) -> AsyncGenerator[Text | Thinking]:
        spans = await self._cut()
        kept, pieces = list(range(len(spans))), self._pieces(spans)
        if self._question:
            checks = await self.execution.finished(self._checks(pieces))
            replies = [run.logprobs[0][1:] if run.logprobs else [] for run in checks]
            kept = await to_thread(relevance.relevant, self._question, [piece.text for piece in pieces], replies)
            pieces = [pieces[index]._replace(node=checks[index].node.id) for index in kept]
            self.reason = f"{self.reason}, of which {len(kept)} bore on the question"
        offset = len(self._head)
        self.sources = [
            {"part": at + 1, "message": self._index, "start": offset + spans[at].start, "end": offset + spans[at].end}
            for at in kept
        ]
        levels = count(1)
        while len(groups := self._groups(pieces)) > 1:
            notes = await self.execution.finished(self._notes(next(levels), groups))
            composer.cut_off |= any(run.cut_off for run in notes)
            pieces = [_Piece(run.text, run.last.counts.tokens, run.node.id) for run in notes]
        answer = direct_node(replace(self.request, prompt=self._asking(pieces)))
        async for event in stream_direct(composer, replace(answer, needs=_nodes_of(pieces), excerpt=True)):
            yield event

    def prompt_counts(self) -> list[Counts]:
        """The conversation counts once, as if it had fitted."""
        return [self._prompt]

    async def _cut(self) -> list[Span]:
        """Raises InvalidRequest if the rest of the conversation leaves no room for a part."""
        try:
            frame = (await probe_pass(self.execution.models, replace(self.request, prompt=self._asking([])))).counts
        except InvalidRequest:
            frame = Counts()
        self._group = min(2 * frame.context_left // 3, max(_GROUP, frame.context_left // 4))
        if self._group < _SMALLEST_GROUP:
            reason = f"{self._too_long} Only the longest message can be read in parts, and the others leave no room."
            raise InvalidRequest(reason, self._too_long.code, self._too_long.param)
        (token_ends,) = await self.execution.models.token_ends([self._body])
        spans = cut(self._body, token_ends, self._group // _PARTS_IN_GROUP - _SEPARATOR_TOKENS)
        self._prompt = replace(frame, prompt=frame.prompt + len(token_ends))
        self.reason = f"it is past the context, so it is read in {len(spans)} parts"
        return spans

    def _pieces(self, spans: Sequence[Span]) -> list[_Piece]:
        return [_Piece(self._body[span.start : span.end], span.tokens) for span in spans]

    def _groups(self, pieces: Sequence[_Piece]) -> list[Sequence[_Piece]]:
        runs = pack([piece.tokens + _SEPARATOR_TOKENS for piece in pieces], self._group)
        return [pieces[run.start : run.stop] for run in runs]

    def _checks(self, pieces: Sequence[_Piece]) -> list[Node]:
        """One token each. They begin as the answer's prompt does, which finds the first part that it keeps cached."""
        assert self._question
        earlier, nodes = self.request.messages[:-1] if self._is_last else [], []
        for number, piece in enumerate(pieces, 1):
            content = f"{self._head}{piece.text.strip()}{SEPARATOR}{relevance.check(self._question)}"
            request = Request(
                [*earlier, {"role": "user", "content": content}],
                max_tokens=1,
                logprobs=relevance.ALTERNATIVES,
                cache_salt=self.request.cache_salt,
                live=self.request.live,
            )
            title = f"Part {number} of {len(pieces)}"
            nodes.append(Node(f"part-{number}", title, request=request, prompt_tokens=piece.tokens, excerpt=True))
        return nodes

    def _notes(self, level: int, groups: Sequence[Sequence[_Piece]]) -> list[Node]:
        """Each answers the request from its own pieces. The fields that shape the reply are for the answer alone."""
        request = replace(
            self.request,
            sampling=replace(self.request.sampling, ignore_eos=False),
            max_tokens=self._group // _NOTES_IN_GROUP - _SEPARATOR_TOKENS,
            stop=(),
            logprobs=None,
            schema=None,
            tools=None,
            thinking=False,
            by_line=True,
        )
        return [
            Node(
                id=f"note-{level}-{number}",
                title=f"Note {number} of {len(groups)}",
                needs=_nodes_of(pieces),
                request=replace(request, prompt=self._asking(pieces)),
                prompt_tokens=self._group,
                excerpt=True,
            )
            for number, pieces in enumerate(groups, 1)
        ]

    def _asking(self, pieces: Sequence[_Piece]) -> list[Message]:
        """The conversation, with these in place of the document."""
        text = SEPARATOR.join(piece.text.strip() for piece in pieces)
        return with_content(self.request.messages, self._index, self._head + text + self._tail)


def _before_schema(request: Request) -> str:
    """The last message. A request with a schema has had a paragraph about it added there."""
    text: str = request.messages[-1]["content"]
    before, _, paragraph = text.rpartition(SEPARATOR)
    return before if request.schema and before and paragraph.endswith("}") else text


def _nodes_of(pieces: Sequence[_Piece]) -> tuple[str, ...]:
    return tuple(piece.node for piece in pieces if piece.node)
