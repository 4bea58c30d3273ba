"""The Hub's refusals, from a local stand-in, and which files are asked for."""

import hashlib
import json
import socket
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
from format_checks import model_bytes, small_content, write

import tokexp
from tokexp.formats import hub

ANSWERS = {
    "gated": (403, "GatedRepo"),
    "unknown": (404, "RepoNotFound"),
    "private": (401, ""),
    "down": (501, ""),
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        status, code = next(answer for name, answer in ANSWERS.items() if f"/{name}" in self.path)
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def use_port(monkeypatch, tmp_path):
    def use(port):
        local = {"endpoint": f"http://127.0.0.1:{port}", "cache_dir": tmp_path, "token": False}
        for name in ("snapshot_download", "hf_hub_download"):
            monkeypatch.setattr(huggingface_hub, name, partial(getattr(huggingface_hub, name), **local))

    return use


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gated", "is gated"),
        ("unknown", "HTTP 404"),
        ("private", "hf auth login"),
        ("down", "Check the network"),
    ],
)
def test_a_refusal_names_the_id_and_what_to_do(use_port, name, cause):
    with serving(Hub, use_port), pytest.raises(tokexp.TokexpError, match=f"someone/{name}.*{cause}"):
        tokexp.load(f"someone/{name}")


def repository(lists_files, failing=None):
    """A stand-in whose branches `main` and `old` hold different vocabularies, in the folder `inner`."""
    commits = {"main": "a" * 40, "old": "b" * 40}
    contents = {"a" * 40: b"[UNK]\nnew\n", "b" * 40: b"[UNK]\nx\nold\n"}

    class Repository(Hub):
        def do_GET(self):
            _, verb, revision, *rest = (
                self.path.split("?")[0].partition("someone/model")[2].split("/") + [""] * 2
            )
            commit, name = commits.get(revision or "main", revision), "/".join(filter(None, rest))
            headers, body = {"X-Repo-Commit": commit}, contents.get(commit)
            if body is None:
                return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
            digest = hashlib.sha1(b"blob %d\0%s" % (len(body), body)).hexdigest()
            if name == failing:
                return self.answer(500, {})
            if verb == "resolve" and name == "inner/vocab.txt":
                return self.answer(200, headers | {"ETag": f'"{digest}"'}, body)
            if verb == "resolve":
                return self.answer(404, headers | {"X-Error-Code": "EntryNotFound"})
            if verb == "tree":
                listing = [{"type": "file", "path": "inner/vocab.txt", "size": len(body), "oid": digest}]
                return (
                    self.answer(200, {}, json.dumps(listing).encode())
                    if lists_files
                    else self.answer(404, {})
                )
            info = {"id": "someone/model", "sha": commit, "siblings": [{"rfilename": "inner/vocab.txt"}]}
            return self.answer(200, {}, json.dumps(info).encode())

        def do_HEAD(self):
            self.do_GET()

        def answer(self, status, headers, body=b""):
            self.send_response(status)
            for header in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

    return Repository


@contextmanager
def serving(handler, use_port):
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        use_port(server.server_port)
        try:
            yield
        finally:
            server.shutdown()


@pytest.mark.parametrize("lists_files", [True, False])
def test_revision_and_subfolder(use_port, lists_files):
    with serving(repository(lists_files), use_port):
        assert tokexp.load("someone/model", subfolder="inner").encode("new old") == [1, 0]
        assert tokexp.load("someone/model", subfolder="inner", revision="old").encode("new old") == [0, 2]
        with pytest.raises(tokexp.TokexpError, match="at the revision 'gone'"):
            tokexp.load("someone/model", subfolder="inner", revision="gone")
        with pytest.raises(tokexp.TokexpError, match=r"someone/model.*subfolder"):
            tokexp.load("someone/model")


@pytest.mark.parametrize("name", ["tokenizer_config.json", "chat_template.jinja"])
def test_a_failure_on_a_settings_file_is_an_error(use_port, monkeypatch, name):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between retries
    with (
        serving(repository(False, f"inner/{name}"), use_port),
        pytest.raises(tokexp.TokexpError, match="fetched"),
    ):
        tokexp.load("someone/model", subfolder="inner")


@pytest.mark.parametrize("lists_files", [True, False])
def test_with_the_hub_down_only_a_whole_cache_loads(use_port, monkeypatch, tmp_path, lists_files):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with serving(repository(lists_files), use_port):
        tokexp.load("someone/model", subfolder="inner")
    write(tmp_path / "models--someone--part", {"refs/main": "c" * 40})
    write(tmp_path / "models--someone--part/snapshots" / ("c" * 40), {"tokenizer.json": small_content()})
    assert tokexp.load("someone/model", subfolder="inner").encode("new") == [1]
    with pytest.raises(tokexp.TokexpError, match="not whole in the Hugging Face cache"):
        tokexp.load("someone/part")


def test_revision_and_subfolder_of_local_sources(tmp_path):
    (tmp_path / "inner").mkdir()
    file = write(tmp_path / "inner", {"vocab.txt": "[UNK]\nword\n"}) / "vocab.txt"
    assert tokexp.load(tmp_path, subfolder="inner").encode("word") == [1]
    for source, options, cause in [
        (tmp_path, {"revision": "main"}, "revision is for Hub ids"),
        ("example:mistral", {"revision": "main"}, "revision is for Hub ids"),
        ("someone/model", {"revision": 3}, "branch, tag or commit"),
        (file, {"subfolder": "inner"}, "subfolder is for Hub ids and folders"),
        (tmp_path, {"subfolder": "../inner"}, "relative path"),
    ]:
        with pytest.raises(tokexp.TokexpError, match=cause):
            tokexp.load(source, **options)


def test_no_network(use_port):
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        use_port(closed.getsockname()[1])
        with pytest.raises(tokexp.TokexpError, match=r"someone/model.*Check the network"):
            tokexp.load("someone/model")


@pytest.mark.parametrize("origin", ["hf", "sentencepiece"])
def test_other_tokenizer_files_are_fetched_only_without_tokenizer_json(monkeypatch, tmp_path, origin):
    repository = {"spiece.model": model_bytes(), "model.safetensors": b"weights"}
    repository |= {"tokenizer.json": small_content()} if origin == "hf" else {}

    def download(repo, patterns, revision, subfolder):
        names = huggingface_hub.utils.filter_repo_objects(repository, allow_patterns=patterns)
        return write(tmp_path, {name: repository[name] for name in names})

    monkeypatch.setattr(hub, "download", download)
    assert tokexp.load("someone/model").spec.origin == origin
    assert len(list(tmp_path.iterdir())) == 1
