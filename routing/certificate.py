"""When the small model's answer to an item may be kept, with a guarantee on how many agree with the large model's.

An answer's NLL is here the negative log probability of its least likely token. Calibration answers some items with both
models. Keeping the small model's answers below a threshold then errs only on the disagreements below it, so a binomial
test of their number bounds the rate of errors on new items of the same sort. A higher threshold can only add errors, so
the highest one that passes needs no correction for having tried the others.
"""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import exp, inf, lgamma, log, log1p
from typing import NamedTuple

import regex

DEFAULT_QUALITY = 0.98
CONFIDENCE = 0.95


class SmallTry(NamedTuple):
    """Lets the small model try a node."""

    max_nll: float = inf  # its text is kept only below this
    redo: float = 0.0  # the chance that it is not


@dataclass(frozen=True, slots=True)
class Certificate:
    items: int  # that both models answered
    disagreements: tuple[float, ...]  # the NLLs of the small model's answers that differed, in rising order
    quantiles: tuple[float, ...]  # evenly spaced, of the NLLs of all its answers

    def small_try(self, quality: float) -> SmallTry | None:
        """Under which at least `quality` of all items agree with the large model, whichever model answers them."""
        allowed = allowed_errors(self.items, 1 - quality)
        if allowed < 0:
            return None
        threshold = self.disagreements[allowed] if allowed < len(self.disagreements) else inf
        kept = bisect_left(self.quantiles, threshold) / len(self.quantiles)
        return SmallTry(threshold, 1 - kept) if kept else None


@dataclass(frozen=True, slots=True)
class Calibration:
    """What has been measured about the models, by kind of list."""

    splits_well: Mapping[str, bool] = field(default_factory=dict)
    certificates: Mapping[str, Certificate] = field(default_factory=dict)


@lru_cache
def allowed_errors(items: int, rate: float) -> int:
    """The most errors in a sample that still show the true rate to be under `rate`. -1 if even none would not."""
    if not 0 < rate < 1:
        return items if rate >= 1 else -1
    chance = 0.0  # of at most this many errors, were the true rate `rate`
    for errors in range(items):
        ways = lgamma(items + 1) - lgamma(errors + 1) - lgamma(items - errors + 1)
        chance += exp(ways + errors * log(rate) + (items - errors) * log1p(-rate))
        if chance > 1 - CONFIDENCE:
            return errors - 1
    return items - 1


def agree(one: str, other: str) -> bool:
    """Whether they match, once case, blanks and punctuation are set aside. A number keeps its sign and its point."""
    one, other = (regex.sub(r"\s|\p{P}(?!\d)", "", text.casefold()) for text in (one, other))
    return one == other
