"""Figures and ratios from a run. The first target is the one that the others are compared with."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import geometric_mean, median
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from skelter.bench.client import Sample
from skelter.bench.quality import figures, reference
from skelter.bench.run import Result

Report = dict[str, Any]

_QUALITY = dict.fromkeys(("split", "precision", "recall", "large_share", "accuracy", "no_worse"), "{:.0%}")
_QUALITY |= dict.fromkeys(("length", "time"), "{:.2f}x")


def summarise(results: Sequence[Result]) -> Report:
    rows: list[dict[str, Any]] = []
    ours: dict[str, float] = {}
    ratios: dict[str, list[float]] = {}
    for result in results:
        samples = result.samples
        tokens = sum(sample.tokens for sample in samples)
        steps = sum(sample.steps for sample in samples)
        rate = tokens / result.seconds
        ratio = ours[result.workload] / rate if result.workload in ours and rate else None
        ours.setdefault(result.workload, rate)
        if ratio:
            ratios.setdefault(result.target, []).append(ratio)
        rows.append(
            {
                "workload": result.workload,
                "target": result.target,
                "requests": len(samples),
                "tokens": tokens,
                "seconds": result.seconds,
                "tokens_per_second": rate,
                "time_to_first_token": median(sample.first_token for sample in samples),
                "tokens_per_step": sum(sample.node_tokens for sample in samples) / steps if steps else None,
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
    per_step = sample.node_tokens / sample.steps if sample.steps else None
    return {"id": sample.conversation.id, **fields, "tokens_per_step": per_step}


def _number(value: float | None, pattern: str) -> str:
    return "" if value is None else pattern.format(value)


def quality_table(report: Report) -> Table:
    """With only the columns that the run has something for."""
    keys = [key for key in _QUALITY if any(row[key] is not None for row in report["results"])]
    out = Table("workload", "target", box=box.SIMPLE_HEAD, pad_edge=False)
    for key in keys:
        out.add_column(key.replace("_", " "), justify="right")
    for row in report["results"]:
        out.add_row(Text(row["workload"]), Text(row["target"]), *(_number(row[key], _QUALITY[key]) for key in keys))
    return out


def table(report: Report) -> Table:
    out = Table("workload", "target", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("requests", "tokens/s", "first token", "tokens/step", f"{report['results'][0]['target']} is"):
        out.add_column(heading, justify="right")
    for row in report["results"]:
        out.add_row(
            Text(row["workload"]),
            Text(row["target"] + "*" * bool(row["replayed"])),
            str(row["requests"]),
            _number(row["tokens_per_second"], "{:.1f}"),
            _number(row["time_to_first_token"], "{:.2f} s"),
            _number(row["tokens_per_step"], "{:.2f}"),
            _number(row["ratio"], "{:.2f}x"),
        )
    out.add_section()
    for name, ratio in report["geometric_mean_ratio"].items():
        out.add_row("geometric mean", Text(name), "", "", "", "", _number(ratio, "{:.2f}x"))
    if any(row["replayed"] for row in report["results"]):
        out.caption = "* had some prompts in its cache already; restart it for a fair figure"
    return out
