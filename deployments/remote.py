"""The model replicas, as one request's graph sees them."""

from collections.abc import AsyncGenerator, Mapping
from typing import Any

from ray.serve.handle import DeploymentHandle

from skelter.deployments.schema import ChatRequest
from skelter.engine.request import Counts, Refusal, Request
from skelter.graph.models import Job, Progress, Refused
from skelter.routing.placement import Size


class Replica:
    """A handle for each of a model replica's methods."""

    def __init__(self, handle: DeploymentHandle[Any]) -> None:
        self.generate: Any = handle.options(method_name="generate", stream=True)
        self.count: Any = handle.options(method_name="count")
        self.load: Any = handle.options(method_name="load")


class RemoteModels:
    """Adds the request's sampling and speculation options to each job."""

    def __init__(self, replicas: Mapping[Size, Replica], request: ChatRequest) -> None:
        self._replicas, self._request = replicas, request
        self.counts: list[Counts] = []  # of every job

    def has(self, model: Size) -> bool:
        return model in self._replicas

    async def write(self, model: Size, job: Job) -> AsyncGenerator[Progress]:
        index = len(self.counts)
        self.counts.append(Counts())
        response = self._replicas[model].generate.remote(self._engine_request(job))
        try:
            async for delta in response:
                if isinstance(delta, Refusal):
                    raise Refused(delta.message, delta.code, delta.param)
                counts = self.counts[index] = delta.counts
                cut_off = delta.finish_reason == "length"
                yield Progress(delta.text, counts.tokens, counts.steps, counts.drafted, counts.accepted, cut_off)
        except BaseException:
            response.cancel()
            raise

    async def count(self, texts: list[str]) -> list[int]:
        counts: list[int] = await self._replicas["large"].count.remote(texts)
        return counts

    def _engine_request(self, job: Job) -> Request:
        request = self._request
        return Request(
            prompt=job.messages,
            opening=job.opening,
            max_tokens=job.max_tokens,
            temperature=0.0 if job.greedy else request.temperature,
            top_p=request.top_p,
            seed=None if request.seed is None else request.seed + (job.stream << 48),
            stop=job.stop,
            speculation=request.skelter.speculation,
            draft_tokens=request.skelter.draft_tokens,
            prediction=request.prediction.content if request.prediction else "",
            cache_salt=request.cache_salt or "",
        )
