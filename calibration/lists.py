"""Measures, for each kind of list, whether splitting it is as good, and when the small model agrees with the large."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from math import floor, inf
from statistics import fmean
from sys import maxsize

from skelter.core.events import Text
from skelter.core.types import InvalidRequest, Request
from skelter.graph.composer import Composer
from skelter.graph.execution import Execution
from skelter.graph.generation import nll_of
from skelter.graph.models import Models
from skelter.graph.node_run import NodeRun
from skelter.graph.planners.base import PlanOptions
from skelter.graph.planners.lists.parsing import find_list
from skelter.graph.planners.lists.planner import ListPlanner, consider_list
from skelter.measure.scoring import item_scores
from skelter.measure.workload import Conversation
from skelter.routing.certificate import DEFAULT_QUALITY, Certificate, agree
from skelter.spec.profile import CertificateFit, ListFit

_QUANTILES = 50
_NEVER = 1e6  # the NLL that a profile has for an answer that is never kept

Report = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class Split:
    """A list that the large model has answered an item at a time."""

    conversation: Conversation
    kind: str
    text: str
    runs: Sequence[NodeRun]


async def split_lists(models: Models, conversations: Sequence[Conversation]) -> list[Split]:
    """Those that the gate lets through."""
    splits = []
    for conversation in conversations:
        request, execution = _request(conversation), Execution(models, 1, lambda: maxsize)
        if not (found := find_list(request.messages[-1]["content"])):
            continue
        with suppress(InvalidRequest):
            planner = await consider_list(request, PlanOptions("graph"), execution, found)
            if isinstance(planner, ListPlanner):
                async with aclosing(planner.write(Composer(execution, live=False))) as events:
                    text = "".join([event.text async for event in events if isinstance(event, Text)])
                ended = [run for run in execution.runs.values() if run.end is not None]
                splits.append(Split(conversation, planner.kind, text, ended))
        execution.stop()
    return splits


async def compare_with_direct(models: Models, splits: Sequence[Split], report: Report) -> dict[str, ListFit]:
    """On the lists that come with their answers, and that fit in the context."""
    scores = defaultdict[str, list[tuple[float, float]]](list)
    for split in [each for each in splits if each.conversation.answers]:
        items, answers = split.conversation.items, split.conversation.answers
        with suppress(InvalidRequest):
            direct = "".join([delta.text async for delta in models.generate("large", _request(split.conversation))])
            scores[split.kind] += zip(
                *(item_scores(text, items, answers) for text in (direct, split.text)), strict=True
            )
    fits = {}
    for kind, pairs in scores.items():
        direct_score, split_score = (round(fmean(each), 2) for each in zip(*pairs, strict=True))
        fit = fits[kind] = ListFit(items=len(pairs), direct=direct_score, split=split_score)
        verdict = "auto splits them" if fit.is_as_good else "auto answers them directly"
        report(f"Lists to {kind}: {fit.split:.2f} split, {fit.direct:.2f} direct ({fit.items} items), so {verdict}.")
    return fits


async def certify(models: Models, splits: Sequence[Split], report: Report) -> dict[str, CertificateFit]:
    trials, fits = defaultdict[str, list[tuple[float, bool]]](list), {}
    for split in splits:
        trials[split.kind] += await asyncio.gather(*(try_small(models, run) for run in split.runs))
    for kind, found in [(kind, found) for kind, found in trials.items() if found]:
        fit = fits[kind] = fit_certificate(found)
        small_try = Certificate(**fit.model_dump()).small_try(DEFAULT_QUALITY)
        share = f"{1 - small_try.redo:.0%}" if small_try else "none"
        report(f"Of items to {kind}, the small model may answer {share} at the default quality, by {fit.items} tried.")
    return fits


async def try_small(models: Models, run: NodeRun) -> tuple[float, bool]:
    """The NLL of the small model's answer to an item, and whether it agrees with the large model's."""
    try:
        deltas = [delta async for delta in models.generate("small", replace(run.node.request, by_line=True))]
    except InvalidRequest:
        return inf, False
    return nll_of(deltas), agree("".join(delta.text for delta in deltas), run.text)


def fit_certificate(trials: Sequence[tuple[float, bool]]) -> CertificateFit:
    """NLLs are rounded down, which can only lower a threshold."""
    rounded = sorted((floor(min(nll, _NEVER) * 1e4) / 1e4, agrees) for nll, agrees in trials)
    return CertificateFit(
        items=len(trials),
        disagreements=tuple(nll for nll, agrees in rounded if not agrees),
        quantiles=tuple(rounded[(2 * at + 1) * len(trials) // (2 * _QUANTILES)][0] for at in range(_QUANTILES)),
    )


def _request(conversation: Conversation) -> Request:
    return Request(conversation.chat, max_tokens=conversation.max_tokens)
