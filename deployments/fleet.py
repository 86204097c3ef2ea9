"""The models, as one answer's graph sees them. A job whose replica is lost is moved, or resumed where it broke off."""

import logging
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from math import inf

from skelter.deployments.jobs import to_progress, to_request
from skelter.deployments.remote import Replica, ReplicaLost
from skelter.engine.request import Call, Counts, InvalidRequest, Logprob, Readings, Request
from skelter.graph.gate import Mode
from skelter.graph.models import Job, Progress, Refused
from skelter.routing.load import Load, Size

logger = logging.getLogger("ray.serve")

_LOSSES = 3  # that one job survives. It may be what kills the replica


@dataclass(slots=True)
class Record:
    """What a job has produced, apart from its text."""

    model: Size
    node: int  # a job that is redone has the same
    readings: Readings = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    logprobs: list[list[Logprob]] = field(default_factory=list)
    calls: tuple[Call, ...] = ()


class Fleet:
    def __init__(self, replicas: Mapping[Size, Replica], shared: Request, mode: Mode, may_move: bool) -> None:
        """With `may_move`, the small model stands in for a large one that fails."""
        self._replicas, self._shared, self._mode = replicas, shared, mode
        self._may_move = may_move and mode in ("auto", "graph") and "small" in replicas
        self.records: list[Record] = []  # in the order in which the jobs were started

    async def fleet(self) -> list[Load]:
        return [await each.load() for size, each in self._replicas.items() if size == "large" or not each.down]

    async def write(self, model: Size, job: Job) -> AsyncGenerator[Progress]:
        self.records.append(record := Record(model, job.stream))
        request, losses = to_request(job, self._shared), 0
        optional = model == "small" and self._mode != "small"  # the graph redoes such a job itself
        movable = self._may_move and model == "large"
        while True:
            moved, replica, lost = record.model != model, self._replicas[record.model], record.counts
            movable &= not request.written
            # A stand-in does not split an answer that is not bound to be split.
            sent = replace(request, gate=None) if moved and request.gate != -inf else request
            try:
                async with aclosing(replica.generate(sent, patient=not (optional or movable))) as deltas:
                    async for delta in deltas:
                        request = replace(request, written=request.written + delta.tokens)
                        record.counts, record.calls = delta.counts.after(lost), delta.calls
                        record.readings = delta.readings or record.readings
                        record.logprobs += delta.logprobs
                        yield to_progress(replace(delta, counts=record.counts, readings=record.readings), moved)
                return
            except Exception as error:
                if movable and not request.written and (moved or not isinstance(error, InvalidRequest)):
                    record.model, movable = ("large", False) if moved else ("small", True)
                    logger.warning("A job failed (%s), and goes to the %s model.", type(error).__name__, record.model)
                elif isinstance(error, InvalidRequest):
                    raise Refused(error.refusal.message, error.refusal.code, error.refusal.param) from None
                elif not isinstance(error, ReplicaLost) or optional or (losses := losses + 1) > _LOSSES:
                    raise
                else:
                    logger.warning("The %s replica was lost. A job waits to be resumed.", record.model)
                    await replica.until_back()

    async def count(self, texts: list[str]) -> list[int]:
        replica = self._replicas["small" if self._mode == "small" else "large"]
        while True:
            try:
                return await replica.count(texts, patient=not self._may_move or self._replicas["small"].down)
            except ReplicaLost:
                if self._may_move and not self._replicas["small"].down:
                    replica = self._replicas["small"]
                else:
                    await replica.until_back()
