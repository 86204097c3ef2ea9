"""Chooses tokens by the Gumbel-max trick, with noise that depends only on the seed and the position.

So a seed gives the same answer whatever was drafted, and a drafter that adds the same noise to its own logits guesses
the sample and not just the likeliest token.
"""

import secrets

import numpy as np

from skelter.engine.batch import Floats


class Sampler:
    def __init__(self, temperature: float, top_p: float, seed: int | None) -> None:
        self._temperature, self._top_p = temperature, top_p
        self.truncates = temperature > 0 and top_p < 1
        self._seed = secrets.randbits(64) if seed is None else seed % 2**64
        self._noise: dict[int, Floats] = {}

    def scores(self, logits: Floats, position: int) -> Floats:
        """[vocabulary] scores whose largest is a sample of softmax(logits / temperature)."""
        if not self._temperature:
            return logits
        noise = self._noise.get(position)
        if noise is None or len(noise) < len(logits):
            # In float32 an exponential is exactly 0 often enough to give a random token infinite noise.
            draws = np.random.default_rng([self._seed, position]).standard_exponential(len(logits))
            noise = self._noise[position] = np.log(draws.astype(np.float32)) * np.float32(-self._temperature)
        return logits + noise[: len(logits)]

    def sample(self, logits: Floats, position: int) -> int:
        scores = self.scores(logits, position)
        self._noise.pop(position, None)
        token = int(scores.argmax())
        if not np.isfinite(logits[token]):
            raise FloatingPointError("the model produced a logit that is not finite")
        if not self.truncates:
            return token
        # A token is in the nucleus if the likelier ones hold less than top_p. Testing the winner saves a sort.
        weights = np.exp((logits - logits.max()) / max(self._temperature, 1e-6))
        nucleus = self._top_p * weights.sum()
        while (likelier := logits > logits[token]).any() and weights[likelier].sum() >= nucleus:
            token = int(np.where(likelier, scores, -np.inf).argmax())
        return token
