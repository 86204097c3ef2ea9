"""Streams a chat completion from an OpenAI-compatible server, and times it. `skelter ask` waits for these imports."""

import json
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import httpx
from pydantic import HttpUrl, ValidationError

from skelter.core.types import Json

_NO_PROXY = dict.fromkeys(("all://127.0.0.1", "all://localhost", "all://[::1]"))
_certificates = cache(httpx.create_ssl_context)


class ServerError(Exception):
    """Says what is wrong, in words meant for the user."""

    def __init__(self, message: str, status: int | None = None, code: object = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Unreachable(ServerError):
    """Nothing took the connection."""


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    url: str
    model: str = ""  # if empty, a request's own if the server lists it, or else the first that it lists
    options: Json = field(default_factory=dict)  # Skelter's request extra
    api_key: str | None = field(default=None, repr=False)
    # `reach` finds these.
    models: tuple[str, ...] = ()
    is_skelter: bool = False

    @property
    def headers(self) -> dict[bytes, bytes]:
        return {b"Authorization": f"Bearer {self.api_key}".encode()} if self.api_key else {}

    def model_for(self, wanted: object) -> str:
        return self.model or (str(wanted) if wanted in self.models else self.models[0])


@dataclass(slots=True, kw_only=True)
class Reply:
    seconds: float = 0.0
    first_token: float = 0.0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    tokens: int = 0
    text: str = ""  # of the first choice, with its calls of tools
    cut_off: bool = False
    # Only Skelter tells these.
    route: str | None = None
    reason: str | None = None
    nodes: list[Json] = field(default_factory=list)
    sources: list[Json] = field(default_factory=list)

    def total(self, count: str, model: str | None = None) -> int:
        return sum(node[count] for node in self.nodes if model in (None, node["model"]))

    @property
    def tokens_per_step(self) -> float | None:
        return self.total("tokens") / steps if (steps := self.total("steps")) else None

    @property
    def drafted(self) -> float | None:
        """The share of its tokens that came from drafts. A draft may run past the end of the answer."""
        return min(1.0, self.total("accepted") / tokens) if (tokens := self.total("tokens")) else None


def fresh_body(text: str, **fields: Any) -> Json:
    """A greedy request for the large model's own answer, which gains nothing from having been sent before."""
    fresh = {"cache_salt": uuid.uuid4().hex, "messages": [{"role": "user", "content": text}]}
    return {"model": "large", "temperature": 0, "max_tokens": 96, **fresh, **fields}


def connect() -> httpx.AsyncClient:
    timeout = httpx.Timeout(1800, connect=10)
    return httpx.AsyncClient(timeout=timeout, limits=httpx.Limits(), mounts=_NO_PROXY, verify=_certificates())


async def reach(target: Target) -> Target:
    """Check that the server is there, and find out its models and whether it is Skelter."""
    url = (target.url if "://" in target.url else f"http://{target.url}").rstrip("/")
    try:
        HttpUrl(url)
    except ValidationError as error:
        raise ServerError(f"{target.url!r} is no URL ({error.errors()[0]['msg']})") from None
    try:
        return await _identify(replace(target, url=url if url.endswith("/v1") else f"{url}/v1"))
    except ServerError as error:
        if error.status in (401, 403, 404) and not url.endswith("/v1"):  # some servers' base has another ending
            with suppress(ServerError):
                return await _identify(replace(target, url=url))
        raise


async def _identify(target: Target) -> Target:
    with _explained(f"no OpenAI-compatible server answers at {target.url}"):
        async with connect() as http:
            response = await http.get(f"{target.url}/models", headers=target.headers, timeout=20)
        if response.status_code in (401, 403):
            raise ServerError(f"the API key for {target.url} is missing or wrong", response.status_code)
        await _check(response, f"no OpenAI-compatible server answers at {target.url}: ")
        listed = response.json()["data"]
        ours = listed[0].get("owned_by") == "skelter"
        return replace(target, models=tuple(each["id"] for each in listed), is_skelter=ours)


async def is_serve_proxy(url: str) -> bool:
    """Whether Ray Serve's proxy listens there. It does so before any application is up."""
    with suppress(httpx.HTTPError, ValueError):
        async with connect() as http:
            response = await http.get(httpx.URL(url).copy_with(path="/-/routes"), timeout=5)
        return response.is_success and isinstance(response.json(), dict)
    return False


async def complete(
    http: httpx.AsyncClient, target: Target, body: Json, on_delta: Callable[[Json], None] = lambda delta: None
) -> Reply:
    """`on_delta` gets the first choice's deltas as they come."""
    body = {**body, "stream": True, "stream_options": {"include_usage": True}}
    reply, usage, started = Reply(), None, time.perf_counter()
    with _explained("the answer broke off"):
        async with http.stream("POST", f"{target.url}/chat/completions", json=body, headers=target.headers) as response:
            await _check(response)
            async for chunk in _chunks(response):
                for choice in chunk.get("choices") or []:
                    delta = choice["delta"]
                    if (text := _text(delta)) or delta.get("reasoning_content"):
                        reply.first_token = reply.first_token or time.perf_counter() - started
                    if not choice.get("index"):
                        reply.text += text
                        reply.cut_off |= choice.get("finish_reason") == "length"
                        on_delta(delta)
                usage = chunk.get("usage") or usage
                if trace := chunk.get("skelter"):
                    reply.route, reply.reason, reply.nodes = trace["route"], trace["reason"], trace["nodes"]
                    reply.sources = trace.get("sources", [])
        reply.seconds = time.perf_counter() - started
        if not usage:
            raise ServerError("the stream ended with no usage, so it is unfinished or its tokens cannot be counted")
        reply.first_token = reply.first_token or reply.seconds
        reply.prompt_tokens, reply.tokens = usage["prompt_tokens"], usage["completion_tokens"]
        reply.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    return reply


def _text(delta: Json) -> str:
    calls = [call.get("function") or {} for call in delta.get("tool_calls") or []]
    parts = [delta.get("content"), *(call.get(key) for call in calls for key in ("name", "arguments"))]
    return "".join(filter(None, parts))


async def _chunks(response: httpx.Response) -> AsyncIterator[Json]:
    """httpx's own `aiter_lines` also splits at U+2028 and its kin, which JSON may hold unescaped."""
    rest = b""
    async for data in response.aiter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and not line.rstrip().endswith(b"[DONE]"):
                if "error" in (chunk := json.loads(event := line.removeprefix(b"data:"))):
                    message, code = _error(event)
                    raise ServerError(message, code=code)
                yield chunk


async def _check(response: httpx.Response, preface: str = "") -> None:
    if not response.is_success:
        status, (message, code) = response.status_code, _error(await response.aread())
        raise ServerError(f"{preface}{message} (status {status})".strip(), status, code)


def _error(body: bytes) -> tuple[str, object]:
    """The message and the code of an error in OpenAI's shape, or else the start of the body."""
    with suppress(ValueError, LookupError, TypeError):
        error = json.loads(body)["error"]
        return str(error["message"]).removesuffix("."), error.get("code")
    return " ".join(body.decode(errors="replace").split())[:200], None


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except httpx.ConnectError as error:
        raise Unreachable(f"{what} ({error})") from None
    except httpx.ReadTimeout:
        raise ServerError(f"{what} (it timed out)", httpx.codes.GATEWAY_TIMEOUT) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ServerError(f"{what} ({str(error) or type(error).__name__})") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:  # a body of another shape
        raise ServerError(f"{what} ({type(error).__name__}: {error})") from None
