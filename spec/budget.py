"""How much to draft: the number of tokens that gives the most expected tokens a second."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import exp, log
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_LEARNING_RATE = 0.15
_OUTLIER = 0.3  # the most that one step's error, as a logarithm, counts for

Rows = TypeVar("Rows", float, NDArray[np.float64])


@dataclass(slots=True)
class StepCost:
    """The seconds that a forward pass takes: a roofline, flat while memory is the limit, with a rounded knee."""

    floor: float  # of reading the weights
    per_row: float  # of arithmetic
    knee: float = 4.0  # 1 if the two add up; the larger, the better they overlap
    context_share: float = 0.0  # the bytes of one token's keys and values, over those of the weights
    tile: int = 0  # rows that a kernel takes at a time, if a second tile costs the same however full it is

    @classmethod
    def fit(cls, widths: Sequence[int], seconds: Sequence[float], context_share: float = 0.0) -> "StepCost":
        rows, times = np.array(widths, np.float64), np.array(seconds)
        shares = np.linspace(0.05, 1, 20).tolist()
        curves = [
            cls(min(seconds) * a, seconds[-1] / widths[-1] * b, knee, context_share, tile)
            for tile, a, b, knee in product((0, 6), shares[-5:], shares, (4, 3, 2, 1.5, 1))
        ]
        return min(curves, key=lambda curve: float(np.square(np.log(curve.seconds(rows) / times)).sum()))

    def seconds(self, rows: Rows) -> Rows:
        rows = rows + (rows > self.tile) * (rows <= 2 * self.tile) * (1.5 * self.tile - rows)
        return (self.floor**self.knee + (self.per_row * rows) ** self.knee) ** (1 / self.knee)  # type: ignore[no-any-return]

    def reading(self, context_tokens: int) -> float:
        """What it adds to a step to attend to this many earlier tokens."""
        return self.floor * self.context_share * context_tokens

    def rows_within(self, factor: float) -> int:
        """The widest step that takes at most `factor` times the floor."""
        return int((factor**self.knee - 1) ** (1 / self.knee) * self.floor / self.per_row)

    def observe(self, rows: int, context_tokens: int, seconds: float) -> None:
        """Follow the machine, whose memory bandwidth changes with what else runs on it."""
        error = log(seconds / (self.seconds(rows) + self.reading(context_tokens)))
        change = _LEARNING_RATE * max(-_OUTLIER, min(_OUTLIER, error))
        memory_bound = (self.floor / self.seconds(rows)) ** self.knee
        self.floor *= exp(change * memory_bound)
        self.per_row *= exp(change * (1 - memory_bound))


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

    Equal chances are taken in order, so a parent is always taken before its child.
    """
    values = np.asarray(chances, np.float64)
    best_first = np.argsort(-values, kind="stable")[: budget.room]
    expected = budget.tokens + np.concatenate([[0.0], np.cumsum(values[best_first])])
    rates = expected / (budget.seconds + budget.cost.seconds(budget.rows + np.arange(len(expected), dtype=np.float64)))
    count = int(rates.argmax())
    return best_first[:count].tolist(), float(rates[count])


def share(
    drafts: Sequence[Sequence[float]], sizes: Sequence[int | None], budget: Budget
) -> tuple[list[list[int]], float]:
    """`choose` for a batch: the tokens of each draft to verify. Drafts with a fixed size are served first."""
    chosen: list[list[int]] = [[] for _ in drafts]
    open_to_choice: list[tuple[int, int]] = []
    for index, (chances, size) in enumerate(zip(drafts, sizes, strict=True)):
        if size is None:
            open_to_choice += [(index, node) for node in range(len(chances))]
            continue
        nodes = chosen[index] = sorted(range(len(chances)), key=chances.__getitem__, reverse=True)[
            : min(size, budget.room)
        ]
        tokens = budget.tokens + sum(chances[node] for node in nodes)
        budget = replace(budget, rows=budget.rows + len(nodes), tokens=tokens, room=budget.room - len(nodes))
    picks, rate = choose([drafts[index][node] for index, node in open_to_choice], budget)
    for index, node in map(open_to_choice.__getitem__, picks):
        chosen[index].append(node)
    return chosen, rate
