import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from skelter.bench.workload import BenchError, read_workload
from skelter.cli.main import app
from support import COPY, OPEN_QUESTION, free_port

LINES = [{"id": 1, "turns": [COPY], "max_tokens": 20}, {"turns": ["Hé\u2028llo", "And?"], "max_tokens": 4}]


@pytest.fixture
def workload(tmp_path):
    path = tmp_path / "mine.jsonl"
    path.write_text("\n".join(json.dumps(line, ensure_ascii=False) for line in LINES), encoding="utf-8")
    return path


@pytest.fixture
def peer():
    """Another OpenAI-compatible server, which has every prompt in its cache. Yields its URL and what it was sent."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def reply(self, text):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

        def do_GET(self):
            self.reply('{"data": [{"id": "theirs"}]}')

        def do_POST(self):
            received.append((dict(self.headers), json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            text = "tie" if "<question>" in received[-1][1]["messages"][0]["content"] else "a\u2028b"
            usage = {"prompt_tokens": 9, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 8}}
            chunks = [{"choices": [{"delta": {"content": text}}]}, {"choices": [], "usage": usage}]
            self.reply("".join(f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n" for chunk in chunks))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}", received
        listener.shutdown()


@pytest.mark.parametrize("clients", ["1", "2"])
def test_one_run_compares_skelter_with_a_variant_and_a_peer(server, peer, workload, clients):
    (url, received), output = peer, workload.with_suffix(".json")
    flags = ["--url", server.root, "--api-key", server.key, "--variant", "speculation=off", "--peer", f"other={url}"]
    result = CliRunner().invoke(app, ["bench", str(workload), *flags, "--clients", clients, "--json", str(output)])
    assert result.exit_code == 0, result.output
    ours, off, other = json.loads(output.read_text())["results"]
    assert (ours["requests"], other["tokens"]) == (3, 21)
    assert ours["tokens_per_step"] > off["tokens_per_step"] == 1
    assert other["ratio"] == pytest.approx(ours["tokens_per_second"] / other["tokens_per_second"])
    assert [sample["cached_tokens"] for sample in off["samples"] if not sample["turn"]] == [0, 0]
    assert f"{off['ratio']:.2f}x" in result.stdout
    assert "other*" in result.stdout
    assert "skelter*" not in result.stdout
    assert not any("Authorization" in headers or "cache_salt" in body for headers, body in received)
    assert {"role": "assistant", "content": "a\u2028b"} in [each for _, body in received for each in body["messages"]]


def test_quality_is_reported_beside_speed_and_plotted(server, peer, tmp_path):
    lines = [
        {"turns": [OPEN_QUESTION], "max_tokens": 400, "splittable": True},
        {"turns": ["What is the capital of France?"], "max_tokens": 12, "splittable": False, "answer": "Paris"},
    ]
    (file := tmp_path / "w.jsonl").write_text("\n".join(map(json.dumps, lines)))
    flags = ["--url", server.root, "--api-key", server.key, "--judge", peer[0], "--plot", str(tmp_path / "q.png")]
    result = CliRunner().invoke(app, ["bench", str(file), *flags, "--json", "-"])
    assert result.exit_code == 0, result.output
    ours, direct = json.loads(result.stdout)["results"]
    assert [ours[key] for key in ("split", "precision", "recall", "accuracy", "no_worse")] == [0.5, 1, 1, 1, 1]
    assert ours["length"] == ours["samples"][0]["tokens"] / direct["samples"][0]["tokens"]
    assert (direct["recall"], direct["no_worse"]) == (0, None)
    ((_, judged),) = peer[1]
    assert all(row["samples"][0]["text"] in judged["messages"][0]["content"] for row in (ours, direct))
    assert (tmp_path / "q.png").read_bytes().startswith(b"\x89PNG")


def test_a_server_that_is_not_there_is_named(workload):
    result = CliRunner().invoke(app, ["bench", str(workload), "--url", f"http://127.0.0.1:{free_port()}"])
    assert result.exit_code == 1
    assert "no OpenAI-compatible server answers" in result.stderr


def test_a_file_saved_on_windows_reads_the_same(workload):
    clean = read_workload(workload)
    workload.write_bytes(b"\xef\xbb\xbf" + workload.read_bytes().replace(b"\n", b"\r\n \r\n") + b"\r\n")
    assert (
        [each.turns for each in read_workload(workload)]
        == [each.turns for each in clean]
        == [tuple(x["turns"]) for x in LINES]
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no requests"),
        (b'\n{"turns": "a"}', "line 2: turns"),
        (b"{", "line 1: Invalid JSON"),
        (b"\xff\xfe", "UTF-8"),
    ],
)
def test_a_bad_file_names_the_cause(workload, content, cause):
    workload.write_bytes(content)
    with pytest.raises(BenchError, match=cause):
        read_workload(workload)
