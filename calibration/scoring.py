"""Runs a model over text that is given, for its hidden states or its logits."""

from collections.abc import Iterator, Sequence

import numpy as np

from skelter.core.arrays import Floats, Ints
from skelter.engine.backends.base import Output
from skelter.engine.batch import MAX_BATCH_TOKENS, ScheduledChunk, pack
from skelter.engine.model_runner import ModelRunner


def prefill(
    runner: ModelRunner, tokens: Ints, layers: Sequence[int], first: int
) -> Iterator[tuple[ScheduledChunk, Output]]:
    """The states at `layers` or, with none, the logits, for the tokens from `first` on. Earlier ones may be cached."""
    table = runner.cache.open(tokens, first + 1, "calibration")
    assert table
    try:
        fits = runner.cache.reserve(table, len(tokens))
        assert fits
        for start in range(table.computed, len(tokens), MAX_BATCH_TOKENS):
            end = min(len(tokens), start + MAX_BATCH_TOKENS)
            outputs = 0 if layers else max(0, end - max(start, first))
            chunk = ScheduledChunk(tokens[start:end].tolist(), start, table.pages, outputs)
            yield chunk, runner.backend.forward(pack([chunk]), layers)
        table.computed = first
    finally:
        runner.cache.close(table)


def answer_logits(runner: ModelRunner, tokens: Ints, prompt: int) -> Floats:
    """[answer tokens, vocabulary] the logits from which each token after the prompt was chosen."""
    passes = prefill(runner, np.minimum(tokens[:-1], runner.dims.vocabulary - 1), [], prompt - 1)
    return np.concatenate([output.logits for _, output in passes])
