import asyncio
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import skelter.bench
from scripted import Echo, begin, finish
from skelter.core.types import Request
from skelter.graph.planners.base import PlanOptions
from skelter.graph.planners.lists import gate
from skelter.graph.planners.lists.parsing import find_list
from skelter.measure.workload import read_workload
from skelter.routing.certificate import Calibration, Certificate
from skelter.routing.load import Load
from support import chat

ASK = "Classify each of these."
LABELS = {"list": 1.0, "label": 1.0, "solve": 0.0}
AUTO = PlanOptions(calibration=Calibration({"label": True, "solve": False}))
MARKS = ["{}.", "{})", "({})", "Q{}:", "Q{}", "Review {}:", "[{}]", "{}\u3001", "-", "*", "\u2022", ""]


def listed(count, mark="{}."):
    return "\n".join([ASK, *(f"{mark.format(number)} thing{number}" for number in range(1, count + 1))])


def shouting(**options):
    return Echo(lambda text: f" {text.split()[-1].upper()} it is\n", **{"scores": LABELS, **options})


@given(
    st.lists(st.from_regex(r"[B-Zé漢][a-z]{1,6}, [a-z]{1,3}\.", fullmatch=True), min_size=3, max_size=12),
    st.sampled_from(MARKS),
    st.sampled_from(["\n", "\n\n"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_items_are_found_with_any_marks_and_line_ends(items, mark, separator, line_end, instruction_first):
    items = [item.replace("ach,", "a,") + "0" for item in items]
    body = separator.join(f"{mark.format(number)} {item}".strip() for number, item in enumerate(items, 1))
    text = f"{ASK}\n\n{body}" if instruction_first else f"{body}\n\n{ASK}"
    found = find_list("\ufeff" + text.replace("\n", line_end) + line_end)
    assert [item.text for item in found.items] == items
    assert found.with_items(found.items) == text


def test_a_questions_options_stay_with_it():
    found = find_list("Answer:\n" + "\n".join(f"{number}. Why?\nA) x\nB) y" for number in (1, 2, 3)))
    assert [item.text for item in found.items] == ["Why?\nA) x\nB) y"] * 3


@pytest.mark.parametrize(
    "text",
    [
        "Label these:\n1. a\n2. b",
        "Label these:\n1. a\n2. b\n4. c",
        "Rules:\n- a\n- b\n- c\n\nItems:\n1. a\n2. b\n3. c",
        "Fruit:\n- a\n- b\nTools:\n- c\n- d",
        "Fix these:\n```\n1. a\n2. b\n3. c\n```",
        "Label these.\n\nI love these\nBad\nGood",  # the first line could be an instruction or an item
        "One line.\nAnother line.\nA third line.\nA fourth.",
    ],
)
def test_what_could_be_read_in_two_ways_is_no_list(text):
    assert find_list(text) is None


def test_the_rules_alone_stop_most_lists_whose_items_bear_on_each_other():
    def passes(text):
        found = find_list(text)
        return bool(found and not (gate.rule_out(Request(chat(text)), found) or gate.doubt(found, {})))

    related = read_workload(Path(skelter.bench.__file__).parent / "examples/lists.jsonl")
    shares = [[passes(each.turns[0]) for each in related if each.splittable == label] for label in (False, True)]
    assert sum(shares[0]) < 0.15 * len(shares[0])
    assert sum(shares[1]) > 0.5 * len(shares[1])


@pytest.mark.parametrize("mark", ["{})", "Q{}:", "-", ""])
def test_the_answer_has_every_item_once_in_order_with_the_users_marks(mark):
    made = finish(begin(models := shouting(), text := listed(4, mark).replace("\n ", "\n"), AUTO))
    assert made.text == "\n".join(f"{mark.format(number)} THING{number} it is".strip() for number in range(1, 5))
    assert (made.usage.prompt, made.usage.completion) == (len(text.split()), len(made.text.split()))
    assert [request.messages for request in models.requests] == [chat(f"{ASK}\n\nthing{n}") for n in range(1, 5)]


@given(st.integers(1, 22))
def test_max_tokens_holds_for_the_whole_and_a_cut_gives_length(limit):
    whole, made = (finish(begin(shouting(), listed(5), AUTO, max_tokens=each)) for each in (None, limit))
    assert whole.text.startswith(made.text)
    assert limit - 1 <= made.usage.completion == len(made.text.split()) <= limit or made.text == whole.text
    assert made.cut_off == (made.text != whole.text)


def test_a_stop_string_may_span_items_and_each_item_has_a_seed_of_its_own():
    made = finish(begin(models := shouting(), listed(4), AUTO, stop=("is\n3.",), seed=1))
    assert (made.text, made.cut_off) == ("1. THING1 it is\n2. THING2 it ", False)
    assert len({request.sampling.seed for request in models.requests}) == 4


def test_an_item_with_no_answer_keeps_its_mark_and_gives_length():
    made = finish(begin(Echo(lambda text: "" if text.endswith("2") else "x", scores=LABELS), listed(3), AUTO))
    assert (made.text, made.cut_off) == ("1. x\n2.\n3. x", True)


@pytest.mark.parametrize(
    ("messages", "scores", "options", "reason"),
    [
        (listed(3), LABELS, PlanOptions(), "`skelter calibrate` would enable lists"),
        (listed(3), {"list": 1.0, "solve": 1.0}, AUTO, "'solve' has not been measured to be as good"),
        (listed(3), {"list": 0.3}, PlanOptions("graph"), "may bear on each other"),
        (listed(3) + "\n\nThen rank them.", LABELS, AUTO, "relates the items"),
        ([{"role": "system", "content": "Reply in JSON."}, *chat(listed(3))], LABELS, AUTO, "a form"),
        ("Answer:\n1. Who wrote Emma?\n2. When was she born?\n3. Why?", {}, PlanOptions("graph"), "refer to another"),
        ("The capital is\nA. Rome\nB. Oslo\nC. Bern", LABELS, AUTO, "options of one question"),
        ("It rained.\n\nAl left.\n\nBo came.\n\nFrom the text above: Who left?", LABELS, AUTO, "sources for one"),
        ("[1] It rained.\n[2] Al left.\n[3] Bo came.\n\nDid Al leave?", LABELS, AUTO, "sources for one"),
        (listed(2001), LABELS, AUTO, "limit of 2000 items"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_in_doubt_the_answer_is_direct_and_says_why(messages, scores, options, reason):
    trace = finish(begin(shouting(scores=scores), messages, options)).trace
    assert (trace["route"], len(trace["nodes"])) == ("direct", 1)
    assert reason in trace["reason"]


def test_graph_splits_a_list_for_a_model_that_was_never_calibrated():
    assert finish(begin(shouting(scores={}), listed(3))).trace["route"] == "graph"


@pytest.mark.parametrize(("limit", "at_once"), [(100, 16), (5, 5), (0, 1)])
def test_a_long_list_runs_a_window_at_a_time_within_the_servers_room(limit, at_once):
    answer = begin(models := shouting(), listed(500), AUTO, spare=lambda: limit - answer.sequences)
    counted = []
    answer.watch(lambda: counted.append(answer.sequences))
    assert finish(answer).text.splitlines() == [f"{number}. THING{number} it is" for number in range(1, 501)]
    assert models.most_running <= max(counted) == at_once


def test_a_long_lists_live_trace_shows_each_end_once_and_stays_small():
    answer, traces = begin(shouting(), listed(100), AUTO), []
    answer.watch(lambda: traces.append(answer.trace(final=False)))
    finish(answer)
    assert sorted(int(node["id"]) for trace in traces for node in trace["nodes"] if "text" in node) == [*range(1, 101)]
    assert max(len(trace["nodes"]) for trace in traces) <= 17
    assert {trace["total_nodes"] for trace in traces} == {100}


def test_a_plan_has_a_node_an_item_and_answers_none():
    asyncio.run((answer := begin(models := shouting(), listed(70), AUTO)).plan())
    assert (len(answer.trace()["nodes"]), models.requests) == (70, [])


@pytest.mark.parametrize(
    ("options", "fields", "text"),
    [
        ({}, {}, "1. small\n2. large\n3. large"),
        ({"quality": 0.9}, {}, "1. small\n2. small\n3. large"),
        ({"quality": 0.999}, {}, "1. large\n2. large\n3. large"),
        ({}, {"temperature": 1}, "1. large\n2. large\n3. large"),
        ({"calibration": AUTO.calibration, "quality": 0}, {}, "1. large\n2. large\n3. large"),
    ],
)
def test_the_small_model_answers_only_what_a_certificate_covers(options, fields, text):
    def small(content):
        if content.endswith("3"):
            raise OSError("gone")
        return "small", 0.1 if content.endswith("1") else 0.4

    certified = replace(AUTO.calibration, certificates={"label": Certificate(200, (0.2, 0.3), (0.1, 0.1, 0.4))})
    models = Echo(lambda content: "large", small, LABELS)
    assert finish(begin(models, listed(3), PlanOptions(**{"calibration": certified, **options}), **fields)).text == text


def test_items_spread_over_replicas_though_only_one_has_seen_the_chat():
    class Two(Echo):
        async def loads(self):
            return [Load("large", 0.05, 0.01, 12, backlog=n, missing=n, replica=str(n)) for n in (0, 2000)]

        def generate(self, model, request, replica="", choice="default"):
            replicas.append(replica)
            return super().generate(model, request)

    replicas = []
    finish(begin(Two(str, scores=LABELS), listed(8), AUTO))
    assert replicas.count("0") == replicas.count("2000") == 4
