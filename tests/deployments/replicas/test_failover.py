"""The decision as a table, and then the fleet that carries it out, with replicas that do as they are told."""

import asyncio

import pytest

from skelter.core.types import Counts, Delta, InvalidRequest
from skelter.deployments.replicas.failover import Action, FailoverState, ReplicaLost, next_action
from skelter.deployments.replicas.fleet import Fleet, identify_chat
from skelter.graph.planners.base import PlanOptions
from support import chat, make_request

LOST, ERROR, REFUSED = ReplicaLost(), FloatingPointError(), InvalidRequest("too long")
ALLOWED, STANDING_IN = {"stand_in_allowed": True}, {"stand_in_allowed": True, "standing_in": True}


@pytest.mark.parametrize(
    ("failure", "state", "model_down", "action"),
    [
        (LOST, {}, False, Action.RESUME),
        (LOST, {}, True, Action.RESUME),
        (LOST, {"has_output": True, "losses": 2}, True, Action.RESUME),
        (LOST, {"losses": 3}, False, Action.FAIL),
        (LOST, {"optional": True}, False, Action.FAIL),
        (ERROR, {}, False, Action.FAIL),
        (REFUSED, {}, False, Action.FAIL),
        (LOST, ALLOWED, True, Action.STAND_IN),
        (LOST, ALLOWED, False, Action.RESUME),
        (LOST, {**ALLOWED, "has_output": True}, True, Action.RESUME),
        (ERROR, ALLOWED, True, Action.FAIL),
        (REFUSED, ALLOWED, True, Action.FAIL),
        (LOST, STANDING_IN, True, Action.RETURN_TO_LARGE),
        (ERROR, STANDING_IN, False, Action.RETURN_TO_LARGE),
        (REFUSED, STANDING_IN, False, Action.RETURN_TO_LARGE),
        (LOST, {**STANDING_IN, "has_output": True}, True, Action.RESUME),
        (ERROR, {**STANDING_IN, "has_output": True}, False, Action.FAIL),
    ],
)
def test_the_next_action(failure, state, model_down, action):
    assert next_action(failure, FailoverState(**state), model_down) == action


@pytest.mark.parametrize(
    ("state", "waits"),
    [({}, True), ({"optional": True}, False), (ALLOWED, False), ({**ALLOWED, "has_output": True}, True)],
)
def test_only_a_request_with_nowhere_else_to_go_waits_for_a_replica(state, waits):
    assert FailoverState(**state).waits == waits


class Replicas:
    """Each attempt follows the next script. A string is one token, and an exception is raised."""

    def __init__(self, *scripts):
        self.scripts, self.requests, self.down = list(scripts), [], False

    async def choose(self, *_):
        return "only"

    async def until_up(self):
        self.down = False

    async def generate(self, request, *_):
        self.requests.append(request)
        for steps, item in enumerate(self.scripts.pop(0), 1):
            if isinstance(item, Exception):
                self.down = item is LOST
                raise item
            yield Delta(item, Counts(steps=steps), tokens=(ord(item),))


def generate(large, small=None, options=None, on_counts=lambda model, counts: None, **fields):
    async def read():
        return [delta async for delta in fleet.generate("large", request)]

    request, pools = make_request(**{"prompt": chat("Hi"), **fields}), {"large": large, "small": small or Replicas("s")}
    fleet = Fleet(pools, identify_chat(request), PlanOptions(**options or {}), on_counts)
    deltas = asyncio.run(read())
    return "".join(delta.text for delta in deltas), deltas[-1]


@pytest.mark.parametrize(
    ("options", "fields", "text"),
    [
        ({}, {}, "l"),
        ({"quality": 1}, {}, "l"),
        ({"quality": 0.97}, {}, "s"),
        ({"quality": 0.97}, {"prompt": "Once"}, "s"),
        ({"quality": 0, "mode": "large"}, {}, "l"),
        ({"quality": 0}, {"logit_bias": {1: 1}}, "l"),
        ({"quality": 0}, {"prompt": [1, 2]}, "l"),
    ],
)
def test_the_small_model_stands_in_only_if_quality_is_lowered_and_no_token_id_is_given(options, fields, text):
    written, last = generate(Replicas([LOST], "l"), options=options, **fields)
    assert (written, last.stand_in) == (text, text == "s")


@pytest.mark.parametrize("quality", [None, 0])
def test_an_exception_in_the_large_engine_is_always_an_error(quality):
    with pytest.raises(FloatingPointError):
        generate(Replicas([ERROR], "l"), options={"quality": quality})


def test_a_text_that_has_begun_is_resumed_on_its_own_model_with_its_tokens_and_its_counts():
    text, last = generate(large := Replicas(["a", "b", LOST], ["c", LOST], "d"), options={"quality": 0})
    assert (text, last.counts.steps) == ("abcd", 4)
    assert [bytes(request.resumed_tokens) for request in large.requests] == [b"", b"ab", b"abc"]


def test_a_stand_in_that_fails_is_not_tried_again():
    text, last = generate(Replicas([LOST], [LOST], "l"), Replicas([REFUSED], "s"), {"quality": 0})
    assert (text, last.stand_in) == ("l", False)


def test_a_request_that_keeps_losing_replicas_fails_with_the_fourth():
    assert generate(Replicas(*[[LOST]] * 3, "l"))[0] == "l"
    with pytest.raises(ReplicaLost):
        generate(Replicas(*[[LOST]] * 4, "l"))


def test_the_work_of_a_request_that_fails_is_counted():
    counted = []
    with pytest.raises(FloatingPointError):
        generate(Replicas(["a", "b", ERROR]), on_counts=lambda model, counts: counted.append((model, counts.steps)))
    assert counted == [("large", 2)]
