"""A sequence in the draft model's tokens. A draft tree is always in the large model's."""

from collections.abc import Mapping
from math import isfinite
from typing import Protocol

import numpy as np

from skelter.core.arrays import Ints
from skelter.engine.drafting.vocabulary import Spelling
from skelter.engine.sampling.sampler import Logits
from skelter.engine.sequence import Sequence
from skelter.spec.growth import NEGLIGIBLE, branch
from skelter.spec.profile import DraftFit
from skelter.spec.tree import Tree

Rows = Mapping[Spelling, Logits]  # of one pass, by the tokens between the context and the row's prediction


class DraftView(Protocol):
    temperature: float  # of the noise that a backend which samples is to add to the draft model's logits

    def context(self) -> Ints:
        """The tokens that no later text will change. Each call's result begins with that of the call before."""

    def spell(self, path: list[int]) -> Spelling:
        """The tokens that follow the latest `context`, up to the end of a path in the draft."""

    def add_children(self, tree: Tree, node: int, rows: Rows) -> None:
        """`rows` has the one for the node's own spelling."""


class SharedTokens:
    """The view of a draft model that has the large model's tokenizer."""

    def __init__(self, sequence: Sequence, fit: DraftFit, vocabulary: int) -> None:
        self._sequence, self._fit, self._vocabulary = sequence, fit, vocabulary
        self.temperature = sequence.sampler.temperature

    def context(self) -> Ints:
        return np.minimum(self._sequence.tokens, self._vocabulary - 1)

    def spell(self, path: list[int]) -> Spelling:
        return tuple(min(token, self._vocabulary - 1) for token in path)

    def add_children(self, tree: Tree, node: int, rows: Rows) -> None:
        sequence, path = self._sequence, tree.path(node)
        position, margin = sequence.generated + len(path), NEGLIGIBLE / self._fit.sharpness
        scores = sequence.sampler.contenders(rows[self.spell(path)], position, margin, tree.children(node))
        usable = {token: score for token, score in scores.items() if token < self._vocabulary and isfinite(score)}
        branch(tree, node, usable, self._fit, sequence.acceptance.trust)
