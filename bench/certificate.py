"""Certifies the small model on the first half of each file, and checks it on the second half.

`python -m skelter.bench.certificate FILE...` takes `SKELTER_*` settings.
"""

import asyncio
import time
from pathlib import Path
from statistics import fmean

import typer

from skelter.calibration.lists import fit_certificate, split_lists, try_small
from skelter.calibration.local import LocalModels
from skelter.deployments.resources import engine_configs
from skelter.deployments.settings import Settings
from skelter.engine.async_engine import AsyncEngine
from skelter.engine.loading.loader import load_engine
from skelter.measure.workload import Conversation, read_workload
from skelter.routing.certificate import Certificate

_QUALITIES = (0.98, 0.95, 0.9)


async def _trials(models: LocalModels, conversations: list[Conversation]) -> tuple[list[tuple[float, bool]], float]:
    """And the small model's time for all the items, over the large one's."""
    started = time.perf_counter()
    splits = await split_lists(models, conversations)
    between = time.perf_counter()
    trials = []
    for split in splits:
        trials += await asyncio.gather(*(try_small(models, run) for run in split.runs))
    return trials, (time.perf_counter() - between) / (between - started)


def main(files: list[Path]) -> None:
    large, small = engine_configs(Settings(), gpus=0)
    if not small:
        raise typer.BadParameter("There is no small model to certify.")
    models = LocalModels({"large": AsyncEngine(load_engine(large)), "small": AsyncEngine(load_engine(small))})
    workloads = [read_workload(file) for file in files]
    fitted, _ = asyncio.run(_trials(models, [each for lines in workloads for each in lines[: len(lines) // 2]]))
    held_out, cost = asyncio.run(_trials(models, [each for lines in workloads for each in lines[len(lines) // 2 :]]))
    certificate = Certificate(**fit_certificate(fitted).model_dump())
    typer.echo(f"{len(fitted)} items to fit and {len(held_out)} to check; the small model takes {cost:.2f}x the time")
    for quality in _QUALITIES:
        threshold = small_try.max_nll if (small_try := certificate.small_try(quality)) else 0.0
        share = fmean(nll < threshold for nll, _ in held_out)
        agreement = fmean(agrees or nll >= threshold for nll, agrees in held_out)
        typer.echo(f"quality {quality}: the small model has {share:.0%} of the items, and {agreement:.1%} agree")


if __name__ == "__main__":
    typer.run(main)
