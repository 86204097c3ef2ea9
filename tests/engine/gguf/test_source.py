import hashlib
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from skelter.engine.gguf.hub import choose
from skelter.engine.gguf.source import GgufError, is_gguf, locate

SPLIT = [f"Q6_K/big-{part:05}-of-00002.gguf" for part in (1, 2)]
FILES = [
    "README.md",
    "m-BF16.gguf",
    "m-IQ4_XS.gguf",
    "m-Q4_K.gguf",
    "m-Q4_K_M.gguf",
    "m-UD-Q4_K_M.gguf",
    "m-UD-Q2_K_XL.gguf",
    "m-f16.q5_0.gguf",
    "m-q8_0-00001-of-00002.gguf",
    "m-q8_0-00002-of-00002.gguf",
    "m-q8_0.gguf",
    "mmproj-F16.gguf",
    *reversed(SPLIT),
]


def test_files_and_tagged_repositories_are_gguf_but_folders_and_plain_ones_are_not(tmp_path):
    (tmp_path / "sha256-0a1b").touch()
    (tmp_path / "folder.gguf").mkdir()
    names = [f"{tmp_path}/sha256-0a1b", "absent.GGUF", "org/repo:Q4_K_M", f"{tmp_path}/folder.gguf", "org/repo-GGUF"]
    assert [*map(is_gguf, names)] == [True, True, True, False, False]


def test_an_absent_file_is_not_sought_on_the_hub():
    with pytest.raises(GgufError, match="no such file"):
        locate("org/absent.gguf")


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("q4_k", ["m-Q4_K.gguf"]),
        ("Q4_K_M", ["m-Q4_K_M.gguf"]),
        ("UD-Q4_K_M", ["m-UD-Q4_K_M.gguf"]),
        ("Q2_K_XL", ["m-UD-Q2_K_XL.gguf"]),
        ("Q5_0", ["m-f16.q5_0.gguf"]),
        ("Q8_0", ["m-q8_0.gguf"]),
        ("Q6_K", SPLIT),
    ],
)
def test_a_tag_chooses_one_model(tag, expected):
    assert choose(FILES, tag) == expected


@pytest.mark.parametrize("tag", ["F16", "Q4", "Q4_XS"])
def test_a_tag_that_is_absent_gets_those_that_exist(tag):
    with pytest.raises(GgufError, match=r"it has BF16, IQ4_XS, Q4_K, Q4_K_M, Q5_0, Q6_K, Q8_0, UD-Q2_K_XL, UD-Q4_K_M$"):
        choose(FILES, tag)


def test_models_that_share_a_tag_are_told_apart_by_name():
    files = ["large-Q4_0.gguf", "small-Q4_0.gguf"]
    with pytest.raises(GgufError, match="after the colon: large-Q4_0, small-Q4_0"):
        choose(files, "Q4_0")
    assert choose(files, "small-Q4_0") == ["small-Q4_0.gguf"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Has one repository, org/repo, whose files hold their own names."""
    state, revision = SimpleNamespace(downloads=[]), "1" * 40

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.removeprefix("/org/repo/resolve/main/")
            listing = {"id": "org/repo", "sha": revision, "siblings": [{"rfilename": each} for each in FILES]}
            body = (name if name in FILES else json.dumps(listing)).encode()
            self.send_response(200 if "/org/repo" in self.path else 404)
            headers = {"Content-Length": len(body), "ETag": hashlib.sha1(body).hexdigest(), "X-Repo-Commit": revision}
            for header, value in (headers | {"X-Error-Code": "RepoNotFound"}).items():
                self.send_header(header, value)
            self.end_headers()
            if self.command == "GET":
                state.downloads += [name] if name in FILES else []
                self.wfile.write(body)

        def do_HEAD(self):
            self.do_GET()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        root = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", root)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", root + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.stop = lambda: (server.shutdown(), server.server_close())
        yield state
        server.shutdown()


def test_only_the_chosen_parts_are_downloaded_and_only_once(hub):
    assert [path.read_text() for path in locate("org/repo:q6_k")] == SPLIT
    locate("org/repo:Q6_K")
    assert hub.downloads == SPLIT


def test_the_cache_serves_when_the_hub_is_out_of_reach(hub):
    parts = locate("org/repo:Q6_K")
    hub.stop()
    assert locate("org/repo:Q6_K") == parts
    parts[1].unlink()
    with pytest.raises(GgufError, match="it is not in the cache, and the download failed"):
        locate("org/repo:Q6_K")


def test_an_absent_repository_is_named(hub):
    with pytest.raises(GgufError, match="the hub has no repository org/other"):
        locate("org/other:Q6_K")
