import random
from statistics import fmean

import networkx as nx
import pytest

from skelter.bench.routing import arrive, compare, random_graph
from skelter.bench.support.simulation import Graph, Machine, Simulation
from skelter.routing.placement import NodeEstimate, dispatch
from skelter.spec.step_cost import StepCost

LARGE, SMALL = Machine("large", StepCost(0.05, 0.004)), Machine("small", StepCost(0.01, 0.001))


def test_a_chain_on_an_idle_replica_takes_a_step_a_token():
    tasks = dict.fromkeys("ab", NodeEstimate(1, 10, 1.0))
    graph = Graph(nx.DiGraph([("a", "b")]), tasks, {"a": 10, "b": 30})
    outcome = Simulation([LARGE, SMALL], dispatch).run([(5.0, graph)])
    assert (outcome.seconds, outcome.large_share) == ([pytest.approx(40 * LARGE.cost.seconds(1))], 1)


def test_in_a_crowd_the_router_finishes_sooner_than_simpler_ones_with_the_same_share():
    chance = random.Random(0)
    graphs = [random_graph(chance) for _ in range(25)]
    outcomes = compare([LARGE, SMALL], arrive(graphs, 5000, chance))
    ours = outcomes["router"]
    assert len(ours.seconds) == 25
    for name in ("difficulty only", "first come"):
        assert outcomes[name].large_share == pytest.approx(ours.large_share, abs=0.02)
        assert fmean(ours.seconds) < 0.8 * fmean(outcomes[name].seconds)
