"""`skelter bench`."""

import asyncio
import json
from itertools import chain, zip_longest
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from skelter.cli.options import console, fail


def bench(
    files: Annotated[list[Path], Argument(help="Workload files: a JSON object a line, with turns and max_tokens.")],
    url: Annotated[str, Option(help="Where Skelter is.")] = "http://127.0.0.1:8000/v1",
    model: Annotated[str, Option(help="The model to ask Skelter for.")] = "auto",
    peer: Annotated[
        list[str] | None, Option(metavar="NAME=URL[#MODEL]", help="Another server to compare with.")
    ] = None,
    variant: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE,...", help="Skelter with other options, such as speculation=off.")
    ] = None,
    clients: Annotated[int, Option(min=1, help="Conversations in flight at once.")] = 1,
    mix: Annotated[bool, Option("--mix", help="Interleave the files into one workload.")] = False,
    temperature: Annotated[float, Option(min=0, max=2)] = 0.0,
    skip: Annotated[int, Option(min=0, help="Conversations to pass over at the start of each file.")] = 0,
    limit: Annotated[int | None, Option(min=1, help="The most conversations to take from each file.")] = None,
    output: Annotated[
        Path | None, Option("--json", help="Write the figures and every sample here; - for stdout.")
    ] = None,
    judge: Annotated[
        str | None, Option(metavar="URL[#MODEL]", help="A server that compares split answers with direct ones, blind.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Draw quality against the large model's share here, as PNG.")] = None,
    api_key: Annotated[str | None, Option(envvar="SKELTER_API_KEY", help="Sent to Skelter only.")] = None,
    peer_key: Annotated[str | None, Option(help="Sent to the peers only.")] = None,
    judge_key: Annotated[str | None, Option(help="Sent to the judge only.")] = None,
) -> None:
    """Measure Skelter's speed and quality on workload files, beside other OpenAI-compatible servers."""
    from rich.progress import Progress

    from skelter.bench.client import Target
    from skelter.bench.judge import judge_all, reach
    from skelter.bench.report import quality_table, summarise, table
    from skelter.bench.run import run
    from skelter.bench.workload import BenchError, read_workload

    targets = [Target("skelter", url, model, api_key=api_key)]
    for text in variant or []:
        options = {key: int(value) if value.isdecimal() else value for key, value in map(_pair, text.split(","))}
        targets.append(Target(text, url, str(options.pop("model", model)), options, api_key))
    for name, address in map(_pair, peer or []):
        targets.append(Target(name, *address.partition("#")[::2], api_key=peer_key))
    if judge and all(target.model != "large" for target in targets):
        targets.append(Target("model=large", url, "large", api_key=api_key))
    if len({target.name for target in targets}) < len(targets):
        fail("Two targets have the same name.")
    for path in (output, plot):
        if path and not path.parent.is_dir():
            fail(f"Cannot write {path}: there is no folder {path.parent}.")
    try:
        arbiter = judge and asyncio.run(reach(Target("judge", *judge.partition("#")[::2], api_key=judge_key)))
        distinct = len({file.stem for file in files}) == len(files)
        workloads = {file.stem if distinct else str(file): read_workload(file)[skip:][:limit] for file in files}
        if empty := [name for name, conversations in workloads.items() if not conversations]:
            fail(f"--skip {skip} leaves nothing of {empty[0]}.")
        if mix:
            workloads = {"mixed": [each for each in chain(*zip_longest(*workloads.values())) if each]}
        with Progress(console=console, transient=True, auto_refresh=False) as progress:
            task = progress.add_task("Measuring", total=len(targets) * sum(map(len, workloads.values())))
            results = asyncio.run(
                run(workloads, targets, clients, temperature, lambda: progress.update(task, advance=1, refresh=True))
            )
    except BenchError as error:
        fail(error)
    trouble = None
    try:
        if arbiter:
            asyncio.run(judge_all(arbiter, results))
    except BenchError as error:  # the timings are still worth having
        trouble = error
    report = {"clients": clients, "temperature": temperature, **summarise(results)}
    to_stdout = output == Path("-")
    screen = Console(stderr=to_stdout)
    screen.width = screen.width if screen.is_terminal else 160
    screen.print(table(report), quality_table(report))
    if to_stdout:
        typer.echo(json.dumps(report, indent=1))
    elif output:
        output.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    if plot:
        from skelter.bench.plot import quality_plot

        quality_plot(report).savefig(plot, dpi=110, format="png")
    if trouble:
        fail(trouble)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals and value):
        fail(f"Expected NAME=VALUE, not {text!r}.")
    return key.strip(), value.strip()
