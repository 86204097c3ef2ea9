"""The model replicas, as the coordinator and as one request's graph see them."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from math import inf
from typing import Any

from ray.serve.handle import DeploymentHandle

from skelter.deployments.jobs import to_progress, to_request
from skelter.engine.request import Counts, Refusal, Request
from skelter.graph.models import Job, Progress, Refused
from skelter.routing.load import Load, Size

_FRESH = 1.0  # seconds for which a replica's last word on its load is believed
_PATIENCE = 1.0  # seconds to wait for the small model's


class Replica:
    """A handle for each of a model replica's methods. Its load comes with every delta, so is seldom asked for."""

    def __init__(self, handle: DeploymentHandle[Any]) -> None:
        self.generate: Any = handle.options(method_name="generate", stream=True)
        self.count: Any = handle.options(method_name="count")
        self.status: Any = handle.options(method_name="status")
        self._ask_load: Any = handle.options(method_name="load")
        self._load: Load | None = None
        self._heard = -inf

    def hear(self, load: Load) -> None:
        self._load, self._heard = load, time.monotonic()

    def expect(self, job: Job) -> None:
        if self._load and job.priority is not None:
            self._load = self._load.with_node(0, job.priority)

    async def load(self, patience: float | None = None) -> Load | None:
        """None if it has not answered of late. It is then left alone for a while."""
        if time.monotonic() - self._heard > _FRESH:
            try:
                self.hear(await asyncio.wait_for(self._ask_load.remote(), patience))
            except Exception:
                if not patience:
                    raise
                self._load, self._heard = None, time.monotonic() + 5 * _FRESH
        return self._load


class RemoteModels:
    def __init__(self, replicas: Mapping[Size, Replica], shared: Request) -> None:
        self._replicas, self._shared = replicas, shared
        self.counts: list[Counts] = []  # of every job, in the order in which they were started

    async def fleet(self) -> list[Load]:
        loads = [await each.load(_PATIENCE if size == "small" else None) for size, each in self._replicas.items()]
        return [load for load in loads if load]

    async def write(self, model: Size, job: Job) -> AsyncGenerator[Progress]:
        index, replica = len(self.counts), self._replicas[model]
        self.counts.append(Counts())
        replica.expect(job)
        response = replica.generate.remote(to_request(job, self._shared))
        try:
            async for delta, load in response:
                replica.hear(load)
                if isinstance(delta, Refusal):
                    raise Refused(delta.message, delta.code, delta.param)
                self.counts[index] = delta.counts
                yield to_progress(delta)
        except BaseException:
            response.cancel()
            raise

    async def count(self, texts: list[str]) -> list[int]:
        counts: list[int] = await self._replicas["large"].count.remote(texts)
        return counts
