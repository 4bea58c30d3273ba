"""`datasets` itself, offline, on a local folder that is laid out as a data set on the Hub is."""

import json
import socket
import sys
from pathlib import Path

import datasets
import huggingface_hub
import pandas as pd
import pytest

from tokexp import Corpus, TokexpError
from tokexp.corpus import describe, documents

ADDRESS = "hf://datasets/someone/rivers"
FILES = {("hi", "train"): ["नदी", "पुल"], ("hi", "test"): ["नाव"], ("et", "dev"): ["jõgi"]}


@pytest.fixture(autouse=True)
def stand_in(tmp_path, monkeypatch):
    def no_network(*_):
        pytest.fail("The stand-in needs no network.")

    monkeypatch.setattr(socket, "getaddrinfo", no_network)
    monkeypatch.setattr(socket.socket, "connect", no_network)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)  # `datasets` looks for OWNER/NAME here first
    folder, configs = tmp_path / "someone/rivers", {}
    folder.mkdir(parents=True)
    for (config, split), texts in FILES.items():
        name = f"{config}-{split}.parquet"
        rows = [{"id": "a1", "text": text, "about": {"title": f"{text}!"}} for text in texts]
        pd.DataFrame(rows).to_parquet(folder / name)
        configs.setdefault(config, []).append({"split": split, "path": name})
    card = {"configs": [{"config_name": name, "data_files": files} for name, files in configs.items()]}
    (folder / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    return folder


@pytest.mark.parametrize(
    ("rest", "key"),
    [
        ("?config=hi", ("hi", "train")),
        ("@main?split=test&config=hi", ("hi", "test")),
        ("?config=et", ("et", "dev")),
        ("/hi-te*.parquet", ("hi", "test")),
    ],
)
def test_a_data_set_is_one_argument(rest, key):
    assert list(documents(ADDRESS + rest)) == FILES[key]


def test_it_takes_options_and_can_be_read_again():
    corpus = Corpus([Path(f"{ADDRESS}?config=et")], column="about.title")
    assert list(corpus) == list(corpus) == ["jõgi!"]
    assert describe(corpus) == "someone/rivers?config=et"


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        (ADDRESS, r"\['hi', 'et'\]"),
        (f"{ADDRESS}?config=ta", r"'ta' not found.*\['hi', 'et'\]"),
        (f"{ADDRESS}?config=hi&split=dev", r"no split 'dev', only \['train', 'test'\]"),
        (f"{ADDRESS}?language=hi", "not the address"),
        (f"{ADDRESS}/hi/train", r"cannot open.*\?config=CONFIG"),
        ("hf://someone/rivers", "not the address"),
        ("hf://datasets/someone/else", "cannot open"),
    ],
)
def test_a_wrong_address_fails_at_once(address, cause):
    with pytest.raises(TokexpError, match=cause):
        documents(address)


def test_rows_are_fetched_as_they_are_read(stand_in):
    stream = documents(f"{ADDRESS}?config=hi&split=test")
    (stand_in / "hi-test.parquet").unlink()
    with pytest.raises(TokexpError, match=r"Reading hf://.* failed"):
        list(stream)


def test_without_datasets_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(TokexpError, match="'hub' extra"):
        documents(ADDRESS)
