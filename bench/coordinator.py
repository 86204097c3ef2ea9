"""What one coordinator sustains when the model costs nothing: `python -m skelter.bench.coordinator`.

The proxy, the coordinator, the replicas and this client share the machine, so each one's CPU time is given too.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

import aiohttp
import psutil
import typer

from skelter.core.types import Counts, Delta, Request
from skelter.deployments.app import assemble, model_deployment
from skelter.deployments.cluster.launch import Service, launch
from skelter.deployments.cluster.local import keep_replica_on_loopback
from skelter.deployments.settings import Settings
from skelter.engine.config import EngineConfig
from skelter.engine.setup import Setup
from skelter.routing.certificate import Calibration
from skelter.routing.load import Load

_TOKENS_A_CHUNK = 4
_PARTS = {"ProxyActor": "proxy", ":coordinator": "coordinator", ":large": "replicas"}
_NODES = [{"id": str(index), "prompt": "Go on."} for index in range(8)]
_CASES: dict[str, dict[str, Any]] = {
    "1 chunk": {"max_tokens": _TOKENS_A_CHUNK},
    "100 chunks": {"max_tokens": 100 * _TOKENS_A_CHUNK},
    "8 nodes, a chunk each": {"max_tokens": 8 * _TOKENS_A_CHUNK + 7, "skelter": {"graph": {"nodes": _NODES}}},
}


class FreeModel:
    """A simulated replica, which writes `max_tokens` at once."""

    def __init__(self) -> None:
        keep_replica_on_loopback()

    async def generate(self, request: Request, caller: str, replica: str) -> AsyncGenerator[tuple[Delta, Load]]:
        assert request.max_tokens
        for tokens in range(_TOKENS_A_CHUNK, request.max_tokens + 1, _TOKENS_A_CHUNK):
            counts, last = Counts(prompt=100, tokens=tokens), tokens == request.max_tokens
            delta = Delta(" word" * _TOKENS_A_CHUNK, counts, "length" if last else None, tokens=(0,) * _TOKENS_A_CHUNK)
            yield delta, await self.load(replica)

    async def load(self, replica: str) -> Load:
        return Load("large", read_time=0.01, token_time=0.0001, max_nodes=64, replica=replica)

    async def token_ends(self, texts: list[str], replica: str) -> list[list[int]]:
        return [[1]] * len(texts)

    async def status(self, replica: str) -> tuple[str, dict[str, int], Setup]:
        return replica, {}, Setup("simulated", "none", "none", "none")


def _build(settings: Settings) -> Any:
    return assemble(
        settings, Calibration(), model_deployment(settings, "large", EngineConfig(""), FreeModel).bind(), None
    )


def _cpu_seconds() -> Counter[str]:
    seconds: Any = Counter()
    for process in psutil.Process().children(recursive=True):
        if part := next((part for mark, part in _PARTS.items() if mark in " ".join(process.cmdline())), None):
            seconds[part] += sum(process.cpu_times()[:2])
    return Counter(seconds)


async def _sustain(send: Callable[[dict[str, Any]], Awaitable[None]], case: str, clients: int, seconds: float) -> str:
    done, before, started = 0, _cpu_seconds(), time.perf_counter()

    async def client(number: int) -> None:
        nonlocal done
        while time.perf_counter() - started < seconds:
            messages = [{"role": "user", "content": f"{number} {done} {'word ' * 100}"}]
            await send({"messages": messages, "stream": True, **_CASES[case]})
            done += 1

    await asyncio.gather(*map(client, range(clients)))
    rate, spent = done / (time.perf_counter() - started), _cpu_seconds() - before
    cpu = ", ".join(f"{part} {1000 * spent[part] / done:.2f}" for part in _PARTS.values())
    return f"{case}: {rate:.0f} requests/s, {rate * _CASES[case]['max_tokens']:.0f} tokens/s; CPU ms a request: {cpu}"


async def _measure(settings: Settings, service: Service, clients: int, seconds: float) -> None:
    stream: Any = service.handle.options(method_name="chat_stream", stream=True)
    async with aiohttp.ClientSession(settings.local_url, raise_for_status=True) as http:

        async def over_http(body: dict[str, Any]) -> None:
            async with http.post("/v1/chat/completions", json=body) as response:
                assert (await response.read()).endswith(b"[DONE]\n\n")

        async def by_handle(body: dict[str, Any]) -> None:
            async for _ in stream.remote(body):
                pass

        for way, send in (("HTTP", over_http), ("handle", by_handle)):
            await _sustain(send, "1 chunk", clients, 1)
            for case in _CASES:
                typer.echo(f"{way}, {await _sustain(send, case, clients, seconds)}")


def main(replicas: int = 1, clients: int = 16, seconds: float = 6) -> None:
    settings = Settings(small=None, gpus=0, large_replicas=str(replicas))
    with launch(settings, builder=_build) as service:
        asyncio.run(_measure(settings, service, clients, seconds))


if __name__ == "__main__":
    typer.run(main)
