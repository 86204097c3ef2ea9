"""A loaded model with its cache: everything that the engine remembers about computed tokens."""

import time
from collections.abc import Sequence

import numpy as np

from skelter.engine.backend import Backend, Shape
from skelter.engine.batch import PAGE, Floats, Ints, Span, pack, slots_of
from skelter.engine.cache import Context, KVCache
from skelter.spec.budget import StepCost

_WIDTHS = (1, 3, 6, 12, 18, 24, 36, 60)
_ROUNDS = 3


class Model:
    def __init__(self, backend: Backend, shape: Shape, pages: int, state_layer: int | None = None) -> None:
        self.backend, self.shape, self.state_layer = backend, shape, state_layer
        self.limit = min(shape.context, pages * PAGE)
        self.cache = KVCache(pages, self._copy)
        # Unit-length hidden states, slot for slot with the keys and values, so that a reused prefix can be ranked.
        self._states = np.zeros((pages * PAGE, 0 if state_layer is None else shape.hidden), np.float32)
        self.cost = self._measure()

    def forward(self, spans: Sequence[Span]) -> list[Floats]:
        """Each span's logits, [outputs, vocabulary]."""
        batch = pack(spans)
        logits, states = self.backend.forward(batch, self.state_layer)
        if self.state_layer is not None:
            self._states[batch.slots] = states / (np.sqrt(np.einsum("ij,ij->i", states, states))[:, None] + 1e-12)
        ends = np.cumsum(batch.outputs).tolist()
        return [logits[end - span.outputs : end] for span, end in zip(spans, ends, strict=True)]

    def keep(self, context: Context, places: Sequence[int]) -> None:
        """Extend the context by these computed places, in rising order. The other places are rolled back."""
        for place in places:
            if place != context.length:
                source, target = slots_of(context.pages, np.array([place, context.length])).tolist()
                self._copy(source, target, 1)
            context.length += 1

    def states(self, context: Context, places: Ints) -> Floats:
        return self._states[slots_of(context.pages, places)]

    def rest(self) -> None:
        """Hand back the memory of all but the most recent quarter of the cache."""
        for page in self.cache.trim(self.cache.capacity // 4):
            self.backend.release(page)

    def _copy(self, source: int, target: int, count: int) -> None:
        self.backend.copy(source, target, count)
        self._states[target : target + count] = self._states[source : source + count]

    def _measure(self) -> StepCost:
        """Time a step at several widths, in rounds, so that a busy moment spoils no width's best time."""
        widths = [width for width in _WIDTHS if width <= self.limit]
        seconds = np.full(len(widths), np.inf)
        for _ in range(_ROUNDS):
            for index, width in enumerate(widths):
                started = time.perf_counter()
                self.forward([Span(range(width), 0, [0], outputs=width)])
                seconds[index] = min(seconds[index], time.perf_counter() - started)
        # A one-token step is bound by memory, so a token of context costs its share of the bytes.
        return StepCost.through(widths, seconds, seconds[0] * self.shape.kv_values / self.shape.parameters)
