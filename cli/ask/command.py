"""`skelter ask`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from skelter.cli.ask.prompt import gather
from skelter.cli.options import with_settings
from skelter.cli.terminal import fail
from skelter.deployments.settings import Settings

_FOR_SERVING = {"max_requests", "timeout", "drain", "allow_unauthenticated", "allowed_origins"}
_FOR_SERVING |= {"large_replicas", "small_replicas", "coordinators"}


@with_settings(*(name for name in Settings.model_fields if name not in _FOR_SERVING))
def ask(
    settings: Settings,
    question: Annotated[
        list[str] | None, Argument(metavar="[QUESTION]", help="Piped text goes before it; - waits for that text.")
    ] = None,
    file: Annotated[
        list[Path] | None,
        Option("--file", "-f", metavar="FILE", help="Text to put before the question. May be repeated."),
    ] = None,
    url: Annotated[str | None, Option(help="The server to ask. Nothing is started if it does not answer.")] = None,
    model: Annotated[str, Option(help="auto (the default), large, small, or graph to split the work.")] = "",
    system: Annotated[str | None, Option(help="A system message.")] = None,
    max_tokens: Annotated[int | None, Option(min=1, help="The longest answer. The context's room if unset.")] = None,
    temperature: Annotated[float | None, Option(min=0, max=2, help="The model's own if unset; 0 is greedy.")] = None,
    seed: Annotated[int | None, Option(help="Makes a sampled answer repeatable.")] = None,
    plain: Annotated[bool, Option("--plain", help="No speculation and no splitting, to compare the speed.")] = False,
    graph: Annotated[bool, Option("--graph", help="Afterwards, draw the answer's nodes on stderr.")] = False,
) -> None:
    """Stream one answer to stdout, and its figures to stderr.

    It asks the server at --url, or else the one at --host and --port. If none is there, it loads the models for this
    answer alone, with the settings that `skelter serve` takes.
    """
    from skelter.cli.ask.output import show_figures, show_graph, stream_answer
    from skelter.cli.ask.server import find_or_start

    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": gather(question or [], file or [])})
    options: dict[str, Any] = settings.model_dump(include={"quality"}, exclude_unset=True)
    if plain:
        model, options["speculation"] = "large" if model in ("", "auto", "graph") else model, "off"
    given = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed, "skelter": options or None}
    body = {"messages": messages, **{name: value for name, value in given.items() if value is not None}}
    with find_or_start(settings, url, model) as target:
        if options and not target.is_skelter:
            fail(f"--plain and --quality need Skelter, and {target.url} is another server.")
        reply = stream_answer(target, body, may_read_in_parts=target.is_skelter and not model)
        if graph:
            show_graph(reply)
        show_figures(reply, max_tokens)
