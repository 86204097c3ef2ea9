"""The input of one forward pass: runs of tokens from several sequences, packed end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

PAGE = 64  # tokens in a page of the KV cache

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Span:
    """Tokens to compute for one sequence. They take the places `start`, `start + 1`, ... of its pages.

    A token follows the one before it, except in the last `len(parents)` places, which form a tree: entry i is the
    index of node i's parent, or -1 for the token before the tree. A tree may begin in an earlier pass.
    """

    tokens: Sequence[int]
    start: int
    pages: Sequence[int]
    outputs: int = 0  # how many of the last tokens need logits
    parents: Sequence[int] = ()
    temperature: float = 0.0  # with what follows, for a device that samples in the same pass
    seed: int = 0
    top_k: int = 0
    min_p: float = 0.0


class Batch(NamedTuple):
    """Spans as flat arrays, a row for each token."""

    tokens: Ints  # [rows]
    places: Ints  # [rows] where in its sequence's pages the row is stored
    positions: Ints  # [rows] its position in the text: less than its place on a side branch of a tree
    slots: Ints  # [rows] its place in the whole cache
    blind: NDArray[np.bool_]  # [rows, width] true where the token that many places back is on another branch
    bounds: Ints  # [spans + 1] span s owns rows bounds[s]:bounds[s + 1]
    outputs: Ints  # [spans]
    pages: Ints  # [spans, most pages]
    sampling: NDArray[np.float64]  # [spans, 3] temperature, top_k, min_p
    seeds: Ints  # [spans]

    @property
    def output_rows(self) -> Ints:
        ends = self.bounds[1:]
        return np.concatenate([np.arange(end - count, end) for end, count in zip(ends, self.outputs, strict=True)])


def pages_for(length: int) -> int:
    return -(-length // PAGE)


def slots_of(pages: Sequence[int] | Ints, places: Ints) -> Ints:
    return np.asarray(pages, np.int64)[places // PAGE] * PAGE + places % PAGE


def _other_branches(parents: Sequence[int]) -> NDArray[np.bool_]:
    """[nodes, nodes] true where the node that many places back is no ancestor."""
    ancestors: list[int] = []  # a bit for each, and for the node itself
    for node, parent in enumerate(parents):
        ancestors.append(1 | (ancestors[parent] << node - parent if parent >= 0 else 0))
    size = len(parents) // 8 + 1
    packed = b"".join(((2 << node) - 1 - bits).to_bytes(size, "little") for node, bits in enumerate(ancestors))
    rows = np.frombuffer(packed, np.uint8).reshape(-1, size)
    return np.unpackbits(rows, axis=1, count=len(parents), bitorder="little").view(np.bool_)


def pack(spans: Sequence[Span]) -> Batch:
    bounds = [0, *accumulate(len(span.tokens) for span in spans)]
    places = [np.arange(span.start, span.start + len(span.tokens)) for span in spans]
    blind = np.zeros((bounds[-1], max(len(span.parents) for span in spans)), np.bool_)
    pages = np.zeros((len(spans), max(len(span.pages) for span in spans)), np.int64)
    for index, span in enumerate(spans):
        pages[index, : len(span.pages)] = span.pages
        if nodes := min(len(span.parents), len(span.tokens)):
            end = bounds[index + 1]
            blind[end - nodes : end, : len(span.parents)] = _other_branches(span.parents)[-nodes:]
    flat_places = np.concatenate(places)
    return Batch(
        tokens=np.fromiter(chain.from_iterable(span.tokens for span in spans), np.int64),
        places=flat_places,
        positions=flat_places - blind.sum(axis=1),
        slots=np.concatenate([slots_of(row, at) for row, at in zip(pages, places, strict=True)]),
        blind=blind,
        bounds=np.array(bounds, np.int64),
        outputs=np.array([span.outputs for span in spans], np.int64),
        pages=pages,
        sampling=np.array([(span.temperature, span.top_k, span.min_p) for span in spans], np.float64),
        seeds=np.array([span.seed for span in spans], np.uint64).view(np.int64),
    )
