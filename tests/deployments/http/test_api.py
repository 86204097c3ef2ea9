"""The official client, and plain HTTP, against real replicas."""

import json
import time
from contextlib import ExitStack
from http.client import HTTPConnection

import httpx
import openai
import pytest
from transformers import AutoTokenizer

from support import COPY, LARGE, OPEN_QUESTION, SMALL, chat, wait_for

TRACE = {
    "id",
    "title",
    "needs",
    "difficulty",
    "critical",
    "model",
    "start",
    "end",
    "tokens",
    "steps",
    "drafted",
    "accepted",
}


def test_a_direct_answer(ask):
    question = "What is the capital of France?"
    text, finish, usage, trace = ask(question)
    prompt = AutoTokenizer.from_pretrained(LARGE).apply_chat_template(chat(question), add_generation_prompt=True)
    (node,) = trace["nodes"]
    assert "Paris" in text
    assert (finish, trace["route"], node["model"]) == ("stop", "direct", "large")
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(prompt.input_ids), node["tokens"])
    assert set(node) >= TRACE


def test_by_default_auto_gives_the_large_models_own_answer_to_an_open_question(ask, http):
    assert ask(OPEN_QUESTION, max_tokens=400, stop="\n3")[0] == ask(OPEN_QUESTION, "large", stop="\n3")[0]
    trace = http.post("/v1/plan", json={"messages": chat(OPEN_QUESTION)}).json()
    assert (trace["route"], "no list" in trace["reason"]) == ("direct", True)


def test_graph_outlines_an_open_question(ask):
    text, finish, usage, trace = ask(OPEN_QUESTION, "graph", max_tokens=700)
    lead, *points = trace["nodes"]
    first, *sections = text.split("\n\n")
    tokenizer = AutoTokenizer.from_pretrained(LARGE)
    assert (trace["route"], finish, first) == ("graph", "stop", lead["text"].rstrip())
    assert [section.partition(". **")[0] for section in sections] == [str(n + 1) for n in range(len(sections))]
    assert len(sections) >= 3
    assert sections[0] == f"1. **{points[0]['title']}**:{points[0]['text'].rstrip()}"
    assert lead["end"] <= points[1]["start"] < points[0]["end"]
    assert "headings" not in text
    prompt = tokenizer.apply_chat_template(chat(OPEN_QUESTION), add_generation_prompt=True)
    assert usage.prompt_tokens == len(prompt.input_ids)
    assert usage.completion_tokens == pytest.approx(len(tokenizer.encode(text)), abs=2)


def test_a_seed_decides_a_split_answer_and_max_tokens_bounds_it(ask):
    options = {"temperature": 1, "max_tokens": 150, "extra_body": {"skelter": {"quality": 1}}}
    first, again, other = (ask(OPEN_QUESTION, "graph", seed=seed, **options) for seed in (1, 1, 2))
    assert first[0] == again[0] != other[0]
    assert all(usage.completion_tokens <= 150 for _, _, usage, _ in (first, other))


def test_a_stop_string_ends_a_split_answer_as_a_whole(ask):
    text, finish, usage, trace = ask(OPEN_QUESTION, "graph", stop="\n2. **")
    assert (finish, trace["route"]) == ("stop", "graph")
    assert text.endswith(f"{trace['nodes'][1]['text'].rstrip()}\n")
    assert usage.completion_tokens == len(AutoTokenizer.from_pretrained(LARGE).encode(text))


def test_a_verdict_waits_for_the_points(http):
    body = {"model": "graph", "messages": chat("Should I get a tablet or an e-reader for my commute?")}
    *earlier, last = http.post("/v1/plan", json=body).json()["nodes"]
    assert last["needs"] == [node["id"] for node in earlier]


def test_a_saturated_large_model_is_spared_only_what_the_min_quality_allows(ask):
    nodes = [{"id": f"n{n}", "prompt": f"Count up from {n}.", "difficulty": 0.2} for n in range(40)]

    def models(quality):
        options = {"graph": {"nodes": nodes}, "quality": quality}
        _, _, usage, trace = ask("Go.", max_tokens=240, extra_body={"skelter": options})
        return {node["model"] for node in trace["nodes"]}, usage.prompt_tokens

    (mixed, prompts), (large, same) = models(0.1), models(1)
    assert (mixed, large, prompts) == ({"large", "small"}, {"large"}, same)


def test_a_node_with_two_dependencies_gets_both(ask):
    nodes = [
        {"id": "france", "prompt": "What is the capital of France?", "difficulty": 0.1},
        {"id": "japan", "prompt": "What is the capital of Japan?"},
        {"id": "both", "prompt": "Which two cities are named above?", "needs": ["france", "japan"]},
    ]
    text, _, _, trace = ask(
        "Answer in one sentence.", max_tokens=60, extra_body={"skelter": {"graph": {"nodes": nodes}}}
    )
    france, japan, both = trace["nodes"]
    assert "Paris" in france["text"]
    assert both["start"] >= max(france["end"], japan["end"])
    assert "Paris" in text
    assert "Tokyo" in text


@pytest.mark.parametrize(
    ("model", "size"), [("large", "large"), (LARGE, "large"), ("small", "small"), (SMALL, "small")]
)
def test_a_model_can_be_asked_for_by_size_or_by_id(client, model, size):
    reply = client.chat.completions.create(model=model, messages=chat("Hello"), max_completion_tokens=2)
    assert (reply.skelter["nodes"][0]["model"], reply.usage.completion_tokens) == (size, 2)
    assert client.models.retrieve(model) in client.models.list().data


def test_speculation_options_and_predictions_reach_the_engine(ask):
    plain, _, _, off = ask(COPY, max_tokens=30, extra_body={"skelter": {"speculation": "off"}})
    _, _, _, two = ask(COPY, max_tokens=30, extra_body={"skelter": {"speculation": "hidden", "draft_tokens": 2}})
    _, _, usage, _ = ask(COPY, max_tokens=30, prediction={"type": "content", "content": plain})
    assert off["nodes"][0]["drafted"] == 0
    assert 0 < two["nodes"][0]["accepted"] <= two["nodes"][0]["drafted"] <= 2 * two["nodes"][0]["steps"]
    assert usage.completion_tokens_details.accepted_prediction_tokens > 15


def test_seeds_decide_sampled_answers(ask):
    first, again, other = (ask("Tell a story.", temperature=1, seed=seed, max_tokens=12)[0] for seed in (1, 1, 2))
    assert first == again != other


def test_an_answer_can_be_sent_back_as_it_came_and_its_turn_is_reused(client):
    messages = [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, *chat("Name a colour.")]
    options = {"model": "auto", "max_tokens": 12, "stop": None, "n": 1, "extra_body": {"unheard_of": 1}}
    first = client.chat.completions.create(messages=messages, **options)
    messages += [first.choices[0].message.model_dump(), *chat("Another.")]
    second = client.chat.completions.create(messages=messages, **options)
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens


def test_with_no_salt_a_cached_prefix_is_only_for_the_user_who_sent_it(http):
    def cached(**fields):
        body = {"messages": chat(f"Private: {COPY}"), "max_tokens": 1, **fields}
        return http.post("/v1/chat/completions", json=body).json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    people = [{"user": "ann"}, {"user": "bo"}, {"safety_identifier": "ann"}, {"user": 7}, {"cache_salt": "ann"}]
    assert [cached(**each) for each in people] == [0] * len(people)
    assert cached(user="ann") == cached(user="cy", cache_salt="ann") > 50


def test_a_lone_surrogate_becomes_the_replacement_character(http):
    def reply(text):
        body = json.dumps({"prompt": text, "echo": True, "max_tokens": 1})
        return http.post("/v1/completions", content=body).json()["choices"][0]["text"]

    assert reply("great day \ud83d 🎉").startswith("great day \ufffd 🎉")


def test_health_says_how_each_model_is_run(http):
    large, small = (http.get("/health").json()[size] for size in ("large", "small"))
    assert (large["drafter"], small["drafter"]) == ("lookup and SmolLM2-135M-Instruct", "lookup")
    assert (large["kernels"], large["dtype"], large["slow_because"]) == ("fused", "bfloat16", [])


def test_more_clients_than_serves_default_limit_are_in_one_batch(client, http):
    def stream(number):
        options = {"stream": True, "extra_body": {"ignore_eos": True, "skelter": {"speculation": "off"}}}
        return client.chat.completions.create(model="small", messages=chat(f"Count from {number}."), **options)

    with ExitStack() as open_streams:
        for number in range(12):
            open_streams.enter_context(stream(number))
        assert http.get("/health").json()["small"]["running"] == 12
    wait_for(lambda: not http.get("/health").json()["small"]["running"])


CYCLE = {"graph": {"nodes": [{"id": "a", "prompt": "x", "needs": ["a"]}]}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"model": "gpt-4"}, 404, "gpt-4"),
        ({"messages": {}}, 400, "messages"),
        ({"messages": chat("")}, 400, "empty"),
        ({"messages": chat([{"type": "image_url"}])}, 400, "type 'text'"),
        ({"messages": chat("word " * 9000)}, 400, "but the prompt has 9031 tokens"),
        ({"messages": chat("x" * 3_000_000)}, 413, "limit"),
        ({"temperature": -1}, 400, "temperature"),
        ({"max_tokens": 0}, 400, "max_tokens"),
        ({"best_of": 2}, 400, "does not support best_of"),
        ({"response_format": {"type": "json_schema"}}, 400, "response_format"),
        ({"skelter": {"speculaton": "off"}}, 400, "speculaton"),
        ({"skelter": {"quality": 2}}, 400, "quality"),
        ({"skelter": {"graph": {"nodes": [{"id": f"n{n}", "prompt": "x"} for n in range(70)]}}}, 400, "node 'n64'"),
        ({"skelter": CYCLE}, 400, "cycle: 'a'"),
        ({"skelter": CYCLE, "logprobs": True}, 400, "cannot be used with logprobs"),
    ],
)
def test_a_bad_request_gets_openais_error_with_the_cause(http, change, status, cause, stream):
    body = json.dumps({"model": "auto", "messages": chat("Hi"), "stream": stream, **change})
    response = http.post("/v1/chat/completions", content=body)
    assert response.status_code == status
    assert set(response.json()["error"]) == {"message", "type", "param", "code"}
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 100_000])
def test_broken_json_gets_a_400(http, body):
    response = http.post("/v1/chat/completions", content=body)
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")


def test_an_unknown_route_gets_openais_error(http):
    response = http.post("/v1/embeddings")
    assert (response.status_code, response.json()["error"]["message"]) == (404, "Not Found: POST /v1/embeddings")


def test_the_key_is_needed_for_all_but_health(server):
    with pytest.raises(openai.AuthenticationError):
        openai.OpenAI(base_url=f"{server.root}/v1", api_key="wrong").chat.completions.create(model="auto", messages=[])
    paths = httpx.get(f"{server.root}/openapi.json").json()["paths"]
    assert len(paths) >= 7
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Basic {server.key}"}):
        statuses = {
            path: httpx.request(method, server.root + path.format(name="auto"), headers=headers).status_code
            for path, methods in paths.items()
            for method in methods
        }
        assert statuses == dict.fromkeys(paths, 401) | {"/health": 200}


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_stops_every_node_and_frees_its_pages(server, http, stream):
    def wait_until(running):
        for _ in range(100):
            health = http.get("/health").json()
            if [health[size]["running"] for size in ("large", "small")] == running:
                return health
            time.sleep(0.05)
        pytest.fail(f"expected {running}, and the server says {health}")

    endless = "Continue for ever: " + "1 2 3 4 5 6 7 8 9 " * 30
    nodes = [{"id": "a", "prompt": endless}, {"id": "b", "prompt": endless}]
    skelter = {"graph": {"nodes": nodes}, "speculation": "off"}
    body = {"messages": chat("Count."), "temperature": 0, "stream": stream, "skelter": skelter}
    connection = HTTPConnection("127.0.0.1", server.port)
    connection.request("POST", "/v1/chat/completions", json.dumps(body), dict(http.headers))
    wait_until([2, 0])
    connection.close()
    health = wait_until([0, 0])
    assert health["large"]["pages"] == health["small"]["pages"] == 0


REVIEWS = "Classify each review as positive or negative.\n1) I love it.\n2) It broke at once. Awful.\n3) Wonderful!"


@pytest.mark.parametrize(
    ("model", "text", "nodes", "reason"),
    [
        ("auto", OPEN_QUESTION, 1, "no list"),
        ("auto", REVIEWS, 1, "`skelter calibrate` would enable lists"),
        ("graph", REVIEWS, 3, "3 separate items"),
    ],
)
def test_plan_gives_the_decision_and_its_reason_without_answering(http, model, text, nodes, reason):
    trace = http.post("/v1/plan", json={"model": model, "messages": chat(text)}).json()
    assert (trace["route"], len(trace["nodes"])) == ("graph" if nodes > 1 else "direct", nodes)
    assert reason in trace["reason"]
    assert all(set(node) >= TRACE and not node["tokens"] for node in trace["nodes"])


def test_a_list_is_answered_an_item_at_a_time_and_counted_as_one_answer(ask):
    tokenizer, (text, finish, usage, _) = AutoTokenizer.from_pretrained(LARGE), ask(REVIEWS, "graph", max_tokens=60)
    assert ([line[:6].lower() for line in text.splitlines()], finish) == (["1) pos", "2) neg", "3) pos"], "stop")
    assert usage.prompt_tokens == len(
        tokenizer.apply_chat_template(chat(REVIEWS), add_generation_prompt=True).input_ids
    )
    assert usage.completion_tokens == pytest.approx(len(tokenizer.encode(text)), abs=3)


def test_a_node_maps_over_the_json_that_another_has_made(client):
    schema = {"type": "array", "items": {"enum": ["France", "Japan"]}, "minItems": 2, "maxItems": 2}
    form = {"type": "json_schema", "json_schema": {"name": "countries", "schema": schema}}
    nodes = [
        {"id": "names", "prompt": "Name two countries.", "model": "small", "response_format": form},
        {"id": "capital", "prompt": "What is the capital of {{item}}?", "map": "names", "max_tokens": 12},
    ]
    options = {"temperature": 0, "extra_body": {"skelter": {"graph": {"nodes": nodes}}}}
    reply = client.chat.completions.create(model="auto", messages=chat("Be brief."), **options)
    names, _, *parts = reply.skelter["nodes"]
    assert [node["model"] for node in (names, *parts)] == ["small", "large", "large"]
    for name, answer in zip(json.loads(names["text"]), reply.choices[0].message.content.split("\n\n"), strict=True):
        assert {"France": "Paris", "Japan": "Tokyo"}[name] in answer
