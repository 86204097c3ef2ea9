"""Cuts an answer into lines, each with how confident the model was."""

from collections.abc import Callable

from skelter.core.types import Line, ProbeScores
from skelter.engine.sampling.sampler import Logits, nll


class Lines:
    """A line ends with the token that holds its newline, or with the answer."""

    def __init__(self) -> None:
        self._text, self._nlls = "", list[float]()
        self._last_sampled = 0  # the logical slot whose logits gave the last sampled token
        self._finished: list[tuple[str, list[float], int]] = []

    def observe(self, logits: Logits, logical_slot: int) -> None:
        """A token was sampled from these logits. Tokens that a grammar forces are not observed."""
        self._nlls.append(nll(logits))
        self._last_sampled = logical_slot

    def push(self, text: str, last: bool) -> None:
        self._text += text
        if "\n" in text or last:
            self._finished.append((self._text, self._nlls, self._last_sampled))
            self._text, self._nlls = "", []

    def take(self, score_probes: Callable[[int], ProbeScores]) -> tuple[Line, ...]:
        finished, self._finished = self._finished, []
        return tuple(Line(text, max(nlls, default=0.0), score_probes(slot)) for text, nlls, slot in finished)
