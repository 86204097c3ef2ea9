"""`skelter serve`."""

import signal
import time
from contextlib import ExitStack, suppress

from skelter.cli.options import console, fail, with_settings
from skelter.deployments.settings import Settings


@with_settings(*Settings.model_fields)
def serve(settings: Settings) -> None:
    """Start a private Ray, load the models and serve the OpenAI API until Ctrl-C."""
    from skelter.deployments.launch import LaunchError, check_address, download, launch
    from skelter.spec import profile

    models = [name for name in (settings.large, settings.small, settings.draft) if name]
    started = time.monotonic()

    def report(news: str) -> None:
        console.print(f"{news} ({time.monotonic() - started:.0f} s)")

    try:
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            signal.signal(signal.SIGINT, _interrupt)
            check_address(settings)
            profile.find(settings.large, settings.profile)  # a damaged one should not wait for the downloads
            for name in dict.fromkeys(models):
                console.print(f"Fetching {name}")
                download(name)
            with console.status("Loading"):
                stack.enter_context(launch(settings, report))
            signal.signal(signal.SIGTERM, _interrupt)
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            console.print(f"Skelter is ready at http://{host}:{settings.port}/v1", style="green")
            stack.callback(console.print, f"Stopping. Unfinished requests get up to {settings.drain:g} s")
            while True:
                time.sleep(1)
    except (LaunchError, profile.ProfileError) as error:
        fail(error)


def _interrupt(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
    raise KeyboardInterrupt
