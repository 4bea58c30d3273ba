"""Damaged files get an error that names them and the cause. Files as people save them load as clean ones."""

import gzip
import json
import math
import os
import subprocess
import sys
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from format_checks import PATTERN, SHORT, model_bytes, rank_text, small_content, small_ranks, write

import tokexp
from tokexp import TokexpError, TokexpWarning
from tokexp.formats import sentencepiece_model

CONTENT = small_content()
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 493443\n"
CLEAN = {
    "tokenizer.json": json.dumps(CONTENT, indent=2, ensure_ascii=False).encode(),
    "vocab.json": json.dumps(CONTENT["model"]["vocab"], indent=2).encode(),
    "merges.txt": "\n".join(["#version: 0.2", *map(" ".join, CONTENT["model"]["merges"]), ""]).encode(),
    "a.tiktoken": rank_text(small_ranks()).encode(),
    "a.model": model_bytes(normalization_rule_name="identity"),
}


def load(folder, name, data):
    partners = {each: CLEAN[each] for each in ("vocab.json", "merges.txt")}
    write(folder, (partners if name in partners else {}) | {name: data})
    return tokexp.load(folder / name, pattern=PATTERN if name == "a.tiktoken" else None)


def assert_refused(folder, name, data, cause):
    with pytest.raises(TokexpError, match=cause) as caught:
        load(folder, name, data)
    assert name in str(caught.value)


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "empty"), (b" \n", "empty"), (LFS, "Git LFS pointer"), ("\n<!DOCTYPE html>\n<p>404", "web page")],
)
def test_what_a_failed_download_leaves(tmp_path, name, data, cause):
    assert_refused(tmp_path, name, data, cause)


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_file_that_is_cut_off(tmp_path, name, share):
    data = CLEAN[name][: int(len(CLEAN[name]) * share)].rstrip()
    assert_refused(tmp_path, name, data, "cut off")


def test_a_model_cut_anywhere_is_never_read_as_a_smaller_one(tmp_path):
    for end in range(1, len(CLEAN["a.model"]), 7):
        with pytest.raises(TokexpError):
            sentencepiece_model.from_bytes(CLEAN["a.model"][:end], "a", "a")


def test_merges_cut_at_the_end_of_a_line_warn(tmp_path):
    with pytest.warns(TokexpWarning, match=r"merges\.txt may be cut off"):
        load(tmp_path, "merges.txt", b"#version: 0.2\nt h\n")


@pytest.mark.parametrize("name", [name for name in CLEAN if name != "a.model"])
@pytest.mark.parametrize(
    "resave",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.replace(b"\n", b" \t\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n\n"),
        bytes.rstrip,
    ],
    ids=["bom", "crlf", "cr", "trailing blanks", "empty lines", "no last newline"],
)
def test_a_file_as_editors_save_it(tmp_path, name, resave):
    clean, resaved = load(tmp_path / "a", name, CLEAN[name]), load(tmp_path / "b", name, resave(CLEAN[name]))
    assert resaved.spec.tokens == clean.spec.tokens
    assert list(resaved.encode_batch(SHORT)) == list(clean.encode_batch(SHORT))


@pytest.mark.parametrize("name", [name for name in CLEAN if name != "a.model"])
def test_another_encoding_or_an_archive_is_not_guessed_at(tmp_path, name):
    assert_refused(tmp_path, name, CLEAN[name].decode().encode("utf-16"), "UTF-8")
    assert_refused(tmp_path, name, gzip.compress(CLEAN[name]), "UTF-8")


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (("model", "type"), "WordLevel", "WordLevel"),
        (("model", "type"), "WordPiece", "unknown token"),
        (("model", "dropout"), 0.1, "dropout"),
        (("model", "merges", 0), ["t", "missing"], "a merge needs 'missing'"),
        (("model", "merges", 0), ["h", "t"], "a merge needs 'ht'"),
        (("model", "merges", 0), ["t", "h", "e"], "two parts"),
        (("model", "merges", 0), 7, "strings or"),
        (("model", "vocab", "zz"), 5, "duplicate id 5"),
        (("model", "vocab", "zz"), 2**40, "outside 0 to"),
        (("model", "vocab", "zz"), -1, "outside 0 to"),
        (("model", "vocab", "zz"), True, "not written as a whole number"),
        (("model", "vocab", "\ud800"), 300, "lone surrogate"),
        (("added_tokens", 0, "id"), 2**32, "outside 0 to"),
        (("added_tokens", 0, "special"), "yes", "true or false"),
        (("post_processor", "special_tokens", "<s>", "ids"), [9999], "9999, which is out of range"),
        (("post_processor", "special_tokens"), {}, "without giving its id"),
        (("pre_tokenizer",), {"type": "Mystery"}, "refuses its pre_tokenizer"),
        (("normalizer",), {"type": "Precompiled", "precompiled_charsmap": "AAAA"}, "Precompiled"),
        (("model",), None, "not a tokenizer.json"),
    ],
)
def test_faults_inside_a_tokenizer_json(tmp_path, path, value, cause):
    content = small_content()
    reduce(getitem, path[:-1], content)[path[-1]] = value
    assert_refused(tmp_path, "tokenizer.json", content, cause)


@pytest.mark.parametrize(
    ("line", "cause"),
    [("enp6 5", "duplicate id 5"), ("dGg= 300", "duplicate of"), (f"enp6 {2**40}", "outside")],
)
def test_faults_inside_a_rank_file(tmp_path, line, cause):
    assert_refused(tmp_path, "a.tiktoken", CLEAN["a.tiktoken"] + line.encode(), cause)


@pytest.mark.parametrize(
    ("piece", "cause"),
    [
        ({"piece": "a"}, "duplicate"),
        ({"piece": "zz", "score": math.nan}, "finite"),
        ({"piece": ""}, "refuses"),
    ],
)
def test_faults_inside_a_sentencepiece_model(tmp_path, piece, cause):
    proto = sentencepiece_model.parse(CLEAN["a.model"])
    proto.pieces.add(**piece)
    assert_refused(tmp_path, "a.model", proto.SerializeToString(), cause)


@pytest.mark.parametrize(
    ("contents", "source", "cause"),
    [
        ({"tokenizer.model": CLEAN["a.tiktoken"]}, "", "Give its regex"),
        ({"vocab.txt": "some\nwords\n"}, "", "WordPiece"),
        ({"vocab.txt": "some\nwords\n"}, "vocab.txt", "WordPiece"),
        ({"a.gguf": b"GGUF\3\0\0\0"}, "", "a.gguf is a GGUF file.*converted from"),
        ({"blob": b"GGUF\3\0\0\0"}, "blob", "blob is a GGUF file.*converted from"),
        ({"vocab.json": CLEAN["vocab.json"]}, "", r"Put its merges\.txt beside it"),
        ({"config.json": {}}, "", "holds no tokenizer"),
        ({"config.json": {}}, "config.json", "holds settings"),
        ({"a.model": model_bytes(model_type="char")}, "", "char model"),
    ],
)
def test_files_that_are_not_enough(tmp_path, contents, source, cause):
    with pytest.raises(TokexpError, match=cause) as caught:
        tokexp.load(write(tmp_path, contents) / source)
    assert str(tmp_path) in str(caught.value)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "tokenizer.json")
    with pytest.raises(TokexpError, match="no such file"):
        tokexp.load(tmp_path / "tokenizer.json")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
def test_each_limit_is_refused_under_a_memory_and_time_cap(tmp_path):
    script = Path(__file__).with_name("past_limits.py")
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("tokexp's limit") == done.stdout.count("\n") == 11, done.stdout
