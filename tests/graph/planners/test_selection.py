import asyncio

import pytest

from scripted import Echo
from skelter.core.types import InvalidRequest, JsonRule, Request, Tools
from skelter.graph.execution import Execution
from skelter.graph.planners.base import GivenNode, PlanOptions
from skelter.graph.planners.caller_graph import CallerGraphPlanner
from skelter.graph.planners.direct import DirectPlanner
from skelter.graph.planners.outline.planner import OutlinePlanner
from skelter.graph.planners.selection import choose_planner
from support import OPEN_QUESTION, changed, chat

OPEN = Request(chat(OPEN_QUESTION))
FOR_THE_WHOLE_TEXT = {
    "tools": {"tools": Tools([], [])},
    "response_format": {"schema": JsonRule("")},
    "logprobs": {"logprobs": 0},
    "logit_bias": {"logit_bias": {1: 1}},
    "ignore_eos": {"ignore_eos": True},
}


def chosen(request, options):
    return asyncio.run(choose_planner(request, options, Execution(Echo(str), 1, lambda: 0)))


@pytest.mark.parametrize(
    ("change", "options", "planner"),
    [
        ({}, {}, DirectPlanner),
        ({}, {"quality": 0.5}, DirectPlanner),
        ({}, {"quality": 0.5, "mode": "large"}, DirectPlanner),
        ({}, {"quality": 0.5, "choices": 2}, DirectPlanner),
        ({"presence_penalty": 1}, {"quality": 0.5}, DirectPlanner),
        ({"presence_penalty": 1}, {"mode": "graph", "choices": 2}, OutlinePlanner),
        ({"thinking": True}, {"mode": "graph"}, DirectPlanner),
        ({"prompt": "Once"}, {"mode": "graph"}, DirectPlanner),
        ({"thinking": True}, {"mode": "small", "nodes": [GivenNode("a", "x")]}, CallerGraphPlanner),
    ],
)
def test_a_request_gets_its_planner(change, options, planner):
    assert type(chosen(changed(OPEN, **change), PlanOptions(**options))) is planner


@pytest.mark.parametrize("field", FOR_THE_WHOLE_TEXT)
def test_a_field_that_headings_would_break_gets_the_large_models_direct_answer_and_no_graph(field):
    request, options = changed(OPEN, **FOR_THE_WHOLE_TEXT[field]), PlanOptions("graph", quality=0)
    assert chosen(request, options).reason == f"the request has {field}"
    with pytest.raises(InvalidRequest, match=f"cannot be used with {field}"):
        chosen(request, PlanOptions(nodes=[GivenNode("a", "x")]))
