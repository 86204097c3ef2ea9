"""The router against simpler ones, on random graphs, simulated: `python -m skelter.bench.routing`.

Step costs are measured here.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, product
from statistics import fmean
from typing import Annotated

import networkx as nx
import typer

from skelter.bench.support.simulation import Dispatch, Graph, Machine, Outcome, Simulation
from skelter.deployments.resources import engine_configs, local_gpus
from skelter.deployments.settings import Settings
from skelter.engine.loading.loader import load_engine
from skelter.routing.load import Load
from skelter.routing.placement import NodeEstimate, Placement, dispatch

_CONTEXT = 150  # tokens
_PROMPT = 10  # tokens of a node's own
_GRAPHS = 30  # for each large replica

Arrivals = Sequence[tuple[float, Graph]]
Estimates = Mapping[str, NodeEstimate]


def random_graph(chance: random.Random) -> Graph:
    """4 to 24 nodes, each of which needs up to three earlier ones. Lengths are known to within about a third."""
    dag: nx.DiGraph[str] = nx.DiGraph()
    for node in map(str, range(chance.randint(4, 24))):
        needs = chance.sample(list(dag), min(len(dag), chance.choice((0, 0, 1, 1, 2, 3))))
        dag.add_node(node)
        dag.add_edges_from((need, node) for need in needs)
    expected = {node: NodeEstimate(_PROMPT, chance.randint(20, 120), chance.random()) for node in dag}
    tokens = {node: max(1, round(task.tokens * chance.lognormvariate(0, 0.3))) for node, task in expected.items()}
    return Graph(dag, expected, tokens, frozenset(node for node in dag if chance.random() < expected[node].redo))


def by_difficulty(
    threshold: float, dag: nx.DiGraph[str], tasks: Estimates, ready: list[str], loads: Sequence[Load], began: float
) -> Iterator[Placement]:
    """The easiest nodes go to the small model, each to the replica with the least to do."""
    queues = [load.sequences for load in loads]
    for node in ready:
        size = "small" if tasks[node].redo < threshold else "large"
        replica = min((index for index, load in enumerate(loads) if load.size == size), key=queues.__getitem__)
        queues[replica] += 1
        yield Placement(node, replica, 0.0, 0.0, "")


def easy_only(
    threshold: float, dag: nx.DiGraph[str], tasks: Estimates, ready: list[str], loads: Sequence[Load], began: float
) -> Iterator[Placement]:
    """The router, with only the easiest nodes open to the small model."""
    limited = {node: task if task.redo < threshold else replace(task, redo=1.0) for node, task in tasks.items()}
    return dispatch(dag, limited, ready, loads, began)


def compare(machines: Sequence[Machine], arrivals: Arrivals) -> dict[str, Outcome]:
    """Each baseline has one setting, which is bisected until the large model's share is the router's."""

    def matched(make: Callable[[float], Dispatch]) -> Outcome:
        low, high, tried = 0.0, 1.0, []
        for _ in range(14):
            guess = (low + high) / 2
            tried.append(Simulation(machines, make(guess), ordered=False).run(arrivals))
            if abs(tried[-1].large_share - ours.large_share) < 0.01:
                break
            low, high = (guess, high) if tried[-1].large_share > ours.large_share else (low, guess)
        return min(tried, key=lambda outcome: abs(outcome.large_share - ours.large_share))

    ours = Simulation(machines, dispatch).run(arrivals)
    return {
        "router": ours,
        "difficulty only": matched(lambda threshold: partial(by_difficulty, threshold)),
        "first come": matched(lambda threshold: partial(easy_only, threshold)),
    }


def arrive(graphs: Sequence[Graph], rate: float, chance: random.Random) -> Arrivals:
    """At random times, which come to `rate` tokens a second."""
    gap = fmean(sum(graph.tokens.values()) for graph in graphs) / rate
    return list(zip(accumulate(chance.expovariate(1 / gap) for _ in graphs), graphs, strict=True))


def measure() -> tuple[Machine, Machine]:
    """The models that the `SKELTER_*` variables name."""
    settings = Settings()
    large, small = engine_configs(settings, local_gpus(settings))
    if not small:
        raise typer.BadParameter("There is no small model to route to.")
    return (
        Machine("large", load_engine(replace(large, draft=None)).runner.cost, _CONTEXT),
        Machine("small", load_engine(small).runner.cost, _CONTEXT),
    )


def main(
    replicas: Annotated[list[int] | None, typer.Option(help="Large ones; there are half as many small.")] = None,
    load: Annotated[list[float] | None, typer.Option(help="Over what the large replicas alone can write.")] = None,
    seed: int = 0,
) -> None:
    large, small = measure()
    for count, level in product(replicas or (1, 10, 100), load or (0.5, 1.5, 2.5)):
        chance = random.Random(seed)
        graphs = [random_graph(chance) for _ in range(max(100, _GRAPHS * count))]
        arrivals = arrive(graphs, level * count / large.cost.token_time, chance)
        outcomes = compare([large] * count + [small] * -(-count // 2), arrivals)
        typer.echo(f"{count} large replicas, load {level:g} (simulated)")
        for name, outcome in outcomes.items():
            seconds, ours = fmean(outcome.seconds), fmean(outcomes["router"].seconds)
            typer.echo(f"  {name}: {seconds:.1f} s, {outcome.large_share:.0%} large; router {ours / seconds - 1:+.0%}")


if __name__ == "__main__":
    typer.run(main)
