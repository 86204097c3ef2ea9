import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from llguidance import LLMatcher, LLTokenizer

from skelter.core.types import Line, Request
from skelter.graph.dag import to_dag
from skelter.graph.planners.outline.grammars import lead, point
from skelter.graph.planners.outline.skeleton import Skeleton, ask_for_headings, builds_on_points
from support import OPEN_QUESTION, chat


def outlined(titles, verdict=False, builds=None):
    skeleton, started = Skeleton(Request(chat("Why?")), 768, verdict), []
    for title in titles:
        probe_scores = {} if builds is None else {"builds": float(title in builds)}
        started += skeleton.add(Line(f"{title}**\n", 0.0, probe_scores))
    return [skeleton.lead, *started, *skeleton.closing()]


def test_the_probe_says_which_points_wait_for_the_others():
    nodes = outlined(["Soil", "Light", "Compare Prices", "Fazit"], verdict=True, builds={"Fazit"})
    assert [node.needs for node in nodes] == [(), ("lead",), ("lead",), ("lead",), ("lead", "1", "2", "3")]


def test_without_a_probe_the_words_of_a_title_do():
    assert [builds_on_points(node) for node in outlined(["Soil", "Light", "Water", "Conclusion"])] == [False] * 4 + [
        True
    ]


def test_a_request_for_a_verdict_gets_one_that_needs_every_point():
    assert outlined(["Cost", "Comfort"], verdict=True)[-1].needs == ("lead", "1", "2")


def test_titles_that_repeat_or_run_on_are_passed_over():
    titles = ["Monetary Policy Tools", "Cost", "cost", "Monetary Policy Tools (Continued)", "x" * 100, "Cost of Debt:"]
    assert [node.title for node in outlined(titles)[1:]] == ["Monetary Policy Tools", "Cost", "Cost of Debt"]


def test_titles_that_differ_only_in_their_marks_are_distinct():
    titles = ["C", "C++", "C#", "कला", "केला"]
    assert [node.title for node in outlined(titles)[1:]] == titles


@pytest.mark.parametrize(
    ("grammar", "text", "allowed"),
    [
        *((point(200), f" {start} is much.", True) for start in ("100", "$5", "€5", "-40", "`ls`", "“So”", "यह")),
        *((lead(200), f"{start} is much.", start[0] != "#") for start in ("1969", "€5", "# 1")),
        *((lead(200, figures=False), f"{start} is much.", start == "It") for start in ("1969", "It")),
        (point(10), " यह बहुत अच्छा वाक्य है।", True),
        (point(10), " यह बहुत अच्छा वाक्य है। और", False),
    ],
)
def test_a_paragraph_may_begin_with_a_figure_and_winds_down_in_any_script(grammar, text, allowed):
    matcher = LLMatcher(LLTokenizer("byte"), grammar, log_level=0)
    assert (matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()) == allowed


@given(st.lists(st.text("ab *:.1\n", max_size=6), max_size=8), st.booleans())
def test_whatever_the_model_writes_is_a_dag(titles, verdict):
    nodes = outlined(titles, verdict, builds=titles[1::2])
    assert len(to_dag(nodes)) == len(nodes) != 2


def test_only_a_question_in_english_gets_english_instructions():
    assert ask_for_headings(chat(OPEN_QUESTION)) != chat(OPEN_QUESTION)
    assert ask_for_headings(chat("¿Cómo puedo dormir mejor?")) == chat("¿Cómo puedo dormir mejor?")


@pytest.mark.parametrize("question", [OPEN_QUESTION, "Hi", "Reply with an empty line.", "如何提高英语口语"])
def test_a_real_models_plan_and_points_are_well_formed_whatever_is_asked(engine, question):
    skeleton = Skeleton(Request(chat(question)), 300, False)
    (lines,) = generate_lines(engine, [skeleton.headings_request()])
    assert (
        3 <= len(re.findall(r"\*\*[^*\n]+\*\*", "**" + "".join(line.text for line in lines))) <= skeleton.max_points + 1
    )
    skeleton.add(lines[0])
    requests = [node.request_after([]) for node in (skeleton.lead, skeleton.points[0])]
    lead, point = ("".join(line.text for line in each) for each in generate_lines(engine, requests))
    assert re.fullmatch(r"\S.+", lead)
    assert re.fullmatch(r"(?s)\s+\S.*[^:]", point.rstrip())
    assert "\n\n" not in point


def generate_lines(engine, requests):
    lines = {engine.prepare(replace(request, by_line=True)): [] for request in requests}
    for sequence, delta in engine.run(list(lines)):
        lines[sequence] += delta.lines
    return list(lines.values())
