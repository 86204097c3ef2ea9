"""A loaded model with its cache: everything that the engine remembers about computed tokens."""

import time
from collections.abc import Sequence
from math import inf

import numpy as np

from skelter.engine.backend import Backend, Shape
from skelter.engine.batch import PAGE, Floats, Ints, Span, pack, slots_of
from skelter.engine.cache import Context, KVCache
from skelter.engine.request import Readings
from skelter.spec.budget import StepCost
from skelter.spec.profile import Profile

_WIDTHS = (1, 6, 8, 12, 14, 24, 60)
_ROUNDS = 3
_KEPT_AT_REST = 1 / 6


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / (np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None] + 1e-12)
    return scaled


class Model:
    def __init__(self, backend: Backend, shape: Shape, pages: int, profile: Profile | None = None) -> None:
        self.backend, self.shape = backend, shape
        self._state_layers = [profile.state_layer] if profile else []
        self._probes = {name: (np.array(p.weights), p.bias) for name, p in profile.probes.items()} if profile else {}
        self.limit = min(shape.context, pages * PAGE)
        self.cache = KVCache(pages, self._copy)
        # Unit-length hidden states, slot for slot with the keys and values, so that a reused prefix can be ranked.
        self._states = np.zeros((pages * PAGE, shape.hidden if profile else 0), np.float32)
        self.cost = self._measure()

    def forward(self, spans: Sequence[Span]) -> list[Floats]:
        """Each span's logits, [outputs, vocabulary]."""
        started, batch = time.perf_counter(), pack(spans)
        logits, states = self.backend.forward(batch, self._state_layers)
        if self._state_layers:
            self._states[batch.slots] = unit(states[0])
        self.cost.observe(len(batch.tokens), sum(span.start for span in spans), time.perf_counter() - started)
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

    def read(self, context: Context, place: int) -> Readings:
        (state,) = self.states(context, np.array([place]))
        return {name: float(state @ weights) + bias for name, (weights, bias) in self._probes.items()}

    def rest(self) -> None:
        for page in self.cache.trim(int(self.cache.capacity * _KEPT_AT_REST)):
            self.backend.release(page)

    def _copy(self, source: int, target: int, count: int) -> None:
        self.backend.copy(source, target, count)
        self._states[target : target + count] = self._states[source : source + count]

    def _measure(self) -> StepCost:
        """Time a step at several widths, in rounds, so that a busy moment spoils no width's best time."""
        best = dict.fromkeys([width for width in _WIDTHS if width <= self.limit], inf)
        for width in [*best] * _ROUNDS:
            batch, started = pack([Span([0] * width, 0, [0], outputs=width)]), time.perf_counter()
            self.backend.forward(batch, self._state_layers)
            best[width] = min(best[width], time.perf_counter() - started)
        self.backend.attention(0, np.array([0]), 1, np.array([[0, 0]]))  # compiled now, and not in a request
        return StepCost.fit([*best], [*best.values()], self.shape.kv_values / self.shape.parameters)
