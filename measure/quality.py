"""How good a run's answers are: against a workload's labels, and against the large model's direct answers."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from skelter.measure.run import Result, Sample
from skelter.measure.scoring import is_right, item_scores


@dataclass(frozen=True, slots=True)
class Comparison:
    """Two answers to one question, in an order that gives nothing away."""

    result: Result
    question: str
    ours: str
    direct: str
    ours_first: bool

    @property
    def answers(self) -> tuple[str, str]:
        return (self.ours, self.direct) if self.ours_first else (self.direct, self.ours)

    def record(self, verdict: str) -> None:
        """`verdict` is A, B or tie."""
        self.result.no_worse.append(verdict != ("B" if self.ours_first else "A"))


def reference(results: Sequence[Result], result: Result) -> Result | None:
    direct = (each for each in results if each.workload == result.workload and each.model == "large")
    return next(direct, None)


def matched(result: Result, other: Result) -> list[tuple[Sample, Sample]]:
    """The samples of both for each request. Two lines may be alike, so conversations go by identity."""
    theirs = {(id(each.conversation), each.turn): each for each in other.samples}
    return [(each, theirs[id(each.conversation), each.turn]) for each in result.samples]


def split_pairs(result: Result, direct: Result | None) -> list[tuple[Sample, Sample]]:
    """First turns that were not the large model's direct answer, each with that answer."""
    pairs = matched(result, direct) if direct and direct is not result else []
    return [(ours, other) for ours, other in pairs if not ours.turn and ours.is_composed]


def comparisons(results: Sequence[Result]) -> list[Comparison]:
    order = random.Random(0)
    return [
        Comparison(result, ours.conversation.turns[0], ours.text, direct.text, order.random() < 0.5)
        for result in results
        for ours, direct in split_pairs(result, reference(results, result))
    ]


def figures(result: Result, direct: Result | None) -> dict[str, float | None]:
    def mean(values: Sequence[float]) -> float | None:
        return fmean(values) if values else None

    def ratio(top: float, bottom: float) -> float | None:
        return top / bottom if bottom else None

    firsts = [each for each in result.samples if not each.turn]
    traced = [each for each in firsts if each.route]
    labelled = [each for each in traced if each.conversation.splittable is not None]
    pairs, written = split_pairs(result, direct), sum(each.total("tokens") for each in result.samples)
    return {
        "split": mean([each.route == "graph" for each in traced]),
        "precision": mean([bool(each.conversation.splittable) for each in labelled if each.route == "graph"]),
        "recall": mean([each.route == "graph" for each in labelled if each.conversation.splittable]),
        "large_share": ratio(written - sum(each.total("tokens", "small") for each in result.samples), written),
        "accuracy": mean([is_right(each.text, answer) for each in firsts if (answer := each.conversation.answer)]),
        "item_score": mean([score for each in firsts for score in _item_scores(each)]),
        "length": ratio(sum(ours.tokens for ours, _ in pairs), sum(other.tokens for _, other in pairs)),
        "time": ratio(sum(ours.seconds for ours, _ in pairs), sum(other.seconds for _, other in pairs)),
        "no_worse": mean(result.no_worse),
    }


def _item_scores(sample: Sample) -> list[float]:
    conversation = sample.conversation
    return item_scores(sample.text, conversation.items, conversation.answers) if conversation.answers else []
