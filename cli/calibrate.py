"""`skelter calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skelter.cli.options import console, fail, with_settings
from skelter.deployments.settings import Settings


@with_settings("large", "draft", "dtype", "kernels", "threads", "kv_gib", "gpus", "large_shards")
def calibrate(
    settings: Settings,
    file: Annotated[Path | None, Argument(help="A workload file. Built-in prompts are used without one.")] = None,
    limit: Annotated[int, Option(min=1, help="The most conversations to take from it.")] = 32,
    output: Annotated[Path | None, Option(help="Where to write the profile, if not where serving looks.")] = None,
) -> None:
    """Find the large model's best layer, its induction heads and how often drafts are accepted."""
    from rich.progress import track

    from skelter.bench.workload import BenchError, read_workload
    from skelter.deployments.resources import large_config, local_gpus
    from skelter.engine.calibration import make_profile, record_chat
    from skelter.engine.loading import LoadError, load_engine
    from skelter.engine.request import InvalidRequest, Request
    from skelter.spec import profile
    from skelter.spec.replay import Transcript

    path = output or profile.user_path(settings.large)
    config = large_config(settings, settings.large_shards if local_gpus(settings) else 0)
    transcripts: list[Transcript] = []
    try:
        conversations = read_workload(file or Path(__file__).with_name("calibration.jsonl"))[:limit]
        path.parent.mkdir(parents=True, exist_ok=True)
        engine = load_engine(config)
        for conversation in track(conversations, "Recording answers", console=console):
            try:
                transcripts += record_chat(engine, conversation.turns, Request([], max_tokens=conversation.max_tokens))
            except InvalidRequest as error:
                fail(f"Request {conversation.id}: {error}")
        with console.status("Fitting"):
            made = make_profile(engine, config, transcripts)
        profile.write(made, path)
    except (BenchError, LoadError, OSError) as error:
        fail(error)
    console.print(f"Layer {made.state_layer} and {len(made.induction_heads)} induction heads. Wrote {path}")
