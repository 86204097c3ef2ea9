"""Lets a model with another tokenizer draft: it reads the text in its own tokens, and its guesses are tokenized anew.

The two tokenizers cut text at different places, which takes care in three cases:

- The text ends within one of the draft model's tokens (" exerc" of " exercise"). The row before that token is asked
  how it goes on.
- A guess is several of the large model's tokens. It becomes a chain of nodes.
- A guess joins the token before it ("." and a line break). The joined token becomes that one's sibling.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from math import exp, log

import numpy as np

from skelter.core.arrays import Ints
from skelter.core.types import InvalidRequest
from skelter.engine.drafting.draft_view import Rows
from skelter.engine.drafting.vocabulary import Spelling, Vocabulary
from skelter.engine.sampling.sampler import Distribution, TopCandidates
from skelter.engine.sequence import Sequence
from skelter.engine.text.tokenizer import ChatTokenizer
from skelter.spec.growth import NEGLIGIBLE, add_tails, branch, give_to_siblings
from skelter.spec.profile import DraftFit
from skelter.spec.tree import ROOT, Tree

_HELD_BACK = 2  # of the newest tokens stay out of the context, as more text may cut them differently
_GUESSES = 12  # to translate, from one row
_LOGPROB_RANGE = 100.0  # beyond it, a logit is broken or its exponential may be 0


class Translator:
    def __init__(self, large: ChatTokenizer, large_size: int, draft: ChatTokenizer, draft_size: int) -> None:
        """The sizes are those of the models' vocabularies. Raises ValueError if tokens do not stand for bytes."""
        self.large, self.draft = Vocabulary(large.raw, large_size), Vocabulary(draft.raw, draft_size)
        self.large_size, self._chat = large_size, draft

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
        self._large, self._draft, self._large_size = translator.large, translator.draft, translator.large_size
        prompt, self._unsettled = translator.prompt(sequence)
        self._context = np.array(prompt, np.int64)
        self._translated = sequence.counts.prompt  # how many of the sequence's tokens

    def context(self) -> Ints:
        new = self._sequence.tokens[self._translated :].tolist()
        tokens = self._draft.encode(self._unsettled + self._large.decode(new))
        self._context = np.concatenate([self._context, np.array(tokens[:-_HELD_BACK], np.int64)])
        self._unsettled, self._translated = self._draft.decode(tokens[-_HELD_BACK:]), self._sequence.length
        return self._context

    def spell(self, path: list[int]) -> Spelling:
        return self._draft.encode(self._unsettled + self._large.decode(path))

    def add_children(self, tree: Tree, node: int, rows: Rows) -> None:
        sequence, path = self._sequence, tree.path(node)
        spelling, room = self.spell(path), sequence.max_draft - len(path)
        before = self._large.decode(path[-1:] or sequence.tokens[-1:].tolist())
        copied = {self._large.decode([token]): token for token in tree.children(node)}
        following, joined = defaultdict[Spelling, float](float), defaultdict[Spelling, float](float)
        for text, prob, is_whole in self._guesses(spelling, rows, list(copied)):
            # The start of a copied token counts for that token, of which the draft model can say no more in one pass.
            begun = next(((token,) for whole, token in copied.items() if whole.startswith(text)), None)
            tokens, joins = (begun, False) if begun else self._large.encode_after(before, text)
            if tokens and (is_whole or not joins):
                (joined if joins else following)[tokens[:room]] += prob
        if node != ROOT and tree.sources[node] == "model":
            give_to_siblings(tree, node, joined, sum(following.values()))
        firsts = defaultdict[int, float](float)
        for tokens, prob in following.items():
            firsts[tokens[0]] += prob
        scores = {token: log(prob) for token, prob in firsts.items()}
        if sequence.sampler.temperature and not isinstance(rows[spelling], TopCandidates):  # a GPU has its own noise
            noise = sequence.sampler.noise(sequence.generated + len(path), self._large_size)
            scores = {token: score + float(noise[token]) for token, score in scores.items()}
        branch(tree, node, scores, self._fit, sequence.acceptance.trust)
        add_tails(tree, node, {tokens: prob / firsts[tokens[0]] for tokens, prob in following.items()})

    def _guesses(self, spelling: Spelling, rows: Rows, copied: list[bytes]) -> Iterator[tuple[bytes, float, bool]]:
        """Texts that may come next, each with its relative probability and whether it is a whole draft token."""
        last = Distribution(rows[spelling])
        wanted = last.likeliest(_GUESSES, NEGLIGIBLE)
        wanted += [token for text in copied for token in self._draft.encode(text)[:1] if token not in wanted]
        guesses = [(self._draft.decode([token]), last.logprob(token), True) for token in wanted]
        if spelling and spelling[:-1] in rows:
            start, previous = self._draft.decode(spelling[-1:]), Distribution(rows[spelling[:-1]])
            for token in previous.likeliest(_GUESSES, NEGLIGIBLE, among=self._draft.extensions(start)):
                gain = previous.logprob(token) - previous.logprob(spelling[-1])
                if gain > -NEGLIGIBLE:
                    guesses.append((self._draft.decode([token])[len(start) :], gain, False))
        for text, logprob, is_whole in guesses:
            if text and abs(logprob) < _LOGPROB_RANGE:
                yield text, exp(logprob), is_whole
