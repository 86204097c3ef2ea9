"""Lets a model with another tokenizer draft: it reads the text in its own tokens, and its guesses are tokenized anew.

The two tokenizers cut text at different places, which takes care in three cases:

- The text ends within one of the draft model's tokens (" exerc" of " exercise"). The row before that token is asked
  how it goes on.
- A guess is several of the large model's tokens. It becomes a chain of nodes.
- A guess joins the token before it ("." and a line break). The joined token becomes that one's sibling.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from math import exp, log
from typing import NamedTuple

import numpy as np

from skelter.core.arrays import Ints
from skelter.core.types import InvalidRequest
from skelter.engine.drafting.draft_view import Rows
from skelter.engine.drafting.vocabulary import Spelling, Vocabulary
from skelter.engine.sampling.sampler import Logits, TopCandidates, likeliest, log_total, logits_of
from skelter.engine.sequence import Sequence
from skelter.engine.text.tokenizer import ChatTokenizer
from skelter.spec.growth import NEGLIGIBLE, add_tails, branch, give_to_siblings
from skelter.spec.profile import DraftFit
from skelter.spec.tree import ROOT, Tree

_GUESSES = 12  # to translate, from one row
_LOGPROB_RANGE = 100.0  # beyond it, a logit is broken or its exponential may be 0

Guesses = defaultdict[Spelling, float]  # in the large model's tokens, each with its relative probability


class _Text(NamedTuple):
    text: bytes
    logprob: float
    is_whole: bool  # one of the draft model's tokens, and not the end of one


class Translator:
    def __init__(self, large: ChatTokenizer, large_size: int, draft: ChatTokenizer, draft_size: int) -> None:
        """The sizes are those of the models' vocabularies. Raises ValueError if tokens do not stand for bytes."""
        self.large, self.draft = Vocabulary(large.raw, large_size), Vocabulary(draft.raw, draft_size)
        self.draft.extensions(b" ")  # so that no request waits for its index
        self._chat = draft

    def prompt(self, sequence: Sequence) -> tuple[list[int], bytes]:
        """Draft tokens, and the text that follows them. A chat is put in the template that the draft model knows."""
        request = sequence.request
        if request.messages:
            with suppress(InvalidRequest):
                return self._chat.encode_chat(request.messages, tools=request.tools), request.assistant_prefix.encode()
        return self._chat.encode_prompt(""), self.large.decode(sequence.tokens[: sequence.counts.prompt].tolist())


class TranslatedTokens:
    """The `DraftView` of a draft model that has another tokenizer."""

    temperature = 0.0  # noise belongs to the large model's tokens, so it is added after translation

    def __init__(self, sequence: Sequence, fit: DraftFit, translator: Translator) -> None:
        self._sequence, self._fit = sequence, fit
        self._large, self._draft = translator.large, translator.draft
        prompt, self._unsettled = translator.prompt(sequence)
        self._context = np.array(prompt, np.int64)
        self._translated = sequence.counts.prompt  # how many of the sequence's tokens

    def context(self) -> Ints:
        """The newest token is held back, as more text may make it a longer one."""
        new = self._sequence.tokens[self._translated :].tolist()
        tokens = self._draft.encode(self._unsettled + self._large.decode(new))
        self._context = np.concatenate([self._context, np.array(tokens[:-1], np.int64)])
        self._unsettled, self._translated = self._draft.decode(tokens[-1:]), self._sequence.length
        return self._context

    def spell(self, path: list[int]) -> Spelling:
        return self._draft.encode(self._unsettled + self._large.decode(path))

    def add_children(self, tree: Tree, node: int, rows: Rows) -> None:
        sequence, path = self._sequence, tree.path(node)
        spelling = self.spell(path)
        following, joined = self._translate(tree, node, spelling, rows)
        if node != ROOT and tree.sources[node] == "model":
            give_to_siblings(tree, node, joined, sum(following.values()))
        firsts = defaultdict[int, float](float)
        for tokens, weight in following.items():
            firsts[tokens[0]] += weight
        scores = {token: log(weight) for token, weight in firsts.items()}
        if sequence.sampler.temperature and not isinstance(rows[spelling], TopCandidates):  # a GPU has its own noise
            noise = sequence.sampler.noise(sequence.generated + len(path), self._large.size)
            scores = {token: score + float(noise[token]) for token, score in scores.items()}
        branch(tree, node, scores, self._fit, sequence.acceptance.trust)
        add_tails(tree, node, {tokens: weight / firsts[tokens[0]] for tokens, weight in following.items()})

    def _translate(self, tree: Tree, node: int, spelling: Spelling, rows: Rows) -> tuple[Guesses, Guesses]:
        """The guesses that follow a node, and those that join its token and so take its place."""
        sequence, path = self._sequence, tree.path(node)
        before = self._large.decode(path[-1:] or sequence.tokens[-1:].tolist())
        room = sequence.max_draft - len(path)
        copied = {self._large.decode([token]): token for token in tree.children(node)}
        following, joined = Guesses(float), Guesses(float)
        for text, logprob, is_whole in chain(self._next_tokens(rows[spelling], copied), self._endings(spelling, rows)):
            if not (text and abs(logprob) < _LOGPROB_RANGE):
                continue
            # The start of a copied token counts for that token, of which the draft model can say no more in one pass.
            begun = next(((token,) for whole, token in copied.items() if whole.startswith(text)), None)
            tokens, joins = (begun, False) if begun else self._large.encode_after(before, text)
            # An ending that joins was counted already, as one of the guesses at the node's parent.
            if tokens and (is_whole or not joins):
                (joined if joins else following)[tokens[:room]] += exp(logprob)
        return following, joined

    def _next_tokens(self, row: Logits, copied: Iterable[bytes]) -> Iterator[_Text]:
        """The draft model's likeliest tokens, and those with which the copied texts begin."""
        starts = [token for text in copied for token in self._draft.encode(text)[:1]]
        total = log_total(row)
        for token, logit in (likeliest(row, _GUESSES, NEGLIGIBLE) | logits_of(row, starts)).items():
            yield _Text(self._draft.decode([token]), logit - total, is_whole=True)

    def _endings(self, spelling: Spelling, rows: Rows) -> Iterator[_Text]:
        """The rest of each token of which the last may be only the start, and how likely it is beside that one."""
        if not spelling or (row := rows.get(spelling[:-1])) is None:
            return
        start, (own,) = self._draft.decode(spelling[-1:]), logits_of(row, spelling[-1:]).values()
        for token, logit in likeliest(row, _GUESSES, NEGLIGIBLE, among=self._draft.extensions(start)).items():
            if logit > own - NEGLIGIBLE:
                yield _Text(self._draft.decode([token])[len(start) :], logit - own, is_whole=False)
