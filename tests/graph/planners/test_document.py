import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripted import Echo, begin, finish, word_ends
from skelter.core.types import InvalidRequest, JsonRule
from skelter.graph.planners.base import PlanOptions
from skelter.graph.planners.document.parts import body_of, cut
from support import chat

FILLER = [f"Paragraph p{number} is " + "very " * 36 + "dull." for number in range(300)]
FACT, QUESTION = "The key is under the mat.", "Where is the key?"
DOCUMENT = "\n\n".join([*FILLER[:200], FACT, *FILLER[200:]])


def reader(text):
    if text.endswith("yes or no."):
        return "Yes" if FACT in text else "No"
    return "Under the mat." if FACT in text else "No idea."


@given(st.text(" \n.a漢", max_size=300), st.integers(2, 20))
def test_parts_cover_the_text_once_and_each_fits(text, most):
    start, end = body_of(text)
    assert 0 <= start <= end <= len(text)
    spans = cut(text, ends := word_ends(text), most)
    assert "".join(text[span.start : span.end] for span in spans) == text
    assert sum(span.tokens for span in spans) == len(ends)
    assert all(span.tokens <= most for span in spans)


@pytest.mark.parametrize(
    "messages",
    [
        chat(f"{DOCUMENT}\n\n{QUESTION}"),
        chat(f"{QUESTION}\r\n\r\n{DOCUMENT}"),
        chat(f"{DOCUMENT} {QUESTION}".replace("\n\n", " ")),
        [{"role": "system", "content": DOCUMENT}, *chat(QUESTION)],
    ],
    ids=["after", "before", "one paragraph", "system"],
)
def test_a_question_is_answered_from_the_part_that_bears_on_it_and_the_trace_says_which(messages):
    made = finish(begin(Echo(reader, context=1000), messages))
    (source,), answer = made.trace["sources"], made.trace["nodes"][-1]
    assert (made.text, answer["needs"]) == ("Under the mat.", [f"part-{source['part']}"])
    assert FACT in messages[source["message"]]["content"][source["start"] : source["end"]]
    assert made.usage.prompt == sum(len(message["content"].split()) for message in messages)


def test_a_summary_takes_in_every_part_over_as_many_levels_as_it_needs():
    def names(text):
        return " ".join(word for word in text.split() if word[0] == "p" and word[1:].isdigit()) + " pad" * 60

    made = finish(begin(models := Echo(names, context=1000), f"Summarise this.\n\n{DOCUMENT}", max_tokens=500))
    assert set(made.text.split()) >= {f"p{number}" for number in range(300)}
    assert {node["id"][:6] for node in made.trace["nodes"]} == {"note-1", "note-2", "answer"}
    assert models.most_running <= 16


def test_a_note_that_is_cut_off_gives_length():
    made = finish(begin(Echo(lambda text: "word " * 200, context=1000), f"{DOCUMENT}\n\nSummarise."))
    assert (made.cut_off, made.usage.completion) == (True, 200)


@pytest.mark.parametrize("mode", ["auto", "large"])
def test_other_models_refuse_it_and_name_graph(mode):
    with pytest.raises(InvalidRequest, match='"graph" reads') as error:
        finish(begin(Echo(reader, context=1000), DOCUMENT, PlanOptions(mode)))
    assert error.value.code == "context_length_exceeded"


def test_two_messages_past_the_context_are_refused():
    with pytest.raises(InvalidRequest, match="Only the longest message"):
        finish(begin(Echo(reader, context=1000), [{"role": "system", "content": DOCUMENT}, *chat(DOCUMENT)]))


def test_only_the_answer_follows_the_schema_and_a_long_one_does_not_hide_the_question():
    text, models = f"{DOCUMENT}\n\n{QUESTION}\n\nReply with {{{'x' * 900}}}", Echo(reader, context=1000)
    assert finish(begin(models, text, schema=JsonRule("rule"))).text == "Under the mat."
    *checks, answer = models.requests
    assert ({each.schema for each in checks}, answer.schema.text) == ({None}, "rule")
    assert QUESTION in answer.messages[0]["content"]
