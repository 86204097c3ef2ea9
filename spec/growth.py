"""Grows a draft with a draft model, a pass at a time, wherever the copied tokens leave room for doubt."""

from collections.abc import Collection
from math import log

import numpy as np

from skelter.spec.lookup import Floats
from skelter.spec.profile import DraftFit
from skelter.spec.tree import ROOT, Tree

_BRANCHES = 4
_NEGLIGIBLE = 6.0  # in nats below the best token


def hopes(tree: Tree, expanded: Collection[int], agreement: float, depth: int) -> list[tuple[float, int]]:
    """The chances of the children that the draft model would add to each node that it has not seen, with the node."""
    reach, depths = {ROOT: 1.0, **dict(enumerate(tree.chances()))}, {ROOT: 0}
    for node, parent in enumerate(tree.parents):
        depths[node] = depths[parent] + 1
    found = []
    for node, chance in reach.items():
        if node not in expanded and depths[node] < depth:
            doubt = chance * (1 - sum(tree.odds[child] for child in tree.children(node).values()))
            found += [(doubt * agreement, node), (doubt * (1 - agreement) * 0.4, node)]
    return found


def branch(tree: Tree, node: int, scores: Floats, fit: DraftFit, trust: float) -> None:
    """Give a node the draft model's best tokens as children. A copied child is weighed against them."""
    near = np.flatnonzero(scores > scores.max() - _NEGLIGIBLE / fit.sharpness)
    copied = {token: tree.odds[child] for token, child in tree.children(node).items() if token < len(scores)}
    tokens = np.union1d(near, list(copied)).astype(np.int64) if copied else near
    logits = scores[tokens] * fit.sharpness
    for token, odds in copied.items():
        logits[tokens == token] += fit.copy_bonus + fit.copy_weight * log(odds / (1 - odds))
    weights = np.exp(logits - logits.max(initial=-np.inf))
    shares = dict(zip(tokens.tolist(), (weights / weights.sum()).tolist(), strict=True))
    for token in {*sorted(shares, key=shares.__getitem__)[-_BRANCHES:], *copied}:
        tree.add(node, token, shares[token] * trust + (1 - trust) * copied.get(token, 0.0), "model")
