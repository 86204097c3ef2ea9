"""Cuts a long text into the instruction around it and parts that a model can read."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import regex

_HEAD, _TAIL = 400, 600  # characters at the ends of a text that may be its instruction
_SENTENCE_END = r"(?<=\p{Sentence_Terminal})\s|(?<=[\u3002\uff01\uff1f])"
_BREAKS = [regex.compile(each) for each in (r"\n\s*\n", r"\n", _SENTENCE_END, r"\s")]  # the best first


class Span(NamedTuple):
    start: int  # in characters
    end: int
    tokens: int


def body_of(text: str) -> tuple[int, int]:
    """Where the document lies. What is before and after it goes with every part, so to take too much loses nothing."""
    last = len(text.rstrip())
    heads = ([each.end() for each in kind.finditer(text, 0, min(_HEAD, last // 3))] for kind in _BREAKS[:-1])
    tails = ([each.start() for each in kind.finditer(text, max(last - _TAIL, 2 * last // 3), last)] for kind in _BREAKS)
    paragraphs, *finer = heads
    start = paragraphs[-1] if paragraphs else next((ends[0] for ends in finer if ends), 0)
    return start, next((starts[0] for starts in tails if starts), len(text))


def cut(text: str, token_ends: Sequence[int], most: int) -> list[Span]:
    """Spans of up to `most` tokens, which cover the text. Each ends at the best break in its second half."""
    spans, start, first = list[Span](), 0, 0
    while len(token_ends) - first > most:
        middle, limit = token_ends[first + most // 2], token_ends[first + most - 1]
        breaks = ([each.end() for each in kind.finditer(text, middle, limit)] for kind in _BREAKS)
        end = next((ends[-1] for ends in breaks if ends), limit)
        following = bisect_right(token_ends, end)
        spans.append(Span(start, end, following - first))
        start, first = end, following
    return [*spans, Span(start, len(text), len(token_ends) - first)]


def pack(sizes: Sequence[int], most: int) -> list[range]:
    """Runs of neighbours that come to at most `most` together."""
    runs, first, total = list[range](), 0, 0
    for index, size in enumerate(sizes):
        if total + size > most and index > first:
            runs.append(range(first, index))
            first, total = index, 0
        total += size
    return [*runs, range(first, len(sizes))]
