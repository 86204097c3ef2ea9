"""Asks the large model for an answer's headings, and makes a node of each as it comes.

An outlined answer is a lead paragraph, numbered points and, if the user asked for a verdict, a closing paragraph. Its
nodes get no instruction of ours: each continues the answer itself.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from skelter.core.types import Line, Message, Request
from skelter.graph.dag import FalseStart, Node
from skelter.graph.planners.outline import grammars
from skelter.graph.prompts import continuing, is_english, with_instruction

MIN_POINTS = 2
MAX_POINTS = 12
HEADING_TOKENS = 12  # typical
PROBE_YES = 0.5  # a probe scores about 0 for no and 1 for yes

_POINT_TOKENS = 50  # typical, with its heading
_MAX_NODE_TOKENS = 320
_AMPLE_BUDGET = 600  # tokens, which an answer seldom reaches
_MIN_CHARACTERS, _MAX_CHARACTERS = 250, 900  # after which a point must end with its sentence
_INSTRUCTION = "(List only the headings of your answer, without details.)"
_BUILDS = re.compile("conclu|summar|compar|overall|verdict|recommend", re.IGNORECASE)  # for a model with no probe
_TITLE = re.compile(r"(?:\d+\. \*\*)?([^*:]+):?\*\*:?\s*")


def heading(number: int, title: str) -> str:
    return f"{number}. **{title}**:"


def ask_for_headings(messages: Sequence[Message]) -> list[Message]:
    """An English instruction would make the headings English. In other languages, the grammar alone asks for them."""
    return with_instruction(messages, _INSTRUCTION) if is_english(messages[-1]["content"]) else list(messages)


def builds_on_points(node: Node) -> bool:
    """Whether it needs other points, and not only the lead."""
    return len(node.needs) > 1


class Skeleton:
    """Shares a budget of tokens among an answer's nodes, and keeps their dependencies."""

    def __init__(self, request: Request, budget: int, wants_verdict: bool) -> None:
        self._request = replace(request, thinking=False, stop=())
        self.budget, self._wants_verdict = budget, wants_verdict
        other_nodes = 1 + wants_verdict
        self.max_points = max(MIN_POINTS, min(MAX_POINTS, budget // _POINT_TOKENS - other_nodes))
        self._share = budget // (self.max_points + other_nodes)
        self.points: list[Node] = []
        self.cut_off = False  # whether the model had a heading that became no point
        lead_characters, lead_tokens = min(200, 2 * self._share), min(_MAX_NODE_TOKENS, budget // 2)
        self.lead = Node(
            "lead",
            "Lead",
            request=replace(
                self._request, grammar=grammars.lead(lead_characters), stop=("\n",), max_tokens=lead_tokens
            ),
            # A lead may begin with a figure, but not with the list's "1. ".
            false_start=FalseStart(grammars.LIST_START, grammars.lead(lead_characters, figures=False)),
            expected_tokens=_POINT_TOKENS // 2,
            urgent=True,
        )

    @property
    def nodes(self) -> list[Node]:
        return [self.lead, *self.points, *self.closing()]

    def headings_request(self) -> Request:
        """The model may give one heading more than there is room for, which shows that it had not finished."""
        headings = self.max_points + 1
        return replace(
            self._request,
            prompt=ask_for_headings(self._request.messages),
            sampling=replace(self._request.sampling, temperature=0.0),
            max_tokens=headings * _POINT_TOKENS,
            assistant_prefix=grammars.HEADINGS_PREFIX,
            grammar=grammars.headings(MIN_POINTS + 1, headings),
            by_line=True,
        )

    def add(self, line: Line) -> list[Node]:
        """Take a line of the headings, and return the nodes that can be started. A point needs only earlier ones."""
        match = _TITLE.fullmatch(line.text)
        title = match[1].strip() if match else ""
        if not title or any(_repeats(title, each.title) for each in self.points):
            return []
        if len(self.points) == self.max_points or len(title) >= grammars.LONGEST_TITLE - 1:
            self.cut_off = True
            return []
        number = len(self.points) + 1
        builds_score = line.probe_scores.get("builds", bool(_BUILDS.search(title)))
        builds = builds_score >= PROBE_YES and number > MIN_POINTS
        point = Node(
            id=str(number),
            title=title,
            needs=self._all_ids() if builds else (self.lead.id,),
            complete=continuing,
            request=self._section_request(grammars.point(self._characters(number)), grammars.POINT_STOPS),
            heading=heading(number, title),
            prompt_tokens=HEADING_TOKENS,
            expected_tokens=_POINT_TOKENS,
            optional=True,  # the points that it needs may fill the context
        )
        self.points.append(point)
        if number == MIN_POINTS:  # the earlier points have waited until there is a list at all
            return list(self.points)
        return [point] if number > MIN_POINTS else []

    def closing(self) -> list[Node]:
        """Once the headings have ended: a verdict, unless the last point already builds on the others."""
        if not self._wants_verdict or len(self.points) < MIN_POINTS or builds_on_points(self.points[-1]):
            return []
        request = self._section_request(grammars.closing(self._characters(self.max_points)))
        needs = self._all_ids()
        return [Node("verdict", "Verdict", needs, request, continuing, expected_tokens=_POINT_TOKENS, optional=True)]

    def rest(self, tokens_used: int) -> Node:
        """For when there are too few points: the rest of a direct answer, after the lead."""
        request = replace(self._request, max_tokens=self.budget - tokens_used)
        return Node("rest", "Rest", (self.lead.id,), request, continuing, urgent=True)

    def _section_request(self, grammar: str, stop: tuple[str, ...] = ()) -> Request:
        return replace(self._request, grammar=grammar, stop=stop, max_tokens=_MAX_NODE_TOKENS, by_line=True)

    def _characters(self, number: int) -> int:
        """An early point may be one of few, so it may be longer. A late one starts late, and would delay the end."""
        wanted = max(_MIN_CHARACTERS, _MAX_CHARACTERS - 120 * number)
        return wanted if self.budget >= _AMPLE_BUDGET else max(40, min(wanted, 4 * self._share - 60))

    def _all_ids(self) -> tuple[str, ...]:
        return self.lead.id, *(point.id for point in self.points)


def _repeats(title: str, earlier: str) -> bool:
    """The same words, or a longer title's words and more. That is how a model goes on once it has run out of points."""
    new, old = (set(text.casefold().split()) for text in (title, earlier))
    return new == old or (len(old) > 2 and new > old)
