"""`skelter calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skelter.cli.options import with_settings
from skelter.cli.starting import fetch
from skelter.cli.terminal import console, fail, say
from skelter.deployments.settings import Settings


@with_settings("large", "small", "draft", "dtype", "kernels", "threads", "kv_gib", "gpus", "large_shards")
def calibrate(
    settings: Settings,
    file: Annotated[Path | None, Argument(help="A workload file. Built-in prompts are used without one.")] = None,
    limit: Annotated[int, Option(min=1, help="The most conversations to take from it.")] = 32,
    output: Annotated[Path | None, Option(help="Where to write the profile, if not where serving looks.")] = None,
) -> None:
    """Measure the large model: how to draft for it, which lists to split, and when to trust the small model."""
    from skelter.calibration.calibrate import DEFAULT_REQUESTS, make_profile
    from skelter.deployments.resources import local_gpus, uncalibrated_configs
    from skelter.engine.loading.names import LoadError, base_name
    from skelter.measure.workload import BenchError, read_workload
    from skelter.spec import profile

    try:
        conversations = read_workload(file or DEFAULT_REQUESTS)  # first, as a bad line should not wait for downloads
        fetch(settings)
        path = output or profile.user_path(base_name(settings.large))
        path.parent.mkdir(parents=True, exist_ok=True)
        with console.status("Calibrating"):
            made = make_profile(*uncalibrated_configs(settings, local_gpus(settings)), conversations, limit, say)
        profile.write(made, path)
    except (BenchError, LoadError, OSError) as error:
        fail(error)
    say(f"Wrote {path}")
