"""A model of how long a forward pass takes, fitted at start-up and corrected by every step."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import exp, log

import numpy as np

from skelter.core.arrays import Doubles

_LEARNING_RATE = 0.15
_SHARPEST_KNEE = 4.0
_MAX_LOG_ERROR = 0.3  # one step's error counts for no more, so that an outlier does little harm


@dataclass(slots=True)
class StepCost:
    """A roofline with a rounded knee: flat while memory bandwidth is the limit, then linear in the batch's tokens."""

    read_time: float  # seconds to read the weights once
    token_time: float  # seconds of arithmetic for each token in the batch
    knee: float = 4.0  # 1 if the two times add up. The larger it is, the better they overlap
    kv_share: float = 0.0  # the size of one token's keys and values, over the size of the weights
    tile: int = 0  # tokens that a kernel multiplies at a time, if its second tile costs the same however full it is

    @classmethod
    def fit(cls, batch_tokens: Sequence[int], seconds: Sequence[float], kv_share: float = 0.0) -> "StepCost":
        """The best curve of a grid. The quickest step bounds `read_time`, and the widest bounds `token_time`."""
        tokens, times = np.array(batch_tokens, np.float64), np.array(seconds)
        max_read_time, max_token_time = min(seconds), seconds[-1] / batch_tokens[-1]
        fractions = np.linspace(0.05, 1, 20).tolist()
        curves = [
            cls(max_read_time * of_read, max_token_time * of_token, knee, kv_share, tile)
            for tile, of_read, of_token, knee in product((0, 6), fractions[-5:], fractions, (4, 3, 2, 1.5, 1))
        ]
        return min(curves, key=lambda curve: float(np.square(np.log(curve.seconds(tokens) / times)).sum()))

    def seconds[Tokens: (float, Doubles)](self, batch_tokens: Tokens) -> Tokens:
        in_second_tile = (batch_tokens > self.tile) * (batch_tokens <= 2 * self.tile)
        charged = batch_tokens + in_second_tile * (1.5 * self.tile - batch_tokens)
        seconds: Tokens = (self.read_time**self.knee + (self.token_time * charged) ** self.knee) ** (1 / self.knee)
        return seconds

    def attention_time(self, context_tokens: int) -> float:
        """The seconds that it adds to a step to read the keys and values of this many earlier tokens."""
        return self.read_time * self.kv_share * context_tokens

    def tokens_within(self, factor: float) -> int:
        """The most tokens in a step that takes at most `factor` times `read_time`."""
        return int((factor**self.knee - 1) ** (1 / self.knee) * self.read_time / self.token_time)

    def observe(self, batch_tokens: int, context_tokens: int, seconds: float) -> None:
        """Correct the model by one step. A machine's memory bandwidth changes with what else runs on it."""
        error = log(seconds / (self.seconds(batch_tokens) + self.attention_time(context_tokens)))
        change = _LEARNING_RATE * max(-_MAX_LOG_ERROR, min(_MAX_LOG_ERROR, error))
        memory_bound = (self.read_time / self.seconds(batch_tokens)) ** self.knee
        self.read_time *= exp(change * memory_bound)
        self.token_time *= exp(change * (1 - memory_bound))
        # Near the knee an error also says how well the two times overlap: this is the slope of log time in 1 / knee.
        slope = -sum(share * log(share) for share in (memory_bound, 1 - memory_bound) if share > 0)
        self.knee = 1 / min(1.0, max(1 / _SHARPEST_KNEE, 1 / self.knee + change * slope))
