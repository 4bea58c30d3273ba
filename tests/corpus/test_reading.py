from itertools import count, islice
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

from tokexp import Corpus, TokexpError, train_test_split
from tokexp.corpus import aligned_documents, describe, documents, read_words

TEXTS = ["one\ntwo", "NA", " three "]


def dataset():
    return datasets.Dataset.from_dict({"id": [1, 2, 3], "body": TEXTS})


@pytest.mark.parametrize(
    "make",
    [
        lambda: ["", *TEXTS],
        lambda: (text for text in TEXTS),
        lambda: np.array(TEXTS),
        lambda: pd.Series([None, *TEXTS]),
        lambda: pd.Series([pd.NA, *TEXTS], dtype="string"),
        lambda: pd.DataFrame({"title": list("abc"), "Text": TEXTS}),
        lambda: pd.DataFrame({0: [1, 2, 3], 1: TEXTS}),
        lambda: Corpus(pd.DataFrame({"text": list("abc"), "body": TEXTS}), column="body"),
        lambda: [{"id": 1, "body": text} for text in [None, *TEXTS]],
        lambda: [Corpus(TEXTS[:1]), Corpus(TEXTS[1:])],
        lambda: Corpus([Corpus(pd.DataFrame({"text": list("abc"), "body": TEXTS}))], column="body"),
        dataset,
        lambda: dataset()["body"],
        lambda: dataset().to_iterable_dataset(),
        lambda: dataset().to_iterable_dataset()["body"],
    ],
)
def test_python_objects_give_plain_strings(make):
    read = list(documents(make()))
    assert read == TEXTS
    assert {type(text) for text in read} == {str}


def test_an_endless_stream_is_read_lazily():
    assert list(islice(documents({"text": str(number)} for number in count()), 2)) == ["0", "1"]


def test_aligned_documents_keep_their_gaps():
    assert list(aligned_documents([None, "a", ""])) == ["", "a", ""]


def test_a_set_is_read_in_one_order():
    assert read_words({" b ", "c", "a", " "}) == ["b", "a", "c"]


def test_a_generator_is_not_read_twice_even_if_some_is_left():
    generator = (text for text in TEXTS)
    next(documents(generator))
    with pytest.raises(TokexpError, match="protect is a generator that was already used"):
        documents(generator, name="protect")


def test_a_used_up_iterator_is_an_error():
    corpus = Corpus(iter(TEXTS))
    assert list(corpus) == TEXTS
    with pytest.raises(TokexpError, match="only once"):
        list(corpus)


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        ("Some text, not a file.", r"no file or folder matches 'Some text.*\[text\]"),
        ("word " * 10_000, "put it in a list"),
        ("a\0b", "no file"),
        (Path("missing.txt"), "missing.txt"),
        (None, "must be a path"),
        (np.array(3), "must be a path"),
        (np.array("text"), "must be a path"),
        (Corpus(["a.py"], documents="files"), "is for files on disk"),
        (Corpus("example:drugs", documents="lines"), "is for files on disk"),
        (b"bytes", "must be a path"),
        ([], "is empty"),
        (["", None], "is empty"),
        (["a", 5], "item 1 is not text but int"),
        (["a", Path("b.txt")], "item 1 is not text"),
        ([Path("example:drugs"), "b.txt"], "mixes paths"),
        ({"train": TEXTS}, r"keys \['train'\]"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), "columns are 'a', 'b'"),
        (Corpus(pd.DataFrame({"a": ["x"]}), column="b"), "no column called 'b'"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_no_corpus_gets_advice(corpus, message):
    with pytest.raises(TokexpError, match=message):
        list(documents(corpus))


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"column": 3},
        {"max_documents": 0},
        {"keep_empty": "no"},
        {"documents": "file"},
        {"documents": "files", "column": "a"},
    ],
)
def test_bad_options_fail_at_once(options):
    with pytest.raises(TokexpError, match=next(iter(options))):
        Corpus("a.txt", **options)


@pytest.mark.parametrize(
    "names",
    [
        ["data/a.txt"],
        ("data/wiki_00", "data/a.txt"),
        ["some text", "data/a.txt\n"],
        ["data/"],
        ["data/*"],
        ["missing.jsonl.gz"],
        ["example:hi", "example:en"],
        pd.Series(["hf://datasets/a/b"]),
    ],
)
def test_file_names_are_never_read_as_documents(file, tmp_path, monkeypatch, names):
    file("data/a.txt", "one"), file("data/wiki_00", "two")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TokexpError, match=r"pathlib\.Path"):
        list(documents(names))
    assert list(documents([{"text": text} for text in names])) == list(names)


@pytest.mark.parametrize("texts", [["data"], ["/", "."], ["response.text"], ["a.txt", "is a", "file name"]])
def test_text_may_resemble_a_file_name(file, tmp_path, monkeypatch, texts):
    file("data/a.txt", "one")
    monkeypatch.chdir(tmp_path)
    assert list(documents(texts)) == texts


def test_the_first_documents_with_or_without_the_empty_ones(file):
    path = file("a.txt", "one\n\ntwo\nthree\n")
    assert list(Corpus(path, max_documents=2)) == ["one", "two"]
    assert list(Corpus([path, path], max_documents=4)) == ["one", "two", "three", "one"]
    assert list(Corpus(path, max_documents=3, keep_empty=True)) == ["one", "", "two"]
    assert list(aligned_documents(Corpus([path], max_documents=3))) == ["one", "", "two"]
    assert list(documents(Corpus(path, keep_empty=True))) == ["one", "two", "three"]


def test_a_file_of_one_paragraph_is_named(file):
    with pytest.raises(TokexpError, match=r"essay\.txt.*Each line"):
        train_test_split(Corpus(file("essay.txt", "One. Two.\n"), max_documents=100))


def test_descriptions_hold_no_folder_and_no_text(tmp_path):
    assert describe(Corpus(str(tmp_path / "*.txt"))) == "*.txt"
    assert describe([tmp_path / "a.txt", tmp_path / "b.txt"]) == "a.txt and 1 more"
    assert describe("example:hi") == "example:hi"
    assert describe(TEXTS) == "3 documents"


def test_the_split_is_seeded_and_keeps_copies_together():
    corpus = [str(number % 100) for number in range(300)]
    train, test = train_test_split(iter(corpus), test_share=0.2, seed=1)
    assert (len(train), len(test)) == (240, 60)
    assert not set(train) & set(test)
    assert test == [text for text in corpus if text in test]
    assert train_test_split(corpus, test_share=0.2, seed=1)[1] == test
    assert train_test_split(corpus, test_share=0.2, seed=2)[1] != test


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        (["a", "a"], {}, "needs two"),
        (TEXTS, {"test_share": 10}, "test_share"),
        (TEXTS, {"seed": "x"}, "seed"),
    ],
)
def test_a_split_that_cannot_be_made(corpus, options, message):
    with pytest.raises(TokexpError, match=message):
        train_test_split(corpus, **options)
