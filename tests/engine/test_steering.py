"""Grammars, probes, lines and priorities."""

import re

import pytest

from skelter.core.types import InvalidRequest
from skelter.engine.scheduler import max_running_nodes
from support import DRAFTERS, OPEN_QUESTION, changed, chat, make_request

FORM = (
    r'start: "The first of the colours is " WORD ".\nThe second of the colours is " WORD "."' + "\nWORD: /[a-z]{3,8}/"
)
FILLED = make_request(chat("Name two colours."), grammar=FORM, max_tokens=60, seed=3)


def text(engine, sequence):
    return engine.tokenizer.raw.decode(sequence.output)


@pytest.mark.parametrize(("temperature", "top_p"), [(0, 1), (1, 1), (1, 0.8)])
def test_a_grammar_holds_and_drafts_do_not_change_what_it_yields(float32_engine, temperature, top_p):
    engine = float32_engine  # in bf16, torch may break a near tie either way
    request = changed(FILLED, temperature=temperature, top_p=top_p)
    plain, *drafted = engine.generate(*(changed(request, speculation=mode) for mode in ["off", *DRAFTERS]))
    pattern = r"The first of the colours is [a-z]{3,8}\.\nThe second of the colours is [a-z]{3,8}\."
    assert all(re.fullmatch(pattern, text(engine, each)) for each in (plain, *drafted))
    assert plain.finish_reason == "stop"
    assert all(each.output == plain.output for each in drafted)


def test_the_fixed_parts_are_forced_and_take_no_steps(engine):
    (sequence,) = engine.generate(changed(FILLED, speculation="off"))
    assert sequence.counts.steps <= sequence.counts.tokens - 8


def test_max_tokens_holds_among_forced_tokens(engine):
    (sequence,) = engine.generate(changed(FILLED, max_tokens=3))
    assert (text(engine, sequence), sequence.finish_reason) == ("The first of", "length")


def test_a_bad_grammar_is_refused(engine):
    with pytest.raises(InvalidRequest, match="unknown name"):
        engine.prepare(changed(FILLED, grammar="start: missing"))


def test_lines_add_up_to_the_answer_and_a_guess_has_a_higher_nll_than_a_fact(engine):
    def lines(request):
        sequence = engine.prepare(changed(request, by_line=True))
        found = [line for _, delta in engine.run([sequence]) for line in delta.lines]
        assert "".join(line.text for line in found) == text(engine, sequence)
        return found

    assert len(lines(FILLED)) == 2
    (fact,) = lines(
        make_request(chat("What is the capital of France?"), assistant_prefix="The capital of France is", max_tokens=1)
    )
    (guess,) = lines(make_request(chat("Invent a name."), assistant_prefix="Her name is", max_tokens=1))
    assert 0 <= fact.max_nll < 0.5 < guess.max_nll


def test_beyond_a_full_step_the_least_urgent_nodes_wait_and_a_direct_answer_does_not(engine):
    width, plain = (
        max_running_nodes(engine.runner.cost),
        make_request([100, 200], max_tokens=3, grammar="start: /[a-z ]{40}/"),
    )
    nodes = [engine.prepare(changed(plain, priority=-float(rank))) for rank in range(width + 2)]
    direct = engine.prepare(plain)
    for sequence in [*nodes, direct]:
        engine.add(sequence)
    first = set(engine.step())
    assert len(list(engine.run([]))) > 0
    assert first == {*nodes[2:], direct}
    assert all(each.finish_reason for each in nodes)
    engine.runner.cache.check()


def test_a_probe_pass_scores_the_prompt_and_writes_nothing(engine):
    questions = "Should I get a tablet or an e-reader for my commute?", OPEN_QUESTION
    choice, advice = engine.generate(*(make_request(chat(each), probe_only=True) for each in questions))
    assert (choice.output, choice.finish_reason) == ([], "probed")
    assert choice.probe_scores["verdict"] > 0.5 > advice.probe_scores["verdict"]
