import json
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import tokenizers
from support import BERT, GPT2, T5, TRICKY, hub_file, loaded, train_sentencepiece

from tokexp import Tokenizer, TokexpError, encode_to_shards, examples
from tokexp.shards import read_shards

TEXTS = [text for text in TRICKY if text]


@pytest.fixture(scope="module")
def tok():
    return loaded(hub_file(GPT2))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_shards_hold_the_ids_that_tokenizers_gives(tok, tmp_path):
    reference = tokenizers.Tokenizer.from_file(hub_file(GPT2))
    expected = [reference.encode(text).ids for text in TEXTS]
    encode_to_shards(tok, iter(TEXTS), tmp_path / "ids", shard_tokens=500, allow_special=True)

    shards = read_shards(tmp_path / "ids")
    assert [ids for shard in shards for ids in shard] == expected
    assert (shards.n_documents, shards.n_tokens, shards.n_ids) == (len(TEXTS), sum(map(len, expected)), 50257)
    assert len(shards) > 2
    assert (shards.table["tokens"][:-1] >= 500).all()
    assert shards[-1][-1] == expected[-1]
    assert f"{len(TEXTS)} documents" in shards._repr_html_()

    ids, offsets = (np.load(tmp_path / "ids" / f"shard-00000.{part}.npy") for part in ("ids", "offsets"))
    assert ids[offsets[3] : offsets[4]].tolist() == expected[3]


@pytest.mark.parametrize("source", [BERT, T5, GPT2, "sentencepiece"])
def test_a_long_document_is_encoded_in_parts_to_the_same_ids(source, tmp_path, monkeypatch):
    prose = examples.paragraphs()
    if "/" in source:
        base, reference = loaded(hub_file(source)), tokenizers.Tokenizer.from_file(hub_file(source))
        reference.no_truncation()

        def encode(text):
            return reference.encode(text, add_special_tokens=False).ids
    else:
        base = train_sentencepiece(prose)
        encode = base.encode
    sizes, encode_batch = [], Tokenizer.encode_batch

    def watched(self, texts, **options):
        sizes.extend(map(len, texts))
        return encode_batch(self, texts, **options)

    monkeypatch.setattr(Tokenizer, "encode_batch", watched)
    for name, value in {"_CHUNK_CHARS": 2_000, "_PART_CHARS": 700, "_CONTEXT_CHARS": 200}.items():
        monkeypatch.setattr(f"tokexp.shards.{name}", value)
    usual = [" ".join(prose), "short", "河很宽，桥很旧。" * 1_000]
    assert list(encode_to_shards(base, usual, tmp_path / "usual")[0]) == list(map(encode, usual))
    assert max(sizes) < 2_000
    runs = [f"x{run * 3_001}\ny" for run in ("1", "a", " ", "ab ", "\0")]
    hard = [" ".join(text for text in TEXTS if not {*"<＜["} & {*text}), *runs]
    assert list(encode_to_shards(base, hard, tmp_path / "hard")[0]) == list(map(encode, hard))


def test_the_manifest_does_not_name_the_corpus(tok, tmp_path):
    (tmp_path / "okonkwo.txt").write_text("one")
    encode_to_shards(tok, tmp_path / "okonkwo.txt", tmp_path)
    assert "okonkwo" not in (tmp_path / "shards.json").read_text()


def test_empty_documents_and_special_tokens_are_opt_in(tok, tmp_path):
    corpus = ["", "<|endoftext|>"]
    assert list(encode_to_shards(tok, corpus, tmp_path / "a")[0]) == [[27, 91, 437, 1659, 5239, 91, 29]]
    kept = encode_to_shards(tok, corpus, tmp_path / "b", keep_empty=True, allow_special=True)
    assert list(kept[0]) == [[], [50256]]


@pytest.mark.parametrize(
    "make", [lambda: ThreadPoolExecutor(2), lambda: ProcessPoolExecutor(1, get_context("spawn"))]
)
def test_the_files_do_not_depend_on_the_executor(tok, tmp_path, make):
    encode_to_shards(tok, TEXTS, tmp_path / "alone", shard_tokens=500)
    with make() as executor:
        encode_to_shards(tok, TEXTS, tmp_path / "pool", shard_tokens=500, executor=executor)
    assert contents(tmp_path / "pool") == contents(tmp_path / "alone")


def test_overwriting_is_asked_for_and_replaces_only_shards(tok, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    encode_to_shards(tok, TEXTS, tmp_path, shard_tokens=500)
    with pytest.raises(TokexpError, match="overwrite=True"):
        encode_to_shards(tok, ["new"], tmp_path)
    assert encode_to_shards(tok, ["new"], tmp_path, overwrite=True).n_documents == 1
    assert set(contents(tmp_path)) == {
        "notes.txt",
        "shards.json",
        "shard-00000.ids.npy",
        "shard-00000.offsets.npy",
    }


@pytest.mark.parametrize("fault", [KeyboardInterrupt, TokexpError])
def test_a_run_that_fails_midway_changes_nothing(tok, tmp_path, fault):
    def failing():
        yield from TEXTS
        raise fault

    encode_to_shards(tok, ["old"], tmp_path / "old")
    before = contents(tmp_path / "old")
    for name in ("old", "new"):
        with pytest.raises(fault):
            encode_to_shards(tok, failing(), tmp_path / name, shard_tokens=500, overwrite=True)
    assert contents(tmp_path / "old") == before
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


def test_a_dropped_stream_is_not_blamed_on_the_disk(tok, tmp_path):
    def dropping():
        yield "one"
        raise ConnectionError("reset by peer")

    with pytest.raises(TokexpError, match=r"corpus \(generator\) broke off.*reset by peer"):
        encode_to_shards(tok, dropping(), tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "version 2.*Upgrade"),
        ({"shards": [{}]}, "shards.json is damaged"),
        ({"shards": [{"documents": 1, "tokens": 7}]}, "ids.npy is missing or damaged"),
        ({"shards": [{"documents": 1, "tokens": 1}] * 2}, "00001.ids.npy is missing"),
    ],
)
def test_a_newer_or_damaged_folder_is_refused(tok, tmp_path, change, message):
    encode_to_shards(tok, ["old"], tmp_path)
    manifest = tmp_path / "shards.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(TokexpError, match=message):
        list(read_shards(tmp_path))
