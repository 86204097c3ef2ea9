"""One model's replicas, as the coordinator sees them: the load of each, and whether any is there."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from dataclasses import asdict, dataclass, replace
from math import inf
from typing import Any

from ray.exceptions import ObjectLostError, RayActorError
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from skelter.core.types import Delta, EngineLost, InvalidRequest, Request
from skelter.deployments.cluster.callers import own_name
from skelter.deployments.cluster.roster import Roster
from skelter.deployments.replicas.failover import ReplicaLost
from skelter.engine.setup import merged
from skelter.routing.affinity import Affinity, Chat
from skelter.routing.load import Load, Size

_FRESH = 1.0  # seconds for which a replica's last report of its load is used
_LOAD_TIMEOUT = 1.0  # seconds to wait for a new one
_STATUS_TIMEOUT = 5.0
# A stream ends early, with StopAsyncIteration, if its replica has lost touch with this coordinator.
_LOSSES = (RayActorError, ObjectLostError, DeploymentUnavailableError, EngineLost, StopAsyncIteration)


@dataclass(slots=True)
class _Member:
    load: Load
    updated: float = -inf  # or when it was last asked
    recovery: asyncio.Task[None] | None = None  # set while it counts as lost


class Pool:
    def __init__(self, handle: DeploymentHandle[Any], size: Size) -> None:
        self._generate: Any = handle.options(method_name="generate", stream=True)
        self._token_ends: Any = handle.options(method_name="token_ends")
        self._status: Any = handle.options(method_name="status")
        self._ask_load: Any = handle.options(method_name="load")
        self._caller = own_name()
        self._roster, self._affinity = Roster(handle, self._set_members), Affinity()
        self._unknown = Load(size, read_time=1.0, token_time=0.01, max_nodes=1)  # assumed slow until it reports
        self._members: dict[str, _Member] = {}
        self._live: dict[str, _Member] = {}
        self._up = asyncio.Event()
        self._not_waiting: set[asyncio.Timeout] = set()

    @property
    def down(self) -> bool:
        return self._roster.known and not self._live

    async def until_up(self) -> None:
        await self._up.wait()

    async def loads(self, chat: Chat) -> list[Load]:
        """As this chat would find them, the best first."""
        return self._affinity.view(chat, await self._fresh_loads())

    async def choose(self, chat: Chat, *preferred: str) -> str:
        """The first of the preferred replicas that is there, or else the best. Empty if there is none."""
        await self._roster.follow()
        if len(self._live) <= 1:
            name = next(iter(self._live), "")
        elif not (name := next((each for each in preferred if each in self._live), "")):
            name = self._affinity.best(chat, await self._fresh_loads()).replica
        self._affinity.note(chat, name)
        return name

    async def generate(self, request: Request, replica: str, wait: bool) -> AsyncGenerator[Delta]:
        """Serve holds a call until there is a replica to take it. Unless `wait`, ReplicaLost is raised instead."""
        if member := self._live.get(replica):  # so that a burst spreads out before any replica has reported
            load, priority = member.load, request.priority
            member.load = replace(load, streams=load.streams + 1) if priority is None else load.with_node(0, priority)
        response, delta = self._generate.remote(request, self._caller, replica=replica), None
        try:
            while not (delta and delta.finish_reason):
                async with self._guarded(replica, wait or bool(delta)):
                    delta, load = await anext(response)
                replica = self._record(load)
                if isinstance(delta, InvalidRequest):
                    raise delta
                yield delta
        finally:
            if not (isinstance(delta, Delta) and delta.finish_reason):
                response.cancel()

    async def token_ends(self, texts: list[str], replica: str) -> list[list[int]]:
        async with self._guarded(replica, wait=False):
            ends: list[list[int]] = await self._token_ends.remote(texts, replica=replica)
        return ends

    async def status(self) -> dict[str, Any] | None:
        """The sums over the replicas that answer, and how they run the model. None if none answers."""
        await self._roster.follow()
        answers = await asyncio.gather(*(self._ask(self._status, name, _STATUS_TIMEOUT) for name in self._live))
        by_name = {name: rest for name, *rest in filter(None, answers)}  # Serve may send two calls to one replica
        total = Counter[str]()
        for counts, _ in by_name.values():
            total.update({"replicas": 1, **counts})
        return {**total, **asdict(merged([setup for _, setup in by_name.values()]))} if by_name else None

    async def _fresh_loads(self) -> list[Load]:
        """A load comes with every delta, so only a replica that has been silent is asked."""
        await self._roster.follow()
        now = time.monotonic()
        if silent := [name for name, member in self._live.items() if now - member.updated > _FRESH]:
            for name in silent:
                self._live[name].updated = now
            for load in filter(
                None, await asyncio.gather(*(self._ask(self._ask_load, n, _LOAD_TIMEOUT) for n in silent))
            ):
                self._record(load)
        return [member.load for member in self._live.values()] or [self._unknown]

    async def _ask(self, method: Any, replica: str, seconds: float) -> Any:
        """None if it does not answer."""
        with suppress(TimeoutError, ReplicaLost):
            async with asyncio.timeout(seconds), self._guarded(replica, wait=False):
                return await method.remote(replica=replica)

    def _record(self, load: Load) -> str:
        if member := self._members.get(load.replica):
            member.load, member.updated = load, time.monotonic()
        return load.replica

    @asynccontextmanager
    async def _guarded(self, replica: str, wait: bool) -> AsyncIterator[None]:
        """Turns the loss of a replica into ReplicaLost. Unless `wait`, it also raises that while no replica is live."""
        timeout = asyncio.timeout(0 if self.down and not wait else None)
        try:
            async with timeout:
                if not wait:
                    self._not_waiting.add(timeout)
                yield
        except _LOSSES as error:
            if member := self._live.get(replica):
                # In this request's context, Serve would cancel its calls when the client hangs up.
                member.recovery = asyncio.create_task(self._recover(replica, member), context=Context())
                self._update_live()
            raise ReplicaLost from error
        except TimeoutError:
            raise ReplicaLost from None
        finally:
            self._not_waiting.discard(timeout)

    async def _recover(self, replica: str, member: _Member) -> None:
        """Ask a lost replica until it answers, as it may only have been out of reach, or until Serve removes it."""
        while replica in self._members:
            await asyncio.sleep(_LOAD_TIMEOUT)
            with suppress(TimeoutError, *_LOSSES):
                async with asyncio.timeout(_STATUS_TIMEOUT):
                    if self._record(await self._ask_load.remote(replica=replica)) == replica:
                        break
        member.recovery = None
        self._update_live()

    def _set_members(self, names: list[str]) -> None:
        like = next((member.load for member in self._members.values()), self._unknown)
        idle = replace(like, streams=0, queue=(), backlog=0)
        self._members = {n: self._members.get(n) or _Member(replace(idle, replica=n)) for n in names}
        self._update_live()

    def _update_live(self) -> None:
        self._live = {name: member for name, member in self._members.items() if not member.recovery}
        if self._live:
            self._up.set()
            return
        self._up.clear()
        for timeout in self._not_waiting:
            with suppress(RuntimeError):  # its timeout has fired already
                timeout.reschedule(0)
