"""Shares a step's token budget among sequences. There are no prefill and decode phases, only tokens to compute."""

from collections.abc import Sequence
from itertools import accumulate
from math import ceil

from skelter.spec.step_cost import StepCost

MAX_RUNNING = 64  # sequences

_MIN_PREFILL_CHUNK = 16  # tokens, however steep the step cost
# While any sequence is decoding, prefill may lengthen a step to this many times a read of the weights. At 3 the chunks
# are so small that a long prompt takes 15% longer.
_PREFILL_SLOWDOWN = 5.0
_ASSURED_SHARE = 1 / 8  # of a step's prefill, for the most urgent prompt
_MIN_RUNNING_NODES = 12  # so that an outline's points always run together
_COMPUTE_BOUND = 2.0  # a step that takes this many times a read of the weights has almost no idle arithmetic left


def max_prefill_chunk(cost: StepCost) -> int:
    """The most prompt tokens in a step in which other sequences are decoding."""
    return max(_MIN_PREFILL_CHUNK, cost.tokens_within(_PREFILL_SLOWDOWN))


def max_running_nodes(cost: StepCost) -> int:
    """How many nodes of graphs to run at once. More would slow the urgent ones, and add little throughput."""
    return min(MAX_RUNNING, max(_MIN_RUNNING_NODES, cost.tokens_within(_COMPUTE_BOUND)))


def runnable(has_priority: Sequence[bool], max_nodes: int) -> list[int]:
    """Of sequences in order of urgency: the first `max_nodes` that have a priority, and all that have none."""
    nodes = [index for index, is_node in enumerate(has_priority) if is_node]
    held_back = set(nodes[max_nodes:])
    return [index for index in range(len(has_priority)) if index not in held_back]


def in_turn(awaited: Sequence[int], has_priority: Sequence[bool]) -> list[int]:
    """A node counts as no shorter than the prompts before it, or a long list's items would pass them for ever."""
    longest = accumulate(awaited, max)
    return [most if is_node else own for own, most, is_node in zip(awaited, longest, has_priority, strict=True)]


def schedule(pending: Sequence[int], max_tokens: int, max_prefill: int, awaited: Sequence[int] = ()) -> list[int]:
    """How many of each sequence's pending tokens to compute in this step. Sequences come most urgent first.

    A sequence that is decoding has one token pending, and goes first. While there are any, prompts add at most
    `max_prefill` tokens, so that a long prompt does not stall their streams. The prompt that needs the fewest steps
    goes next, but the most urgent always gets a share, so that none starves.

    `awaited` has, for each sequence, the tokens to compute before anyone gains. That is fewer than `pending` if a
    shorter prompt is waiting to reuse its prefix.
    """
    decoding = [index for index, count in enumerate(pending) if count == 1][:max_tokens]
    prefilling = [index for index, count in enumerate(pending) if count > 1]
    scheduled = [0] * len(pending)
    for index in decoding:
        scheduled[index] = 1
    left = min(max_tokens - len(decoding), max_prefill) if decoding else max_tokens
    if prefilling:
        most_urgent = prefilling[0]
        scheduled[most_urgent] = min(pending[most_urgent], ceil(left * _ASSURED_SHARE))
        left -= scheduled[most_urgent]
    steps_needed = [ceil(tokens / max_tokens) for tokens in awaited or pending]
    for index in sorted(prefilling, key=steps_needed.__getitem__):
        more = min(pending[index] - scheduled[index], left)
        scheduled[index] += more
        left -= more
    return scheduled
