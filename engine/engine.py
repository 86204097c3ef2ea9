"""The step loop: admit, schedule, draft, run the model once, verify."""

from collections.abc import Collection

from skelter.engine.backend import MAX_ROWS
from skelter.engine.batch import Floats, Span
from skelter.engine.drafting import NO_DRAFT, Draft, Drafter, learn
from skelter.engine.model import Model
from skelter.engine.request import Delta, InvalidRequest, Refusal, Request
from skelter.engine.scheduler import schedule
from skelter.engine.sequence import Sequence
from skelter.engine.text import Codec
from skelter.spec.budget import Budget
from skelter.spec.lookup import common_length
from skelter.spec.tree import verify

MAX_RUNNING = 64
_WORTH_WAITING = 16  # tokens that another sequence is about to compute
_SMALLEST_CHUNK = 16  # of a prompt, however steep the step cost
_BRISK = 3.0  # how much a prompt may lengthen the step of those who are writing


class Engine:
    """Not thread-safe, except for `prepare`."""

    def __init__(self, model: Model, drafter: Drafter, codec: Codec, end_tokens: Collection[int]) -> None:
        self.model, self.drafter, self.codec, self._end_tokens = model, drafter, codec, end_tokens
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []  # oldest first

    def prepare(self, request: Request) -> Sequence:
        """Tokenise a request, or raise InvalidRequest."""
        prompt = [token for token in request.prompt if isinstance(token, int)]
        if messages := [message for message in request.prompt if isinstance(message, dict)]:
            prompt = self.codec.encode_chat(messages, request.opening)
        if not prompt or min(prompt) < 0 or max(prompt) >= self.model.shape.vocabulary:
            raise InvalidRequest(
                Refusal("The prompt is empty or holds a token that the model lacks.", None, "messages")
            )
        if len(prompt) >= self.model.limit:
            reason = (
                f"This model's maximum context length is {self.model.limit} tokens, answer included, "
                f"but the prompt has {len(prompt)} tokens."
            )
            raise InvalidRequest(Refusal(reason, "context_length_exceeded", "messages"))
        return Sequence(request, prompt, self.model.limit, self.codec, self._end_tokens)

    def add(self, sequence: Sequence) -> None:
        self.waiting.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        """Stop work on a sequence, finished or not, and free its pages."""
        if sequence in self.waiting:
            self.waiting.remove(sequence)
        elif sequence in self.running:
            self.running.remove(sequence)
            self.model.cache.close(sequence.context)
            if self.drafter.model:
                self.drafter.model.forget(sequence)

    def rest(self) -> None:
        """Hand back most of the caches' memory, while there is nothing to do."""
        self.model.rest()
        if self.drafter.model:
            self.drafter.model.model.rest()

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.running)

    def step(self) -> dict[Sequence, Delta | Exception]:
        self._make_room()
        self._admit()
        brisk = max(_SMALLEST_CHUNK, self.model.cost.rows_within(_BRISK))
        shares = schedule([sequence.pending for sequence in self.running], MAX_ROWS, brisk)
        work = {sequence: share for sequence, share in zip(self.running, shares, strict=True) if share}
        drafts = self._draft(work)
        spans = [self._span(sequence, share, drafts.get(sequence, NO_DRAFT)) for sequence, share in work.items()]

        results: dict[Sequence, Delta | Exception] = {}
        row = 0
        for (sequence, share), span, logits in zip(work.items(), spans, self.model.forward(spans), strict=True):
            sequence.context.length += share
            sequence.last_row = row + share - 1
            row += len(span.tokens)
            if span.outputs:
                try:
                    results[sequence] = self._advance(sequence, drafts.get(sequence, NO_DRAFT), logits)
                except Exception as error:  # one sequence's trouble is not its neighbours'
                    results[sequence] = error
                if sequence.finish_reason or isinstance(results[sequence], Exception):
                    self.remove(sequence)
        return results

    def generate(self, *requests: Request) -> list[Sequence]:
        """Run requests to their end, as one batch."""
        sequences = [self.prepare(request) for request in requests]
        self.waiting += sequences
        while self.busy:
            for result in self.step().values():
                if isinstance(result, Exception):
                    raise result
        return sequences

    def _make_room(self) -> None:
        """Give every running sequence a place for its newest token. The youngest give way, and are computed again."""
        for sequence in list(self.running):
            while sequence in self.running and not self.model.cache.reserve(sequence.context, sequence.length):
                youngest = self.running[-1]
                self.remove(youngest)
                self.waiting.insert(0, youngest)

    def _admit(self) -> None:
        for sequence in list(self.waiting):
            if len(self.running) == MAX_RUNNING:
                return
            if any(_will_compute_for(other, sequence) for other in self.running):
                continue
            context = self.model.cache.open(sequence.buffer, sequence.length, sequence.request.cache_salt)
            if not context:
                return
            sequence.context, sequence.last_row = context, None
            if not sequence.position:
                sequence.counts.cached = context.length
            self.waiting.remove(sequence)
            self.running.append(sequence)

    def _draft(self, work: dict[Sequence, int]) -> dict[Sequence, Draft]:
        cost, rows = self.model.cost, sum(work.values())
        reading = cost.reading(sum(sequence.context.length for sequence in work))
        writing = [sequence for sequence in work if sequence.pending == 1]
        # A prompt token spares a later step one row; an accepted draft spares it a reading of the context as well.
        worth = cost.per_row / (cost.per_row + reading / len(work))
        tokens = len(writing) + worth * (rows - len(writing))
        drafts = self.drafter.propose(writing, Budget(cost, rows, tokens, reading, MAX_ROWS - rows))
        return {
            sequence: draft
            for sequence, draft in drafts.items()
            if self.model.cache.reserve(sequence.context, sequence.length + len(draft.tree))
        }

    @staticmethod
    def _span(sequence: Sequence, share: int, draft: Draft) -> Span:
        context, tree = sequence.context, draft.tree
        tokens = sequence.buffer[context.length : context.length + share].tolist() + tree.tokens
        outputs = 1 + len(tree) if share == sequence.pending else 0
        return Span(tokens, context.length, context.pages, outputs, tree.parents)

    def _advance(self, sequence: Sequence, draft: Draft, logits: Floats) -> Delta:
        """`logits` has a row for the newest token, then one for each node of the draft."""
        first_place, samples = sequence.length, []
        for token, node in verify(
            draft.tree, lambda node: sequence.sampler.sample(logits[node + 1], sequence.position)
        ):
            sequence.append(token)
            samples.append((token, node))
            if sequence.finish_reason:
                break
        path = [node for _, node in samples if node is not None]
        self.model.keep(sequence.context, [first_place + node for node in path])
        if path and sequence.last_row is not None:
            sequence.last_row += 1 + path[-1]
        learn(sequence, draft, samples)
        return sequence.take_delta()


def _will_compute_for(running: Sequence, waiting: Sequence) -> bool:
    """Whether a prompt that is being computed has much more of the waiting one's still to come."""
    return (
        running.pending > _WORTH_WAITING
        and running.request.cache_salt == waiting.request.cache_salt
        and common_length(running.tokens, waiting.tokens) > running.context.length + _WORTH_WAITING
    )
