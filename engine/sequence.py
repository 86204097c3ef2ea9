"""One request inside the engine."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from skelter.engine.batch import Ints
from skelter.engine.cache import Context
from skelter.engine.request import Counts, Delta, FinishReason, Request
from skelter.engine.sampling import Sampler
from skelter.engine.text import Codec, TextStream
from skelter.spec.acceptance import Habits

_LEAD_IN = 8  # prompt tokens put before a prediction, so that its start is a match too


class Sequence:
    def __init__(self, request: Request, prompt: list[int], limit: int, codec: Codec, ends: Collection[int]) -> None:
        self.request = request
        self.buffer = np.zeros(min(limit, len(prompt) + (request.max_tokens or limit)), np.int64)
        self.buffer[: len(prompt)] = prompt
        self.length = len(prompt)
        self.counts = Counts(prompt=len(prompt))
        self.finish_reason: FinishReason | None = None
        self.sampler = Sampler(request.temperature, request.top_p, request.seed)
        self.context = Context(self.buffer, request.cache_salt)
        self._text, self._unsent, self._ends = TextStream(codec.tokenizer, request.stop), "", ends

        predicted = codec.encode(request.prediction)[:limit] if request.prediction else []
        self.prediction = np.array(prompt[-_LEAD_IN:] + predicted if predicted else [], np.int64)
        self.habits = Habits()
        self.last_row: int | None = None  # in the last batch, of the token before the newest
        self.draft_context: Context | None = None
        self.draft_credit = 0.0  # seconds that the draft model would have saved, had it been up to date

    @property
    def tokens(self) -> Ints:
        return self.buffer[: self.length]

    @property
    def output(self) -> list[int]:
        output: list[int] = self.buffer[self.counts.prompt : self.length].tolist()
        return output

    @property
    def position(self) -> int:
        """Of the next token in the answer."""
        return self.length - self.counts.prompt

    @property
    def pending(self) -> int:
        return self.length - self.context.length

    @property
    def room(self) -> int:
        """The longest useful draft: the step's own token takes the last place."""
        return len(self.buffer) - self.length - 1

    def append(self, token: int) -> None:
        self.buffer[self.length] = token
        self.length += 1
        self.counts.tokens += 1
        if token in self._ends:
            self.finish_reason = "stop"
            return
        self._unsent += self._text.push(token)
        if self._text.scanner.stopped:
            self.finish_reason, self.counts.tokens = "stop", self._text.tokens_passed
        elif self.length == len(self.buffer):
            self.finish_reason = "length"

    def take_delta(self) -> Delta:
        text, self._unsent = self._unsent + (self._text.scanner.flush() if self.finish_reason else ""), ""
        return Delta(text, replace(self.counts), self.finish_reason)
