"""The replicas, as one answer's graph sees them. Implements `graph.models.Models`, and carries out failover."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import fields, replace
from hashlib import blake2b

from skelter.core.types import Counts, Delta, Request
from skelter.deployments.replicas.failover import Action, FailoverState, ReplicaLost, next_action
from skelter.deployments.replicas.pool import Pool
from skelter.graph.models import CHARACTERS_PER_TOKEN, Choice
from skelter.graph.planners.base import PlanOptions
from skelter.routing.affinity import Chat
from skelter.routing.load import Load, Size

logger = logging.getLogger("ray.serve")

_RETRY_AFTER = 0.1  # seconds
_KEY_CHARACTERS = 1024  # of a chat's first message, so that questions after one document go to one replica
_WORK_COUNTS = [each.name for each in fields(Counts) if each.name.endswith(("steps", "drafted", "accepted"))]


def identify_chat(request: Request) -> Chat:
    """The key is a hash of the salt and the messages up to the user's first, which every later turn repeats."""
    texts = [message["content"] for message in request.messages] or [str(request.prompt)]
    first = next((index for index, message in enumerate(request.messages) if message["role"] == "user"), 0)
    start = repr([request.cache_salt, *texts[:first], texts[first][:_KEY_CHARACTERS]])
    tokens = [len(text) // CHARACTERS_PER_TOKEN for text in texts]
    return Chat(blake2b(start.encode(), digest_size=8).digest(), sum(tokens), sum(tokens[:-1]))


class Fleet:
    def __init__(
        self, pools: Mapping[Size, Pool], chat: Chat, options: PlanOptions, on_counts: Callable[[Size, Counts], None]
    ) -> None:
        """`on_counts` gets each request's final counts, however it ends."""
        self._pools, self._chat, self._on_counts = pools, chat, on_counts
        self._own_model: Size = options.named_model or "large"
        self._accepts_stand_in = "small" in pools and options.accepts_weaker and not options.named_model
        self._first_replica = dict.fromkeys(pools, "")  # of each model: the one that has prefilled the prompt

    async def loads(self) -> list[Load]:
        pools = [pool for size, pool in self._pools.items() if size == "large" or not pool.down]
        return [load for pool in pools for load in await pool.loads(self._chat)]

    async def generate(
        self, model: Size, request: Request, replica: str = "", choice: Choice = "default"
    ) -> AsyncGenerator[Delta]:
        may_change = self._accepts_stand_in and choice == "default" and not _has_token_ids(request)
        state = FailoverState(optional=choice == "try", stand_in_allowed=may_change)
        tokens, last = list[int](), Delta()
        try:
            while True:
                try:
                    async with aclosing(self._attempt(model, request, replica, state, tokens, last)) as deltas:
                        async for last in deltas:
                            tokens += last.tokens
                            yield last
                    return
                except Exception as failure:
                    state.has_output = bool(tokens)
                    model = await self._recover(failure, state, model)
        finally:
            self._on_counts(model, last.counts)

    async def token_ends(self, texts: list[str]) -> list[list[int]]:
        while True:
            model = self._own_model
            if self._pools[model].down and self._accepts_stand_in and not self._pools["small"].down:
                model = "small"
            if self._pools[model].down:
                await self._pools[model].until_up()
            with suppress(ReplicaLost):
                return await self._pools[model].token_ends(texts, await self._choose_replica(model))
            await asyncio.sleep(_RETRY_AFTER)

    async def _attempt(
        self, model: Size, request: Request, placed: str, state: FailoverState, tokens: list[int], before: Delta
    ) -> AsyncGenerator[Delta]:
        """`tokens` are those of earlier attempts, and `before` is their last delta."""
        if resumed := bool(tokens):
            request = replace(request, resumed_tokens=tuple(tokens))
        replica = await self._choose_replica(model, placed)
        async with aclosing(self._pools[model].generate(request, replica, state.waits)) as deltas:
            async for delta in deltas:
                if resumed:
                    delta = _continued(delta, before)
                yield replace(delta, stand_in=True) if state.standing_in else delta

    async def _recover(self, failure: Exception, state: FailoverState, model: Size) -> Size:
        """Returns the model for the next attempt, or raises the failure."""
        match next_action(failure, state, self._pools[model].down):
            case Action.FAIL:
                raise failure
            case Action.RESUME:
                state.losses += 1
                await self._pools[model].until_up()
            case Action.STAND_IN:
                state.standing_in, model = True, "small"
            case Action.RETURN_TO_LARGE:
                state.standing_in, state.stand_in_allowed, model = False, False, "large"
        logger.warning("A request failed (%s), and goes on with the %s model.", type(failure).__name__, model)
        return model

    async def _choose_replica(self, model: Size, placed: str = "") -> str:
        """A request that the router has not placed goes where the answer's first went."""
        name = await self._pools[model].choose(self._chat, placed, self._first_replica[model])
        if name != placed or not self._first_replica[model]:
            self._first_replica[model] = name
        return name


def _has_token_ids(request: Request) -> bool:
    """They may mean something else to another model."""
    return bool(request.sampling.logit_bias) or not (request.messages or isinstance(request.prompt, str))


def _continued(delta: Delta, lost: Delta) -> Delta:
    """A resumed request's delta, with the work of the replica that was lost. Its tokens are counted already."""
    work = {name: getattr(delta.counts, name) + getattr(lost.counts, name) for name in _WORK_COUNTS}
    return replace(delta, counts=replace(delta.counts, **work))
