"""The live trace, through the official client."""

import openai
import pytest

from support import OPEN_QUESTION, chat

WORDS = "apple river café 漢字 window tiger marble 🎉 garden pencil ocean ladder violin"
REPEAT = f"Repeat this list exactly, and say nothing else:\n{WORDS}"


@pytest.fixture
def watch(client):
    """Checks what holds for any live stream. Returns the content, its spans and every chunk's trace."""

    def watch(messages, model="large", skelter=None, **options):
        extra = {"skelter": {"live": True, **(skelter or {})}}
        stream = client.chat.completions.create(
            model=model, messages=messages, temperature=0, stream=True, extra_body=extra, **options
        )
        texts = {"answer": "", "prediction": options.get("prediction", {}).get("content")}
        texts |= {index: message["content"] for index, message in enumerate(messages)}
        traces = []
        for chunk in stream:
            content = (chunk.choices and chunk.choices[0].delta.content) or ""
            texts["answer"] += content
            traces.append(chunk.skelter)
            assert "".join(span["text"] for span in chunk.skelter["spans"]) == content
            for span in chunk.skelter["spans"]:
                if origin := span.get("origin"):
                    assert span["source"] == "copied"
                    assert texts[origin.get("index", origin["in"])][origin["start"] : origin["end"]] == span["text"]
        assert [trace["now"] for trace in traces] == sorted(trace["now"] for trace in traces)
        assert not any("text" in node and node["end"] is None for trace in traces[:-1] for node in trace["nodes"])
        return texts["answer"], [span for trace in traces for span in trace["spans"]], traces

    return watch


def copied(spans, where):
    return "".join(span["text"] for span in spans if span.get("origin", {}).get("in") == where)


def test_a_direct_answer_shows_its_node_before_its_text_and_where_it_copies_from(watch):
    messages = [{"role": "system", "content": "Obey."}, *chat(REPEAT)]
    options = {"skelter": {"speculation": "hidden", "draft_tokens": 8}, "stream_options": {"include_usage": True}}
    text, spans, traces = watch(messages, max_tokens=40, stop=" ladder", **options)
    assert text.endswith("ocean")
    assert len(copied(spans, "message")) > len(text) / 2
    assert {span["source"] for span in spans} == {"copied", "generated"}
    assert traces[0]["nodes"][0]["end"] is None
    assert traces[-1]["nodes"][0]["end"] <= traces[-1]["now"]


def test_a_prediction_is_an_origin_and_what_a_grammar_forces_is_fixed(watch):
    schema = {"properties": {"list_of_all_words": {"type": "string"}}, "required": ["list_of_all_words"]}
    form = {"type": "json_schema", "json_schema": {"name": "words", "schema": {"type": "object", **schema}}}
    prediction = {"type": "content", "content": f'{{"list_of_all_words": "{WORDS}"}}'}
    options = {"skelter": {"speculation": "ngram", "draft_tokens": 4}, "response_format": form}
    _, spans, _ = watch(chat(REPEAT), max_tokens=20, prediction=prediction, **options)
    assert "of_all_words" in "".join(span["text"] for span in spans if span["source"] == "fixed")
    assert "river" in copied(spans, "prediction")


def test_a_split_answer_shows_each_point_before_it_ends_and_its_headings_are_fixed(watch):
    options = {"speculation": "ngram", "draft_tokens": 3, "quality": 1}
    _, spans, traces = watch(chat(OPEN_QUESTION), "graph", options, max_tokens=150)
    _, first, *_ = traces[-1]["nodes"]
    assert any(node["id"] == "1" and node["end"] is None for trace in traces for node in trace["nodes"])
    assert {"text": f"\n\n1. **{first['title']}**:", "source": "fixed"} in spans
    assert first["text"]
    assert copied(spans, "answer")


def test_a_callers_graph_is_shown_while_its_hidden_nodes_run_and_their_prompts_are_no_origin(watch):
    nodes = [{"id": "a", "prompt": "Say hello."}, {"id": "b", "prompt": REPEAT, "needs": ["a"]}]
    options = {"graph": {"nodes": nodes}, "speculation": "ngram", "draft_tokens": 4}
    _, spans, traces = watch(chat("Obey."), skelter=options, max_tokens=12)
    assert [(node["end"], node["start"] is None) for node in traces[0]["nodes"]] == [(None, False), (None, True)]
    assert any(span["source"] == "copied" for span in spans)
    assert not any("origin" in span for span in spans)


def test_a_refusal_is_still_a_status(watch, client):
    nodes = [{"id": "a", "prompt": "Hi"}, {"id": "b", "prompt": "word " * 9000}]
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        watch(chat("Hi"), skelter={"graph": {"nodes": nodes}})
    with pytest.raises(openai.BadRequestError, match="live needs stream"):
        client.chat.completions.create(model="auto", messages=chat("Hi"), extra_body={"skelter": {"live": True}})
