"""Estimates of whether a drafted token will be accepted. They decide speed, never the output."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skelter.spec.lookup import LONGEST_MATCH, Match

Reals = NDArray[np.float64]

_LEARNING_RATE = 0.1
_PRIOR_TOKENS = 8.0


def copy_features(match: Match, count: int) -> Reals:
    """[count, 4] for each token of the copy, given that those before it were right and so lengthened the match."""
    depth = np.arange(count)
    fresh = 1 / (1 + depth)
    lengths = np.minimum(match.length + depth, LONGEST_MATCH)
    return np.stack([np.ones(count), np.log(lengths), fresh, fresh * match.score], axis=1)


def sigmoid(x: Reals) -> Reals:
    odds: Reals = 1 / (1 + np.exp(-np.clip(x, -20, 20)))
    return odds


@dataclass(slots=True)
class Habits:
    """Corrects the estimates for one answer, from how its own drafts have fared.

    This is what adapts them to the task, to the temperature and to a model that has no profile.
    """

    copy_bias: float = 0.0
    _guessed: float = _PRIOR_TOKENS
    _expected: float = _PRIOR_TOKENS

    def copy_odds(self, weights: Sequence[float], match: Match, count: int) -> Reals:
        return sigmoid((copy_features(match, count) * weights).sum(axis=1) + self.copy_bias)

    def saw_copy(self, odds: float, right: bool) -> None:
        self.copy_bias += _LEARNING_RATE * (right - odds)

    @property
    def trust(self) -> float:
        """How often the draft model has been right, against how often it said that it would be."""
        return min(1.0, self._guessed / self._expected)

    def saw_guess(self, odds: float, right: bool) -> None:
        self._expected += odds / self.trust
        self._guessed += right
