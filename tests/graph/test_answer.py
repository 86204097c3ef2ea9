import asyncio
import itertools
from contextlib import aclosing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripted import finish, word_ends
from skelter.core.events import Text, Thinking
from skelter.core.types import Counts, Delta, InvalidRequest, Line, Provenance
from skelter.graph.answer import Answer
from skelter.graph.planners.base import GivenNode, PlanOptions
from skelter.graph.planners.outline import grammars
from skelter.routing.load import Load
from support import chat, make_request

SCRIPT = {
    "direct": ["Because."],
    "lead": ["Three", " things:"],
    "plan": ["Slow**\n", "2. **Quick**\n", *[""] * 30, "3. **Summary**\n"],
    "Slow": [" Slow."] * 40,
    "Quick": [" Quick."],
    "Summary": [" Both."],
}
WHOLE = f"Three things:\n\n1. **Slow**:{' Slow.' * 40}\n\n2. **Quick**: Quick.\n\n3. **Summary**: Both."


class Scripted:
    """Writes a word at a time. A token is a word."""

    def __init__(self, small=None, **changes):
        self.scripts = {"large": SCRIPT | changes, "small": small}
        self.requests, self.running = {}, 0

    async def loads(self):
        return [Load("large", 0.05, 0.004, 20), Load("small", 0.01, 0.001, 20)][: 1 + bool(self.scripts["small"])]

    async def token_ends(self, texts):
        return list(map(word_ends, texts))

    @staticmethod
    def name(request):
        if prefix := request.assistant_prefix:
            return (
                "plan" if prefix == grammars.HEADINGS_PREFIX else prefix.split("**")[-2] if "**" in prefix else "rest"
            )
        last = request.messages[-1]["content"].split()[-1]
        return "lead" if request.grammar else "direct" if last == "Why?" else last

    async def generate(self, model, request, replica="", choice="default"):
        counts = Counts(prompt=10, context_left=5000)
        if request.probe_only:
            yield Delta("", counts, "probed")
            return
        self.requests[self.name(request)] = request
        self.running += 1
        try:
            for count, word in enumerate(self.scripts[model][self.name(request)], 1):
                await asyncio.sleep(0.0002)
                if isinstance(word, Exception):
                    raise word
                lines = (Line(word, 0.5, {}),)
                yield Delta(word, replace(counts, tokens=count), lines=lines)
        finally:
            self.running -= 1


def start(models, quality=None, question="", mode="graph", nodes=(), **options):
    request = make_request(chat(f"{question} Why?".strip()), **options)
    return Answer(request, PlanOptions(mode, quality, nodes), models, lambda: 100)


def answer(models, **options):
    result = finish(start(models, **options))
    return result.text, result.trace


def test_points_start_before_the_plan_ends_and_the_text_is_still_in_reading_order():
    text, trace = answer(Scripted())
    lead, slow, quick, summary = trace["nodes"]
    assert text == WHOLE
    assert lead["end"] <= slow["start"] < quick["end"] < slow["end"] <= summary["start"]
    assert [node["critical"] for node in trace["nodes"]] == [True, True, False, True]


def test_a_point_goes_on_from_all_that_it_needs_and_no_other():
    answer(models := Scripted())
    assert models.requests["Summary"].assistant_prefix == WHOLE.removesuffix(" Both.")
    assert models.requests["Quick"].assistant_prefix == "Three things:\n\n2. **Quick**:"
    assert models.requests["Quick"].messages == chat("Why?")


def test_a_plan_has_the_same_nodes_and_writes_none_of_them():
    asyncio.run((made := start(models := Scripted())).plan())
    assert [node["title"] for node in made.trace()["nodes"]] == ["Lead", "Slow", "Quick", "Summary"]
    assert list(models.requests) == ["plan"]


@pytest.mark.parametrize("plan", [["Same**\n", "2. **Same**\n"], [InvalidRequest("too long")]])
def test_without_a_usable_plan_the_answer_goes_on_from_its_lead(plan):
    text, trace = answer(Scripted(plan=plan, rest=[" none."]))
    assert (text, trace["route"]) == ("Three things: none.", "direct")


def test_a_model_that_cannot_follow_a_grammar_answers_directly():
    refusal = [InvalidRequest("no grammars")]
    text, trace = answer(Scripted(lead=refusal, plan=refusal), mode="graph")
    assert (text, trace["route"]) == ("Because.", "direct")
    assert "no grammars" in trace["reason"]


@pytest.mark.parametrize("slow", [[" "], [InvalidRequest("too long")]])
def test_a_point_that_could_not_be_written_cuts_the_answer_off_and_the_rest_are_renumbered(slow):
    text = (made := finish(start(Scripted(Slow=slow)))).text
    assert (text, made.cut_off) == ("Three things:\n\n1. **Quick**: Quick.\n\n2. **Summary**: Both.", True)


def test_a_point_that_repeats_another_is_kept():
    text = (made := finish(start(Scripted(Slow=[" Quick."])))).text
    assert (text.count(" Quick."), made.cut_off) == (2, False)


def test_a_point_that_its_own_limit_has_cut_off_cuts_the_answer_off():
    class Limited(Scripted):
        async def generate(self, model, request, replica="", choice="default"):
            async for delta in super().generate(model, request):
                yield replace(delta, finish_reason="length") if delta.text == " And" else delta

    text = (made := finish(start(Limited(Quick=[" Quick.", " And"])))).text
    assert (text, made.cut_off) == (WHOLE, True)


@pytest.mark.parametrize(("headings", "cut_off"), [(12, False), (13, True)])
def test_an_outline_with_more_headings_than_there_is_room_for_is_cut_off(headings, cut_off):
    points = {f"P{number}": [" Yes."] for number in range(headings)}
    text = (made := finish(start(Scripted(plan=[f"{title}**\n" for title in points], **points)))).text
    assert (text.count("Yes."), made.cut_off) == (12, cut_off)


@pytest.mark.parametrize(
    ("question", "text", "reason"),
    [
        ("Slow or quick?", WHOLE, "asked for a graph"),
        ("Pros and cons?", WHOLE, "asked for a graph"),
        ("Slow, quick or three?", "Because.", "left out a subject"),
        (", ".join(f"fruit{number}" for number in range(13)), "Because.", "more subjects than the 12"),
    ],
)
def test_a_split_answers_points_cover_every_subject_that_is_named_or_none_of_it_is_sent(question, text, reason):
    made = finish(start(Scripted(), question=question))
    written, trace = made.text, made.trace
    assert (written, made.usage.completion, trace["route"]) == (
        text,
        len(text.split()),
        "graph" if text == WHOLE else "direct",
    )
    assert reason in trace["reason"]


@pytest.mark.parametrize(("first_try", "lead"), [(["1", ".", " **Slow**"], "Three"), (["1", ".", "5 things:"], "1.5")])
def test_a_lead_may_begin_with_a_figure_but_one_that_begins_the_list_is_written_again(first_try, lead):
    class Listing(Scripted):
        def name(self, request):
            return "first try" if request.grammar == grammars.lead(200) else super().name(request)

    assert answer(Listing(**{"first try": first_try}))[0] == WHOLE.replace("Three", lead)


@given(st.integers(100, 260), st.integers(1, 200), st.integers(1, 80))
def test_the_whole_answer_stays_within_max_tokens_and_ends_with_a_sentence(limit, slow, quick):
    models = Scripted(plan=SCRIPT["plan"][:2], Slow=[" Slow." * slow], Quick=[" Quick." * quick])
    text = (made := finish(start(models, mode="graph", max_tokens=limit))).text
    assert made.usage.completion == len(text.split()) <= limit
    assert text.endswith("Quick.")
    assert made.cut_off == (made.usage.completion < 6 + slow + quick)


def test_a_callers_graph_answers_with_its_last_nodes_and_traces_them_all():
    nodes = [
        GivenNode("merge", "merge", needs=("a", "b")),
        GivenNode("a", "first"),
        GivenNode("b", "second"),
    ]
    text, trace = answer(models := Scripted(first=["one"], second=["two"], merge=["three"]), nodes=nodes)
    assert (text, [node["text"] for node in trace["nodes"]]) == ("three", ["three", "one", "two"])
    assert "one\n\ntwo" in models.requests["merge"].messages[-1]["content"]
    assert models.requests["first"].priority < models.requests["merge"].priority


@pytest.mark.parametrize("failing", ["Quick", "plan"])
def test_a_failure_anywhere_ends_the_answer_at_once(failing):
    with pytest.raises(OSError, match="gone"):
        answer(Scripted(Slow=itertools.repeat(" s"), **{failing: [OSError("gone")]}))


def test_closing_the_stream_stops_every_node_and_the_planner():
    async def scenario():
        models = Scripted(lead=itertools.repeat(" s"), plan=itertools.repeat(""))
        async with aclosing(start(models).events()) as stream:
            await anext(stream)
            assert models.running == 2
        await asyncio.sleep(0.01)
        assert models.running == 0

    asyncio.run(scenario())


class Quoting(Scripted):
    """Marks a word that its turn already holds as copied from the last place where it stands."""

    async def generate(self, model, request, replica="", choice="default"):
        turn = request.assistant_prefix
        async for delta in super().generate(model, request):
            word, at = delta.text, turn.rfind(delta.text)
            marks = [
                Provenance("copied", "turn", at + n) if at >= 0 else Provenance("generated") for n in range(len(word))
            ]
            turn += word
            yield replace(delta, provenance=marks)


def test_a_copy_from_another_node_is_traced_to_its_place_in_the_answer_unless_that_node_was_left_out():
    scripts = {"lead": [" Three", " things:"], "Slow": [" "], "Quick": [" Fast", " things:", " Fast"]}
    summary = [" ", "Fast", " ", "Summary", " ", "Slow"]
    text = (made := finish(start(Quoting(**scripts, Summary=summary), live=True))).text
    assert text == " Three things:\n\n1. **Quick**: Fast things: Fast\n\n2. **Summary**: Fast Summary Slow"
    marks = made.provenance
    assert len(marks) == len(text)
    assert marks[text.index("1. **")] == Provenance("fixed")
    assert marks[text.rindex("things")] == Provenance("copied", "answer", text.index("things"))
    assert marks[text.index("Fast\n")] == Provenance("copied", "answer", text.index("Fast"))
    assert marks[text.rindex("Fast")] == Provenance("copied", "answer", text.index("Fast\n"))
    assert marks[text.rindex("Summary")] == Provenance("copied", "answer", text.index("Summary"))
    assert marks[text.index("Slow")] == Provenance("copied")


class Pondering(Scripted):
    async def generate(self, model, request, replica="", choice="default"):
        if request.thinking:
            yield Delta(reasoning=f"Hm, {self.name(request)}.", counts=Counts(reasoning=1))
        async for delta in super().generate(model, request):
            yield replace(delta, counts=replace(delta.counts, reasoning=1))


def test_a_nodes_thinking_reaches_no_other_node_and_the_reader_gets_that_of_the_answers_nodes():
    nodes = [
        GivenNode("a", "first"),
        GivenNode("b", "second", needs=("a",)),
        GivenNode("c", "third"),
    ]
    made = finish(
        start(models := Pondering(first=["one"], second=["two"], third=["three"]), nodes=nodes, thinking=True)
    )
    assert [type(event) for event in made.events] == [Thinking, Text, Thinking, Text]
    assert [event.text for event in made.events] == ["Hm, second.", "two", "\n\nHm, third.", "\n\nthree"]
    assert models.requests["second"].messages == chat("Why?\n\nAlready written:\n\none\n\nsecond")
    assert made.usage.reasoning == 2


@pytest.mark.parametrize(
    ("stop", "text"), [(".\n\n2. ", WHOLE[: WHOLE.index(".\n\n2. ")]), ("Both. More", WHOLE)], ids=["met", "begun"]
)
def test_a_stop_string_may_span_nodes_and_what_only_begins_one_is_sent_at_the_end(stop, text):
    made = finish(start(Quoting(), mode="graph", stop=(stop,), live=True))
    assert (made.text, len(made.provenance), made.usage.completion) == (text, len(text), len(text.split()))


def test_the_prompt_of_a_split_answer_counts_once_and_that_of_each_of_a_callers_nodes_counts():
    assert finish(start(Scripted())).usage.prompt == 10
    nodes = [GivenNode("a", "first"), GivenNode("b", "first")]
    assert finish(start(Scripted(first=["one"]), nodes=nodes)).usage.prompt == 20


def test_every_node_gets_the_requests_sampling_with_a_seed_of_its_own_and_the_headings_are_greedy():
    answer(models := Scripted(), temperature=0.7, top_k=5, seed=1)
    nodes = [models.requests[name].sampling for name in ("lead", "Slow", "Quick", "Summary")]
    assert {(each.temperature, each.top_k) for each in nodes} == {(0.7, 5)}
    assert len({each.seed for each in nodes}) == 4
    assert models.requests["plan"].sampling.temperature == 0


@pytest.mark.parametrize("quality", [None, 0, 1])
def test_auto_outlines_nothing_and_gives_the_small_model_no_whole_request(quality):
    models = Scripted(small=dict.fromkeys(SCRIPT, (" S.",)))
    assert answer(models, quality=quality, mode="auto")[0] == "Because."
    assert answer(models, quality=quality)[0] == WHOLE


@pytest.mark.parametrize(("quality", "text"), [(None, "large"), (0.95, "large"), (0.5, "small")])
def test_a_callers_difficulty_counts_only_under_a_lowered_quality(quality, text):
    models = Scripted(small={"first": ["small"]}, first=["large"])
    assert answer(models, quality=quality, nodes=[GivenNode("a", "first", difficulty=0.1)])[0] == text
