import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from skelter.spec.lookup import by_attention, by_hidden_state, by_ngram, look_up, match_lengths

#                  0  1  2  3   4  5  6   7  8  9
TOKENS = np.array([9, 1, 5, 20, 2, 5, 30, 3, 1, 5])


def guess(rank):
    match = look_up(TOKENS, TOKENS, rank)
    return match and match.continuation[0]


def states(**vectors):
    table = np.zeros((len(TOKENS), 2), np.float32)
    for name, vector in vectors.items():
        table[int(name[2:])] = vector
    return by_hidden_state(table.__getitem__, newest=9)


def test_ngram_takes_the_longest_match():
    assert guess(by_ngram) == 20


def test_hidden_compares_the_states_before_the_candidate_and_before_the_newest_token():
    assert guess(states(at8=(1, 0), at1=(0.6, 0.8), at4=(0.8, 0.6), at2=(1, 0))) == 30


def test_a_length_weight_lets_a_longer_match_beat_a_slightly_higher_cosine():
    rank = states(at8=(1, 0), at1=(0.6, 0.8), at4=(0.8, 0.6))
    assert [look_up(TOKENS, TOKENS, rank, weight).continuation[0] for weight in (0.1, 0.5)] == [30, 20]


def test_hidden_drops_candidates_with_a_negative_cosine():
    assert guess(states(at8=(1, 0), at1=(-1, 0), at4=(-0.6, 0.8))) is None


def test_attention_takes_the_maximum_over_heads_and_not_their_sum():
    rows = np.zeros((3, 9), np.float32)
    rows[:, 2], rows[1, 5], rows[0, 7] = 0.3, 0.5, 0.7
    assert guess(by_attention(lambda: rows)) == 30


def test_a_new_token_has_no_match():
    tokens = np.array([1, 2, 3])
    assert look_up(tokens, tokens, by_ngram) is None


def test_a_copy_that_reaches_the_end_goes_round_again():
    tokens = np.array([0, 1, 2, 1])
    assert look_up(tokens, tokens, by_ngram).copy(5).tolist() == [2, 1, 2, 1, 2]


@given(st.lists(st.integers(0, 1), min_size=1, max_size=30), st.lists(st.integers(0, 1), min_size=1, max_size=30))
def test_match_lengths_are_the_longest_common_suffixes(source, tokens):
    expected = [
        max(n for n in range(end + 1) if not n or source[end - n : end] == tokens[-n:])
        for end in range(1, len(source) + 1)
    ]
    assert match_lengths(np.array(source), np.arange(len(source)), np.array(tokens)).tolist() == expected
