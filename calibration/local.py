"""Engines in this process, as the models of a graph. So calibration runs the planners that serving runs."""

from collections.abc import AsyncGenerator, Mapping

from skelter.core.types import Delta, Request
from skelter.engine.async_engine import AsyncEngine
from skelter.engine.scheduler import max_running_nodes
from skelter.graph.models import Choice
from skelter.routing.load import Load, Size


class LocalModels:
    def __init__(self, engines: Mapping[Size, AsyncEngine]) -> None:
        self._engines = engines

    async def loads(self) -> list[Load]:
        cost = self._engines["large"].engine.runner.cost
        return [Load("large", cost.read_time, cost.token_time, max_running_nodes(cost))]

    def generate(
        self, model: Size, request: Request, replica: str = "", choice: Choice = "default"
    ) -> AsyncGenerator[Delta]:
        return self._engines[model].stream(request)

    async def token_ends(self, texts: list[str]) -> list[list[int]]:
        return list(map(self._engines["large"].engine.tokenizer.token_ends, texts))
