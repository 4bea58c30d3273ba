"""`datasets` and `huggingface_hub` themselves, against a local stand-in for the Hub's HTTP interface."""

import hashlib
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import datasets
import huggingface_hub
import pandas as pd
import pytest

import tokexp
from tokexp import Corpus, TokexpError
from tokexp.corpus import describe, documents

ADDRESS = "hf://datasets/someone/rivers"
TEXTS = {("hi", "train"): ["नदी", "पुल"], ("hi", "test"): ["नाव"], ("et", "dev"): ["jõgi"]}
MAIN, REQUEST, CONVERTED = "a" * 40, "b" * 40, "c" * 40
REVISIONS = {"main": MAIN, "refs/pr/1": REQUEST, "refs/convert/parquet": CONVERTED}


def parquet(texts):
    return pd.DataFrame(
        [{"id": "a1", "text": text, "about": {"title": f"{text}!"}} for text in texts]
    ).to_parquet()


def main_branch():
    files, configs = {}, {}
    for (config, split), texts in TEXTS.items():
        files[name := f"{config}-{split}.parquet"] = parquet(texts)
        configs.setdefault(config, []).append({"split": split, "path": name})
    card = {"configs": [{"config_name": name, "data_files": paths} for name, paths in configs.items()]}
    return files | {"README.md": f"---\n{json.dumps(card)}\n---\n".encode()}


COMMITS = {
    MAIN: main_branch(),
    REQUEST: {"train.csv": b"n,word\n1,NA\n,null\n3,None\n4,\n5,nan\n"},
    CONVERTED: {"a.parquet": parquet(["one"]), "b.parquet": parquet(["two"])},
}


class Hub(BaseHTTPRequestHandler):
    """One repository with no folders: its revisions, their lists of files, and the files."""

    def do_GET(self):
        route = r"(?:/api)?/datasets/someone/rivers(?:/([\w-]+)/([^/]+)/?(.*))?"
        if not (match := re.fullmatch(route, urlsplit(self.path).path)):
            return self.answer(404, headers={"X-Error-Code": "RepoNotFound"})
        verb, revision, name = map(unquote, match.groups(""))
        if (commit := REVISIONS.get(revision or "main", revision)) not in COMMITS:
            return self.answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        files, headers = COMMITS[commit], {"X-Repo-Commit": commit}
        if name and (verb != "resolve" or name not in files):
            return self.answer(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        if verb == "resolve":
            first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-")).groups()
            headers["ETag"] = hashlib.sha1(files[name]).hexdigest()
            return self.answer(200, files[name][int(first) : int(last) + 1 if last else None], headers)
        listed = [{"type": "file", "path": path, "size": len(files[path]), "oid": commit} for path in files]
        about = listed if verb in ("tree", "paths-info") else {"id": "someone/rivers", "sha": commit}
        return self.answer(200, json.dumps(about).encode())

    do_HEAD = do_POST = do_GET

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module", autouse=True)
def stand_in(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server, pytest.MonkeyPatch.context() as patch:
        endpoint, cache = f"http://127.0.0.1:{server.server_port}", tmp_path_factory.mktemp("cache")
        files = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {
            datasets.config: {
                "HF_ENDPOINT": endpoint,
                "HF_DATASETS_CACHE": cache,
                "HF_HUB_OFFLINE": False,
                "HF_UPDATE_DOWNLOAD_COUNTS": False,  # these two would call other hosts
                "USE_PARQUET_EXPORT": False,
            },
            huggingface_hub.constants: {
                "ENDPOINT": endpoint,
                "HUGGINGFACE_CO_URL_TEMPLATE": files,
                "HF_HUB_CACHE": str(cache),
                "HF_HUB_OFFLINE": False,
                "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
                "HF_HUB_DISABLE_TELEMETRY": True,
            },
        }
        for module, values in settings.items():
            for name, value in values.items():
                patch.setattr(module, name, value)
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("?config=hi", TEXTS["hi", "train"]),
        ("@main?split=test&config=hi", TEXTS["hi", "test"]),
        ("/hi-te*.parquet", TEXTS["hi", "test"]),
        ("@refs/convert/parquet", ["one", "two"]),
        ("@refs/convert/parquet/b.parquet", ["two"]),
        ("@refs%2Fconvert%2Fparquet/a.parquet", ["one"]),
        ("@refs/pr/1", ["NA", "null", "None", "nan"]),
    ],
)
def test_a_data_set_is_one_argument(rest, expected):
    assert list(documents(ADDRESS + rest)) == expected


def test_it_takes_options_and_can_be_read_again():
    corpus = Corpus([Path(f"{ADDRESS}?config=et")], column="about.title")
    assert list(corpus) == ["jõgi!"]
    assert set(tokexp.count(tokexp.examples.toy([]), corpus).table["pre_token"]) == {"jõgi", "!"}
    assert describe(corpus) == "someone/rivers?config=et"


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        (ADDRESS, r"\['hi', 'et'\]"),
        (f"{ADDRESS}?config=ta", r"'ta' not found.*\['hi', 'et'\]"),
        (f"{ADDRESS}?config=hi&split=dev", r"no split 'dev', only \['train', 'test'\]"),
        (f"{ADDRESS}?language=hi", "not the address"),
        (f"{ADDRESS}@refs/pr/2", "'refs/pr/2' doesn't exist"),
        ("hf://someone/rivers", "not the address"),
        ("hf://datasets/someone/else", "cannot open"),
    ],
)
def test_a_wrong_address_fails_at_once(address, cause):
    with pytest.raises(TokexpError, match=cause):
        documents(address)


def test_rows_are_fetched_as_they_are_read(monkeypatch):
    stream = documents(f"{ADDRESS}@refs/pr/1")
    monkeypatch.delitem(COMMITS[REQUEST], "train.csv")
    with pytest.raises(TokexpError, match=r"Reading hf://.* failed"):
        list(stream)


def test_without_datasets_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(TokexpError, match="'hub' extra"):
        documents(ADDRESS)
