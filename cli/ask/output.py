"""Shows an answer: its text on stdout, and all else on stderr."""

import asyncio
import os
import signal
import sys
from dataclasses import replace

import typer

from skelter.cli.terminal import console, fail, printable, say, warn
from skelter.core.types import Json
from skelter.measure.client import Reply, ServerError, Target, complete, connect

_TIMELINE = 24  # columns


class _Printer:
    def __init__(self) -> None:
        self._thinking = self._in_line = False

    def write(self, delta: Json) -> None:
        for key, thinking in (("reasoning_content", True), ("content", False)):
            if text := printable(delta.get(key) or ""):
                if thinking != self._thinking:
                    self.end_line()
                self._thinking = thinking
                self._put(text)

    def end_line(self) -> None:
        if self._in_line:
            self._put("\n")

    def _put(self, text: str) -> None:
        self._in_line = not text.endswith("\n")
        if self._thinking:
            console.out(text, end="", style="dim")
        else:
            sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
            sys.stdout.buffer.flush()


def stream_answer(target: Target, body: Json, may_read_in_parts: bool) -> Reply:
    printer = _Printer()

    async def stream() -> Reply:
        async with connect() as http:
            return await complete(http, target, {**body, "model": target.model_for(None)}, printer.write)

    try:
        try:
            return asyncio.run(stream())
        finally:
            printer.end_line()
    except ServerError as error:
        if may_read_in_parts and error.code == "context_length_exceeded":
            warn("The text is past the model's context, so the model graph reads it in parts.")
            return stream_answer(replace(target, model="graph"), body, may_read_in_parts=False)
        too_long = error.status == 413 or error.code == "context_length_exceeded"
        fail(f"{error}. Send less text, or lower --max-tokens." if too_long else f"{error}.")
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush fails too
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(128 + signal.SIGPIPE) from None
        fail(f"Cannot write the answer: {error.strerror}.")


def show_figures(reply: Reply, max_tokens: int | None) -> None:
    figures = [
        f"{reply.tokens} tokens in {reply.seconds:.2f} s",
        f"{reply.tokens / reply.seconds:.1f} tokens/s",
        f"first token after {reply.first_token:.2f} s",
    ]
    if reply.drafted is not None:
        figures.append(f"{reply.drafted:.0%} drafted")
    say(", ".join(figures), "dim")
    if reply.route:
        say(f"Route: {reply.route}; {reply.reason}", "dim")
    if reply.sources and any(node["id"].startswith("part-") for node in reply.nodes):
        spans = ", ".join(f"{each['start']:,} to {each['end']:,}" for each in reply.sources)
        say(f"The answer is from characters {spans}.", "dim")
    if reply.cut_off:
        cure = "Raise --max-tokens." if max_tokens else "It reached the end of the model's context, or of a section."
        warn(f"The answer was cut off. {cure}")


def show_graph(reply: Reply) -> None:
    if not reply.nodes:
        warn("There is no graph to draw: only Skelter sends one.")
        return
    last = max(node["end"] or 0 for node in reply.nodes) or reply.seconds
    width = max(len(node["id"]) for node in reply.nodes)
    say(f"\n{'':{width}}  0{f'{last:.2f} s':>{_TIMELINE - 1}}  # is the critical path", "dim")
    for node in reply.nodes:
        needs = f", after {', '.join(node['needs'])}" if node["needs"] else ""
        colour = "cyan" if node["model"] == "large" else "magenta"
        say(f"{node['id']:{width}}  {_bar(node, last)}  {' '.join(node['title'].split())}{needs}", colour)
        say(f"{'':{width + _TIMELINE + 4}}{node['tokens']} tokens by {node['model']}: {node['reason']}", "dim")
    say("")


def _bar(node: Json, last: float) -> str:
    if node["start"] is None:
        return "." * _TIMELINE
    start = min(_TIMELINE - 1, int(_TIMELINE * node["start"] / last))
    length = max(1, round(_TIMELINE * (node["end"] or last) / last) - start)
    return ("." * start + ("#" if node["critical"] else "=") * length).ljust(_TIMELINE, ".")
