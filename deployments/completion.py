"""One chat completion, from a parsed request to OpenAI's response bodies."""

import logging
import time
import uuid
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from skelter.deployments.errors import ApiError
from skelter.deployments.remote import RemoteModels
from skelter.deployments.schema import ChatRequest
from skelter.engine.stops import StopScanner
from skelter.graph.answer import Answer
from skelter.graph.dag import InvalidGraph
from skelter.graph.gate import Mode
from skelter.graph.models import Refused
from skelter.routing.placement import Router

logger = logging.getLogger("ray.serve")

Body = dict[str, Any]


class Completion:
    """Use one of `whole`, `chunks` and `plan`, once. They raise only ApiError."""

    def __init__(self, request: ChatRequest, mode: Mode, models: RemoteModels, router: Router) -> None:
        self._request, self._models = request, models
        self._answer = Answer(request.ask(mode), models, router)
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": request.model}
        self._finish_reason = "stop"
        self._tokens = 0

    async def whole(self) -> Body:
        message = {"role": "assistant", "content": "".join([text async for text in self._text()]), "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._finish_reason}
        ending = {"usage": self._usage(), "skelter": self._answer.trace()}
        return {**self._head, "object": "chat.completion", "choices": [choice], **ending}

    async def chunks(self) -> AsyncGenerator[Body]:
        """Nothing comes before the first text, so a refusal can still be an HTTP status."""
        role = {"role": "assistant"}
        async with aclosing(self._text()) as stream:
            async for text in stream:
                yield self._chunk({**role, "content": text})
                role = {}
        last = self._chunk({**role, "content": ""} if role else {}, self._finish_reason)
        if self._request.stream_options.include_usage:
            yield last
            last = {**last, "choices": [], "usage": self._usage()}
        yield {**last, "skelter": self._answer.trace()}

    async def plan(self) -> Body:
        with self._api_errors():
            await self._answer.plan()
        return self._answer.trace()

    def _chunk(self, delta: Body, finish_reason: str | None = None) -> Body:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}

    async def _text(self) -> AsyncGenerator[str]:
        # The engine stops a direct answer itself. In a split one, a stop string may span nodes and headings.
        answer, scanner, sent = self._answer, StopScanner(self._request.stop), ""
        with self._api_errors():
            async with aclosing(answer.stream()) as stream:
                async for piece in stream:
                    if text := scanner.feed(piece):
                        sent += text
                        yield text
                    if scanner.stopped:
                        break
            if text := scanner.flush():
                yield text
            self._tokens = (await self._models.count([sent]))[0] if scanner.stopped else answer.tokens
            self._finish_reason = "length" if answer.cut_off and not scanner.stopped else "stop"

    @contextmanager
    def _api_errors(self) -> Iterator[None]:
        try:
            yield
        except Refused as error:
            raise ApiError(400, str(error), error.code, error.param) from None
        except InvalidGraph as error:
            raise ApiError(400, str(error), "invalid_graph", "skelter.graph") from None
        except Exception as error:
            logger.exception("%s failed", self._head["id"])
            raise ApiError(500, f"The model failed ({type(error).__name__}); the server's log has the cause.") from None

    def _usage(self) -> Body:
        """The prompt is the conversation, however the answer was split; or those of all nodes of a caller's graph."""
        jobs = self._models.counts
        prompts = jobs if self._request.nodes else [job for job in jobs if job.prompt][:1]
        prompt, predicted = sum(job.prompt for job in prompts), sum(job.prediction_accepted for job in jobs)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": self._tokens,
            "total_tokens": prompt + self._tokens,
            "prompt_tokens_details": {"cached_tokens": sum(job.cached for job in prompts)},
            "completion_tokens_details": {
                "accepted_prediction_tokens": predicted,
                "rejected_prediction_tokens": sum(job.prediction_drafted for job in jobs) - predicted,
            },
        }
