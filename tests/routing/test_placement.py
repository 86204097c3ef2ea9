from dataclasses import replace

import networkx as nx
import pytest

from skelter.routing import placement
from skelter.routing.load import Load
from skelter.routing.placement import NodeEstimate

LARGE = Load("large", read_time=0.05, token_time=0.004, max_nodes=20)
SMALL = Load("small", read_time=0.01, token_time=0.001, max_nodes=20)
BUSY = replace(LARGE, streams=40)


def dispatch(tokens, edges=(), loads=(LARGE, SMALL), redo=0.0, began=0.0, hard=()):
    dag = nx.DiGraph(list(edges))
    dag.add_nodes_from(tokens)
    tasks = {node: NodeEstimate(0, count, 1.0 if node in hard else redo) for node, count in tokens.items()}
    ready = [node for node in tokens if not dag.in_degree(node)]
    return {each.node: each for each in placement.dispatch(dag, tasks, ready, loads, began)}


def replicas(*args, **options):
    return {node: each.replica for node, each in dispatch(*args, **options).items()}


def test_nodes_start_in_order_of_longest_remaining_path_and_carry_it_as_their_priority():
    placed = dispatch({"long": 50, "short": 10, "head": 20, "tail": 60}, [("head", "tail")])
    assert list(placed) == ["head", "long", "short"]
    assert placed["head"].priority < placed["long"].priority < placed["short"].priority


def test_an_older_graph_goes_first_unless_it_is_much_bigger():
    later = dispatch({"a": 50}, began=3.0)["a"].priority
    assert dispatch({"a": 50})["a"].priority < later < dispatch(dict.fromkeys("abcdefghij", 200))["a"].priority


def test_the_critical_node_takes_the_faster_model_and_slack_buys_the_better_one():
    assert replicas({"critical": 100, "spare": 10}) == {"critical": 1, "spare": 0}


def test_when_one_node_gets_faster_the_next_becomes_critical():
    assert replicas({"first": 100, "second": 90, "spare": 10}) == {"first": 1, "second": 1, "spare": 0}


def test_slack_buys_nothing_from_a_saturated_large_model():
    assert replicas({"critical": 100, "spare": 10}, loads=(BUSY, SMALL), hard={"critical"})["spare"] == 1


def test_a_long_queue_makes_the_small_model_the_slower():
    assert replicas({"a": 100}, loads=(LARGE, replace(SMALL, queue=(-1.0,) * 200))) == {"a": 0}


@pytest.mark.parametrize(("large", "replica"), [(LARGE, 0), (BUSY, 1)])
def test_on_shared_cores_a_node_rides_in_the_large_batch_until_that_is_full(large, replica):
    assert replicas({"a": 100}, loads=[replace(each, cores="here") for each in (large, SMALL)]) == {"a": replica}


def test_a_node_with_slack_relieves_a_saturated_large_model_even_if_the_small_one_is_slower():
    loads = BUSY, replace(SMALL, read_time=0.3)
    assert replicas({"critical": 100, "spare": 10}, loads=loads) == {"critical": 0, "spare": 1}


def test_nodes_spread_over_replicas():
    assert sorted(replicas(dict.fromkeys("abc", 50), loads=[LARGE] * 3).values()) == [0, 1, 2]


@pytest.mark.parametrize(("redo", "replica"), [(0.1, 1), (0.9, 0), (1.0, 0)])
@pytest.mark.parametrize("loads", [(LARGE, SMALL), (replace(BUSY, cores="here"), replace(SMALL, cores="here"))])
def test_the_time_to_redo_a_text_that_is_seldom_kept_counts_against_the_small_model(redo, replica, loads):
    assert replicas({"a": 100}, loads=loads, redo=redo) == {"a": replica}
