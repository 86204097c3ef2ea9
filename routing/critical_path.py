"""Which nodes decide when an answer is finished."""

from collections.abc import Mapping

import networkx as nx


def slack(dag: "nx.DiGraph[str]", durations: Mapping[str, float]) -> dict[str, float]:
    """How long each node can be delayed without delaying the whole. The critical path is the nodes with none."""
    order = list(nx.topological_sort(dag))
    before: dict[str, float] = {}
    after: dict[str, float] = {}
    for node in order:
        before[node] = max((before[need] + durations[need] for need in dag.predecessors(node)), default=0.0)
    for node in reversed(order):
        after[node] = durations[node] + max((after[user] for user in dag.successors(node)), default=0.0)
    longest = max(after.values())
    return {node: round(longest - before[node] - after[node], 9) for node in order}
