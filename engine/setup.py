"""How a model is being run, for its operator. Importing this loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Setup:
    kernels: str
    dtype: str
    weights: str
    drafter: str
    slow_because: tuple[str, ...] = ()  # a sentence for each of those that is not the fastest

    def __str__(self) -> str:
        weights = "" if self.weights == "full" else f" with {self.weights} weights"
        return " ".join(
            [f"{self.kernels} kernels, {self.dtype}{weights}, drafts by {self.drafter}.", *self.slow_because]
        )


def merged(setups: Sequence[Setup]) -> Setup:
    """Replicas on unlike nodes may differ, and then each value is given."""
    kernels, dtype, weights, drafter = (
        ", ".join(sorted({getattr(setup, name) for setup in setups}))
        for name in ("kernels", "dtype", "weights", "drafter")
    )
    return Setup(
        kernels, dtype, weights, drafter, tuple(sorted({each for setup in setups for each in setup.slow_because}))
    )
