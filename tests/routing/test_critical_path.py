import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skelter.routing.critical_path import slack

DIAMOND = nx.DiGraph([("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")])


def test_the_shorter_branch_has_the_difference_as_slack():
    assert slack(DIAMOND, {"a": 1, "b": 5, "c": 2, "d": 1}) == {"a": 0, "b": 0, "c": 3, "d": 0}


@given(st.lists(st.floats(0.1, 9), min_size=6, max_size=6), st.sets(st.tuples(st.integers(0, 5), st.integers(0, 5))))
def test_slack_is_what_the_longest_path_through_a_node_leaves(durations, pairs):
    dag = nx.DiGraph([(a, b) for a, b in pairs if a < b])
    dag.add_nodes_from(range(6))
    paths = [[a] for a in dag] + [path for a in dag for path in nx.all_simple_paths(dag, a, set(dag))]
    through = {node: max(sum(durations[n] for n in path) for path in paths if node in path) for node in dag}
    expected = {node: max(through.values()) - length for node, length in through.items()}
    assert slack(dag, dict(enumerate(durations))) == pytest.approx(expected, abs=1e-6)
