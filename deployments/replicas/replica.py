"""One model on one Serve replica."""

import asyncio
import gc
import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from functools import partial

import ray
from ray import serve

from skelter.core.types import Delta, InvalidRequest, Request
from skelter.deployments.cluster.callers import Callers
from skelter.deployments.cluster.internals import get_system_memory
from skelter.deployments.cluster.local import keep_replica_on_loopback
from skelter.deployments.replicas.rank_group import RankGroup
from skelter.engine.config import EngineConfig, cores
from skelter.engine.scheduler import max_running_nodes
from skelter.engine.setup import Setup
from skelter.routing.load import Load, Size

logger = logging.getLogger("ray.serve")


class _CallerLost(Exception):
    """The coordinator that sent a request is out of reach."""


@contextmanager
def _without_collections() -> Iterator[None]:
    """Imports make millions of objects that stay for good. Scanning them would slow the start, and later steps."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class ModelReplica:
    """Each method takes a `replica`, which only `cluster.pinning` reads."""

    def __init__(self, config: EngineConfig, size: Size) -> None:
        keep_replica_on_loopback()
        here = ray.get_runtime_context().get_node_id()
        # Ray knows a container's limits on CPU and memory, which the usual calls do not show.
        allowed = next(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == here)
        threads = config.threads or max(1, min(cores(), int(allowed)) // config.ranks)
        self._group = RankGroup(replace(config, threads=threads, memory=get_system_memory()))
        with self._group.rendezvous() as (own, links), _without_collections():
            # Imported here, so that the coordinator never loads torch, and torch sees the GPUs that the group has set.
            from skelter.engine.async_engine import AsyncEngine
            from skelter.engine.loading.loader import load_engine

            self._engine = AsyncEngine(load_engine(own, links), on_gpu=bool(config.gpus))
        self._size, self._name = size, serve.get_replica_context().replica_id.unique_id
        self._callers = Callers()
        logger.info("Loaded %s: %s", config.model, self._engine.engine.setup)
        self._cores = here if not config.gpus and 2 * threads * config.ranks > allowed else None

    async def generate(
        self, request: Request, caller: str, replica: str = ""
    ) -> AsyncGenerator[tuple[Delta | InvalidRequest, Load]]:
        """InvalidRequest is yielded and not raised, as Serve would log it with a traceback."""
        results = asyncio.Queue[Delta | Exception]()
        try:
            with self._callers.watching(caller, partial(results.put_nowait, _CallerLost())):
                async with aclosing(self._engine.stream(request, results)) as deltas:
                    async for delta in deltas:
                        yield delta, await self.load()
        except InvalidRequest as error:
            yield error, await self.load()
        except _CallerLost:
            # Ray would block this replica for a second a stream, trying to deliver an exception to a dead caller.
            # A caller that is alive after all sees the stream end early, and resumes.
            return

    async def token_ends(self, texts: list[str], replica: str = "") -> list[list[int]]:
        return await asyncio.to_thread(lambda: list(map(self._engine.engine.tokenizer.token_ends, texts)))

    async def load(self, replica: str = "") -> Load:
        self._engine.check()
        engine = self._engine.engine
        sequences, cost = engine.running + engine.waiting, engine.runner.cost
        return Load(
            size=self._size,
            read_time=cost.read_time,
            token_time=cost.token_time,
            max_nodes=max_running_nodes(cost),
            speedup=engine.speedup,
            streams=sum(not each.has_priority for each in sequences),
            queue=tuple(sorted(each.urgency for each in sequences if each.has_priority)),
            # The prompt of a node that is waiting is mostly in the cache.
            backlog=sum(each.pending - 1 for each in sequences if each.page_table.pages or not each.has_priority),
            cores=self._cores,
            replica=self._name,
        )

    async def status(self, replica: str = "") -> tuple[str, dict[str, int], Setup]:
        self._engine.check()
        engine, cache = self._engine.engine, self._engine.engine.runner.cache
        sequences = {"running": len(engine.running), "waiting": len(engine.waiting)}
        return self._name, {**sequences, "pages": cache.in_use, "capacity": cache.capacity}, engine.setup

    async def check_health(self) -> None:
        self._engine.check()
