"""Each example, run as its docstring says."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, *arguments, key=""):
    command, environment = [sys.executable, EXAMPLES / name, *arguments], {**os.environ, "SKELTER_API_KEY": key}
    return subprocess.check_output(command, env=environment, text=True, timeout=120)


def test_the_openai_client_streams_an_edit(server):
    output = run("client.py", f"{server.root}/v1", key=server.key)
    assert "def surface(width, height):" in output
    assert " tokens in " in output


def test_a_callers_own_graph_joins_two_answers(server):
    answer = run("own_graph.py", f"{server.root}/v1", key=server.key).partition("Answer:")[2]
    assert "Paris" in answer
    assert "Tokyo" in answer


def test_a_second_ray_app_calls_skelter_by_handle(server):
    assert "library" in run("ray_app.py", server.ray)
