"""One model's replicas, as the coordinator sees them: their load, and whether they are there."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from math import inf
from typing import Any

from ray import serve
from ray.exceptions import ObjectLostError, RayActorError
from ray.serve._private.common import ReplicaState
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from skelter.engine.request import Delta, EngineLost, InvalidRequest, Refusal, Request
from skelter.routing.load import Load, Size

_FRESH = 1.0  # seconds for which a replica's last word on its load is believed
_PATIENCE = 1.0  # seconds to wait for a new one
_STATUS_PATIENCE = 5.0
_LOSSES = (RayActorError, ObjectLostError, DeploymentUnavailableError, EngineLost)


class ReplicaLost(Exception):
    """No fault of the request's, as far as anyone knows."""


class Replica:
    def __init__(self, handle: DeploymentHandle[Any], size: Size) -> None:
        self._handle = handle
        self._generate: Any = handle.options(method_name="generate", stream=True)
        self._count: Any = handle.options(method_name="count")
        self._status: Any = handle.options(method_name="status")
        self._ask_load: Any = handle.options(method_name="load")
        self._load = Load(size, floor=1.0, per_row=0.01, width=1)  # slow, until it says otherwise
        self._heard = -inf
        self._impatient: set[asyncio.Timeout] = set()
        self._watching: asyncio.Task[None] | None = None
        self._recovery: asyncio.Task[None] | None = None

    @property
    def down(self) -> bool:
        return bool(self._recovery and not self._recovery.done())

    async def until_back(self) -> None:
        if self._recovery:
            await asyncio.shield(self._recovery)

    async def generate(self, request: Request, patient: bool) -> AsyncGenerator[Delta]:
        """Serve holds a call until there is a replica to take it. An impatient one raises ReplicaLost instead."""
        if request.priority is not None:
            self._load = self._load.with_node(0, request.priority)
        response, delta = self._generate.remote(request), None
        try:
            while not (delta and delta.finish_reason):
                async with self._calling(patient or bool(delta)):
                    delta, self._load = await anext(response)
                self._heard = time.monotonic()
                if isinstance(delta, Refusal):
                    raise InvalidRequest(delta)
                yield delta
        finally:
            if not (isinstance(delta, Delta) and delta.finish_reason):
                response.cancel()

    async def count(self, texts: list[str], patient: bool) -> list[int]:
        async with self._calling(patient):
            counts: list[int] = await self._count.remote(texts)
        return counts

    async def load(self) -> Load:
        """It comes with every delta, so is seldom asked for."""
        if not self.down and time.monotonic() - self._heard > _FRESH:
            with suppress(TimeoutError, ReplicaLost):
                async with asyncio.timeout(_PATIENCE), self._calling(patient=True):
                    self._load, self._heard = await self._ask_load.remote(), time.monotonic()
        return self._load

    async def status(self) -> dict[str, int] | None:
        """None if it does not answer."""
        if not self.down:
            with suppress(TimeoutError, ReplicaLost):
                async with asyncio.timeout(_STATUS_PATIENCE), self._calling(patient=False):
                    status: dict[str, int] = await self._status.remote()
                    return status
        return None

    @asynccontextmanager
    async def _calling(self, patient: bool) -> AsyncIterator[None]:
        waiting = asyncio.timeout(0 if self.down and not patient else None)
        try:
            async with waiting:
                if not patient:
                    self._impatient.add(waiting)
                    if not self._watching or self._watching.done():
                        self._watching = asyncio.create_task(self._watch())
                yield
        except _LOSSES as error:
            self._lose()
            raise ReplicaLost from error
        except TimeoutError:
            raise ReplicaLost from None
        finally:
            self._impatient.discard(waiting)

    async def _watch(self) -> None:
        """Silence may be only a long queue, so the controller is asked."""
        while self._impatient:
            await asyncio.sleep(_PATIENCE)
            if self._impatient and time.monotonic() - self._heard > 2 * _PATIENCE:
                with suppress(Exception):  # without the controller, calls wait
                    status = (await asyncio.to_thread(serve.status)).applications[self._handle.app_name]
                    if not status.deployments[self._handle.deployment_name].replica_states.get(ReplicaState.RUNNING):
                        self._lose()

    def _lose(self) -> None:
        if not self.down:
            self._recovery = asyncio.create_task(self._recover())
        for waiting in self._impatient:
            with suppress(RuntimeError):  # it is ending already
                waiting.reschedule(0)

    async def _recover(self) -> None:
        while True:
            with suppress(*_LOSSES):
                self._load, self._heard = await self._ask_load.remote(), time.monotonic()
                return
            await asyncio.sleep(_PATIENCE)
