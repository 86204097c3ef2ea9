"""The application's entrance, over HTTP and by handle."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from fastapi import FastAPI
from ray.serve.handle import DeploymentHandle

from skelter.deployments.api import create_api
from skelter.deployments.completion import Body, Completion
from skelter.deployments.errors import ApiError, builtin_errors
from skelter.deployments.local import keep_replica_on_loopback
from skelter.deployments.remote import RemoteModels, Replica
from skelter.deployments.schema import ChatRequest, parse_chat
from skelter.deployments.settings import Settings
from skelter.graph.gate import Mode
from skelter.routing.difficulty import Pair
from skelter.routing.load import Size
from skelter.routing.placement import Router

_HEALTH_TIMEOUT = 5.0


class Coordinator:
    def __init__(
        self, settings: Settings, pair: Pair, large: DeploymentHandle[Any], small: DeploymentHandle[Any] | None
    ) -> None:
        keep_replica_on_loopback()
        self._settings, self._pair, self._created = settings, pair, int(time.time())
        self._replicas: dict[Size, Replica] = {"large": Replica(large)}
        self._modes: dict[str, Mode] = {"auto": "auto", "graph": "graph", "large": "large"}
        self._modes.setdefault(settings.large, "large")
        if small and settings.small:
            self._replicas["small"], self._modes["small"] = Replica(small), "small"
            self._modes.setdefault(settings.small, "small")

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_api(self, self._settings.api_key)

    async def chat(self, body: Body) -> Body:
        """The response to a chat completion request. An invalid one raises ValueError."""
        with builtin_errors():
            return await self.complete(parse_chat(body)).whole()

    async def plan(self, body: Body) -> Body:
        with builtin_errors():
            return await self.complete(parse_chat(body)).plan()

    async def chat_stream(self, body: Body) -> AsyncGenerator[Body]:
        with builtin_errors():
            async with aclosing(self.complete(parse_chat(body)).chunks()) as chunks:
                async for chunk in chunks:
                    yield chunk

    def complete(self, request: ChatRequest) -> Completion:
        floor = self._settings.quality if request.skelter.quality is None else request.skelter.quality
        models = RemoteModels(self._replicas, request.shared)
        return Completion(request, self._mode(request.model), models, Router(self._pair, floor))

    def _mode(self, name: str) -> Mode:
        if name not in self._modes:
            message = f"The model {name!r} does not exist. Choose one of: {', '.join(self._modes)}."
            raise ApiError(404, message, "model_not_found", "model")
        return self._modes[name]

    def model(self, name: str) -> Body:
        self._mode(name)
        return {"id": name, "object": "model", "created": self._created, "owned_by": "skelter"}

    def models(self) -> list[Body]:
        return [self.model(name) for name in self._modes]

    async def health(self) -> Body:
        loads: Body = {}
        for size, replica in self._replicas.items():
            try:
                loads[size] = await asyncio.wait_for(replica.status.remote(), _HEALTH_TIMEOUT)
            except Exception:
                raise ApiError(503, f"The {size} model is not answering.") from None
        return {"status": "ok", **loads}
