"""Shares a step's token budget among sequences. There are no prefill and decode phases, only tokens to compute."""

from collections.abc import Sequence


def schedule(pending: Sequence[int], widest: int, brisk: int) -> list[int]:
    """How many of each sequence's pending tokens to compute now. Sequences come oldest first.

    Those that are writing have one token pending, and go first. While there are any, prompts add at most `brisk`
    tokens to a step, so that a long prompt does not stall their streams.
    """
    writing = [index for index, count in enumerate(pending) if count == 1][:widest]
    shares = [0] * len(pending)
    for index in writing:
        shares[index] = 1
    left = min(widest - len(writing), brisk) if writing else widest
    for index, count in enumerate(pending):
        if count > 1:
            shares[index] = min(count, left)
            left -= shares[index]
    return shares
