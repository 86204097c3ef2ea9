"""Quality against the share of tokens that the large model wrote."""

from matplotlib.figure import Figure

from skelter.bench.report import Report


def quality_plot(report: Report) -> Figure:
    """A line for each workload and measure, and a point on it for each target."""
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes, lines = figure.subplots(), dict[str, list[tuple[float, float, str]]]()
    for row in report["results"]:
        for key, measure in (("accuracy", "accuracy"), ("no_worse", "no worse than direct")):
            if row[key] is not None and row["large_share"] is not None:
                point = 100 * row["large_share"], 100 * row[key], row["target"]
                lines.setdefault(f"{row['workload']}: {measure}", []).append(point)
    for label, points in lines.items():
        shares, qualities, _ = zip(*sorted(points), strict=True)
        axes.plot(shares, qualities, marker="o", label=label.replace("$", r"\$"))
        for share, quality, target in points:
            place = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center"}
            axes.annotate(target, (share, quality), fontsize="small", parse_math=False, **place)  # type: ignore[arg-type]
    axes.set(xlabel="node tokens written by the large model, %", ylabel="quality, %", xlim=(-8, 108), ylim=(0, 105))
    if lines:
        axes.legend(fontsize="small", loc="lower right")
    return figure
