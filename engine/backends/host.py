"""What backends share if their logits and hidden states come to the host, which then samples and ranks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from skelter.core.arrays import Floats, Ints
from skelter.engine.backends.base import Output
from skelter.engine.backends.memory import allocate, release
from skelter.engine.batch import PAGE, Batch


def normalise(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    scaled: Floats = vectors / (lengths[..., None] + 1e-12)
    return scaled


class HostBackend(ABC):
    """Implements `Backend` on a subclass's forward pass. With no `state_layer`, no hidden state is kept."""

    timed_batch_sizes = (1, 6, 8, 12, 24)

    def __init__(self, hidden: int, pages: int, state_layer: int | None) -> None:
        self._state_layers = [] if state_layer is None else [state_layer]
        self._states = allocate((pages * PAGE, hidden if self._state_layers else 1), np.float32)

    @abstractmethod
    def forward(self, batch: Batch, state_layers: Sequence[int]) -> Output: ...

    @abstractmethod
    def copy_kv(self, source: int, target: int, count: int) -> None: ...

    @abstractmethod
    def release_kv(self, page: int) -> None: ...

    def step(self, batch: Batch) -> list[Floats]:
        logits, states = self.forward(batch, self._state_layers)
        if self._state_layers:
            self._states[batch.slots] = normalise(states[0])
        return list(logits)

    def states(self, slots: Ints) -> Floats:
        return self._states[slots]

    def cosines(self, row: int) -> None:
        return None

    def copy(self, source: int, target: int, count: int) -> None:
        self.copy_kv(source, target, count)
        self._states[target : target + count] = self._states[source : source + count]

    def release(self, page: int) -> None:
        self.release_kv(page)
        release(self._states, page * PAGE, PAGE)
