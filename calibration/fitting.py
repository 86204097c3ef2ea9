"""Finds a profile's numbers from recorded answers."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skelter.calibration.replay import Scorer, Transcript, hidden_scores, match_at, replay
from skelter.core.arrays import Doubles, Floats, Ints
from skelter.spec.acceptance import copy_features
from skelter.spec.lookup import candidates
from skelter.spec.profile import HEADS, CopyFit, DraftFit, Probe, Weights

DRAFT_TOKENS = 16
_OPTIONS = 16  # of the draft model's tokens to keep at a position
_PRIOR = 1.0  # how strongly few examples leave the weights at their defaults
_RIDGE = 0.1
RELIABLE = 0.8  # balanced accuracy


def best_layer(transcripts: Sequence[Transcript], layers: int) -> int:
    """The layer that most often ranks first a candidate that is followed by the right token."""
    hits = np.zeros(layers)
    for transcript in transcripts:
        for newest, signals in transcript.signals.items():
            known = transcript.tokens[: newest + 1]
            picks = candidates(known, known)[signals.cosines.argmax(axis=1)]
            hits += known[picks + 1] == transcript.tokens[newest + 1]
    # Neighbouring layers rank about equally well, so judging each with its neighbours evens out chance.
    return int(np.convolve(np.pad(hits, 1, mode="edge"), [1, 2, 1], mode="valid").argmax())


def induction_heads(transcripts: Sequence[Transcript]) -> Ints:
    """As indices into [layers * heads], best first."""
    votes = np.sum([transcript.votes for transcript in transcripts], axis=0)
    return np.argsort(-votes, kind="stable")[: np.clip(np.count_nonzero(votes), 1, HEADS)]


def fit_choices(features: Doubles, chosen: Ints, prior: ArrayLike) -> list[float]:
    """The weights under which softmax(features @ weights) best predicts `chosen`, by damped Newton steps.

    `features` is [examples, options, weights].
    """
    start = np.asarray(prior, np.float64)
    weights = start.copy()
    for _ in range(100):
        logits = features @ weights
        shares = np.exp(logits - logits.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        centred = features - np.einsum("no,now->nw", shares, features)[:, None]
        gradient = centred[np.arange(len(chosen)), chosen].sum(axis=0) - _PRIOR * (weights - start)
        curvature = np.einsum("no,nov,now->vw", shares, centred, centred) + _PRIOR * np.eye(len(weights))
        step = np.linalg.solve(curvature, gradient)
        weights += step / max(1.0, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-4:
            break
    return [round(weight, 3) for weight in weights.tolist()]


def fit_copies(transcripts: Sequence[Transcript], score: Scorer, prior: Weights) -> list[float]:
    rows, right = [np.zeros((0, len(prior)))], [np.zeros(0, np.int64)]
    for transcript in transcripts:
        for match, accepted in replay(transcript, score, DRAFT_TOKENS):
            if match:
                tried = min(accepted + 1, DRAFT_TOKENS)
                rows.append(copy_features(match, tried))
                right.append((np.arange(tried) < accepted).astype(np.int64))
    features = np.concatenate(rows)
    return fit_choices(np.stack([np.zeros_like(features), features], axis=1), np.concatenate(right), prior)


def fit_draft(recorded: Iterable[tuple[Transcript, Floats]], layer: int, copies: CopyFit) -> DraftFit:
    """From each answer's draft logits, [answer tokens, vocabulary]. The features are those of `growth.branch`."""
    examples, chosen, agreed = [], [], []
    for transcript, logits in recorded:
        for newest, row in enumerate(logits[1:], transcript.prompt):
            truth, match = transcript.tokens[newest + 1], match_at(transcript, newest, hidden_scores(layer))
            options = np.argpartition(row, -_OPTIONS)[-_OPTIONS:]
            features = np.zeros((_OPTIONS, 3))
            if match and (copied := match.continuation[0]) < len(row):
                options[0] = options[0] if copied in options else copied
                features[options == copied, 1:] = 1, float(copy_features(match, 1)[0] @ copies.hidden)
            features[:, 0] = row[options]
            agreed.append(row.argmax() == truth)
            if truth in options:
                examples.append(features)
                chosen.append(int((options == truth).argmax()))
    if not examples:
        return DraftFit(agreement=0)
    prior = DraftFit()
    sharpness, bonus, weight = fit_choices(
        np.array(examples), np.array(chosen), (prior.sharpness, prior.copy_bonus, prior.copy_weight)
    )
    agreement = round(float(np.mean(agreed)), 3)
    return DraftFit(agreement=agreement, sharpness=max(sharpness, 0.1), copy_bonus=bonus, copy_weight=weight)


def fit_probe(states: Floats, labels: NDArray[np.bool_], reliable: float = RELIABLE) -> tuple[Probe | None, float]:
    """Ridge regression of the labels on [examples, hidden] states, and its balanced accuracy, leaving each out in turn.

    A probe that is often wrong is worse than none.
    """
    if labels.all() or not labels.any():
        return None, 0.0
    mean = states.mean(axis=0, dtype=np.float64)
    centred = states - mean
    gram = centred @ centred.T
    inverse = np.linalg.inv(gram + (_RIDGE * gram.diagonal().mean() + 1e-12) * np.eye(len(labels)))
    duals = inverse @ (labels - labels.mean())
    left_out = labels - duals / inverse.diagonal() >= 0.5
    accuracy = float(left_out[labels].mean() + 1 - left_out[~labels].mean()) / 2
    weights = (centred.T @ duals).round(3)
    probe = Probe(weights=weights.tolist(), bias=round(float(labels.mean() - mean @ weights), 3))
    return probe if accuracy >= reliable else None, accuracy
