"""`skelter serve`."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress

from skelter.cli.options import flag, with_settings
from skelter.cli.terminal import console, fail, say
from skelter.deployments.settings import Settings


@with_settings(*Settings.model_fields)
def serve(settings: Settings) -> None:
    """Load the models and serve the OpenAI API until Ctrl-C."""
    with suppress(KeyboardInterrupt), running(settings):
        say(f"Skelter is ready at {_url(settings.host, settings.port)}", "green")
        say(f"Try it at {local_url(settings).removesuffix('v1')} or with `skelter ask`")
        try:
            while True:
                time.sleep(1)
        finally:
            say(f"Stopping. Unfinished requests get up to {settings.drain:g} s")


@contextmanager
def running(settings: Settings) -> Iterator[None]:
    """Skelter on a private Ray, with news of its start. Ctrl-C and SIGTERM raise KeyboardInterrupt, once."""
    from skelter.deployments.launch import LaunchError, check_address, launch
    from skelter.spec import profile

    started = time.monotonic()

    def report(news: str) -> None:
        say(f"{news} ({time.monotonic() - started:.0f} s)")

    signal.signal(signal.SIGINT, _interrupt)
    with ExitStack() as stack:
        try:
            check_address(settings)
            profile.find(settings.large, settings.profile)  # a damaged one should not wait for the downloads
            fetch(settings)
            with console.status("Loading"), redirect_stdout(sys.stderr):
                stack.enter_context(launch(settings, report))
        except (LaunchError, profile.ProfileError) as error:
            fail(error)
        signal.signal(signal.SIGTERM, _interrupt)
        yield


def fetch(settings: Settings) -> None:
    from skelter.deployments.launch import LaunchError, download

    seen = {None}
    for role in ("large", "small", "draft"):
        try:
            if (name := getattr(settings, role)) not in seen:
                seen.add(name)
                say(f"Fetching {name}")
                download(name)
        except LaunchError as error:
            cure = f"Check {flag(role)}: it takes a folder or a hub id, ORG/MODEL, and a gated model needs HF_TOKEN"
            fail(f"{str(error).removesuffix('.')}. {cure}.")


def local_url(settings: Settings) -> str:
    """Where a client on this machine finds `skelter serve`."""
    return _url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host), settings.port)


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"


def _interrupt(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
    raise KeyboardInterrupt
