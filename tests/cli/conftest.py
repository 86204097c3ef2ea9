import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest


@pytest.fixture(autouse=True)
def _own_signal_handlers():
    """A command that is run in this process sets its own."""
    handler = signal.getsignal(signal.SIGINT)
    yield
    signal.signal(signal.SIGINT, handler)


@pytest.fixture
def start():
    """Starts the command, and afterwards checks that nothing of it is left."""
    started = []

    def start(*arguments, **options):
        command = [Path(sys.executable).with_name("skelter"), *map(str, arguments)]
        environment = {**os.environ, "SKELTER_SMALL": "none", "SKELTER_DRAFT": "none"} if "--large" in command else None
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        started.append(subprocess.Popen(command, env=environment, text=True, start_new_session=True, **streams))
        return started[-1]

    yield start
    left = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, ProcessLookupError):
            if os.getsid(process.pid) in {each.pid for each in started} and process.status() != "zombie":
                left.append(process.cmdline())
                process.kill()
    assert not left
