"""The bare engine against the time to read its weights: `python -m skelter.bench.engine FILE...`.

Takes `SKELTER_*` settings.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, median

import numpy as np
import torch
import typer

from skelter.bench.support.timing import seconds
from skelter.core.types import Request, Speculation
from skelter.deployments.resources import engine_configs
from skelter.deployments.settings import Settings
from skelter.engine.backends.memory import allocate
from skelter.engine.batch import ScheduledChunk
from skelter.engine.drafting.drafter import Drafter
from skelter.engine.engine import Engine
from skelter.engine.gguf.file import GgufFile
from skelter.engine.gguf.source import is_gguf
from skelter.engine.loading.loader import load_engine
from skelter.measure.workload import read_workload
from skelter.spec.budget import Budget

_ROUNDS = 15
_STEPS = 40


def bare_engine() -> Engine:
    """The large model as the server would load it on a CPU."""
    return load_engine(engine_configs(Settings(), gpus=0)[0])


def settled(action: Callable[[], object]) -> float:
    action()  # the other action's threads spin for a while, and a pause instead would let the machine slow down
    return seconds(action)


def step_costs(engine: Engine) -> None:
    """Each step is timed next to a plain read of as many bytes as its weights have, on the same threads."""
    model = Settings().large
    nbytes = GgufFile(model).nbytes if is_gguf(model) else 2 * engine.runner.dims.parameters
    memory = torch.from_numpy(allocate((nbytes // 4,), np.float32)).fill_(1)
    for width in (1, 4, 8, 12, 16, 32, 64, 256):
        step = partial(
            engine.runner.forward, [ScheduledChunk([0] * width, 0, [0, 1, 2, 3], outputs=width if width < 256 else 1)]
        )
        pairs = [(settled(step), settled(memory.sum)) for _ in range(_ROUNDS if width < 32 else 3)]
        steps, reads = (1000 * median(times) for times in zip(*pairs, strict=True))
        ratio = median(step / read for step, read in pairs)
        typer.echo(f"{width:3} tokens: {steps:6.1f} ms, {ratio:5.2f}x a read of the weights ({reads:.1f} ms)")


def lookup_costs(engine: Engine, text: str, context: int) -> None:
    """Ranking, drafting and choosing the length, for each step of a plain answer, as a share of that step."""
    lookup_only = Drafter(engine.drafter.lookup, None)
    prompt = engine.tokenizer.raw.decode(engine.tokenizer.encode(text)[: context - 50])
    message = {"role": "user", "content": f"{prompt}\n\nRetell the text above at length."}
    sequence = engine.prepare(plain := Request([message], speculation="off"))
    modes: dict[Speculation, list[float]] = {"ngram": [], "hidden": [], "attention": []}
    engine.add(sequence)
    while engine.busy and sequence.generated < _STEPS:
        if not sequence.generated:
            engine.step()
            continue
        drafting = {}
        for mode in modes:
            sequence.request = replace(plain, speculation=mode)
            drafting[mode] = seconds(partial(lookup_only.propose, [sequence], Budget(engine.runner.cost, 1, 1, 0, 255)))
        sequence.request = plain
        step = seconds(engine.step)
        for mode, shares in modes.items():
            shares.append(drafting[mode] / step)
    engine.remove(sequence)
    figures = ", ".join(f"{mode} {mean(shares):.1%}" for mode, shares in modes.items())
    typer.echo(f"lookup at {sequence.counts.prompt} tokens, over {sequence.generated} one-token steps: {figures}")


def main(files: list[Path]) -> None:
    engine = bare_engine()
    step_costs(engine)
    text = "\n\n".join(conversation.turns[0] for file in files for conversation in read_workload(file))
    for context in (500, 7000):
        lookup_costs(engine, text, context)


if __name__ == "__main__":
    typer.run(main)
