import numpy as np
import pytest

from skelter.spec.acceptance import AcceptanceStats
from skelter.spec.budget import Budget, choose, choose_for_batch
from skelter.spec.lookup import Match
from skelter.spec.profile import CopyFit
from skelter.spec.step_cost import StepCost

CPU, GPU = StepCost(0.045, 0.0033), StepCost(0.006, 0.00002)


def length(accept_prob, cost, rows=1):
    return len(choose(accept_prob ** np.arange(1, 101), Budget(cost, rows, rows, 0, 100))[0])


def test_a_likelier_draft_is_longer_and_a_flatter_cost_makes_it_longer_still():
    assert 0 < length(0.3, CPU) < length(0.9, CPU) < length(0.999, CPU)
    assert length(0.9, CPU) < length(0.9, GPU)


def test_a_full_batch_leaves_no_room_for_unlikely_drafts():
    assert length(0.7, CPU, rows=32) == 0


def test_the_budget_goes_to_the_sequence_that_is_likelier_to_use_it():
    chosen, _ = choose_for_batch([[0.2, 0.1], [0.95, 0.9, 0.85]], [None, None], Budget(CPU, 2, 2, 0, room=3))
    assert chosen == [[], [0, 1, 2]]


def test_a_draft_of_a_fixed_size_is_served_first_however_poor():
    chosen, _ = choose_for_batch([[0.95, 0.9], [0.0, 0.0, 0.0]], [None, 2], Budget(CPU, 2, 2, 0, room=3))
    assert chosen == [[0], [0, 1]]


@pytest.mark.parametrize("truth", [CPU, StepCost(0.09, 0.005, knee=1.5)])
def test_the_fitted_cost_passes_through_the_measurements(truth):
    widths = [1, 6, 12, 24, 60]
    fitted = StepCost.fit(widths, [truth.seconds(width) for width in widths])
    assert [fitted.seconds(n) for n in (3, 16, 128)] == pytest.approx(
        [truth.seconds(n) for n in (3, 16, 128)], rel=0.07
    )


def test_the_cost_follows_a_change_in_memory_bandwidth():
    cost, slower = StepCost(0.045, 0.0033), StepCost(0.07, 0.0033)
    for rows in [4, 12, 100] * 20:
        cost.observe(rows, 0, slower.seconds(rows))
    assert (cost.read_time, cost.token_time) == pytest.approx((0.07, 0.0033), rel=0.03)


def test_copies_that_keep_failing_lower_the_estimate():
    acceptance, match = AcceptanceStats(), Match(np.arange(5), length=8, score=0.9)
    before = acceptance.copy_probs(CopyFit().hidden, match, 3)
    for _ in range(20):
        acceptance.observe_copy(before[0], accepted=False)
    assert (acceptance.copy_probs(CopyFit().hidden, match, 3) < before - 0.1).all()


def test_trust_settles_on_the_draft_models_true_record():
    acceptance = AcceptanceStats()
    for step in range(400):
        acceptance.observe_guess(0.8 * acceptance.trust, accepted=step % 5 < 2)
    assert acceptance.trust == pytest.approx(0.5, abs=0.03)


def test_the_cost_finds_a_knee_that_start_up_got_wrong():
    cost, truth = StepCost(0.045, 0.005, knee=1), StepCost(0.045, 0.005, knee=3)
    for rows in np.random.default_rng(0).choice([1, 4, 8, 12, 30], 600).tolist():
        cost.observe(rows, 0, truth.seconds(rows))
    assert (cost.knee, cost.read_time, cost.token_time) == pytest.approx((3, 0.045, 0.005), rel=0.05)
