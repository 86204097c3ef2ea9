"""Figures and ratios from a run. The first target is the one that the others are compared with."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import geometric_mean, median
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from skelter.bench.run import Result

Report = dict[str, Any]


def summarise(results: Sequence[Result]) -> Report:
    rows: list[dict[str, Any]] = []
    ours: dict[str, float] = {}
    ratios: dict[str, list[float]] = {}
    for result in results:
        samples = result.samples
        tokens = sum(sample.tokens for sample in samples)
        steps = sum(sample.tokens / sample.tokens_per_step for sample in samples if sample.tokens_per_step)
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
                "tokens_per_step": tokens / steps if steps else None,
                "ratio": ratio,
                # A first turn that a server had nearly whole in its cache was sent to it before.
                "replayed": sum(not s.turn and s.cached_tokens >= max(1, s.prompt_tokens - 2) for s in samples),
                "samples": [asdict(sample) for sample in samples],
            }
        )
    return {"results": rows, "geometric_mean_ratio": {name: geometric_mean(each) for name, each in ratios.items()}}


def table(report: Report) -> Table:
    def number(value: float | None, pattern: str) -> str:
        return "" if value is None else pattern.format(value)

    out = Table("workload", "target", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("requests", "tokens/s", "first token", "tokens/step", f"{report['results'][0]['target']} is"):
        out.add_column(heading, justify="right")
    for row in report["results"]:
        out.add_row(
            Text(row["workload"]),
            Text(row["target"] + "*" * bool(row["replayed"])),
            str(row["requests"]),
            number(row["tokens_per_second"], "{:.1f}"),
            number(row["time_to_first_token"], "{:.2f} s"),
            number(row["tokens_per_step"], "{:.2f}"),
            number(row["ratio"], "{:.2f}x"),
        )
    out.add_section()
    for name, ratio in report["geometric_mean_ratio"].items():
        out.add_row("geometric mean", Text(name), "", "", "", "", number(ratio, "{:.2f}x"))
    if any(row["replayed"] for row in report["results"]):
        out.caption = "* had some prompts in its cache already; restart it for a fair figure"
    return out
