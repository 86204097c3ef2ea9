import numpy as np
import pytest
from scipy.stats import binom

from skelter.calibration.lists import fit_certificate
from skelter.routing.certificate import Certificate, agree, allowed_errors


@pytest.mark.parametrize("items", [1, 148, 149, 400, 5000])
@pytest.mark.parametrize("rate", [0.02, 0.5])
def test_the_errors_allowed_are_those_of_an_exact_binomial_test(items, rate):
    allowed = allowed_errors(items, rate)
    assert binom.cdf(allowed, items, rate) <= 0.05 < binom.cdf(allowed + 1, items, rate)


def test_the_guarantee_fails_in_at_most_one_calibration_in_twenty_and_is_not_empty():
    """NLLs are uniform, and an answer differs with the probability of its NLL, so a threshold t errs on t * t / 2."""
    rng, errors = np.random.default_rng(0), []
    for _ in range(400):
        nlls = rng.random(500)
        fit = fit_certificate(list(zip(nlls.tolist(), (rng.random(500) > nlls).tolist(), strict=True)))
        errors.append(Certificate(**fit.model_dump()).small_try(0.98).max_nll ** 2 / 2)
    assert np.mean(np.array(errors) > 0.02) <= 0.05
    assert np.median(errors) > 0.008


def test_too_few_items_or_a_quality_of_one_certify_nothing():
    assert Certificate(148, (), (0.1,)).small_try(0.98) is Certificate(10**4, (), (0.1,)).small_try(1) is None


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [(" Positive.", "positive", True), ("New York", "new-york!", True), ("1.5", "15", False), ("-3", "3", False)],
)
def test_agreement_sets_case_blanks_and_punctuation_aside(one, other, same):
    assert agree(one, other) == same
