"""Runs workloads against several targets, one target at a time."""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field

import httpx

from skelter.core.types import Json
from skelter.measure.client import Reply, ServerError, Target, complete, connect
from skelter.measure.workload import BenchError, Conversation

_WARM_UP = Conversation(id="warm-up", turns=("Count from one to five.",), max_tokens=8)


@dataclass(slots=True, kw_only=True)
class Sample(Reply):
    conversation: Conversation
    turn: int = 0

    @property
    def is_composed(self) -> bool:
        """Split, or the small model's: not what the large model would have written."""
        return self.route == "graph" or bool(self.total("tokens", "small"))


@dataclass(slots=True)
class Result:
    workload: str
    target: str
    model: str
    seconds: float = 0.0
    samples: list[Sample] = field(default_factory=list)
    no_worse: list[bool] = field(default_factory=list)  # for each answer that was judged against the direct one


class Salts:
    """Conversations share a beginning such as a system prompt, as they do on a peer. None gains from its own copy."""

    def __init__(self) -> None:
        self._run, self._sent = uuid.uuid4().hex, Counter[tuple[int, str]]()

    def next(self, target: Target, conversation: Conversation) -> str:
        key = id(target), repr(conversation.first_messages)
        self._sent[key] += 1
        return f"{self._run}-{id(target)}-{self._sent[key]}"


async def converse(
    http: httpx.AsyncClient, target: Target, conversation: Conversation, temperature: float, salt: str = ""
) -> list[Sample]:
    body: Json = {"temperature": temperature, "seed": 1, **conversation.fields, "max_tokens": conversation.max_tokens}
    body |= {"model": target.model_for(body.get("model")), "messages": conversation.first_messages}
    options = body.pop("skelter", {})
    if target.is_skelter:
        body |= {"skelter": options | target.options, "cache_salt": salt or uuid.uuid4().hex}
    samples: list[Sample] = []
    for turn, text in enumerate(conversation.turns):
        if turn:
            body["messages"] += [{"role": "assistant", "content": samples[-1].text}, {"role": "user", "content": text}]
        try:
            samples.append(Sample(**asdict(await complete(http, target, body)), conversation=conversation, turn=turn))
        except ServerError as error:
            cure = " Mend its line, or remove it." if error.status in (400, 413) and conversation != _WARM_UP else ""
            raise BenchError(f"{target.name} failed on request {conversation.id}: {error}.{cure}") from None
    return samples


async def run(
    workloads: Mapping[str, Sequence[Conversation]],
    targets: Sequence[Target],
    clients: int,
    temperature: float,
    advance: Callable[[], None],
) -> list[Result]:
    """With one client the targets take turns at each conversation, so a slow spell of the machine hits them all."""
    salts = Salts()
    async with connect() as http:
        for target in targets:
            await converse(http, target, _WARM_UP, temperature, salts.next(target, _WARM_UP))

        async def client(target: Target, queue: list[Conversation], result: Result) -> None:
            while queue:
                conversation = queue.pop(0)
                try:
                    samples = await converse(http, target, conversation, temperature, salts.next(target, conversation))
                except BenchError as error:
                    raise BenchError(f"{result.workload}: {error}") from None
                result.samples += samples
                advance()

        results = []
        for name, conversations in workloads.items():
            pairs = [(target, Result(name, target.name, target.model_for(None))) for target in targets]
            results += [result for _, result in pairs]
            for batch in [[each] for each in conversations] if clients == 1 else [list(conversations)]:
                for target, result in pairs:
                    started, queue = time.perf_counter(), list(batch)
                    await asyncio.gather(*(client(target, queue, result) for _ in range(clients)))
                    result.seconds += time.perf_counter() - started
                pairs.append(pairs.pop(0))
        return results
