"""Grows a draft with a draft model, a pass at a time, wherever the copied tokens leave room for doubt."""

from collections.abc import Collection, Mapping
from math import exp, log

from skelter.spec.profile import DraftFit
from skelter.spec.tree import ROOT, Tree

_BRANCHES = 4
NEGLIGIBLE = 6.0  # in nats below the best token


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


def branch(tree: Tree, node: int, scores: Mapping[int, float], fit: DraftFit, trust: float) -> None:
    """Give a node the best of the draft model's scored tokens as children. A copied child is weighed against them."""
    copied = {token: tree.odds[child] for token, child in tree.children(node).items() if token in scores}
    logits = {token: score * fit.sharpness for token, score in scores.items()}
    for token, odds in copied.items():
        logits[token] += fit.copy_bonus + fit.copy_weight * log(odds / (1 - odds))
    peak = max(logits.values(), default=0.0)
    weights = {token: exp(logit - peak) for token, logit in logits.items()}
    total = sum(weights.values())
    for token in {*sorted(weights, key=weights.__getitem__)[-_BRANCHES:], *copied}:
        tree.add(node, token, weights[token] / total * trust + (1 - trust) * copied.get(token, 0.0), "model")
