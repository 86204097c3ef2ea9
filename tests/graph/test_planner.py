import pytest
from hypothesis import given
from hypothesis import strategies as st

from skelter.graph.dag import InvalidGraph, Node, to_dag
from skelter.graph.planner import parse


def test_an_outline_gives_titles_difficulty_and_needs():
    nodes = parse("1. Soil | easy\n2) **Light**: | hard\n3. Choosing | Hard | needs 1, 2, 3, 9\n")
    assert [(node.title, node.needs) for node in nodes] == [("Soil", ()), ("Light", ()), ("Choosing", ("1", "2"))]
    assert nodes[0].difficulty < nodes[1].difficulty == nodes[2].difficulty


@pytest.mark.parametrize(
    "outline", ["", "1. Alone", "1. Same\n2. same", "1. A\n3. B", "1. A\n2. | easy", "Sure! Here goes."]
)
def test_an_unusable_outline_gives_no_nodes(outline):
    assert parse(outline) == []


@given(st.lists(st.text("ab |,123\n.", max_size=12), max_size=10))
def test_whatever_the_model_writes_is_a_dag_or_nothing(lines):
    nodes = parse("\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1)))
    assert len(to_dag(nodes)) == len(nodes) != 1


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([Node("a"), Node("a")], "Two nodes have the id 'a'"),
        ([Node("a", needs=("x",))], "'a' needs 'x'"),
        ([Node("a", needs=("b",)), Node("b", needs=("a",))], "cycle: 'a' -> 'b' -> 'a'"),
    ],
)
def test_a_bad_graph_names_the_node(nodes, message):
    with pytest.raises(InvalidGraph, match=message):
        to_dag(nodes)
