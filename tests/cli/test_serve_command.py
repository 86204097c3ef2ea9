import os
import signal
import socket
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
from typer.testing import CliRunner

from gguf_files import write_gguf
from skelter.cli.main import app
from support import chat, free_port, save_tiny_model


@pytest.fixture(scope="module")
def launched(start, tmp_path_factory):
    """Each has a Ray of its own. They start together, as a start is mostly waiting, or work for one core."""
    good, bad = (save_tiny_model(tmp_path_factory.mktemp("model")) for _ in range(2))
    Path(bad, "model.safetensors").write_bytes(b"not weights")
    file = str(write_gguf(good, Path(good, "model.gguf"), "Q8_0"))
    flags, port = ["--small", "none", "--draft", "none", "--kernels", "torch", "--threads", 1], free_port()
    return SimpleNamespace(
        good=file,
        bad=bad,
        port=port,
        serve=start("serve", "--large", file, *flags, "--port", port),
        broken=start("serve", "--large", bad, *flags, "--port", free_port()),
        ask=start("ask", "w1", "--large", good, *flags, "--port", free_port(), "--max-tokens", 5),
    )


def is_loopback(address):
    return ip_address(address.ip.removeprefix("::ffff:")).is_loopback


def test_it_serves_on_loopback_only_and_on_ctrl_c_finishes_its_answers_and_ends_cleanly(launched):
    process, port = launched.serve, launched.port
    log = ""
    while "ready" not in log:
        line = process.stderr.readline()
        assert line, log
        log += line
    reply = httpx.post(f"http://127.0.0.1:{port}/v1/chat/completions", json={"messages": chat("w1"), "max_tokens": 3})
    assert reply.json()["usage"]["completion_tokens"] == 3
    assert f"Loaded {launched.good}" in log
    assert "The large model has torch kernels" in log
    assert "kernels is set to torch" in log
    for headers in ({"Origin": "https://other.example"}, {"Host": "other.example"}):
        assert httpx.post(f"http://127.0.0.1:{port}/v1/chat/completions", headers=headers).status_code == 403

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
    assert (process.wait(60), process.family()) == (0, [])


def test_a_model_that_cannot_load_ends_it_with_the_cause(launched):
    _, log = launched.broken.communicate(timeout=180)
    assert (launched.broken.returncode, launched.broken.family()) == (1, [])
    assert log.splitlines()[-1].startswith(f"Error: Cannot load {launched.bad}: ")
    assert "header" in log.splitlines()[-1]


def test_with_no_server_ask_starts_one_for_the_answer_and_leaves_nothing_behind(launched):
    answer, log = launched.ask.communicate(timeout=180)
    assert (launched.ask.returncode, launched.ask.family()) == (0, []), log
    assert [word[0] for word in answer.split()] == ["w"] * 5
    assert "`skelter serve` would keep them warm" in log


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--dtype", "bfloat"], "not 'bfloat'. Did you mean bfloat16?"),
        (["--kv-gib", "lots"], "--kv-gib: Input should be a valid number"),
        (["--allowed-origins", "localhost:5173"], "--allowed-origins: give origins such as"),
        (["--host", "0.0.0.0"], "Set --api-key"),
        (["--large", "./no/such/folder"], "Cannot load ./no/such/folder"),
        (["--large", __file__], "not a GGUF file"),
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
