"""Whether to split an answer, and into what."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from skelter.graph.dag import InvalidGraph, Node, to_dag
from skelter.graph.models import Message, Models
from skelter.graph.planner import plan
from skelter.routing.placement import Size

Mode = Literal["auto", "large", "small", "graph"]

SEPARATOR = "\n\n"
_SHORTEST_POINT = 24  # tokens


@dataclass(frozen=True, slots=True)
class Route:
    kind: Literal["direct", "graph"]
    reason: str
    nodes: list[Node]
    only: Size | None = None  # the one model that may write
    limit: int | None = None  # on the tokens that each node generates
    given: dict[str, int] = field(default_factory=dict)  # tokens of each shown node's separator and heading


def direct(reason: str, model: Size, max_tokens: int | None, stop: tuple[str, ...]) -> Route:
    return Route("direct", reason, [Node("answer", "Answer", stop=stop)], model, max_tokens)


async def choose_route(
    mode: Mode,
    conversation: Sequence[Message],
    own_nodes: Sequence[Node],
    max_tokens: int | None,
    stop: tuple[str, ...],
    models: Models,
) -> Route:
    only = mode if mode == "large" or mode == "small" else None
    if own_nodes:
        dag = to_dag(own_nodes)
        nodes = [replace(node, shown=not dag.out_degree(node.id)) for node in own_nodes]
        route = Route("graph", "the request brought its own graph", nodes, only)
        route = await _share_tokens(route, max_tokens, models)
        if route.limit is not None and route.limit < 1:
            raise InvalidGraph(f"max_tokens is {max_tokens}, which leaves no token for each of the graph's last nodes.")
        return route
    if mode != "graph":
        reason = f"the request asked for the {only} model" if only else "auto answers directly on the large model"
        return direct(reason, only or "large", max_tokens, stop)
    if max_tokens is None or max_tokens >= 2 * _SHORTEST_POINT:
        nodes = await plan(conversation, models)
        if not nodes:
            return direct("the plan was unusable", "large", max_tokens, stop)
        route = await _share_tokens(Route("graph", "the request asked for a graph", nodes), max_tokens, models)
        if route.limit is None or route.limit >= _SHORTEST_POINT:
            return route
    return direct("max_tokens is too small to share among points", "large", max_tokens, stop)


async def _share_tokens(route: Route, max_tokens: int | None, models: Models) -> Route:
    """Shown nodes get equal shares of what the headings leave, so the whole answer stays within `max_tokens`."""
    shown = [node for node in route.nodes if node.shown]
    counts = await models.count([SEPARATOR * bool(index) + node.heading for index, node in enumerate(shown)])
    limit = None if max_tokens is None else (max_tokens - sum(counts)) // len(shown)
    return replace(route, limit=limit, given={node.id: count for node, count in zip(shown, counts, strict=True)})
