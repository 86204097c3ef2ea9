"""Figures and ratios from a run. The first target is the one that the others are compared with."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from skelter.measure.client import Reply
from skelter.measure.quality import figures, reference
from skelter.measure.run import Result, Sample

Report = dict[str, Any]

_SPEED = {
    "requests": ("requests", "{}"),
    "tokens_per_second": ("tokens/s", "{:.1f}"),
    "time_to_first_token": ("first token", "{:.2f} s"),
    "tokens_per_step": ("tokens/step", "{:.2f}"),
}
_QUALITY = dict.fromkeys(("split", "precision", "recall", "large_share", "accuracy", "no_worse"), "{:.0%}")
_QUALITY |= {"item_score": "{:.2f}"} | dict.fromkeys(("length", "time"), "{:.2f}x")


class Table(NamedTuple):
    """Text, for a terminal or a page. The first two columns are names, and the rest figures."""

    headings: list[str]
    rows: list[list[str]]
    caption: str = ""


def summarise(results: Sequence[Result]) -> Report:
    rows: list[dict[str, Any]] = []
    ours: dict[str, float] = {}
    ratios: dict[str, list[float]] = {}
    for result in results:
        samples = result.samples
        tokens = sum(sample.tokens for sample in samples)
        rate = tokens / result.seconds
        ratio = ours[result.workload] / rate if result.workload in ours and rate else None
        ours.setdefault(result.workload, rate)
        if ratio:
            ratios.setdefault(result.target, []).append(ratio)
        together = Reply(nodes=[node for sample in samples for node in sample.nodes])
        rows.append(
            {
                "workload": result.workload,
                "target": result.target,
                "requests": len(samples),
                "tokens": tokens,
                "seconds": result.seconds,
                "tokens_per_second": rate,
                "time_to_first_token": median(sample.first_token for sample in samples),
                "tokens_per_step": together.tokens_per_step,
                "drafted": together.drafted,
                "cut_off": sum(sample.cut_off for sample in samples),
                "ratio": ratio,
                # A first turn that a server had nearly whole in its cache was sent to it before.
                "replayed": sum(not s.turn and s.cached_tokens >= max(1, s.prompt_tokens - 2) for s in samples),
                **figures(result, reference(results, result)),
                "samples": [_plain(sample) for sample in samples],
            }
        )
    return {"results": rows, "geometric_mean_ratio": {name: geometric_mean(each) for name, each in ratios.items()}}


def _plain(sample: Sample) -> dict[str, Any]:
    fields = {name: value for name, value in asdict(sample).items() if name != "conversation"}
    return {
        "id": sample.conversation.id,
        **fields,
        "tokens_per_step": sample.tokens_per_step,
        "drafted": sample.drafted,
    }


def number(value: float | None, pattern: str) -> str:
    return "" if value is None else pattern.format(value)


def speed_table(report: Report) -> Table:
    results = report["results"]
    columns = dict(_SPEED)
    if report["geometric_mean_ratio"]:
        columns["ratio"] = f"{results[0]['target']} is", "{:.2f}x"
    rows = [
        [
            row["workload"],
            row["target"] + "*" * bool(row["replayed"]),
            *(number(row[key], pattern) for key, (_, pattern) in columns.items()),
        ]
        for row in results
    ]
    if len({row["workload"] for row in results}) > 1:
        means = report["geometric_mean_ratio"].items()
        rows += [["geometric mean", name, *[""] * len(_SPEED), f"{ratio:.2f}x"] for name, ratio in means]
    caption = "* had some prompts in its cache already; restart it for a fair figure"
    headings = ["workload", "target", *(heading for heading, _ in columns.values())]
    return Table(headings, rows, caption if any(row["replayed"] for row in results) else "")


def quality_table(report: Report) -> Table:
    """With only the columns that the run has something for."""
    results = report["results"]
    keys = [key for key in _QUALITY if any(row[key] is not None for row in results)]
    rows = [[row["workload"], row["target"], *(number(row[key], _QUALITY[key]) for key in keys)] for row in results]
    return Table(["workload", "target", *(key.replace("_", " ") for key in keys)], rows)
