"""How much to draft: the number of tokens that gives the most expected tokens a second."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

_TABLE = 1024


@dataclass(frozen=True, slots=True)
class StepCost:
    """The seconds that a forward pass takes."""

    by_rows: NDArray[np.float64]
    per_context_token: float = 0.0

    @classmethod
    def through(cls, widths: Sequence[int], seconds: ArrayLike, per_context_token: float = 0.0) -> "StepCost":
        """Join measured points with straight lines, and go on at the slope of the upper half."""
        times = np.minimum.accumulate(np.asarray(seconds, np.float64)[::-1])[::-1]  # noise only ever adds time
        middle = (len(widths) - 1) // 2
        slope = (times[-1] - times[middle]) / max(1, widths[-1] - widths[middle])
        rows = np.arange(_TABLE + 1)
        return cls(np.interp(rows, widths, times) + slope * np.maximum(0, rows - widths[-1]), per_context_token)

    def seconds(self, rows: int) -> float:
        """For any number of rows, in as many passes as they need."""
        passes, rest = divmod(rows, _TABLE)
        return float(passes * self.by_rows[-1] + (self.by_rows[rest] if rest else 0))

    def rows_within(self, factor: float) -> int:
        """The widest step that takes at most `factor` times as long as the narrowest."""
        return int(np.searchsorted(self.by_rows, factor * self.by_rows[1], side="right")) - 1


@dataclass(frozen=True, slots=True)
class Budget:
    """A step before any drafts are added to it."""

    cost: StepCost
    rows: int
    tokens: float  # that it is expected to advance
    seconds: float  # that it takes whatever its width: reading the contexts, and the drafting so far
    room: int  # for more rows


def choose(chances: Sequence[float], budget: Budget) -> tuple[list[int], float]:
    """Which of these draft tokens to verify, given each one's chance of acceptance, and the tokens a second to expect.

    The chances may come from many sequences, which then share the budget. Equal chances are taken in order, so a
    parent is always taken before its child.
    """
    values = np.asarray(chances, np.float64)
    best_first = np.argsort(-values, kind="stable")[: budget.room]
    expected = budget.tokens + np.concatenate([[0.0], np.cumsum(values[best_first])])
    rates = expected / (budget.seconds + budget.cost.by_rows[budget.rows : budget.rows + len(expected)])
    count = int(rates.argmax())
    return best_first[:count].tolist(), float(rates[count])
