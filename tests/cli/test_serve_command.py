import os
import signal
import socket
from ipaddress import ip_address

import httpx
import psutil
import pytest
from typer.testing import CliRunner

from skelter.cli.main import app
from support import chat, free_port, save_tiny_model


def is_loopback(address):
    return ip_address(address.ip.removeprefix("::ffff:")).is_loopback


def test_it_serves_on_loopback_only_and_on_ctrl_c_finishes_its_answers_and_ends_cleanly(start, tmp_path):
    process = start("serve", "--large", save_tiny_model(tmp_path), "--kernels", "torch", "--port", port := free_port())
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

    body = {"messages": chat("w1"), "max_tokens": 300, "n": 2, "stream": True, "skelter": {"speculation": "off"}}
    with httpx.stream("POST", f"http://127.0.0.1:{port}/v1/chat/completions", json=body, timeout=60) as unfinished:
        os.killpg(process.pid, signal.SIGINT)
        assert unfinished.read().count(b'"finish_reason":"length"') == 2
    assert process.wait(60) == 0


def test_a_model_that_cannot_load_ends_it_with_the_cause(start, tmp_path):
    save_tiny_model(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"not weights")
    process = start("serve", "--large", tmp_path, "--port", free_port())
    _, log = process.communicate(timeout=180)
    assert process.returncode == 1
    assert log.splitlines()[-1].startswith(f"Error: Cannot load {tmp_path}: ")
    assert "header" in log.splitlines()[-1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--dtype", "bfloat"], "not 'bfloat'. Did you mean bfloat16?"),
        (["--kv-gib", "lots"], "--kv-gib: Input should be a valid number"),
        (["--host", "0.0.0.0"], "Set --api-key"),
        (["--large", "./no/such/folder"], "Cannot load ./no/such/folder"),
        (["--large", ".", "--small", "./none"], "Check --small"),
        (["--profile", "missing.json"], "Cannot read the profile missing.json"),
    ],
)
def test_a_bad_setting_is_named_before_ray_starts(flags, cause):
    result = CliRunner().invoke(app, ["serve", "--port", str(free_port()), *flags])
    assert result.exit_code == 1
    assert cause in result.stderr
    assert "Started Ray" not in result.stderr


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("SKELTER_APIKEY", "Error: SKELTER_APIKEY is not a setting. Did you mean SKELTER_API_KEY?"),
        ("SKELTER_THREADS", "Error: SKELTER_THREADS: Input should be a valid integer"),
        ("SKELTER_SERVICE_HOST", "has no effect"),
    ],
)
def test_a_misspelt_variable_is_named_with_the_nearest_setting(variable, cause):
    result = CliRunner().invoke(
        app, ["serve", "--port", str(free_port()), "--large", "./no/such/folder"], env={variable: "many"}
    )
    assert cause in result.stderr.splitlines()[0]


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(app, ["serve", "--port", str(taken.getsockname()[1])])
    assert result.exit_code == 1
    assert "already in use" in result.stderr
