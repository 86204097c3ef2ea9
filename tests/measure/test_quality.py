import pytest

from skelter.measure.quality import comparisons
from skelter.measure.run import Result, Sample
from skelter.measure.scoring import chrf, is_right, item_scores
from skelter.measure.workload import Conversation


@pytest.mark.parametrize(
    ("text", "answer", "right"),
    [
        ("8 + 28 = 36, so she ran 1,600.0 m.", "1600", True),
        ("16 is too few: it is 17.", "16", False),
        ("It is unknown.", "16", False),
        ("A mould is used, so B. casting", "B", True),
        ("C, and not A.", "A", False),
        ("It is PARIS.", "Paris", True),
    ],
)
def test_an_answer_is_its_last_number_or_its_first_letter(text, answer, right):
    assert is_right(text, answer) == right


def test_pairs_are_shuffled_and_a_verdict_is_traced_back_to_its_answer():
    conversations = [Conversation(turns=[str(n)]) for n in range(20)]

    def result(model, route):
        samples = [Sample(conversation=each, text=model, route=route) for each in conversations]
        return Result("w", model, model, samples=samples)

    ours, direct = result("auto", "graph"), result("large", "direct")
    pairs = comparisons([ours, direct])
    assert {pair.answers for pair in pairs} == {("auto", "large"), ("large", "auto")}
    for index, pair in enumerate(pairs):
        pair.record("AB"[pair.answers.index("auto" if index < 15 else "large")])
    assert (ours.no_worse, direct.no_worse) == ([True] * 15 + [False] * 5, [])


@pytest.mark.parametrize(
    ("text", "scores"),
    [
        ("Sure:\n1) Positive\n2) Negative, not positive\n3) positive\n4) Negative", [1, 1, 0, 0]),
        ("- Not positive at all: negative\n- negative\n- negative", [0, 1, 1, 0]),
        ("positive\nnegative\nnegative\npositive", [1, 1, 1, 1]),
        ("Most are positive.", [1, 0, 0, 0]),
    ],
)
def test_a_list_is_scored_an_entry_at_a_time(text, scores):
    items = ["Not positive at all", "b", "c", "d"]
    assert item_scores(text, items, ["positive", "negative", "negative", "positive"]) == scores


def test_translations_get_part_marks():
    assert chrf("The cat sat.", "The cat sat.") == 1 > chrf("The cat sits.", "The cat sat.") > 0 == chrf("", "A cat.")
