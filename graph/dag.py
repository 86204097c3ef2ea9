"""An answer's nodes, and the graph of what each needs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import networkx as nx

from skelter.core.types import InvalidRequest, Request
from skelter.routing.certificate import SmallTry
from skelter.routing.load import Size

MAX_NODES = 64  # that a caller may give. A graph of this size is still routed and traced as a whole
MAX_GROWN_NODES = 2000  # that a list or a map may add to an answer

_UNSET = Request("")


@dataclass(frozen=True, slots=True)
class FalseStart:
    """A node whose text begins with `text` is generated again, with `grammar`."""

    text: str
    grammar: str


@dataclass(frozen=True, slots=True)
class Node:
    """One request to a model, which waits for the text of the nodes that it needs."""

    id: str
    title: str = ""
    needs: tuple[str, ...] = ()
    request: Request = _UNSET  # the planner's copy of the user's
    complete: Callable[[Node, Sequence[str]], Request] | None = None  # puts the needed passages into that request
    expand: Callable[[Node], list[Node]] | None = None  # the nodes that do its work, for a map
    model: Size | None = None  # if the caller has named one
    small_try: SmallTry | None = None
    difficulty: float = 1.0  # for the trace: the chance that the small model's text would not do
    heading: str = ""  # the start of its text, which is given and not generated
    false_start: FalseStart | None = None
    prompt_tokens: int = 0  # expected, besides the conversation and the needed passages
    expected_tokens: int = 100
    excerpt: bool = False  # its messages hold only parts of the caller's
    urgent: bool = False  # the reader is waiting for its text, so an engine never leaves it out of a step
    optional: bool = False  # if the model refuses its prompt, it is left empty and the answer goes on

    def request_after(self, needed: Sequence[str]) -> Request:
        return self.complete(self, needed) if self.complete else self.request


def invalid_graph(message: str) -> InvalidRequest:
    return InvalidRequest(message, "invalid_graph", "skelter.graph")


def to_dag(nodes: Sequence[Node]) -> nx.DiGraph[str]:
    """An edge runs from each node to the nodes that need it."""
    ids = set[str]()
    for node in nodes:
        if node.id in ids:
            raise invalid_graph(f"Two nodes have the id {node.id!r}.")
        ids.add(node.id)
    for node in nodes:
        for need in node.needs:
            if need not in ids:
                raise invalid_graph(f"Node {node.id!r} needs {need!r}, which is not in the graph.")
    dag = subgraph(nodes)
    if not nx.is_directed_acyclic_graph(dag):
        cycle = [edge[0] for edge in nx.find_cycle(dag)]
        raise invalid_graph(f"The nodes form a cycle: {' -> '.join(map(repr, [*cycle, cycle[0]]))}.")
    return dag


def subgraph(nodes: Collection[Node]) -> nx.DiGraph[str]:
    """Of some of a graph's nodes, with the edges among them."""
    dag: nx.DiGraph[str] = nx.DiGraph()
    dag.add_nodes_from(node.id for node in nodes)
    dag.add_edges_from((need, node.id) for node in nodes for need in node.needs if need in dag)
    return dag
