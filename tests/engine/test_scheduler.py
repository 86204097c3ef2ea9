from hypothesis import given
from hypothesis import strategies as st

from skelter.engine.scheduler import in_turn, runnable, schedule


def test_prompts_that_need_as_many_steps_go_most_urgent_first():
    assert schedule([100, 200, 50], max_tokens=256, max_prefill=32) == [100, 156, 0]


def test_a_short_prompt_passes_long_ones_and_the_most_urgent_still_moves():
    assert schedule([7000, 7000, 50], max_tokens=256, max_prefill=32) == [206, 0, 50]
    assert schedule([7000, 200, 200], max_tokens=256, max_prefill=32) == [32, 200, 24]


def test_a_prefix_that_a_short_prompt_waits_for_is_as_urgent_as_that_prompt():
    assert schedule([7000, 8000], max_tokens=256, max_prefill=32, awaited=[7000, 100]) == [32, 224]


def test_only_the_most_urgent_nodes_are_runnable_and_other_sequences_always_are():
    assert runnable([True, False, True, True, False], max_nodes=2) == [0, 1, 2, 4]


def test_a_long_prompt_neither_displaces_nor_stalls_a_stream():
    assert schedule([5000, 1, 1], max_tokens=256, max_prefill=32) == [32, 1, 1]


@given(st.lists(st.integers(1, 40), min_size=1), st.integers(1, 30), st.integers(1, 30))
def test_a_step_is_never_empty_or_over_budget(pending, max_tokens, max_prefill):
    scheduled = schedule(pending, max_tokens, max_prefill)
    assert 0 < sum(scheduled) <= max_tokens
    assert all(0 <= share <= count for share, count in zip(scheduled, pending, strict=True))


def test_short_nodes_do_not_pass_an_older_long_prompt_but_a_short_request_does():
    pending = [1000, 30, 30]
    assert schedule(pending, 256, 20, in_turn(pending, [False, True, False])) == [226, 0, 30]
