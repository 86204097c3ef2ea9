"""From a body to its response, on real engines without Ray. One is a tiny reasoning model whose tokens are bytes."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
from openai.types.chat import ChatCompletion
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from skelter.deployments.completion import Completion
from skelter.deployments.metrics import Metrics
from skelter.deployments.protocols.openai.chat import ChatBody
from skelter.engine.config import EngineConfig
from skelter.engine.loading.loader import load_engine
from skelter.graph.answer import Answer
from skelter.routing.load import Load
from support import OPEN_QUESTION, chat, save_tiny_model

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.reasoning_content }}{{ m.content }}<|end|>{% endfor %}"
    "<think>{% if enable_thinking is false %}</think>{% endif %}"
)
CLOSE = 258


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("thinker"), vocabulary=259, max_position_embeddings=1024)
    letters = Tokenizer(models.BPE({each: n for n, each in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    letters.pre_tokenizer, letters.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    letters.add_special_tokens(["<|end|>"])
    letters.add_tokens(["<think>", "</think>"])
    PreTrainedTokenizerFast(tokenizer_object=letters, chat_template=TEMPLATE, eos_token="<|end|>").save_pretrained(
        folder
    )
    return load_engine(EngineConfig(folder, dtype="float32", kv_gib=0.01))


class Local:
    """Stands in for the fleet, and runs one request at a time."""

    def __init__(self, engines):
        self.engines, self.records = engines, []

    async def loads(self):
        return [Load("large", 0.05, 0.004, 20), Load("small", 0.001, 0.0001, 20)][: len(self.engines)]

    async def token_ends(self, texts):
        return list(map(self.engines["large"].tokenizer.token_ends, texts))

    async def generate(self, model, request, replica="", choice="default"):
        sequence = self.engines[model].prepare(request)
        deltas = [delta for _, delta in self.engines[model].run([sequence])]
        self.records.append(SimpleNamespace(model=model, counts=sequence.counts, sequence=sequence))
        for delta in deltas:
            yield delta


def begin(engines, **fields):
    body = ChatBody.parse({"messages": chat(OPEN_QUESTION), "temperature": 0, **fields})
    query, fleet = body.query(), Local(engines)
    answer = Answer(query.requests[0], replace(query.options, mode=query.model, quality=0.1), fleet, lambda: 100)
    return Completion([answer], body.encoder(), nullcontext(), Metrics()), fleet


def reply(engines, **body):
    completion, fleet = begin(engines, **body)
    return ChatCompletion.model_validate(asyncio.run(completion.response())), fleet.records


def test_thinking_is_reasoning_content_whole_and_streamed_and_usage_counts_it(thinker):
    async def stream():
        return [chunk["choices"][0]["delta"] async for chunk in begin({"large": thinker}, **body)[0].chunks()]

    body = {"temperature": 1, "seed": 2, "max_tokens": 40, "logit_bias": {CLOSE: 3, 256: -100}}
    (whole, (record,)), deltas = reply({"large": thinker}, **body), asyncio.run(stream())
    message, written, decode = whole.choices[0].message, record.sequence.output, thinker.tokenizer.raw.decode
    thought = written.index(CLOSE) + 1
    assert 1 < thought < 39
    assert (whole.usage.completion_tokens_details.reasoning_tokens, whole.usage.completion_tokens) == (thought, 40)
    assert decode(written[:thought]).lstrip().startswith(message.reasoning_content)
    assert decode(written[thought:]).startswith(message.content)
    for key in ("reasoning_content", "content"):
        assert "".join(delta.get(key, "") for delta in deltas) == getattr(message, key) != ""


@pytest.mark.parametrize(
    ("body", "reason", "thinks"),
    [
        ({}, "no list", True),
        ({"reasoning_effort": "none"}, "no list", False),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "no list", False),
        ({"model": "graph", "chat_template_kwargs": {"enable_thinking": True}}, "enable_thinking", True),
    ],
)
def test_an_answer_that_thinks_is_direct(thinker, body, reason, thinks):
    completion, fleet = begin({"large": thinker}, **body)
    trace = asyncio.run(completion.plan())
    assert (trace["route"], fleet.records[0].sequence.thinks) == ("direct", thinks)
    assert reason in trace["reason"]


def test_no_node_of_a_split_answer_thinks(thinker):
    whole, records = reply({"large": thinker}, model="graph", max_tokens=100)
    assert len(records) >= 3
    assert not any(record.sequence.thinks or record.counts.reasoning for record in records)
    assert whole.choices[0].message.content
    assert "reasoning_content" not in whole.choices[0].message.model_extra


def test_earlier_thinking_reaches_the_template_only_as_reasoning_content(thinker):
    messages = [*chat("Hi"), {"role": "assistant", "content": "Yes", "reasoning_content": "Hm</think>"}, *chat("So?")]
    _, (record,) = reply({"large": thinker}, messages=messages, max_tokens=1)
    prompt = record.sequence.tokens[:-1].tolist()
    assert "assistant: Hm</think>Yes" in thinker.tokenizer.raw.decode(prompt)
    assert CLOSE not in prompt


def test_a_node_of_a_small_model_with_another_tokenizer_gets_the_large_ones_text(engine, thinker):
    nodes = [{"id": "a", "prompt": "Hi"}, {"id": "b", "prompt": "<{{a}}>", "needs": ["a"], "model": "small"}]
    whole, (_, small) = reply({"large": engine, "small": thinker}, max_tokens=6, skelter={"graph": {"nodes": nodes}})
    assert f"<{whole.skelter['nodes'][0]['text'].strip()}>" in thinker.tokenizer.raw.decode(
        small.sequence.tokens.tolist()
    )
