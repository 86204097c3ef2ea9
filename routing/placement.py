"""Starts a graph's ready nodes: in what order, and on which replica."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import networkx as nx

from skelter.routing.critical_path import remaining, slack
from skelter.routing.load import Load, Size

LARGE_ONLY = "no small model is known to write it as well"

_ORDINARY_TOKENS = 700  # in a graph. An outline stays under this, so its priorities do not shift as it grows
_BIG_GRAPH_DELAY = 10  # a bigger graph's priorities are put back by this many times the arithmetic of its excess


@dataclass(frozen=True, slots=True)
class NodeEstimate:
    prompt: int  # tokens to prefill
    tokens: int  # to decode
    redo: float  # the chance that the small model's text would not be kept. 1 if that model may not try
    left: float | None = None  # seconds to its end, once it has started


@dataclass(frozen=True, slots=True)
class Placement:
    node: str
    replica: int  # an index into the loads
    priority: float
    seconds: float
    reason: str


def dispatch(
    dag: nx.DiGraph[str],
    estimates: Mapping[str, NodeEstimate],
    ready: Collection[str],
    loads: Sequence[Load],
    began: float,
) -> Iterator[Placement]:
    """Longest remaining path first. Each choice sees the load that those before it have added."""
    loads = list(loads)
    due = priorities(dag, estimates, loads[0], began)
    times = durations(estimates, loads, due)
    slacks = slack(dag, times)
    for node in sorted(ready, key=due.__getitem__):
        replica, seconds, reason = _choose(estimates[node], due[node], slacks[node], loads)
        yield Placement(node, replica, due[node], seconds, reason)
        loads[replica] = loads[replica].with_node(estimates[node].prompt, due[node])
        if loads[replica].size == "small":  # the critical path may now run elsewhere
            times[node] = seconds
            slacks = slack(dag, times)


def _choose(estimate: NodeEstimate, priority: float, spare: float, loads: Sequence[Load]) -> tuple[int, float, str]:
    """The replica, the seconds that it should take, and the reason. `spare` is the node's slack."""
    on_large, large = soonest(loads, "large", estimate, priority)
    if estimate.redo == 1 or all(load.size == "large" for load in loads):
        return large, on_large, LARGE_ONLY
    on_small, small = soonest(loads, "small", estimate, priority)
    if loads[small].shares_cores_with(loads[large]):
        if not loads[large].saturated:
            return large, on_large, "the models share their cores, and the large one's batch has room"
        if loads[small].token_time >= (1 - estimate.redo) * loads[large].token_time:
            return large, on_large, "the models share their cores, and the small one would cost more than it saves"
    if spare and not loads[large].saturated:
        return large, on_large, "it has slack, and the large model has room"
    on_small += estimate.redo * on_large
    if on_small >= on_large + spare:
        return large, on_large, "the large model finishes it sooner"
    if spare:
        return small, on_small, "it has slack, and the large model is saturated"
    return small, on_small, "the small model finishes it sooner"


def soonest(loads: Sequence[Load], size: Size, estimate: NodeEstimate, priority: float) -> tuple[float, int]:
    """The seconds on the best replica of this size, and its index. Among equals, the one with the least to do."""
    seconds, _, index = min(
        (load.seconds(estimate.prompt, estimate.tokens, priority), load.sequences, index)
        for index, load in enumerate(loads)
        if load.size == size
    )
    return seconds, index


def priorities(
    dag: nx.DiGraph[str], estimates: Mapping[str, NodeEstimate], large: Load, began: float
) -> dict[str, float]:
    """The latest time at which each node could start on an idle replica without delaying its graph.

    Within a graph that is the order of longest remaining path. Between graphs it favours the older, and a big one
    gives way to those that come soon after it. No node waits for ever, as later graphs get later times.
    """
    idle = {node: each.prompt * large.token_time + each.tokens * large.read_time for node, each in estimates.items()}
    paths = remaining(dag, idle)
    excess = max(0, sum(each.prompt + each.tokens for each in estimates.values()) - _ORDINARY_TOKENS)
    end = began + max(paths.values()) + _BIG_GRAPH_DELAY * excess * large.token_time
    return {node: end - path for node, path in paths.items()}


def durations(
    estimates: Mapping[str, NodeEstimate], loads: Sequence[Load], due: Mapping[str, float]
) -> dict[str, float]:
    """Seconds from now. A node that has not started is assumed to run on the least busy large replica."""
    large = min((load for load in loads if load.size == "large"), key=lambda load: load.sequences)
    return {
        node: large.seconds(each.prompt, each.tokens, due[node]) if each.left is None else each.left
        for node, each in estimates.items()
    }
