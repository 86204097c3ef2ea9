"""The application's ingress, over HTTP and by handle."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

from fastapi import FastAPI
from prometheus_client import Metric
from ray import serve
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from skelter.core.types import InvalidRequest, Json, JsonRule, Request
from skelter.deployments.admission import Admission
from skelter.deployments.cluster.exposure import check_cluster
from skelter.deployments.cluster.internals import handle_to_own_deployment
from skelter.deployments.cluster.local import keep_replica_on_loopback
from skelter.deployments.completion import Completion
from skelter.deployments.errors import ApiError, builtin_errors
from skelter.deployments.http.routes import create_api
from skelter.deployments.metrics import Metrics, render
from skelter.deployments.protocols.base import RequestBody
from skelter.deployments.protocols.openai.chat import ChatBody
from skelter.deployments.protocols.openai.text import TextBody
from skelter.deployments.replicas.fleet import Fleet, identify_chat
from skelter.deployments.replicas.pool import Pool
from skelter.deployments.settings import Settings
from skelter.graph.answer import Answer
from skelter.graph.dag import invalid_graph
from skelter.graph.planners.base import Mode, PlanOptions
from skelter.routing.certificate import Calibration
from skelter.routing.load import Size
from skelter.schemas.sandbox import Sandbox
from skelter.schemas.source import SchemaError, SchemaSpec

Rules = Mapping[tuple[str | None, str | None], JsonRule]  # by a node's id and a tool's name. The answer's has neither

_CHOICE_SEED_SHIFT = 56  # bits. Each choice of a seeded request samples from a stream of its own


class Coordinator:
    def __init__(
        self,
        settings: Settings,
        calibration: Calibration,
        large: DeploymentHandle[Any],
        small: DeploymentHandle[Any] | None,
    ) -> None:
        check_cluster(settings)
        keep_replica_on_loopback()
        self._settings, self._calibration, self._created = settings, calibration, int(time.time())
        self._name = serve.get_replica_context().replica_id.unique_id
        self._coordinators = handle_to_own_deployment()
        self._admission, self._metrics, self._sandbox = Admission(settings.max_requests), Metrics(), Sandbox()
        self._pools: dict[Size, Pool] = {"large": Pool(large, "large")}
        self._modes: dict[str, Mode] = {"auto": "auto", "graph": "graph", "large": "large"}
        self._modes.setdefault(settings.large, "large")
        if small and settings.small:
            self._pools["small"], self._modes["small"] = Pool(small, "small"), "small"
            self._modes.setdefault(settings.small, "small")

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_api(self, self._settings)

    async def chat(self, body: Json) -> Json:
        """The response to a chat completion request. An invalid one raises ValueError."""
        with builtin_errors():
            completion = await self.begin(ChatBody, body, stream=False)
            return await completion.response()

    async def completions(self, body: Json) -> Json:
        with builtin_errors():
            completion = await self.begin(TextBody, body, stream=False)
            return await completion.response()

    async def chat_stream(self, body: Json) -> AsyncGenerator[Json]:
        with builtin_errors():
            completion = await self.begin(ChatBody, body, stream=True)
            async with aclosing(completion.chunks()) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def plan(self, body: Json) -> Json:
        with builtin_errors():
            completion = await self.begin(ChatBody, body)
            return await completion.plan()

    async def drain(self) -> None:
        await self._admission.drain(self._settings.drain)

    async def begin(self, kind: type[RequestBody], body: bytes | Json, stream: bool | None = None) -> Completion:
        """Parse and check a request. `stream` overrides the body's, for a method that says how it replies."""
        try:
            return await self._prepare(kind.parse(body), stream)
        except (ApiError, InvalidRequest) as error:
            refusal = ApiError.of(error) if isinstance(error, InvalidRequest) else error
            self._metrics.requests.labels(refusal.status).inc()
            raise refusal from None

    async def _prepare(self, body: RequestBody, stream: bool | None) -> Completion:
        query = body.query()
        stream, live = query.stream if stream is None else stream, query.requests[0].live
        if live and not stream:
            raise InvalidRequest("Invalid request: skelter.live needs stream to be true.", param="skelter.live")
        quality = self._settings.quality if query.options.quality is None else query.options.quality
        options = replace(query.options, mode=self._mode(query.model), quality=quality, calibration=self._calibration)
        for node in options.nodes:
            if node.model and node.model not in self._pools:
                raise invalid_graph(f"Node {node.id!r} asks for the {node.model} model, and this server has none.")
        seconds = min(self._settings.timeout, query.timeout or self._settings.timeout)
        rules = await self._compile(query.schemas, query.requests[0].cache_salt, seconds)
        options = replace(options, nodes=[replace(node, schema=rules.get((node.id, None))) for node in options.nodes])
        answers = [each for request in query.requests for each in self._answers(_with_rules(request, rules), options)]
        admission = self._admission.admit(lambda: sum(answer.sequences for answer in answers), seconds)
        return Completion(answers, body.encoder(), admission, self._metrics, stream, live, _unenforced(rules))

    async def _compile(self, specs: Sequence[SchemaSpec], salt: str, seconds: float) -> Rules:
        if not specs:
            return {}
        try:
            async with self._admission.admit(lambda: 1, seconds):
                rules = await self._sandbox.compile(list(specs), salt)
        except SchemaError as error:
            raise InvalidRequest(error.sentence, "invalid_schema") from None
        return {(spec.node, spec.tool): rule for spec, rule in zip(specs, rules, strict=True)}

    def _answers(self, request: Request, options: PlanOptions) -> list[Answer]:
        chat, answers = identify_chat(request), []
        for number in range(options.choices):
            fleet = Fleet(self._pools, chat, options, self._metrics.count_tokens)
            own = request.with_seed_offset(number << _CHOICE_SEED_SHIFT)
            answers.append(Answer(own, options, fleet, self._admission.spare))
        return answers

    def _mode(self, name: str) -> Mode:
        if name not in self._modes:
            message = f"The model {name!r} does not exist. Choose one of: {', '.join(self._modes)}."
            raise ApiError(404, message, "model_not_found", "model")
        return self._modes[name]

    def model(self, name: str) -> Json:
        self._mode(name)
        return {"id": name, "object": "model", "created": self._created, "owned_by": "skelter"}

    def models(self) -> list[Json]:
        return [self.model(name) for name in self._modes]

    async def health(self) -> Json:
        self._admission.check_open()
        statuses = await self._statuses()
        if silent := [size for size, status in statuses.items() if not status]:
            raise ApiError(503, f"The {silent[0]} model is not answering.")
        return {"status": "ok", **{str(size): status for size, status in statuses.items()}}

    async def metrics(self) -> bytes:
        """A scrape reaches only one coordinator, so that one reports for all."""
        statuses, replies = await self._statuses(), []
        with suppress(TimeoutError, RayServeException):
            broadcast = self._coordinators.broadcast("own_metrics")
            replies = await broadcast.results_async(timeout_s=5, return_exceptions=True)
        by_name: dict[str, list[Metric]] = dict(reply for reply in replies if isinstance(reply, tuple))
        if self._name not in by_name:  # the broadcast failed, or Serve does not list this replica yet
            by_name.update([await self.own_metrics()])
        return render(by_name, statuses, labelled=len(by_name) > 1 or self._settings.coordinators != "1")

    async def own_metrics(self) -> tuple[str, list[Metric]]:
        return self._name, self._metrics.collect(self._admission.sequences)

    async def _statuses(self) -> dict[Size, Json | None]:
        found = await asyncio.gather(*(pool.status() for pool in self._pools.values()))
        return dict(zip(self._pools, found, strict=True))


def _with_rules(request: Request, rules: Rules) -> Request:
    if not rules:
        return request
    arguments = {tool: rule for (_, tool), rule in rules.items() if tool}
    tools = request.tools and replace(request.tools, arguments=arguments)
    return replace(request, schema=rules.get((None, None)), tools=tools)


def _unenforced(rules: Rules) -> list[Json]:
    return [
        {"tool": tool, "keyword": pointer.rpartition("/")[2], "path": pointer, **({"node": node} if node else {})}
        for (node, tool), rule in rules.items()
        for pointer in rule.unenforced
    ]
