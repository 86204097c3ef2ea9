"""Chooses tokens by the Gumbel-max trick, with noise that depends only on the seed and the position.

So a seed gives the same answer whatever was drafted, and a drafter that adds the same noise to its own logits guesses
the sample and not just the likeliest token.
"""

import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from skelter.core.arrays import Floats, Ints
from skelter.core.types import SamplingParams

WIDEST_TOP_K = 64  # that a GPU applies itself
# The fields that a model's generation config may set, each with the value that changes nothing.
_NEUTRAL = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}
_NOT_FINITE = "the model produced a logit that is not finite"


class TopCandidates:
    """What a GPU sends back of a row of logits: the tokens with the best scores, after top_k and min_p."""

    def __init__(self, fields: Floats, fetch: Callable[[], Floats]) -> None:
        """`fields` is [4, candidates]: tokens, scores, the probability of all likelier tokens, and the row's NLL."""
        self._fields, self.fetch = fields, fetch

    @property
    def tokens(self) -> Ints:
        tokens: Ints = self._fields[0].astype(np.int64)
        return tokens

    @property
    def scores(self) -> Floats:
        scores: Floats = self._fields[1]
        return scores

    @property
    def nll(self) -> float:
        return float(self._fields[3, 0])

    def best_within(self, top_p: float) -> int | None:
        """The candidate in the nucleus with the best score, if any. A tie goes to the lowest token."""
        tokens, scores, likelier, _ = self._fields.tolist()
        if not np.isfinite(self.nll):
            raise FloatingPointError(_NOT_FINITE)
        entries = zip(tokens, scores, likelier, strict=True)
        nucleus = [(score, -token) for token, score, mass in entries if top_p == 1 or not mass or mass < top_p]
        return -int(max(nucleus)[1]) if nucleus else None


Logits = Floats | TopCandidates  # one row


def full_row(logits: Logits) -> Floats:
    return logits.fetch() if isinstance(logits, TopCandidates) else logits


def nll(logits: Logits) -> float:
    """The negative log probability of the likeliest token."""
    return logits.nll if isinstance(logits, TopCandidates) else float(np.log(np.exp(logits - logits.max()).sum()))


def logprobs(logits: Floats, token: int, alternatives: int) -> list[tuple[int, float]]:
    """The log probability of `token`, then those of the likeliest tokens."""
    count = min(alternatives, len(logits))
    best = sorted(np.argpartition(-logits, count - 1)[:count].tolist(), key=lambda each: (-logits[each], each))
    total = log_total(logits)
    return [(each, float(logits[each]) - total) for each in (token, *best)]


def log_total(logits: Logits) -> float:
    """What to subtract from a logit for its log probability. A GPU's row must have had no noise."""
    return float((logits.scores if isinstance(logits, TopCandidates) else logits).max()) + nll(logits)


def logits_of(logits: Logits, tokens: Iterable[int]) -> dict[int, float]:
    """For a token that a GPU has not listed, an upper bound."""
    if isinstance(logits, TopCandidates):
        listed = dict(zip(logits.tokens.tolist(), logits.scores.tolist(), strict=True))
        lowest = min(listed.values())
        return {token: listed.get(token, lowest) for token in tokens}
    return {token: float(logits[token]) for token in tokens}


def likeliest(logits: Logits, count: int, margin: float, among: Ints | None = None) -> dict[int, float]:
    """The logits of the best `count` tokens, or of the best `among` some, as far as they are within `margin`."""
    if isinstance(logits, TopCandidates):
        kept = slice(None) if among is None else np.isin(logits.tokens, among)
        among, values = logits.tokens[kept], logits.scores[kept]
    else:
        values = logits if among is None else logits[among]
    near = np.flatnonzero(values > values.max(initial=-np.inf) - margin)
    best = near[np.argsort(-values[near])[:count]]
    return dict(zip((best if among is None else among[best]).tolist(), values[best].tolist(), strict=True))


def with_defaults(params: SamplingParams, generation_config: Mapping[str, Any]) -> SamplingParams:
    """Fill each None from the model's generation config or, failing that, with a value that changes nothing."""
    defaults: dict[str, Any] = {}
    for name, neutral in _NEUTRAL.items():
        if getattr(params, name) is None:
            configured = generation_config.get(name)
            defaults[name] = neutral if configured is None else configured
    return replace(params, **defaults)


class Sampler:
    """The filters apply in transformers' order: top_k, top_p, min_p.

    A new filter must set `truncates` and, unless the GPU's sampler also applies it, `needs_full_row`.
    """

    def __init__(self, params: SamplingParams) -> None:
        self.temperature = params.temperature or 0.0
        self._top_p, self.top_k, self.min_p = 1.0, 0, 0.0
        if self.temperature:
            self._top_p = 1.0 if params.top_p is None else params.top_p
            self.top_k, self.min_p = min(params.top_k or 0, 2**31), params.min_p or 0.0
        # Whether any filter is on. A grammar's mask must then come first, as it changes what the filter keeps.
        self.truncates = self._top_p < 1 or bool(self.top_k or self.min_p)
        self.needs_full_row = self.top_k > WIDEST_TOP_K  # a GPU's `TopCandidates` will not do
        self.seed = secrets.randbits(64) if params.seed is None else params.seed % 2**64
        self._noise: dict[int, Floats] = {}

    def scores(self, logits: Floats, position: int) -> Floats:
        """[vocabulary] scores whose largest is a sample of softmax(logits / temperature)."""
        return logits + self.noise(position, len(logits)) if self.temperature else logits

    def noise(self, position: int, vocabulary: int) -> Floats:
        noise = self._noise.get(position)
        if noise is None or len(noise) < vocabulary:
            # In float32 an exponential is exactly 0 often enough to give a random token infinite noise.
            draws = np.random.default_rng([self.seed, position]).standard_exponential(vocabulary)
            noise = self._noise[position] = np.log(draws.astype(np.float32)) * np.float32(-self.temperature)
        return noise[:vocabulary]

    def contenders(self, logits: Logits, position: int, margin: float, also: Collection[int]) -> dict[int, float]:
        """The scores of the tokens within `margin` of the best, and of those in `also`."""
        if isinstance(logits, TopCandidates):
            return logits_of(logits, [*also, *logits.tokens.tolist()])
        scores = self.scores(logits, position)
        near = np.flatnonzero(scores > scores.max() - margin).tolist() + [each for each in also if each < len(scores)]
        return dict(zip(near, scores[near].tolist(), strict=True))

    def sample(self, logits: Logits, position: int) -> int:
        if isinstance(logits, TopCandidates):
            # Whether the winner is among the candidates says nothing of which token it is, so a new draw adds no bias.
            listed = None if self.needs_full_row else logits.best_within(self._top_p)
            return self.sample(logits.fetch(), position) if listed is None else listed
        if 0 < self.top_k < len(logits):
            logits = np.where(logits < np.partition(logits, -self.top_k)[-self.top_k], -np.inf, logits)
        scores = self.scores(logits, position)
        self._noise.pop(position, None)
        token = int(scores.argmax())
        if not np.isfinite(logits[token]):
            raise FloatingPointError(_NOT_FINITE)
        if not self.truncates:
            return token
        # A token is in the nucleus if the likelier ones hold less than top_p. Testing the winner saves a sort.
        # If it fails, so do all less likely tokens. A filter for which that is untrue must mask the row, as top_k does.
        weights = np.exp((logits - logits.max()) / max(self.temperature, 1e-6))
        nucleus = self._top_p * weights.sum()
        while (likelier := logits > logits[token]).any() and (
            weights[likelier].sum() >= nucleus or weights[token] < self.min_p
        ):
            token = int(np.where(likelier, scores, -np.inf).argmax())
        return token
