"""Routing in a mixture of experts."""

from typing import NamedTuple

from skelter.core.arrays import Floats, Ints
from skelter.engine.backends.cpu.linear import Rows
from skelter.engine.backends.cpu.primitives import int64, kernel, larger
from skelter.engine.backends.cpu.scalar import exp, f32
from skelter.engine.backends.cpu.team import Worker, phase


class Routing(NamedTuple):
    """A choice is a row with one of its experts. Choices are sorted by expert, so that each is read once a step."""

    renormalise: bool  # the chosen experts' weights, to add up to 1
    scores: Floats  # [rows, experts rounded up to 64]
    chosen: Ints  # [rows, experts a token]
    weights: Floats  # the same shape
    places: Ints  # the same shape: where each choice is in the sorted order
    sources: Ints  # [choices] the row of each
    in_order: Ints  # [choices] 0, 1, 2, ...
    groups: Ints  # [experts, 3] as in `Rows`


@kernel
def _choose(scores: Floats, chosen: Ints, weights: Floats, renormalise: bool) -> None:
    top, total, kept = scores[0], f32(0), f32(0)
    for expert in range(len(scores)):
        top = larger(top, scores[expert])
    for expert in range(len(scores)):
        scores[expert] = exp(scores[expert] - top)
        total += scores[expert]
    for rank in range(len(chosen)):
        best = 0
        for expert in range(len(scores)):
            best = expert if scores[expert] > scores[best] else best
        chosen[rank], weights[rank], scores[best] = best, scores[best], -1
        kept += weights[rank]
    for rank in range(len(chosen)):
        weights[rank] /= kept if renormalise else total


@kernel
def route(worker: Worker, routing: Routing, rows: int, experts_used: Ints) -> Rows:
    """Two phases: choose each row's experts by their scores, and sort the choices.

    No other layer or step may write to `experts_used[0]`: a thread that is running late must count the same tasks.
    """
    groups, per_token = routing.groups, routing.chosen.shape[1]
    for row in phase(worker, rows):
        _choose(routing.scores[row, : len(groups)], routing.chosen[row], routing.weights[row], routing.renormalise)
    for _ in phase(worker, int64(1)):
        used, place = 0, 0
        for expert in range(len(groups)):
            first = place
            for row in range(rows):
                for rank in range(per_token):
                    if routing.chosen[row, rank] == expert:
                        routing.places[row, rank], routing.sources[place] = place, row
                        place += 1
            if place > first:
                groups[used, 0], groups[used, 1], groups[used, 2] = expert, first, place - first
                used += 1
        experts_used[0] = used
    return Rows(routing.sources[: rows * per_token], groups[: experts_used[0]])


@kernel
def combine(worker: Worker, out: Floats, outputs: Floats, routing: Routing) -> None:
    """One phase: each row's weighted sum of its experts' outputs, in an order that other rows do not change."""
    for row in phase(worker, len(out)):
        total = out[row]
        total.fill(0)
        for rank in range(routing.chosen.shape[1]):
            weight, output = routing.weights[row, rank], outputs[routing.places[row, rank]]
            for i in range(len(total)):
                total[i] += weight * output[i]
