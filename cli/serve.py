"""`skelter serve`."""

import time
from contextlib import suppress

from skelter.cli.options import with_settings
from skelter.cli.starting import running
from skelter.cli.terminal import say
from skelter.deployments.settings import Settings, url_of


@with_settings(*Settings.model_fields)
def serve(settings: Settings) -> None:
    """Load the models and serve the OpenAI API until Ctrl-C."""
    with suppress(KeyboardInterrupt), running(settings):
        say(f"Skelter is ready at {url_of(settings.host, settings.port)}/v1", "green")
        say(f"Try it at {settings.local_url}/ or with `skelter ask`")
        try:
            while True:
                time.sleep(1)
        finally:
            say(f"Stopping. Unfinished requests get up to {settings.drain:g} s")
