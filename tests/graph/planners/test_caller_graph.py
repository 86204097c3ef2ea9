import pytest

from scripted import Echo, begin, finish
from skelter.core.types import InvalidRequest
from skelter.graph.planners.base import GivenNode, PlanOptions
from skelter.graph.planners.placeholders import items_of


def parrot(**options):
    return Echo(lambda text: text.removeprefix("Go.\n\n"), **options)


def run(*nodes, models=None, mode="auto", **fields):
    return finish(begin(models or parrot(), "Go.", PlanOptions(mode, nodes=nodes), **fields))


def each(id, prompt, source):
    return GivenNode(id, prompt, (source,), map=source)


def test_a_placeholder_takes_a_needed_text_once_and_other_braces_stay():
    nodes = GivenNode("a", "one {{b}}"), GivenNode("b", "two"), GivenNode("c", "<{{ a }}> {{x}}", ("a", "b"))
    assert run(*nodes).text == "Already written:\n\ntwo\n\n<one {{b}}> {{x}}"


def test_a_node_has_its_own_model_limit_sampling_and_stops():
    models = parrot(small=lambda text: ("small one here", 0.0))
    own = GivenNode("a", "x", model="small", max_tokens=2, sampling={"top_k": 3}, stop=("!",))
    made = run(own, GivenNode("b", "a b c d e f g h"), models=models, mode="large", max_tokens=9, top_k=7, top_p=0.5)
    assert (made.text, made.usage.completion, made.cut_off) == ("small one\n\na b c d e f g", 9, True)
    settings = {(each.sampling.top_k, each.sampling.top_p, each.stop) for each in models.requests}
    assert settings == {(3, 0.5, ("!",)), (7, 0.5, ())}


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ('["a", {"b": 1}]', ["a", '{"b":1}']),
        ('{"n": 2, "names": ["a", "b"]}', ["a", "b"]),
        ("Here:\n1. a\n2. b\n\nEnjoy!", ["a", "b"]),
        ("a\n\nb\n", ["a", "b"]),
        ("[]", []),
    ],
)
def test_items_come_from_json_from_marks_or_from_lines(text, items):
    assert items_of(text) == items


def test_a_map_grows_the_graph_and_may_feed_another_map_or_a_join():
    nodes = GivenNode("a", "- x\n- y"), each("b", "<{{item}}>\n!", "a"), each("c", "also", "b")
    made = run(*nodes, GivenNode("d", "all: {{b}}", ("b",)), seed=1, models=(models := parrot()))
    assert made.text == "also\n\n<x>\n!\n\nalso\n\n<y>\n!\n\nall: <x>\n!\n\n<y>\n!"
    traced = {node["id"]: node for node in made.trace["nodes"]}
    assert (traced["b"]["needs"], traced["b[2]"]["text"]) == (["a", "b[1]", "b[2]"], "<y>\n!")
    assert len({request.sampling.seed for request in models.requests}) == len(models.requests) == 6


def test_a_map_in_the_answer_keeps_to_max_tokens_and_one_over_nothing_is_empty():
    made = run(GivenNode("a", "x\ny\nz"), each("b", "so {{item}}", "a"), max_tokens=3)
    assert (made.text, made.usage.completion, made.cut_off) == ("so x\n\nso", 3, True)
    assert run(GivenNode("a", "[]"), each("b", "so", "a")).text == ""


@pytest.mark.parametrize(
    ("second", "cause"),
    [(each("b", "x", "a"), "2000 items"), (GivenNode("b", "{{a}}" * 999, ("a",)), "grows")],
)
def test_a_graph_cannot_grow_without_limit(second, cause):
    with pytest.raises(InvalidRequest, match=f"'b'.*{cause}"):
        run(GivenNode("a", "x\n" * 2001), second)


def test_a_nodes_text_is_in_the_live_trace_from_its_end():
    answer, seen = begin(parrot(), "Go.", PlanOptions(nodes=[GivenNode("a", "x y"), GivenNode("b", "z", ("a",))])), []
    answer.watch(lambda: seen.append([node.get("text") for node in answer.trace(final=False)["nodes"]]))
    finish(answer)
    assert seen[0] == [None, None]
    assert ["x y", None] in seen
