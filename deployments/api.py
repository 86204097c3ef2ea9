"""The HTTP routes."""

import json
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Protocol

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import SecretStr
from starlette.exceptions import HTTPException

from skelter.deployments.completion import Body, Completion
from skelter.deployments.errors import ApiError
from skelter.deployments.schema import MAX_BODY, ChatRequest, parse_chat


class Service(Protocol):
    def complete(self, request: ChatRequest) -> Completion: ...
    def model(self, name: str) -> Body: ...
    def models(self) -> list[Body]: ...
    async def health(self) -> Body: ...


def create_api(service: Service, api_key: SecretStr | None) -> FastAPI:
    async def authorise(request: Request) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if api_key and not (
            scheme.lower() == "bearer"
            and secrets.compare_digest(token.encode("latin-1"), api_key.get_secret_value().encode())
        ):
            raise ApiError(401, "The API key is missing or wrong.", "invalid_api_key")

    app = FastAPI(title="Skelter", docs_url=None, redoc_url=None, openapi_url=None)
    v1 = APIRouter(prefix="/v1", dependencies=[Depends(authorise)])

    @v1.post("/chat/completions")
    async def chat_completions(http: Request) -> Response:
        request = parse_chat(await _read(http))
        completion = service.complete(request)
        if not request.stream:
            return JSONResponse(await completion.whole())
        chunks = completion.chunks()
        events = _events(await anext(chunks), chunks)
        return StreamingResponse(events, media_type="text/event-stream", headers={"Cache-Control": "no-cache"})

    @v1.post("/plan")
    async def plan(http: Request) -> Body:
        return await service.complete(parse_chat(await _read(http))).plan()

    @v1.get("/models")
    async def models() -> Body:
        return {"object": "list", "data": service.models()}

    @v1.get("/models/{name:path}")
    async def model(name: str) -> Body:
        return service.model(name)

    @app.get("/health")
    async def health() -> Body:
        return await service.health()

    @app.exception_handler(ApiError)
    async def refuse(http: Request, error: ApiError) -> Response:
        return JSONResponse(error.body, error.status)

    @app.exception_handler(HTTPException)
    async def refuse_route(http: Request, error: HTTPException) -> Response:
        body = ApiError(error.status_code, f"{error.detail}: {http.method} {http.url.path}").body
        return JSONResponse(body, error.status_code, error.headers)

    app.include_router(v1)
    return app


async def _read(http: Request) -> bytes:
    body = bytearray()
    async for part in http.stream():
        body += part
        if len(body) > MAX_BODY:
            raise ApiError(413, f"The request body is over the limit of {MAX_BODY} bytes.", "request_too_large")
    return bytes(body).removeprefix(b"\xef\xbb\xbf")


async def _events(first: Body, rest: AsyncGenerator[Body]) -> AsyncGenerator[str]:
    def event(body: Body) -> str:
        return f"data: {json.dumps(body, separators=(',', ':'))}\n\n"

    async with aclosing(rest):
        yield event(first)
        try:
            async for chunk in rest:
                yield event(chunk)
        except ApiError as error:
            yield event(error.body)
            return
    yield "data: [DONE]\n\n"
