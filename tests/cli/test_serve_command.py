import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import httpx
import psutil
import pytest
from typer.testing import CliRunner

from skelter.cli.main import app
from support import chat, free_port, save_tiny_model


@pytest.fixture
def start():
    """Starts the command, and afterwards checks that nothing of it is left."""
    started = []

    def start(folder, port):
        command = [Path(sys.executable).with_name("skelter"), "serve", "--large", folder, "--port", str(port)]
        environment = {**os.environ, "SKELTER_SMALL": "none", "SKELTER_DRAFT": "none"}
        started.append(
            subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True)
        )
        return started[-1]

    yield start
    left = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, ProcessLookupError):
            if process.status() != "zombie" and os.getsid(process.pid) in {each.pid for each in started}:
                left.append(process.cmdline())
                process.kill()
    assert not left


def is_loopback(address):
    return ip_address(address.ip.removeprefix("::ffff:")).is_loopback


def test_it_serves_on_loopback_only_and_on_ctrl_c_finishes_its_answers_and_ends_cleanly(start, tmp_path):
    process = start(save_tiny_model(tmp_path), port := free_port())
    log = ""
    while "ready" not in log:
        line = process.stderr.readline()
        assert line, log
        log += line
    reply = httpx.post(f"http://127.0.0.1:{port}/v1/chat/completions", json={"messages": chat("w1"), "max_tokens": 3})
    assert reply.json()["usage"]["completion_tokens"] == 3
    assert f"Loaded {tmp_path}" in log

    family = psutil.Process(process.pid).children(recursive=True)
    sockets = [connection for child in family for connection in child.net_connections()]
    assert len(sockets) > 10
    assert all(is_loopback(each.laddr) and (not each.raddr or is_loopback(each.raddr)) for each in sockets)
    # Ray's API server is the process that would ask the cloud metadata addresses.
    assert not any(part.endswith("dashboard.py") for child in family for part in child.cmdline())

    body = {"messages": chat("w1"), "max_tokens": 500, "n": 8, "stream": True, "skelter": {"speculation": "off"}}
    with httpx.stream("POST", f"http://127.0.0.1:{port}/v1/chat/completions", json=body, timeout=60) as unfinished:
        os.killpg(process.pid, signal.SIGINT)
        assert unfinished.read().count(b'"finish_reason":"length"') == 8
    assert process.wait(60) == 0


def test_a_model_that_cannot_load_ends_it_with_the_cause(start, tmp_path):
    save_tiny_model(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"not weights")
    process = start(str(tmp_path), free_port())
    _, log = process.communicate(timeout=180)
    assert process.returncode == 1
    assert log.splitlines()[-1].startswith(f"Error: Cannot load {tmp_path}: ")
    assert "header" in log.splitlines()[-1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--dtype", "int3"], "dtype: Input should be"),
        (["--host", "0.0.0.0"], "Set --api-key"),
        (["--large", "./no/such/folder"], "Cannot load ./no/such/folder"),
        (["--profile", "missing.json"], "Cannot read the profile missing.json"),
    ],
)
def test_a_bad_setting_is_named_before_ray_starts(flags, cause):
    result = CliRunner().invoke(app, ["serve", "--port", str(free_port()), *flags])
    assert result.exit_code == 1
    assert cause in result.stderr
    assert "Started Ray" not in result.stderr


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(app, ["serve", "--port", str(taken.getsockname()[1])])
    assert result.exit_code == 1
    assert "already in use" in result.stderr
