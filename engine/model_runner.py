"""A loaded model with its KV cache and its step cost."""

import time
from collections.abc import Sequence
from math import inf

import numpy as np

from skelter.core.arrays import Floats, Ints
from skelter.core.types import ProbeScores
from skelter.engine.backends.base import Backend, ModelDims
from skelter.engine.batch import PAGE, ScheduledChunk, pack, pages_for, slots_of
from skelter.engine.kv_cache import KVCache, PageTable
from skelter.engine.sampling.sampler import Logits
from skelter.spec.profile import Profile
from skelter.spec.step_cost import StepCost

_TIMING_ROUNDS = 3
_TIMING_SECONDS = 0.5  # no round begins after these, as real steps will correct the curve
_KEPT_WHEN_IDLE = 1 / 6  # of the cache's pages


class ModelRunner:
    def __init__(
        self, backend: Backend, dims: ModelDims, pages: int, kv_share: float, profile: Profile | None = None
    ) -> None:
        """`kv_share` is the size of one token's keys and values, over the size of the weights."""
        self.backend, self.dims = backend, dims
        probes = profile.probes if profile else {}
        self._probes = {name: (np.array(probe.weights), probe.bias) for name, probe in probes.items()}
        self.max_length = min(dims.context, pages * PAGE)
        self.cache = KVCache(pages, backend.copy)
        self.cost = self._measure_cost(kv_share)

    def forward(self, chunks: Sequence[ScheduledChunk]) -> list[list[Logits]]:
        """Each chunk's rows of logits."""
        started, batch = time.perf_counter(), pack(chunks)
        logits = list(self.backend.step(batch))
        context_tokens = sum(chunk.start for chunk in chunks)
        self.cost.observe(len(batch.tokens), context_tokens, time.perf_counter() - started)
        ends = np.cumsum(batch.outputs).tolist()
        return [logits[end - chunk.outputs : end] for chunk, end in zip(chunks, ends, strict=True)]

    def keep(self, table: PageTable, logical_slots: Sequence[int]) -> None:
        """Move the accepted nodes of a draft, in rising order, to follow the computed tokens. The rest are dropped."""
        for logical_slot in logical_slots:
            if logical_slot != table.computed:
                source, target = slots_of(table.pages, np.array([logical_slot, table.computed])).tolist()
                self.backend.copy(source, target, 1)
            table.computed += 1

    def states(self, table: PageTable, logical_slots: Ints) -> Floats:
        return self.backend.states(slots_of(table.pages, logical_slots))

    def score_probes(self, table: PageTable, logical_slot: int) -> ProbeScores:
        (state,) = self.states(table, np.array([logical_slot]))
        return {name: float(state @ weights) + bias for name, (weights, bias) in self._probes.items()}

    def check(self) -> None:
        """Raises if even a one-token step fails, as every step does after some faults of a GPU."""
        if table := self.cache.open(np.zeros(1, np.int64), 1, ""):
            self.backend.step(pack([ScheduledChunk([0], 0, table.pages, outputs=1)]))
            self.cache.close(table)

    def release_memory(self) -> None:
        for page in self.cache.trim(int(self.cache.capacity * _KEPT_WHEN_IDLE)):
            self.backend.release(page)

    def _measure_cost(self, kv_share: float) -> StepCost:
        """Time steps of several sizes, in rounds, so that one busy moment spoils no size's best time."""
        sizes = [size for size in self.backend.timed_batch_sizes if size <= self.max_length]
        best = dict.fromkeys(sizes, inf)
        batches = {size: pack([ScheduledChunk([0] * size, 0, range(pages_for(size)), outputs=size)]) for size in sizes}
        self.backend.step(batches[1])  # a first step compiles, and touches new memory
        deadline = time.perf_counter() + _TIMING_SECONDS
        for _ in range(_TIMING_ROUNDS):
            for size, batch in batches.items():
                started = time.perf_counter()
                self.backend.step(batch)
                best[size] = min(best[size], time.perf_counter() - started)
            if time.perf_counter() > deadline:
                break
        self.backend.attention(0, np.array([0]), 1, np.array([[0, 0]]))  # so that no request waits for its compilation
        return StepCost.fit(sizes, list(best.values()), kv_share)
