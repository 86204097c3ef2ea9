"""Grows a draft with a draft model, a pass at a time, wherever the copied tokens are uncertain."""

from collections.abc import Collection, Mapping
from math import exp, log

from skelter.spec.profile import DraftFit
from skelter.spec.tree import ROOT, Tree

NEGLIGIBLE = 6.0  # nats below the best token

_BRANCHES = 4
_TINY = 1e-9  # keeps the odds of a probability of 0 or 1 finite
_SECOND_GUESS = 0.4  # how often the draft model's second token is right when its first is not
_SAME_CUTS = 0.95  # how often the large model cuts a text into the tokens that its tokenizer would
_MIN_SHARE = 0.05  # of a node's probability, for a guess to be worth a node beside or below it


def expected_children(
    tree: Tree, expanded: Collection[int], agreement: float, max_depth: int
) -> list[tuple[float, int]]:
    """What running the draft model would add: two children for each node that it has not been run on.

    Each is a path probability and the parent. `agreement` is how often the draft model's best token is accepted.
    """
    path_probs = {ROOT: 1.0, **dict(enumerate(tree.path_probs()))}
    depths = {ROOT: 0}
    for node, parent in enumerate(tree.parents):
        depths[node] = depths[parent] + 1
    children = []
    for node, path_prob in path_probs.items():
        if node not in expanded and depths[node] < max_depth:
            covered = sum(tree.accept_probs[child] for child in tree.children(node).values())
            uncovered = path_prob * (1 - covered)
            children += [(uncovered * agreement, node), (uncovered * (1 - agreement) * _SECOND_GUESS, node)]
    return children


def branch(tree: Tree, node: int, scores: Mapping[int, float], fit: DraftFit, trust: float) -> None:
    """Give a node the best of the draft model's scored tokens as children. A copied child is weighed against them."""
    copied = {token: tree.accept_probs[child] for token, child in tree.children(node).items() if token in scores}
    logits = {token: score * fit.sharpness for token, score in scores.items()}
    for token, accept_prob in copied.items():
        logits[token] += fit.copy_bonus + fit.copy_weight * log((accept_prob + _TINY) / (1 - accept_prob + _TINY))
    peak = max(logits.values(), default=0.0)
    weights = {token: exp(logit - peak) for token, logit in logits.items()}
    total = sum(weights.values())
    best = sorted(weights, key=weights.__getitem__)[-_BRANCHES:]
    for token in {*best, *copied}:
        accept_prob = trust * weights[token] / total + (1 - trust) * copied.get(token, 0.0)
        tree.add(node, token, accept_prob, "model")


def add_tails(tree: Tree, node: int, guesses: Mapping[tuple[int, ...], float]) -> None:
    """Below each child of a node, add the rest of the guesses that begin with it. Each has its share of that child."""
    for (first, *tail), share in guesses.items():
        if share < _MIN_SHARE or (parent := tree.children(node).get(first)) is None:
            continue
        for token in tail:
            known = tree.children(parent).get(token)
            parent = tree.add(parent, token, share * _SAME_CUTS, "model") if known is None else known
            share = 1.0


def give_to_siblings(tree: Tree, node: int, joined: Mapping[tuple[int, ...], float], rest: float) -> None:
    """Share a guessed node's probability with the other tokens that its text turns out to be the start of.

    `joined` has the weight of each such text, as tokens from the node's parent on, and `rest` is the node's own.
    """
    parent, accept_prob, total = tree.parents[node], tree.accept_probs[node], rest + sum(joined.values())
    for tokens, weight in joined.items():
        if (share := weight / total) < _MIN_SHARE:
            continue
        tree.accept_probs[node] = max(0.0, tree.accept_probs[node] - accept_prob * share)
        known = tree.children(parent).get(tokens[0])
        before = 0.0 if known is None else tree.accept_probs[known]
        tree.add(parent, tokens[0], min(1.0, before + accept_prob * share), "model")
        add_tails(tree, parent, {tokens: share})
