"""A node for each item of the user's list. All share the instruction, which is prefilled once."""

from asyncio import to_thread
from collections.abc import AsyncGenerator
from dataclasses import replace
from statistics import fmean

from skelter.core.events import Text, Thinking
from skelter.core.types import Counts, Delta, Request
from skelter.graph.composer import Composer
from skelter.graph.dag import Node
from skelter.graph.execution import Execution
from skelter.graph.models import CHARACTERS_PER_TOKEN, count_tokens
from skelter.graph.planners.base import Planner, PlanOptions
from skelter.graph.planners.direct import probe_pass
from skelter.graph.planners.lists import gate
from skelter.graph.planners.lists.parsing import Item, ItemList
from skelter.graph.planners.lists.style import style_for
from skelter.graph.prompts import SEPARATOR, with_content

_NOT_EMPTY = r"start: / ?\S(?s:.*)/"
_EXPECTED_TOKENS = {"label": 3, "translate": 20, "answer": 25, "extract": 10}


async def consider_list(request: Request, options: PlanOptions, execution: Execution, found: ItemList) -> Planner | str:
    """The planner, or why the list is not to be split. `auto` splits only the kinds that calibration has passed."""
    by_default, measured = options.mode == "auto", options.calibration.splits_well
    if reason := await to_thread(gate.rule_out, request, found):  # a long text would hold up other streams
        return reason
    if by_default and not measured:
        return "splitting has not been measured for this model; `skelter calibrate` would enable lists"
    probed = gate.probe_request(request if by_default else replace(request, thinking=False), found)
    probe = await probe_pass(execution.models, probed)
    if probe.thinks:
        return "the model thinks first, which the items of a split answer cannot"
    if reason := await to_thread(gate.doubt, found, probe.probe_scores):
        return reason
    kind = gate.kind_of(found, probe.probe_scores)
    if by_default and not measured.get(kind):
        return f"a list of the kind {kind!r} has not been measured to be as good when split"
    return ListPlanner(request, options, execution, found, kind, await _whole_prompt(execution, request, probed, probe))


async def _whole_prompt(execution: Execution, request: Request, probed: Request, probe: Delta) -> Counts:
    """The counts of the user's own prompt, which no model has been given."""
    whole, part = await count_tokens(execution.models, [each.messages[-1]["content"] for each in (request, probed)])
    return replace(probe.counts, prompt=probe.counts.prompt + whole - part)


class ListPlanner(Planner):
    route = "graph"

    def __init__(
        self, request: Request, options: PlanOptions, execution: Execution, found: ItemList, kind: str, prompt: Counts
    ) -> None:
        super().__init__(request, options, execution)
        self._found, self.kind, self._prompt = found, kind, prompt
        self.reason = f"it has {len(found.items)} separate items, of the kind {kind!r}"
        self._style = style_for(found, kind)
        # An instruction that follows the list is moved before the item, so that it too is shared.
        told = filter(None, [found.before.strip(), found.after.strip()])
        self._instruction = SEPARATOR.join(told) + self._style.addition

    async def plan(self) -> list[Node]:
        items, certificate = self._found.items, self.options.calibration.certificates.get(self.kind)
        # A certificate is about greedy answers.
        small_try = certificate.small_try(self.options.agreement) if certificate else None
        small_try = small_try if self.request.sampling.temperature == 0 else None
        # With equal estimates, the router starts them in reading order.
        prompt_tokens = round(fmean(len(item.text) for item in items) / CHARACTERS_PER_TOKEN)
        return [
            Node(
                id=str(number),
                title=item.text[:80],
                request=self._request_for(item),
                small_try=small_try,
                difficulty=small_try.redo if small_try else 1.0,
                prompt_tokens=prompt_tokens,
                expected_tokens=_EXPECTED_TOKENS.get(self.kind, 100),
                excerpt=True,
            )
            for number, item in enumerate(items, 1)
        ]

    async def write(self, composer: Composer) -> AsyncGenerator[Text | Thinking]:
        nodes = await self.plan()
        self.execution.add(nodes)
        separator = self._found.separator if self._style.opening else SEPARATOR
        marks = [f"{item.mark} ".lstrip() for item in self._found.items]
        lead_ins = [marks[0], *(separator + mark for mark in marks[1:])]
        async for event in composer.entries(list(zip(lead_ins, nodes, strict=True)), self.request.max_tokens):
            yield event

    def prompt_counts(self) -> list[Counts]:
        return [self._prompt]

    def _request_for(self, item: Item) -> Request:
        instruction, style = self._instruction, self._style
        return replace(
            self.request,
            prompt=with_content(self.request.messages, -1, f"{instruction}{SEPARATOR}{item.text}".lstrip()),
            thinking=False,
            assistant_prefix=style.opening,
            grammar=_NOT_EMPTY if style.opening else "",
            stop=(SEPARATOR,) if style.one_paragraph and SEPARATOR not in item.text else (),
        )
