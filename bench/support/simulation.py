"""A fleet of replicas, step by step, under the real router and the engine's real scheduler. Only time is simulated."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

import networkx as nx

from skelter.engine.batch import MAX_BATCH_TOKENS
from skelter.engine.scheduler import MAX_RUNNING, max_prefill_chunk, max_running_nodes, runnable, schedule
from skelter.routing.load import Load, Size
from skelter.routing.placement import NodeEstimate, Placement
from skelter.spec.step_cost import StepCost

Dispatch = Callable[
    ["nx.DiGraph[str]", Mapping[str, NodeEstimate], list[str], Sequence[Load], float], Iterable[Placement]
]  # as `placement.dispatch`


@dataclass(frozen=True, slots=True)
class Graph:
    dag: nx.DiGraph[str]
    expected: dict[str, NodeEstimate]  # what the router is told
    tokens: dict[str, int]  # what each node turns out to take
    redone: frozenset[str] = frozenset()  # the nodes for which the small model's text would not be kept


@dataclass(frozen=True, slots=True)
class Machine:
    size: Size
    cost: StepCost
    context: int = 0  # tokens that each sequence reads in a step


@dataclass(eq=False, slots=True)
class _Request:
    graph: Graph
    began: float
    ends: dict[str, float] = field(default_factory=dict)  # predicted, of the nodes that have started
    done: set[str] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class _Sequence:
    request: _Request
    placement: Placement
    pending: int
    left: int


@dataclass(slots=True)
class _Replica:
    machine: Machine
    sequences: list[_Sequence] = field(default_factory=list)
    stepping: bool = False
    load: Load = field(init=False)

    def __post_init__(self) -> None:
        self.report()

    def report(self) -> None:
        cost, queue = self.machine.cost, tuple(each.placement.priority for each in self.sequences)
        backlog = sum(each.pending - 1 for each in self.sequences[: max_running_nodes(cost)])
        self.load = Load(
            self.machine.size, cost.read_time, cost.token_time, max_running_nodes(cost), queue=queue, backlog=backlog
        )


@dataclass(frozen=True, slots=True)
class Outcome:
    seconds: list[float]  # from each graph's arrival to its end
    large_share: float  # of the tokens that were kept


class Simulation:
    """Without `ordered`, replicas ignore priorities: nodes are served as they come, as many at once as fit."""

    def __init__(self, machines: Sequence[Machine], dispatch: Dispatch, ordered: bool = True) -> None:
        self._replicas, self._dispatch = [_Replica(each) for each in machines], dispatch
        self._ordered, self._now, self._order = ordered, 0.0, count()
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._seconds: list[float] = []
        self._tokens = {"large": 0, "small": 0}

    def run(self, arrivals: Iterable[tuple[float, Graph]]) -> Outcome:
        for when, graph in arrivals:
            self._at(when, partial(self._start_ready, _Request(graph, when)))
        while self._events:
            self._now, _, event = heapq.heappop(self._events)
            event()
        return Outcome(self._seconds, self._tokens["large"] / sum(self._tokens.values()))

    def _at(self, when: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (when, next(self._order), event))

    def _start_ready(self, request: _Request) -> None:
        dag, tasks = request.graph.dag, dict(request.graph.expected)
        ready = [node for node in dag if node not in request.ends and request.done.issuperset(dag.predecessors(node))]
        for node, end in request.ends.items():
            tasks[node] = replace(tasks[node], left=0.0 if node in request.done else max(0.0, end - self._now))
        if ready:
            for placement in self._dispatch(dag, tasks, ready, [each.load for each in self._replicas], request.began):
                request.ends[placement.node] = self._now + placement.seconds
                self._send(request, placement, self._replicas[placement.replica])

    def _send(self, request: _Request, placement: Placement, replica: _Replica) -> None:
        node, graph = placement.node, request.graph
        placement = placement if self._ordered else replace(placement, priority=self._now)
        replica.sequences.append(_Sequence(request, placement, max(1, graph.expected[node].prompt), graph.tokens[node]))
        replica.sequences.sort(key=lambda each: each.placement.priority)
        replica.report()
        if not replica.stepping:
            replica.stepping = True
            self._at(self._now, partial(self._begin_step, replica))

    def _begin_step(self, replica: _Replica) -> None:
        cost, running = replica.machine.cost, replica.sequences[:MAX_RUNNING]
        replica.stepping = bool(running)
        if running:
            active = [running[index] for index in runnable([self._ordered] * len(running), max_running_nodes(cost))]
            shares = schedule([each.pending for each in active], MAX_BATCH_TOKENS, max_prefill_chunk(cost))
            work = {each: share for each, share in zip(active, shares, strict=True) if share}
            seconds = cost.seconds(sum(shares)) + cost.attention_time(replica.machine.context * len(work))
            self._at(self._now + seconds, partial(self._end_step, replica, work))

    def _end_step(self, replica: _Replica, work: dict[_Sequence, int]) -> None:
        for sequence, share in work.items():
            sequence.left -= share == sequence.pending
            sequence.pending = max(1, sequence.pending - share)
        ended = [each for each in work if not each.left]
        if ended or replica.load.backlog:
            replica.sequences = [each for each in replica.sequences if each.left]
            replica.report()
        for sequence in ended:
            self._finish(sequence.request, sequence.placement, replica.machine.size)
        self._begin_step(replica)

    def _finish(self, request: _Request, placement: Placement, size: Size) -> None:
        node, graph = placement.node, request.graph
        if size == "small" and node in graph.redone:
            large = [each for each in self._replicas if each.machine.size == "large"]
            self._send(request, placement, min(large, key=lambda each: len(each.sequences)))
            return
        self._tokens[size] += graph.tokens[node]
        request.done.add(node)
        if len(request.done) == len(graph.dag):
            self._seconds.append(self._now - request.began)
        self._start_ready(request)
