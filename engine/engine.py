"""The step loop: admit, schedule, draft, run the model once, verify."""

import logging
import time
from bisect import insort
from collections.abc import Iterator
from functools import partial
from operator import attrgetter

from skelter.core.types import Delta, Request
from skelter.engine.batch import MAX_BATCH_TOKENS, ScheduledChunk, pages_for
from skelter.engine.drafting.drafter import NO_DRAFT, Draft, Drafter, record_acceptance
from skelter.engine.input_processor import InputProcessor
from skelter.engine.model_runner import ModelRunner
from skelter.engine.sampling.sampler import Logits
from skelter.engine.scheduler import MAX_RUNNING, in_turn, max_prefill_chunk, max_running_nodes, runnable, schedule
from skelter.engine.sequence import Sequence
from skelter.engine.setup import Setup
from skelter.spec.budget import Budget
from skelter.spec.lookup import common_length
from skelter.spec.tree import verify

logger = logging.getLogger(__name__)

_WORTH_WAITING = 16  # a sequence waits if a running one is about to compute more than this many tokens of its prompt
_LEARNING_RATE = 0.05
_URGENCY = attrgetter("urgency")

Results = dict[Sequence, Delta | Exception]
Scheduled = dict[Sequence, int]  # how many of each sequence's pending tokens a step computes


class Engine:
    """Not thread-safe, except for `prepare`."""

    def __init__(self, runner: ModelRunner, drafter: Drafter, processor: InputProcessor, setup: Setup) -> None:
        self.runner, self.drafter, self.setup = runner, drafter, setup
        self.prepare, self.tokenizer, self.end_tokens = processor.prepare, processor.tokenizer, processor.end_tokens
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []  # most urgent first
        self.speedup = 1.0  # moving average of the speed-up over plain decoding
        # For a running prompt whose prefix waiting ones will reuse: the tokens to compute until the first can start.
        self._awaited: dict[Sequence, int] = {}

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.running)

    def add(self, sequence: Sequence) -> None:
        self.waiting.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        """Stop work on a sequence, finished or not, and free its pages."""
        if sequence in self.waiting:
            self.waiting.remove(sequence)
        elif sequence in self.running:
            self.running.remove(sequence)
            self.runner.cache.close(sequence.page_table)
            self.drafter.forget(sequence)

    def release_memory(self) -> None:
        """Give back most of the caches' memory. For when there is nothing to do."""
        self.runner.release_memory()
        if self.drafter.draft_model:
            self.drafter.draft_model.runner.release_memory()

    def step(self) -> Results:
        """If the batch fails, its sequences are run one by one, so that only the one at fault gets the error."""
        self._reserve_or_preempt()
        self._admit()
        batch, results = self._runnable(self.running), Results()
        try:
            self._run_batch(batch, results)
        except Exception as error:
            logger.warning("A step failed (%s), so its sequences are tried alone.", type(error).__name__)
            for sequence in [each for each in batch if each not in results]:
                self._run_alone(sequence, results)
        return results

    def run(self, sequences: list[Sequence]) -> Iterator[tuple[Sequence, Delta]]:
        """Add these, and step until there is nothing to do."""
        self.waiting += sequences
        while self.busy:
            for sequence, result in self.step().items():
                if isinstance(result, Exception):
                    raise result
                yield sequence, result

    def generate(self, *requests: Request) -> list[Sequence]:
        """Run requests to their end, as one batch."""
        sequences = [self.prepare(request) for request in requests]
        for _ in self.run(sequences):
            pass
        return sequences

    def _run_batch(self, batch: list[Sequence], results: Results) -> None:
        started = time.perf_counter()
        scheduled = self._schedule(batch)
        drafts = self._draft(scheduled)
        chunks = [_chunk(sequence, count, drafts[sequence]) for sequence, count in scheduled.items()]
        length_before = sum(sequence.length for sequence in scheduled)
        for sequence in self.running:
            sequence.last_row = None
        all_logits = self.runner.forward(chunks)

        first_row = 0
        for (sequence, count), chunk, logits in zip(scheduled.items(), chunks, all_logits, strict=True):
            sequence.page_table.computed += count
            sequence.last_row = first_row + count - 1
            first_row += len(chunk.tokens)
            if chunk.outputs:
                try:
                    results[sequence] = self._advance(sequence, drafts[sequence], logits)
                except Exception as error:  # it fails this sequence alone
                    results[sequence] = error
                if sequence.finish_reason or isinstance(results[sequence], Exception):
                    self.remove(sequence)
        if set(scheduled.values()) == {1}:  # a step with no prefill
            generated = sum(sequence.length for sequence in scheduled) - length_before
            self._observe_speedup(len(scheduled), generated, time.perf_counter() - started)

    def _run_alone(self, sequence: Sequence, results: Results) -> None:
        self.drafter.forget(sequence)  # the draft model may have run ahead in the failed step
        sequence.last_row = None
        try:
            self._run_batch([sequence], results)
        except Exception as error:
            results[sequence] = error
            self.remove(sequence)
            self.runner.check()

    def _observe_speedup(self, sequences: int, generated: int, seconds: float) -> None:
        plain_seconds = generated / sequences * self.runner.cost.seconds(sequences)
        self.speedup += _LEARNING_RATE * (plain_seconds / seconds - self.speedup)

    def _reserve_or_preempt(self) -> None:
        """Give every running sequence a slot for its newest token. If pages run out, the least urgent is preempted."""
        for sequence in list(self.running):
            while sequence in self.running and not self.runner.cache.reserve(sequence.page_table, sequence.length):
                least_urgent = self.running[-1]
                self.remove(least_urgent)
                self.add(least_urgent)

    def _runnable(self, sequences: list[Sequence]) -> list[Sequence]:
        indices = runnable([each.has_priority for each in sequences], max_running_nodes(self.runner.cost))
        return [sequences[index] for index in indices]

    def _admit(self) -> None:
        """Start waiting sequences, most urgent first.

        If one is blocked for lack of pages, a later one may pass it only if that leaves it room to start.
        """
        everyone = sorted(self.running + self.waiting, key=_URGENCY) if self.waiting else []
        self._awaited, blocked = {}, None
        for sequence in [each for each in self._runnable(everyone) if each not in self.running]:
            if len(self.running) == MAX_RUNNING:
                return
            if (blocked and not self._leaves_room(sequence, blocked)) or self._waits_for_prefix(sequence):
                continue
            if not self._start(sequence):
                if blocked:
                    return
                blocked = sequence

    def _leaves_room(self, sequence: Sequence, blocked: Sequence) -> bool:
        """Whether `blocked` would still fit, once the sequences that are ahead of it have ended."""
        passed = sum(len(each.page_table.pages) for each in self.running if each.urgency > blocked.urgency)
        return passed + pages_for(sequence.length) + pages_for(blocked.length) <= self.runner.cache.capacity

    def _waits_for_prefix(self, sequence: Sequence) -> bool:
        """Whether a running sequence is about to compute this one's prefix, which then need not be computed twice."""
        other = next((each for each in self.running if _will_compute_prefix(each, sequence)), None)
        if other:
            to_go = sequence.length - other.page_table.computed
            self._awaited[other] = min(to_go, self._awaited.get(other, other.pending))
        return other is not None

    def _start(self, sequence: Sequence) -> bool:
        """False if there are too few pages."""
        table = self.runner.cache.open(sequence.buffer, sequence.length, sequence.request.cache_salt)
        if not table:
            return False
        sequence.page_table, sequence.last_row = table, None
        if not sequence.generated:
            sequence.counts.cached = table.computed
        self.waiting.remove(sequence)
        insort(self.running, sequence, key=_URGENCY)
        return True

    def _schedule(self, batch: list[Sequence]) -> Scheduled:
        pending = [sequence.pending for sequence in batch]
        awaited = [self._awaited.get(sequence, sequence.pending) for sequence in batch]
        awaited = in_turn(awaited, [sequence.has_priority for sequence in batch])
        counts = schedule(pending, MAX_BATCH_TOKENS, max_prefill_chunk(self.runner.cost), awaited)
        return {sequence: count for sequence, count in zip(batch, counts, strict=True) if count}

    def _draft(self, scheduled: Scheduled) -> dict[Sequence, Draft]:
        """A draft for each sequence. Only those that are decoding get any tokens."""
        cost, batch_tokens = self.runner.cost, sum(scheduled.values())
        attention_time = cost.attention_time(sum(sequence.page_table.computed for sequence in scheduled))
        decoding = [
            sequence
            for sequence, count in scheduled.items()
            if count == sequence.pending and (count == 1 or sequence.generated)
        ]
        # A prefill token saves a later step one token's arithmetic. A decoded one also saves a read of its context.
        prefill_worth = cost.token_time / (cost.token_time + attention_time / len(scheduled))
        expected_tokens = len(decoding) + prefill_worth * (batch_tokens - len(decoding))
        budget = Budget(cost, batch_tokens, expected_tokens, attention_time, MAX_BATCH_TOKENS - batch_tokens)
        drafts = dict.fromkeys(scheduled, NO_DRAFT)
        for sequence, draft in self.drafter.propose(decoding, budget).items():
            if self.runner.cache.reserve(sequence.page_table, sequence.length + len(draft.tree)):
                drafts[sequence] = draft
        return drafts

    def _advance(self, sequence: Sequence, draft: Draft, logits: list[Logits]) -> Delta:
        """`logits` has a row for the newest token, then one for each node of the draft."""
        score_probes = partial(self.runner.score_probes, sequence.page_table)
        if sequence.request.probe_only:
            # The probes were fitted on the state from which an answer starts, and say nothing before thinking.
            sequence.probe_scores = {} if sequence.thinks else score_probes(sequence.length - 1)
            sequence.finish_reason = "probed"
            return sequence.take_delta(score_probes)
        self._verify(sequence, draft, logits)
        while not sequence.finish_reason and sequence.forced is not None:
            sequence.append(sequence.forced)
        return sequence.take_delta(score_probes)

    def _verify(self, sequence: Sequence, draft: Draft, logits: list[Logits]) -> None:
        """Append the accepted tokens and one more, and keep the accepted ones' keys and values."""
        tree, first_slot, samples = draft.tree, sequence.length, []
        for token, node in verify(tree, lambda node: sequence.choose(logits[node + 1])):
            if node is None:
                sequence.append(token)
            else:
                sequence.append(token, tree.sources[node], tree.origins[node])
            samples.append((token, node))
            if sequence.finish_reason:
                break
        accepted = [node for _, node in samples if node is not None]
        self.runner.keep(sequence.page_table, [first_slot + node for node in accepted])
        if accepted and sequence.last_row is not None:
            sequence.last_row += 1 + accepted[-1]
        record_acceptance(sequence, draft, samples)


def _chunk(sequence: Sequence, count: int, draft: Draft) -> ScheduledChunk:
    start, tree, sampler = sequence.page_table.computed, draft.tree, sequence.sampler
    return ScheduledChunk(
        tokens=sequence.buffer[start : start + count].tolist() + tree.tokens,
        start=start,
        pages=sequence.page_table.pages,
        outputs=1 + len(tree) if count == sequence.pending else 0,
        parents=tree.parents,
        temperature=sampler.temperature,
        seed=sampler.seed,
        top_k=sampler.top_k,
        min_p=sampler.min_p,
    )


def _will_compute_prefix(running: Sequence, waiting: Sequence) -> bool:
    return (
        running.pending > _WORTH_WAITING
        and running.request.cache_salt == waiting.request.cache_salt
        and common_length(running.tokens, waiting.tokens) > running.page_table.computed + _WORTH_WAITING
    )
