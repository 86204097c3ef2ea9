"""Sends a conversation to an OpenAI-compatible server and times it."""

import json
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from typing import Any

import httpx

from skelter.bench.workload import BenchError, Conversation


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    url: str
    model: str = ""  # the first that the server lists, if empty
    options: dict[str, Any] = field(default_factory=dict)  # Skelter's request extra
    api_key: str | None = None
    is_skelter: bool = False

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}


@dataclass(frozen=True, slots=True)
class Sample:
    conversation: Conversation
    turn: int
    seconds: float
    first_token: float
    prompt_tokens: int
    cached_tokens: int
    tokens: int
    text: str
    # Only Skelter tells these.
    route: str | None = None
    nodes: list[dict[str, Any]] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return sum(node["steps"] for node in self.nodes)

    @property
    def node_tokens(self) -> int:
        return sum(node["tokens"] for node in self.nodes)

    @property
    def small_tokens(self) -> int:
        return sum(node["tokens"] for node in self.nodes if node["model"] == "small")


async def identify(http: httpx.AsyncClient, target: Target) -> Target:
    """Check that the server is there, and find out its model and whether it is Skelter."""
    url = target.url.rstrip("/")
    try:
        url += "/v1" if httpx.URL(url).path == "/" else ""
        first = (await http.get(f"{url}/models", headers=target.headers)).raise_for_status().json()["data"][0]
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError) as error:
        cause = str(error).partition("\n")[0]
        raise BenchError(f"{target.name}: no OpenAI-compatible server answers at {url} ({cause}).") from None
    return replace(target, url=url, model=target.model or first["id"], is_skelter=first.get("owned_by") == "skelter")


async def converse(
    http: httpx.AsyncClient, target: Target, conversation: Conversation, temperature: float
) -> list[Sample]:
    body: dict[str, Any] = {
        "model": target.model,
        "messages": [],
        "max_tokens": conversation.max_tokens,
        "temperature": temperature,
        "seed": 1,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if target.is_skelter:  # with a salt of its own, a conversation gains nothing from having been sent before
        body |= {"skelter": target.options, "cache_salt": uuid.uuid4().hex}
    samples = []
    for turn, text in enumerate(conversation.turns):
        body["messages"].append({"role": "user", "content": text})
        try:
            samples.append(await _time(http, target, body, conversation, turn))
        except (httpx.HTTPError, ValueError) as error:
            raise BenchError(f"{target.name} failed on request {conversation.id}: {error or repr(error)}") from None
        body["messages"].append({"role": "assistant", "content": samples[-1].text})
    return samples


async def _time(
    http: httpx.AsyncClient, target: Target, body: dict[str, Any], conversation: Conversation, turn: int
) -> Sample:
    started, first_token, text = time.perf_counter(), None, ""
    usage: dict[str, Any] = {}
    trace: dict[str, Any] = {"nodes": []}
    async with http.stream("POST", f"{target.url}/chat/completions", json=body, headers=target.headers) as response:
        if response.is_error:
            raise ValueError(
                f"status {response.status_code}, {(await response.aread()).decode(errors='replace')[:300]}"
            )
        async for line in _lines(response):
            if not line.startswith(b"data:") or line.endswith(b"[DONE]"):
                continue
            chunk = json.loads(line.removeprefix(b"data:"))
            if "error" in chunk:
                raise ValueError(chunk["error"])
            for choice in chunk.get("choices") or []:
                if piece := choice["delta"].get("content"):
                    first_token = first_token or time.perf_counter() - started
                    text += piece
            usage = chunk.get("usage") or usage
            trace = chunk.get("skelter", trace)
    seconds = time.perf_counter() - started
    if not usage:
        raise ValueError("the stream has no usage, so its tokens cannot be counted")
    return Sample(
        conversation=conversation,
        turn=turn,
        seconds=seconds,
        first_token=first_token or seconds,
        prompt_tokens=usage["prompt_tokens"],
        cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        tokens=usage["completion_tokens"],
        text=text,
        route=trace.get("route"),
        nodes=trace["nodes"],
    )


async def _lines(response: httpx.Response) -> AsyncIterator[bytes]:
    """httpx's own `aiter_lines` also splits at U+2028 and its kin, which JSON may hold unescaped."""
    rest = b""
    async for data in response.aiter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            yield line.rstrip()
