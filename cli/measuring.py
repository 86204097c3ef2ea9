"""The edges of `skelter bench`: what can be checked is checked before a long run begins."""

import asyncio
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

import rich.table
from pydantic import ValidationError
from rich import box
from rich.console import Console
from rich.text import Text

from skelter.bench.client import ServerError, Target, reach
from skelter.bench.report import Table
from skelter.bench.workload import REQUEST_FIELDS, BenchError, Conversation, read_workload
from skelter.cli.terminal import fail, printable, say, suggestion, warn
from skelter.deployments.options import Options

Workloads = dict[str, list[Conversation]]


def load(files: Sequence[Path], skip: int, limit: int | None, mix: bool) -> Workloads:
    distinct = len({file.stem for file in files}) == len(files)
    try:
        workloads = {file.stem if distinct else str(file): read_workload(file)[skip:][:limit] for file in files}
    except BenchError as error:
        fail(error)
    for name, conversations in workloads.items():
        if not conversations:
            fail(f"--skip {skip} leaves nothing of {name}.")
        if unknown := sorted({key for each in conversations for key in each.model_extra or ()} - REQUEST_FIELDS):
            near = "".join(suggestion(key, {*REQUEST_FIELDS, *Conversation.model_fields}) for key in unknown)
            warn(f"{name}: these keys mean nothing to Skelter: {', '.join(unknown)}.{near}")
    if mix:
        return {"mixed": [each for each in chain(*zip_longest(*workloads.values())) if each]}
    return workloads


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals and value):
        fail(f"Expected NAME=VALUE, not {text!r}.")
    return key.strip(), value.strip()


def variant(ours: Target, text: str, name: str | None = None) -> Target:
    options = {key: int(value) if value.isdecimal() else value for key, value in map(_pair, text.split(","))}
    model = str(options.pop("model", ours.model))
    try:
        Options.model_validate(options)
    except ValidationError as error:
        first, keys = error.errors()[0], ["model", *Options.model_fields]
        if (key := str(first["loc"][0])) not in keys:
            fail(f"--variant {text}: {key} is not one of {', '.join(keys)}.{suggestion(key, keys)}")
        fail(f"--variant {text}: {first['msg']}.")
    return replace(ours, name=name or text, model=model, options=options)


def peer(text: str, key: str | None) -> Target:
    name, address = _pair(text)
    return Target(name, *address.partition("#")[::2], api_key=key)


def reached(target: Target, address_flag: str, key_flag: str) -> Target:
    try:
        return asyncio.run(reach(target))
    except ServerError as error:
        start = "Start one with `skelter serve`, or change" if address_flag == "--url" else "Check"
        cure = f"Set {key_flag}" if error.status in (401, 403) else f"{start} {address_flag}"
        fail(f"{target.name}: {error}. {cure}.")


def reach_all(targets: Sequence[Target], workloads: Workloads) -> list[Target]:
    if len({target.name for target in targets}) < len(targets):
        fail("Two targets have the same name. Give each --peer and --variant once, and call no peer skelter or plain.")
    own_url = targets[0].url
    targets = [
        reached(each, *(("--url", "--api-key") if each.url == own_url else ("--peer", "--peer-key")))
        for each in targets
    ]
    conversations = list(chain(*workloads.values()))
    graphs = [each.id for each in conversations if each.fields.get("skelter", {}).get("graph")]
    for target in targets:
        if target.options and not target.is_skelter:
            fail(f"{target.name} needs Skelter, and {target.url} is another server. Give that one as a --peer.")
        if graphs and not target.is_skelter:
            fail(f"Request {graphs[0]} has a graph, which {target.name} would ignore. Leave out the line or the peer.")
    ours, named = targets[0], {each.fields["model"] for each in conversations if "model" in each.fields}
    if replaced := sorted(name for name in named if ours.model_for(name) != name):
        warn(f"Lines that name {', '.join(replaced)} are sent to the model {ours.model_for(None)}.")
    say(f"Measuring {', '.join(target.name for target in targets)} on {len(conversations)} conversations")
    return targets


def check_outputs(paths: Iterable[Path], inputs: Sequence[Path]) -> None:
    taken = {path.resolve() for path in inputs}
    for path in paths:
        if not path.parent.is_dir():
            fail(f"Cannot write {path}: there is no folder {path.parent}.")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            fail(f"Cannot write {path}: it is a folder, or read-only. Name another file.")
        if path.resolve() in taken:
            fail(f"Cannot write {path}: this run reads or writes it already. Name another file.")
        taken.add(path.resolve())


def write(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        fail(f"Cannot write {path}: {error.strerror}.")
    say(f"Wrote {path}")


def show(tables: Iterable[Table], stderr: bool) -> None:
    screen = Console(stderr=stderr)
    screen.width = screen.width if screen.is_terminal else 160
    for table in tables:
        drawn = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, caption=table.caption)
        for index, heading in enumerate(table.headings):
            is_name = index < 2  # on a narrow screen names fold, and figures stay whole
            drawn.add_column(heading, justify="left" if is_name else "right", overflow="fold", no_wrap=not is_name)
        for row in table.rows:
            drawn.add_row(*(Text(printable(cell)) for cell in row))
        screen.print(drawn)
