import asyncio
import itertools
from contextlib import aclosing

import pytest

from skelter.graph.answer import Answer
from skelter.graph.dag import Node
from skelter.graph.models import Progress, Refused
from skelter.graph.route import choose_route
from support import chat

OUTLINE = " Slow | hard\n2. Quick | easy\n3. Both | hard | needs 1, 2"


class Scripted:
    """Writes a word at a time. What it writes depends on the job's opening or, without one, on its last word."""

    def __init__(self, script, small=True):
        self.script, self.small, self.jobs, self.running = script, small, {}, 0

    def has(self, model):
        return self.small or model == "large"

    async def count(self, texts):
        return [len(text.split()) for text in texts]

    async def write(self, model, job):
        key = job.opening or job.messages[-1]["content"].split()[-1]
        self.jobs[key] = job
        self.running += 1
        try:
            words = self.script[key] if job.stop != ("\n2.",) else self.script["again"]
            for count, word in enumerate(words, 1):
                await asyncio.sleep(0)
                if isinstance(word, Exception):
                    raise word
                yield Progress(word, tokens=count)
        finally:
            self.running -= 1


def planned(small=True, **changes):
    script = {"1.": [OUTLINE], "1. **Slow**:": [" s"] * 9, "2. **Quick**:": [" q"], "3. **Both**:": [" b"]}
    return Scripted(script | changes, small)


async def start(models, mode="graph", nodes=(), max_tokens=None):
    route = await choose_route(mode, chat("Why?"), nodes, max_tokens, (), models)
    return Answer(route, chat("Why?"), models, itertools.count().__next__)


def answer(models, **options):
    async def read():
        made = await start(models, **options)
        return "".join([piece async for piece in made.stream()]), made.trace()

    return asyncio.run(read())


def test_independent_nodes_overlap_and_the_text_is_still_in_reading_order():
    text, trace = answer(planned())
    slow, quick, both = trace["nodes"]
    assert text == f"1. **Slow**:{' s' * 9}\n\n2. **Quick**: q\n\n3. **Both**: b"
    assert slow["start"] < quick["end"] < slow["end"] < both["start"]
    assert [node["model"] for node in trace["nodes"]] == ["large", "small", "large"]


def test_a_node_gets_the_text_of_all_that_it_needs_and_no_other():
    answer(models := planned())
    assert f"1. **Slow**:{' s' * 9}\n\n2. **Quick**: q" in models.jobs["3. **Both**:"].messages[-1]["content"]
    assert " s s" not in models.jobs["2. **Quick**:"].messages[-1]["content"]


def test_without_a_small_model_the_large_one_writes_it_all():
    assert {node["model"] for node in answer(planned(small=False))[1]["nodes"]} == {"large"}


@pytest.mark.parametrize("plan", [" No idea.", Refused("too long"), " Rising sea levels\n2. Saving reefs"])
def test_an_unusable_plan_falls_back_to_a_direct_answer(plan):
    text, trace = answer(Scripted({"1.": [plan], "Why?": ["Because."]}))
    assert (text, trace["route"], trace["reason"]) == ("Because.", "direct", "the plan was unusable")


def test_a_point_that_comes_back_empty_is_written_again():
    assert answer(planned(**{"1. **Slow**:": [""], "again": ["\n\nlate"]}))[0].startswith("1. **Slow**:\n\nlate")


def test_headings_and_points_share_max_tokens():
    answer(models := planned(), max_tokens=100)
    assert models.jobs["1. **Slow**:"].max_tokens == (100 - 6) // 3
    assert answer(planned(**{"Why?": ["So."]}), max_tokens=60)[1]["route"] == "direct"


def test_a_callers_graph_answers_with_its_last_nodes_and_traces_them_all():
    nodes = [Node("merge", needs=("a",), task="merge"), Node("a", task="first")]
    text, trace = answer(Scripted({"first": ["one"], "merge": ["two"]}), mode="auto", nodes=nodes)
    assert (text, [node["text"] for node in trace["nodes"]]) == ("two", ["two", "one"])


def test_a_later_nodes_failure_ends_the_answer_at_once():
    models = planned(**{"1. **Slow**:": itertools.repeat(" s"), "2. **Quick**:": [OSError("gone")]})
    with pytest.raises(OSError, match="gone"):
        answer(models)


def test_closing_the_stream_stops_every_node():
    async def scenario():
        models = planned(**{"1. **Slow**:": itertools.repeat(" s"), "2. **Quick**:": itertools.repeat(" q")})
        async with aclosing((await start(models)).stream()) as stream:
            await anext(stream)
            assert models.running == 2
        await asyncio.sleep(0.01)
        assert models.running == 0

    asyncio.run(scenario())
