"""A graph that the caller has given. The answer is the text of the nodes that no other node needs."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from functools import partial

from skelter.core.events import Text, Thinking
from skelter.core.types import Request
from skelter.graph.composer import Composer
from skelter.graph.dag import MAX_GROWN_NODES, Node, invalid_graph, to_dag
from skelter.graph.models import CHARACTERS_PER_TOKEN, count_tokens
from skelter.graph.planners.base import GivenNode, Planner
from skelter.graph.planners.placeholders import items_of, part_id, with_prompt
from skelter.graph.prompts import SEPARATOR
from skelter.routing.certificate import SmallTry

_PART_SEED_SHIFT = 32  # bits


class CallerGraphPlanner(Planner):
    route = "graph"
    reason = "the request brought its own graph"
    _limits: dict[str, int]  # the tokens of each node that is shown, once they are planned

    async def plan(self) -> list[Node]:
        given = self.options.nodes
        dag = to_dag([Node(each.id, needs=each.needs) for each in given])
        shown = [each for each in given if not dag.out_degree(each.id)]
        self._limits, share = await self._share_tokens(shown)
        nodes = []
        for each in given:
            request = replace(
                self.request,
                sampling=replace(self.request.sampling, **each.sampling),
                max_tokens=self._limits.get(each.id) or each.max_tokens or share,
                stop=each.stop,  # the request's own apply to the answer as a whole
                schema=each.schema,
                by_line=bool(dag.out_degree(each.id)),  # nobody reads it as it streams, so it sends fewer deltas
            )
            nodes.append(self._node(each, request))
        return nodes

    async def write(self, composer: Composer) -> AsyncGenerator[Text | Thinking]:
        nodes, runs = await self.plan(), self.execution.runs
        self.execution.add(nodes)
        needed = {need for node in nodes for need in node.needs}
        for index, node in enumerate(node for node in nodes if node.id not in needed):
            separator, run = SEPARATOR if index else "", runs[node.id]
            while node.expand and run.parts is None:
                await self.execution.wait_for_change()
            if run.parts is None:
                async for event in composer.stream(node, separator):
                    yield event
                if index and run.text:
                    composer.tokens += sum(await count_tokens(self.execution.models, [separator]))
            else:
                entries = [(SEPARATOR if number else separator, part.node) for number, part in enumerate(run.parts)]
                async for event in composer.entries(entries, self._limits.get(node.id)):
                    yield event
                while not composer.cut_off and run.end is None:  # so that the trace has the map's own text
                    await self.execution.wait_for_change()
        composer.cut_off |= any(run.cut_off for run in runs.values())

    def _node(self, given: GivenNode, request: Request) -> Node:
        model = given.model or self.options.named_model
        may_try = not model and self.options.accepts_weaker and 1 - given.difficulty > self.options.agreement
        return Node(
            id=given.id,
            title=given.id,
            needs=given.needs,
            request=request,
            complete=partial(with_prompt, given, None),
            expand=partial(self._parts, given) if given.map else None,
            model=model,
            small_try=SmallTry() if may_try else None,
            difficulty=given.difficulty,
            prompt_tokens=len(given.prompt) // CHARACTERS_PER_TOKEN,
        )

    def _parts(self, given: GivenNode, node: Node) -> list[Node]:
        assert given.map
        source = self.execution.runs[given.map]
        items = items_of(source.text) if source.parts is None else [part.text.strip() for part in source.parts]
        if len(self.execution.runs) - len(self.options.nodes) + len(items) > MAX_GROWN_NODES:
            raise invalid_graph(f"Node {node.id!r} takes the graph's maps past the limit of {MAX_GROWN_NODES} items.")
        request = replace(node.request, max_tokens=given.max_tokens or node.request.max_tokens)
        return [
            replace(
                node,
                id=part_id(node.id, number),
                title=item[:80],
                request=request.with_seed_offset(number << _PART_SEED_SHIFT),
                complete=partial(with_prompt, given, item),
                expand=None,
            )
            for number, item in enumerate(items, 1)
        ]

    async def _share_tokens(self, shown: Sequence[GivenNode]) -> tuple[dict[str, int], int | None]:
        """Each shown node's part of `max_tokens`, and the equal share. What one does not want goes to the others."""
        if not (total := self.request.max_tokens):
            return {}, None
        (separator,) = await count_tokens(self.execution.models, [SEPARATOR])
        left = total - separator * (len(shown) - 1)
        if (share := left // len(shown)) < 1:
            raise invalid_graph(f"max_tokens is {total}, which leaves no token for each of {len(shown)} nodes.")
        wanted = {each.id: total if each.map else each.max_tokens or total for each in shown}
        limits = dict[str, int]()
        for id in sorted(wanted, key=wanted.__getitem__):
            limits[id] = min(wanted[id], left // (len(shown) - len(limits)))
            left -= limits[id]
        return limits, share
