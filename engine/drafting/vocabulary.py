"""A tokenizer as a map between tokens and bytes, which is what two models with different tokenizers have in common."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from llguidance import LLTokenizer
from tokenizers import Tokenizer

from skelter.core.arrays import Ints

Spelling = tuple[int, ...]


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        """`size` is the model's, which may be padded. Raises ValueError if the tokens do not stand for bytes."""
        self.size = size
        self._trie = LLTokenizer(tokenizer.to_str(), max(size, tokenizer.get_vocab_size()))

    def decode(self, tokens: Iterable[int]) -> bytes:
        """Control tokens are left out, as they mean nothing to another model."""
        return self._trie.decode_bytes([token for token in tokens if not self._trie.is_special_token(token)])

    def encode(self, text: bytes) -> Spelling:
        """The text may begin or end within a word or a character."""
        return tuple(min(token, self.size - 1) for token in self._trie.tokenize_bytes(text))

    def encode_after(self, before: bytes, text: bytes) -> tuple[Spelling, bool]:
        """The tokens of `text`. If one would span the join: those of both together, and True."""
        tokens, covered = self.encode(before + text), 0
        for index, token in enumerate(tokens):
            if covered == len(before):
                return tokens[index:], False
            covered += len(self.decode([token]))
        return tokens, True

    def extensions(self, start: bytes) -> Ints:
        """The tokens that begin with these bytes and have more."""
        texts, tokens = self._sorted
        return tokens[bisect_right(texts, start) : bisect_left(texts, start + b"\xff")]

    @cached_property
    def _sorted(self) -> tuple[list[bytes], Ints]:
        entries = sorted((self.decode([token]), token) for token in range(self.size))
        return [text for text, _ in entries], np.array([token for _, token in entries], np.int64)
