"""Holds an answer to a grammar, with llguidance."""

from collections import deque
from collections.abc import Collection
from contextlib import suppress

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer

from skelter.engine.batch import Floats
from skelter.engine.request import InvalidRequest, Refusal


class Constraint:
    """One answer's place in its grammar."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher
        self.forced = deque[int]()  # the next tokens, as far as the grammar leaves no choice

    def allows(self, token: int) -> bool:
        return bool(self._matcher.validate_tokens([token]))

    def mask(self, logits: Floats) -> Floats:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        allowed = np.unpackbits(bits, count=len(logits), bitorder="little").view(np.bool_)
        return np.where(allowed, logits, np.float32(-np.inf))

    def advance(self, token: int) -> None:
        if not self._matcher.consume_token(token):
            raise RuntimeError("the grammar cannot go on")  # llguidance's own message quotes the answer
        if self.forced:
            self.forced.popleft()
        if not self.forced:
            self.forced.extend(self._matcher.compute_ff_tokens())

    @property
    def complete(self) -> bool:
        return self._matcher.is_stopped()


class Grammars:
    """Compiles grammars, in Lark's syntax, for one model."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: int, ends: Collection[int]) -> None:
        self._trie: LLTokenizer | None = None
        with suppress(ValueError):  # such a model can still answer without one
            size = max(vocabulary, tokenizer.get_vocab_size())
            self._trie = LLTokenizer(tokenizer.to_str(), size, sorted(ends) or None)

    def start(self, grammar: str) -> Constraint:
        if self._trie is None:
            raise InvalidRequest(Refusal("this model's tokenizer cannot follow a grammar"))
        matcher = LLMatcher(self._trie, grammar, log_level=0)
        if matcher.is_error():
            raise InvalidRequest(Refusal(f"the grammar is invalid: {matcher.get_error()}"))
        return Constraint(matcher)
