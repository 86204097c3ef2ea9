import json
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from skelter.cli.main import app
from skelter.measure.workload import BenchError, read_workload
from stand_in import END, delta, stand_in
from support import COPY, OPEN_QUESTION, chat, free_port

LINES = [{"id": 1, "turns": [COPY], "max_tokens": 20}, {"turns": ["Hé\u2028llo", "And?"], "max_tokens": 4}]


@pytest.fixture
def workload(tmp_path):
    path = tmp_path / "mine.jsonl"
    path.write_text("\n".join(json.dumps(line, ensure_ascii=False) for line in LINES), encoding="utf-8")
    return path


@pytest.fixture
def peer():
    """It has every prompt in its cache."""

    def answer(body):
        return [delta("tie" if "<question>" in body["messages"][0]["content"] else "a\u2028b"), END]

    with stand_in(answer) as other:
        yield other


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", *map(str, arguments)])


def save(path, *lines):
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def test_one_run_compares_skelter_with_a_variant_and_a_peer(server, peer, workload):
    url, output = peer.url, workload.with_suffix(".json")
    flags = ["--url", server.root, "--api-key", server.key, "--variant", "speculation=off", "--peer", f"other={url}"]
    result = bench(workload, *flags, "--clients", 2, "--json", output)
    assert result.exit_code == 0, result.output
    ours, off, other = json.loads(output.read_text())["results"]
    assert (ours["requests"], other["tokens"]) == (3, 21)
    assert ours["tokens_per_step"] > off["tokens_per_step"] == 1
    assert other["ratio"] == pytest.approx(ours["tokens_per_second"] / other["tokens_per_second"])
    system_prompt = 24  # tokens, which the warm-up has left in the cache
    assert [sample["cached_tokens"] for sample in off["samples"] if not sample["turn"]] == [system_prompt] * 2
    assert f"{off['ratio']:.2f}x" in result.stdout
    assert "other*" in result.stdout
    assert "skelter*" not in result.stdout
    assert not any("Authorization" in each or "cache_salt" in each for each in peer.headers + peer.bodies)
    assert "Measured 6 of 6" in result.stderr
    assert {"role": "assistant", "content": "a\u2028b"} in [each for body in peer.bodies for each in body["messages"]]


def test_quality_is_reported_beside_speed_and_plotted(server, peer, tmp_path):
    lines = [
        {"turns": [OPEN_QUESTION], "max_tokens": 400, "splittable": True, "model": "graph"},
        {"turns": ["What is the capital of France?"], "max_tokens": 12, "splittable": False, "answer": "Paris"},
    ]
    file = save(tmp_path / "w.jsonl", *lines)
    flags = ["--url", server.root, "--api-key", server.key, "--judge", peer.url, "--plot", str(tmp_path / "q.png")]
    result = bench(file, *flags, "--json", "-")
    assert result.exit_code == 0, result.output
    ours, direct = json.loads(result.stdout)["results"]
    assert [ours[key] for key in ("split", "precision", "recall", "accuracy", "no_worse")] == [0.5, 1, 1, 1, 1]
    assert ours["length"] == ours["samples"][0]["tokens"] / direct["samples"][0]["tokens"]
    assert (direct["recall"], direct["no_worse"]) == (0, None)
    (judged,) = peer.bodies
    assert all(row["samples"][0]["text"] in judged["messages"][0]["content"] for row in (ours, direct))
    assert (tmp_path / "q.png").read_bytes().startswith(b"\x89PNG")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_report_compares_with_plain_decoding_and_keeps_the_users_text_as_text(server, tmp_path):
    hostile = "</pre><script>alert(1)</script>"
    lines = [{"id": hostile, "messages": chat(f"{COPY} {hostile}"), "max_tokens": 6, "model": "gpt-4o"}]
    file, report = save(tmp_path / "_$^$<script>.jsonl", *lines), tmp_path / "report.html"
    result = bench(file, "--port", server.port, "--api-key", server.key, "--report", report, "--json", "-")
    assert result.exit_code == 0, result.output
    assert "gpt-4o are sent to the model auto" in result.stderr
    _, plain = json.loads(result.stdout)["results"]
    assert (plain["target"], plain["tokens_per_step"], plain["drafted"], plain["cut_off"]) == ("plain", 1, 0, 1)
    page = Page(report.read_text(encoding="utf-8"))
    assert f"{plain['ratio']:.2f}x the speed of plain decoding" in page.text
    assert hostile in page.text
    assert server.key not in page.text
    assert "script" not in page.tags
    assert len(page.sources) == 3
    for source in page.sources:
        drawing = ElementTree.fromstring(b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        assert file.stem in "".join(drawing.itertext())


def test_a_report_can_do_without_a_comparison(peer, workload):
    result = bench(workload, "--url", peer.url, "--report", report := workload.with_suffix(".html"), "--no-plain")
    assert result.exit_code == 0, result.output
    assert "answered 3 requests" in report.read_text(encoding="utf-8")


def test_every_form_of_line_is_sent_with_the_fields_that_shape_its_answer(tmp_path):
    system = {"role": "system", "content": "Be brief."}
    history = [system, *chat("a"), {"role": "assistant", "content": "b"}, *chat("c")]
    shaping = {"temperature": 0.5, "seed": 7, "stop": ["."], "response_format": {"type": "json_object"}}
    own = {"messages": history, "max_completion_tokens": 9, "model": "other", "mirostat": 2, **shaping}
    file = save(
        tmp_path / "w.jsonl",
        {**own, "stream": False, "skelter": {"quality": 1, "speculation": "ngram"}},
        {"custom_id": "batch", "method": "POST", "url": "/v1/chat/completions", "body": own},
        {"turns": ["c"], "system": "Be brief.", "max_tokens": 9, "max_token": 1, **shaping},
    )
    with stand_in(owner="skelter") as other:
        result = bench(file, "--url", other.url, "--variant", "speculation=off", "--json", "-")
    sent = [body for body in other.bodies if body["max_tokens"] == 9]
    assert len(sent) == 6
    assert all(body.items() >= {**shaping, "stream": True}.items() for body in sent)
    assert [(body["messages"], body["model"], body.get("mirostat")) for body in sent[::2]] == [
        (history, "other", 2),
        (history, "other", 2),
        ([system, *chat("c")], "theirs", None),
    ]
    assert [body["skelter"] for body in sent[:2]] == [{"quality": 1, "speculation": each} for each in ("ngram", "off")]
    assert [each["id"] for each in json.loads(result.stdout)["results"][0]["samples"]] == ["line 1", "batch", "line 3"]
    assert "max_token, mirostat. Did you mean max_tokens?" in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--variant", "speculaton=off"], "Did you mean speculation?"),
        (["--variant", "speculation=of"], "'off'"),
        (["--plain"], "plain needs Skelter"),
        (["--report", "w.jsonl"], "reads or writes it already"),
        (["--report", "."], "it is a folder"),
        (["--json", "no/such.json"], "no folder"),
        (["graph.jsonl"], "has a graph"),
    ],
)
def test_a_run_that_cannot_end_well_does_not_begin(peer, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "graph.jsonl", {"turns": ["a"], "skelter": {"graph": {"nodes": [{"id": "a", "prompt": "b"}]}}})
    result = bench(save(tmp_path / "w.jsonl", {"turns": ["a"]}), "--url", peer.url, *flags)
    assert (result.exit_code, peer.bodies) == (1, [])
    assert cause in result.stderr


def test_a_server_that_is_not_there_is_named(workload):
    result = bench(workload, "--port", free_port())
    assert result.exit_code == 1
    assert "no OpenAI-compatible server answers" in result.stderr
    assert "`skelter serve`" in result.stderr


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
        (b"{", "line 1: Invalid JSON.* one whole JSON object"),
        (b'{"prompt": "a"}', "either turns or messages"),
        (b'{"messages": [{"role": "human", "content": "a"}]}', "messages.0.role"),
        (b'{"messages": [{"role": "assistant", "content": "a"}]}', "end with the assistant"),
        (b'{"turns": ["a"], "typical_p": 0.5}', "does not support typical_p"),
        (b'{"url": "/v1/embeddings", "body": {"input": "a"}}', "only /v1/chat/completions"),
        (b"\xff\xfe", "UTF-8"),
    ],
)
def test_a_bad_file_names_the_cause(workload, content, cause):
    workload.write_bytes(content)
    with pytest.raises(BenchError, match=cause):
        read_workload(workload)
