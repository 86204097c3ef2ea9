"""Each replica is killed in mid-request."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from skelter.bench.soak import kill, soak
from support import OPEN_QUESTION, chat, wait_for

STORY = {"messages": chat("Tell a long story."), "temperature": 1, "seed": 1, "max_tokens": 150, "logprobs": True}


@pytest.fixture(autouse=True)
def _recovered(http):
    yield
    wait_for(lambda: (health := http.get("/health")).is_success and not health.json()["large"]["pages"], 180)


def told(client, model, victim=None):
    pieces = []
    for chunk in client.chat.completions.create(model=model, **STORY, stream=True, extra_body={"ignore_eos": True}):
        if victim and not pieces:
            kill(victim)
        pieces.append(chunk.choices[0])
    tokens = [entry.token for piece in pieces for entry in piece.logprobs.content]
    return "".join(piece.delta.content or "" for piece in pieces), tokens, pieces[-1].finish_reason


def test_without_the_large_model_its_stream_resumes_its_requests_wait_and_the_small_one_answers_the_rest(client, http):
    def writers(model, **options):
        reply = client.chat.completions.create(model=model, messages=chat(OPEN_QUESTION), max_tokens=120, **options)
        return reply.skelter["route"], (reply.skelter["nodes"][0]["model"], reply.skelter["nodes"][0]["reason"])

    expected, stand_in = told(client, "large"), ("small", "the large model failed")
    with ThreadPoolExecutor(5) as pool:
        resumed = pool.submit(told, client, "large", victim="large")
        wait_for(lambda: http.get("/health").status_code == 503)
        auto, graph, large = (pool.submit(writers, model) for model in ("auto", "graph", "large"))
        insistent = pool.submit(writers, "auto", extra_body={"skelter": {"quality": 1}})
    assert resumed.result() == expected
    assert (auto.result(), graph.result()) == (("direct", stand_in), ("graph", stand_in))
    assert large.result()[1][0] == insistent.result()[1][0] == "large"


def test_without_the_coordinator_a_stream_breaks_off_with_an_error(client):
    with pytest.raises(openai.APIError):
        told(client, "large", victim="coordinator")


def test_a_short_soak_ends_with_no_fault(server):
    result = asyncio.run(soak(server.root, server.key, requests=160, clients=16, kills=2))
    assert result.faults == []
    assert result.outcomes["answered"] > 100
