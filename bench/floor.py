"""Where the time of real answers goes, and the least that it could be: `python -m skelter.bench.floor FILE...`.

A forward pass takes no less than a plain read of its weights. Nor does it take less than its vector instructions, at
the rate of a loop that does nothing else. `SKELTER_LARGE` names a quantised GGUF file.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer
from gguf import GGMLQuantizationType as Type
from numba import njit, types
from numba.core import cgutils

from skelter.bench.engine import bare_engine, settled
from skelter.bench.support.timing import seconds
from skelter.core.types import Request
from skelter.deployments.settings import Settings
from skelter.engine.backends.cpu.primitives import I32, primitive
from skelter.engine.backends.cpu.products.activations import span
from skelter.engine.backends.cpu.products.formats import BLOCK_FORMATS
from skelter.engine.backends.cpu.products.integer_tile import TilePlan
from skelter.engine.backends.cpu.products.isa import F32, HOST
from skelter.engine.backends.memory import allocate
from skelter.engine.batch import Batch
from skelter.engine.config import cores
from skelter.engine.gguf.file import GgufFile
from skelter.engine.model_runner import ModelRunner
from skelter.engine.sampling.sampler import Logits
from skelter.measure.workload import read_workload

_CHAINS = 12  # independent sums, enough to hide an instruction's latency
_REPEATS = 10**6
_PERIOD = 0.5  # seconds between measurements of the machine, whose speed drifts
_PRODUCT = 1 if HOST.vnni else 2  # instructions that multiply a vector of bytes and add the result
_SCALING = 2  # instructions that scale a partial sum and add it
_UNPACKING = 1.5  # instructions for a vector of weights: a mask, and a shift for every other one


def _loop(element: Any, instruction: Callable[[Any, Any, Any], Any]) -> Callable[[], float]:
    """Returns a function that measures how often the instruction runs in a second, on all cores."""

    @primitive(types.void)
    def repeat(b: Any, count: Any) -> None:
        totals = [cgutils.alloca_once_value(b, HOST.constant(0, element)) for _ in range(_CHAINS)]
        operand = cgutils.alloca_once_value(b, HOST.constant(1, element))
        with cgutils.for_range(b, count):
            for total in totals:
                b.store(HOST.pin(b, b.load(operand)), operand)
                b.store(HOST.pin(b, instruction(b, b.load(total), b.load(operand))), total)

    loop, threads = njit(nogil=True)(lambda count: repeat(count)), ThreadPoolExecutor(cores())
    loop(1)
    return lambda: cores() * _REPEATS * _CHAINS / seconds(lambda: list(threads.map(loop, [_REPEATS] * cores())))


class Machine:
    """What the machine does in a second, as last measured."""

    def __init__(self, nbytes: int) -> None:
        memory = torch.from_numpy(allocate((nbytes // 4,), np.float32)).fill_(1)
        self.bytes = max(nbytes / settled(memory.sum) for _ in range(5))
        self._integer = _loop(I32, lambda b, total, x: HOST.dot_bytes(b, total, x, x))
        self._floating = _loop(F32, lambda b, total, x: HOST.fma(b, x, x, total))
        self.integer = self.floating = self._due = 0.0

    def refresh(self) -> None:
        if time.monotonic() > self._due:
            self.integer, self.floating = _PRODUCT * self._integer(), self._floating()
            self._due = time.monotonic() + _PERIOD


class Ledger:
    """Seconds, by kind of forward pass."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.taken, self.least = defaultdict[str, float](float), defaultdict[str, float](float)

    def watch(self, runner: ModelRunner, nbytes: int, kinds: dict[Type, float], name: str = "") -> None:
        """`kinds` has each format's share of the weights."""
        step = runner.backend.step

        def timed(batch: Batch) -> Sequence[Logits]:
            logits = list[Logits]()
            part = name or ("prefill" if batch.outputs.sum() < len(batch.tokens) else "decode")
            self.taken[part] += seconds(lambda: logits.extend(step(batch)))
            self.least[part] += self._floor(batch, runner, nbytes, kinds)
            return logits

        vars(runner.backend)["step"] = timed

    def _floor(self, batch: Batch, runner: ModelRunner, nbytes: int, kinds: dict[Type, float]) -> float:
        """The embeddings are taken to be the output layer too."""
        dims, machine = runner.dims, self._machine
        head = dims.vocabulary * dims.hidden
        products = len(batch.tokens) * (dims.parameters - head) + batch.outputs.sum() * head
        each = sum(share * _instructions(kind) for kind, share in kinds.items())
        integer = (products * each + dims.parameters * _UNPACKING) / (4 * HOST.lanes)
        attention = 2 * dims.layers * dims.heads * dims.head_size * batch.positions.sum() / HOST.lanes
        cache = 4 * dims.layers * dims.kv_heads * dims.head_size * batch.positions.max()
        return float(max((nbytes + cache) / machine.bytes, integer / machine.integer + attention / machine.floating))

    def report(self, whole: float) -> str:
        parts = [f"{part} {time / whole:.0%} at {time / self.least[part]:.2f}x" for part, time in self.taken.items()]
        outside = 1 - sum(self.taken.values()) / whole
        return f"{whole / sum(self.least.values()):.2f}x the floor: {', '.join(parts)}, Python {outside:.0%}"


def _instructions(kind: Type) -> float:
    """For one row times a vector of weights."""
    form = BLOCK_FORMATS[kind]
    return TilePlan(form, HOST).digits * (_PRODUCT + _SCALING * 4 / span(form, HOST))


def main(files: list[Path], limit: int = 2) -> None:
    """Answers the first turns of the first `limit` conversations in the second half of each file."""
    engine, file = bare_engine(), GgufFile(Settings().large)
    sizes = Counter[Type]()
    for tensor in [each for each in file.tensors.values() if each.type in BLOCK_FORMATS]:
        sizes[tensor.type] += prod(tensor.shape)
    ledger = Ledger(machine := Machine(file.nbytes))
    ledger.watch(engine.runner, file.nbytes, {kind: size / sizes.total() for kind, size in sizes.items()})
    if draft := engine.drafter.draft_model:
        ledger.watch(draft.runner, draft.runner.dims.parameters, {Type.Q8_0: 1.0}, "draft")
    for path in files:
        conversations, whole = read_workload(path), 0.0
        for conversation in conversations[len(conversations) // 2 :][:limit]:
            engine.add(engine.prepare(Request(conversation.chat, max_tokens=conversation.max_tokens)))
            while engine.busy:
                machine.refresh()
                whole += seconds(engine.step)
        typer.echo(f"{path.stem}: {ledger.report(whole)}")
        ledger.taken.clear()
        ledger.least.clear()


if __name__ == "__main__":
    typer.run(main)
