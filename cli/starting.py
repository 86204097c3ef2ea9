"""Fetches the models and starts a private Skelter, with news of each step."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

from skelter.cli.options import flag
from skelter.cli.terminal import console, fail, say, warn
from skelter.deployments.settings import Settings


@contextmanager
def running(settings: Settings) -> Iterator[None]:
    """Skelter on a private Ray, with news of its start. Ctrl-C and SIGTERM raise KeyboardInterrupt, once."""
    from skelter.deployments.cluster.launch import LaunchError, check_address, launch
    from skelter.engine.gguf.source import is_gguf
    from skelter.spec import profile

    started = time.monotonic()

    def report(news: str) -> None:
        say(f"{news} ({time.monotonic() - started:.0f} s)")

    signal.signal(signal.SIGINT, _interrupt)
    with ExitStack() as stack:
        try:
            check_address(settings)
            if not is_gguf(settings.large) or settings.profile:
                profile.find(settings.large, settings.profile)  # a damaged one should not wait for the downloads
            fetch(settings)
            with console.status("Loading"), redirect_stdout(sys.stderr):
                stack.enter_context(launch(settings, report))
        except (LaunchError, profile.ProfileError) as error:
            fail(error)
        signal.signal(signal.SIGTERM, _interrupt)
        yield


def fetch(settings: Settings) -> None:
    from skelter.deployments.cluster.launch import LaunchError, download
    from skelter.engine.loading.names import LoadError, default_draft

    seen: set[str | None] = {None}
    for role in ("large", "small", "draft"):
        optional = role == "draft" and settings.draft == "auto"
        try:
            if (name := default_draft(settings.large) if optional else getattr(settings, role)) not in seen:
                seen.add(name)
                say(f"Fetching {name}")
                download(name)
        except (LaunchError, LoadError) as error:
            takes = "a folder, a GGUF file, ORG/MODEL or ORG/REPO:Q4_K_M, and a gated model needs HF_TOKEN"
            (warn if optional else fail)(f"{str(error).removesuffix('.')}. Check {flag(role)}: it takes {takes}.")


def _interrupt(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
    raise KeyboardInterrupt
