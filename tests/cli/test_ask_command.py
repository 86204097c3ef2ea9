import json
import os
import signal
import subprocess
import sys
import threading
import unicodedata
from itertools import repeat
from pathlib import Path

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from skelter.cli.ask import prompt
from skelter.cli.main import app
from skelter.cli.terminal import printable
from stand_in import END, delta, stand_in
from support import COPY, LARGE, OPEN_QUESTION, SMALL, chat, free_port


@pytest.fixture
def ask(monkeypatch):
    """In this process, as at a terminal. Here nothing may be started."""
    monkeypatch.setattr(prompt, "_is_piped", lambda needed: False)
    monkeypatch.setattr("skelter.cli.ask.server.running", lambda settings: sys.exit(f"would start on {settings.port}"))
    return lambda *arguments, **options: CliRunner().invoke(app, ["ask", *map(str, arguments)], **options)


@pytest.fixture
def ask_server(ask, server):
    return lambda *arguments: ask(*arguments, "--port", server.port, env={"SKELTER_API_KEY": server.key})


def test_stdout_has_the_answer_alone_and_stderr_its_figures(ask_server, server):
    result = ask_server(COPY, "--system", "Obey.", "--max-tokens", 12, "--temperature", 0, "--large", LARGE)
    body = {"messages": [{"role": "system", "content": "Obey."}, *chat(COPY)], "max_tokens": 12, "temperature": 0}
    key = {"Authorization": f"Bearer {server.key}"}
    reply = httpx.post(f"{server.root}/v1/chat/completions", json=body, headers=key, timeout=60).json()
    assert (result.exit_code, result.stdout) == (0, reply["choices"][0]["message"]["content"] + "\n")
    for figure in ("12 tokens in", "tokens/s", "first token", "% drafted", reply["skelter"]["reason"], "was cut off"):
        assert figure in result.stderr


def test_the_graph_goes_to_stderr_with_each_point_and_the_critical_path(ask_server):
    result = ask_server(OPEN_QUESTION, "--model", "graph", "--max-tokens", 110, "--graph", "--quality", 1, "--seed", 1)
    lines = result.stderr.splitlines()
    heading = result.stdout.split("**")[1]
    assert any(line.startswith("1 ") and f"{heading}, after lead" in line for line in lines), result.output
    assert any(line[:4].strip().isalnum() and "#" in line[6:30] for line in lines)
    assert "by large" in result.stderr
    assert "by small" not in result.stderr
    assert "Route: graph" in result.stderr


def test_plain_decoding_drafts_nothing_and_settings_that_a_running_server_cannot_take_are_named(ask_server):
    result = ask_server(COPY, "--plain", "--max-tokens", 8, "--threads", 1, "--small", SMALL)
    assert " 0% drafted" in result.stderr
    assert "is running already: --threads." in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--large", SMALL], f"is {LARGE}, not {SMALL}. Leave out --large"),
        (["--small", "none"], f"is {SMALL}, not none"),
        (["--api-key", "wröng"], "missing or wrong. Set --api-key"),
        (["--model", "gpt"], "Choose one of: auto"),
        (["word " * 20000, "--model", "auto"], "Send less text"),
    ],
)
def test_what_a_running_server_cannot_do_is_an_error(ask_server, flags, cause):
    result = ask_server("Hello", *flags)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr


@pytest.mark.parametrize("form", ["{}", "{}/", "{}/v1", "{}/v1/"])
def test_the_url_may_have_v1_or_not_and_loopback_is_reached_without_a_proxy(ask, server, form):
    flags = ["--url", form.format(server.root), "--api-key", server.key, "--max-tokens", 1]
    result = ask("Hello", *flags, env={"HTTP_PROXY": f"http://127.0.0.1:{free_port()}"})
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(("url", "cause"), [("127.0.0.1:{}", "server answers"), ("", "no URL"), ("h:70000", "port")])
def test_a_url_that_does_not_answer_is_an_error_and_starts_nothing(ask, url, cause):
    result = ask("Hello", "--url", url.format(free_port()))
    assert result.exit_code == 1
    assert cause in result.stderr
    assert "would start" not in result.output


def test_another_program_on_the_port_is_not_sent_the_question(ask):
    with stand_in() as other:
        result = ask("A secret", "--port", other.port)
    assert other.bodies == []
    assert "is not Skelter" in result.stderr
    assert "would start" in result.output
    assert f"would start on {other.port}" not in result.output


def test_thinking_goes_to_stderr_and_no_text_can_drive_the_terminal(ask):
    node = {"id": "a", "title": "\x1b[2J[red]", "needs": [], "model": "large", "reason": "\x9b", "critical": True}
    node |= {"start": 0, "end": 1, "tokens": 2, "accepted": 1}
    trace = {"skelter": {"route": "graph", "reason": "\x07", "nodes": [node]}}
    chunks = [delta(reasoning_content="Hm\x1b[H"), delta("a\x1b"), delta("]0;b\x07\r\n\té"), END | trace]
    with stand_in(lambda body: chunks) as other:
        result = ask("Hello", "--url", other.url, "--graph")
    assert result.stdout == "a\\x1b]0;b\\x07\n\té\n"
    assert result.stderr.startswith("Hm\\x1b[H\n")
    assert "\\x1b[2J[red]" in result.stderr
    assert not {"\x1b", "\x9b", "\x07"} & set(result.stderr)


@given(st.text(), st.text())
def test_printable_text_has_no_controls_wherever_a_chunk_ends(first, second):
    shown = printable(first) + printable(second)
    assert shown == printable(first + second)
    assert {each for each in shown if unicodedata.category(each) == "Cc"} <= {"\n", "\t"}


@pytest.mark.parametrize(("ending", "cause"), [([], "unfinished"), ([{"error": {"message": "Lost\x1b"}}], "Lost\\x1b")])
def test_a_stream_that_breaks_off_is_an_error(ask, ending, cause):
    with stand_in(lambda body: [delta("Half"), *ending]) as other:
        result = ask("Hello", "--url", other.url)
    assert (result.exit_code, result.stdout) == (1, "Half\n")
    assert cause in result.stderr


def test_files_go_before_the_question_and_one_saved_on_windows_reads_the_same(ask, tmp_path):
    (clean := tmp_path / "a").write_bytes("  é\nb\n".encode())
    (windows := tmp_path / "b").write_bytes("\ufeff  é\r\nb\r\n".encode())
    with stand_in() as other:
        ask("Why", "so?", "--file", clean, "-f", windows, "--url", other.url)
    assert other.bodies[0]["messages"] == chat("  é\nb\n\n  é\nb\n\nWhy so?")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"\x89PNG", "binary"), ("hi".encode("utf-16-le"), "UTF-16"), (b"a" * 2**22, "limit")],
    ids=["missing", "binary", "UTF-16", "oversized"],
)
def test_a_file_that_is_no_text_is_named_before_anything_starts(ask, tmp_path, content, cause):
    if content:
        (tmp_path / "input").write_bytes(content)
    result = ask("Hello", "--file", tmp_path / "input", "--port", free_port())
    assert result.exit_code == 1
    assert result.stderr.startswith(f"Error: {tmp_path / 'input'} ")
    assert cause in result.stderr


def test_another_server_gets_its_own_model_a_minus_as_text_and_no_option_of_ours(ask):
    with stand_in() as other:
        assert ask("what", "is", "5", "-", "3", "--url", other.url).exit_code == 0
        assert "need Skelter" in ask("Hello", "--plain", "--url", other.url).stderr
    assert [(body["model"], body["messages"]) for body in other.bodies] == [("theirs", chat("what is 5 - 3"))]


def test_nothing_to_ask_is_a_usage_error(ask):
    assert ask(" ", "--port", free_port()).exit_code == 2


def test_a_pipe_is_waited_for_and_a_silent_stdin_that_was_handed_down_is_not(start):
    with stand_in() as other:
        skelter = f"'{Path(sys.executable).with_name('skelter')}' ask --url {other.url}"
        slow = subprocess.Popen(f"(sleep 3; echo slow) | {skelter} Why", shell=True, stdout=subprocess.DEVNULL)
        silent = start("ask", "silent", "--url", other.url, stdin=subprocess.PIPE)
        start("ask", "--url", other.url, stdin=subprocess.PIPE).communicate("\ufeffalone\r\n", timeout=60)
        start("ask", "-", "Why", "--url", other.url, stdin=subprocess.PIPE).communicate("dash", timeout=60)
        assert (slow.wait(60), silent.wait(60)) == (0, 0)
    assert {body["messages"][0]["content"] for body in other.bodies} == {
        "slow\n\nWhy",
        "silent",
        "alone",
        "dash\n\nWhy",
    }
    assert "left out" in silent.stderr.read()


def test_a_closed_pipe_ends_it_quietly(start):
    with stand_in(lambda body: repeat(delta("on\n"))) as other:
        process = start("ask", "Hello", "--url", other.url)
        assert process.stdout.readline() == "on\n"
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (141, "")


def test_text_is_shown_as_it_comes_and_ctrl_c_ends_it_quietly(start):
    def answer(body):
        yield delta("so far")
        over.wait(60)

    over = threading.Event()
    with stand_in(answer) as other:
        process = start("ask", "Hello", "--url", other.url)
        assert process.stdout.read(6) == "so far"
        os.kill(process.pid, signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (130, "")
        over.set()


def test_asking_and_help_import_nothing_heavy():
    script = """
import json, sys
from skelter.cli.main import app
loaded = []
for arguments in json.loads(sys.argv[1]):
    assert not app(arguments, standalone_mode=False)
    loaded.append(sorted(sys.modules))
print(json.dumps(loaded))
"""
    with stand_in() as other:
        runs = [[command.callback.__name__, "--help"] for command in app.registered_commands]
        runs += [["--help"], ["--version"], ["ask", "Hello", "--url", other.url]]
        command = [sys.executable, "-c", script, json.dumps(runs)]
        output = subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True).splitlines()
    *_, helping, asking = map(set, json.loads(output[-1]))
    heavy = {"torch", "ray", "transformers", "numpy", "numba", "matplotlib", "networkx", "fastapi", "huggingface_hub"}
    assert (helping & (heavy | {"httpx"}), asking & heavy) == (set(), set())
    assert output[-3].startswith("skelter 0.")


def test_a_text_past_the_context_is_read_in_parts_unless_a_model_was_named():
    def answer(body):
        if body["model"] == "graph":
            return [delta("Found."), END]
        return [{"error": {"message": "Too long.", "code": "context_length_exceeded"}}]

    with stand_in(answer, owner="skelter") as other:
        switched, named = (
            CliRunner().invoke(app, ["ask", "Why?", "--url", other.url, *flags]) for flags in ([], ["--model", "auto"])
        )
    assert (switched.exit_code, switched.stdout, named.exit_code) == (0, "Found.\n", 1)
    assert "reads it in parts" in switched.stderr
