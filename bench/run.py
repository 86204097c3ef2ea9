"""Runs workloads against several targets, one target at a time."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import httpx

from skelter.bench.client import Sample, Target, converse, identify
from skelter.bench.workload import Conversation

_WARM_UP = Conversation(id="warm-up", turns=("Count from one to five.",), max_tokens=8)


@dataclass(slots=True)
class Result:
    workload: str
    target: str
    model: str
    seconds: float = 0.0
    samples: list[Sample] = field(default_factory=list)
    no_worse: list[bool] = field(default_factory=list)  # for each answer that was judged against the direct one


def connect() -> httpx.AsyncClient:
    return httpx.AsyncClient(timeout=httpx.Timeout(1800, connect=10), limits=httpx.Limits())


async def run(
    workloads: Mapping[str, Sequence[Conversation]],
    targets: Sequence[Target],
    clients: int,
    temperature: float,
    advance: Callable[[], None],
) -> list[Result]:
    """With one client the targets take turns at each conversation, so a slow spell of the machine hits them all."""
    async with connect() as http:
        targets = [await identify(http, target) for target in targets]
        for target in targets:
            await converse(http, target, _WARM_UP, temperature)

        async def client(target: Target, queue: list[Conversation], result: Result) -> None:
            while queue:
                samples = await converse(http, target, queue.pop(0), temperature)
                result.samples += samples
                advance()

        results = []
        for name, conversations in workloads.items():
            pairs = [(target, Result(name, target.name, target.model)) for target in targets]
            results += [result for _, result in pairs]
            for batch in [[each] for each in conversations] if clients == 1 else [list(conversations)]:
                for target, result in pairs:
                    started, queue = time.perf_counter(), list(batch)
                    await asyncio.gather(*(client(target, queue, result) for _ in range(clients)))
                    result.seconds += time.perf_counter() - started
                pairs.append(pairs.pop(0))
        return results
