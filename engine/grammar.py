"""Holds an answer to a grammar, with llguidance."""

import re
from collections import deque
from collections.abc import Collection
from contextlib import suppress

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer

from skelter.engine.batch import Floats
from skelter.engine.request import InvalidRequest, Refusal

# llguidance's own message quotes the answer.
_DEAD_END = Refusal("The answer cannot go on: its schema allows no value here, or is too complex.", "invalid_schema")


def unfollowable(cause: str) -> InvalidRequest:
    """llguidance's message has a place in the grammar before the cause, and a listing after it."""
    words = re.sub(r"(?s)^at \S+ |\n\s*\d+ \| .*", "", cause).split()
    return InvalidRequest(Refusal(f"The schema cannot be followed: {' '.join(words)[:500]}", "invalid_schema"))


def check(grammar: str) -> None:
    if error := LLMatcher.validate_grammar(grammar):
        raise unfollowable(error)


class Constraint:
    """One answer's place in its grammar."""

    def __init__(self, matcher: LLMatcher, skips_ahead: bool) -> None:
        self._matcher, self._skips_ahead = matcher, skips_ahead
        self.forced = deque[int]()  # the next tokens, as far as the grammar leaves no choice

    def allows(self, token: int) -> bool:
        return bool(self._matcher.validate_tokens([token]))

    def mask(self, logits: Floats) -> Floats:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        allowed = np.unpackbits(bits, count=len(logits), bitorder="little").view(np.bool_)
        if self._matcher.is_error():
            raise InvalidRequest(_DEAD_END)
        return np.where(allowed, logits, np.float32(-np.inf))

    def advance(self, token: int) -> None:
        if not self._matcher.consume_token(token):
            raise InvalidRequest(_DEAD_END)
        if self.forced:
            self.forced.popleft()
        if self._skips_ahead and not self.forced:
            self.forced.extend(self._matcher.compute_ff_tokens())

    def end(self) -> None:
        if not self._matcher.is_accepting():
            raise InvalidRequest(_DEAD_END)

    @property
    def complete(self) -> bool:
        return self._matcher.is_stopped() and not self._matcher.is_error()


class Grammars:
    """Compiles grammars, in Lark's syntax, for one model."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: int, ends: Collection[int]) -> None:
        self._trie: LLTokenizer | None = None
        with suppress(ValueError):  # such a model can still answer without one
            size = max(vocabulary, tokenizer.get_vocab_size())
            self._trie = LLTokenizer(tokenizer.to_str(), size, sorted(ends) or None)
        added = tokenizer.get_added_tokens_decoder().items()
        # The tokens that a grammar's text never matches.
        self.marks = {each.content: index for index, each in added if self._trie and self._trie.is_special_token(index)}
        self._tokenizer = tokenizer

    def spell(self, token: int) -> bytes:
        """A token may hold part of a character."""
        return self._trie.decode_bytes([token]) if self._trie else self._tokenizer.decode([token], False).encode()

    def start(self, grammar: str, skips_ahead: bool = True) -> Constraint:
        if self._trie is None:
            raise InvalidRequest(Refusal("this model's tokenizer cannot follow a grammar"))
        if any(mark in grammar for mark in self.marks):  # forced text that spells a control token would become one
            grammar = f'%llguidance {{"no_forcing": true}}\n{grammar}'
        matcher = LLMatcher(self._trie, grammar, log_level=0)
        if matcher.is_error():
            raise unfollowable(matcher.get_error())
        return Constraint(matcher, skips_ahead)
