"""Nested records, in every form that can hold them. The samples are model-written."""

import json
from pathlib import Path

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokexp import Corpus, TokexpError, TokexpWarning
from tokexp.corpus import aligned_documents, documents

pytestmark = pytest.mark.filterwarnings("error::tokexp.TokexpWarning")

DATA = Path(__file__).parents[1] / "data" / "corpora"
SAID = ["Kas täna sajab?", "Õhtul võib sadada.", "Kus on raamatukogu?", "Pargi taga."]
HINDI = ["दरवाज़ा खुला है।", "चाय गरम है।"]


def records(name):
    return [json.loads(line) for line in (DATA / name).read_text(encoding="utf-8").splitlines()]


@pytest.fixture(params=["lines", "array", "indented", "parquet", "frame", "arrow frame", "dicts", "data set"])
def held(request, file, tmp_path):
    def hold(rows):
        match request.param:
            case "lines":
                return file("a.jsonl", "\n".join(map(json.dumps, rows)))
            case "array":
                return file("a.json", json.dumps(rows))
            case "indented":
                return file("a.json", "\n".join(json.dumps(row, indent=2) for row in rows))
            case "parquet":
                pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
                return tmp_path / "a.parquet"
            case "frame":
                return pd.DataFrame(rows)
            case "arrow frame":
                return pa.Table.from_pylist(rows).to_pandas()
            case "data set":
                return datasets.Dataset.from_list(rows)
        return rows

    return hold


def test_chats_give_what_is_said(held):
    source = held(records("chats.jsonl"))
    for column in (None, "messages", "messages.content"):
        assert list(Corpus(source, column=column)) == SAID


def test_other_spellings_of_a_chat(held):
    turns = [{"from": "human", "value": text} for text in SAID]
    assert list(documents(held([{"id": "a1", "conversations": turns}]))) == SAID
    parts = [{"type": "image", "url": "a.png"}, {"type": "text", "text": "Hi"}]
    messages = [{"role": "user", "content": parts}, {"role": "assistant", "name": "search"}]
    assert list(documents(held([{"id": "a1", "messages": messages}]))) == ["Hi"]


def test_a_chat_does_not_hide_a_rival(held):
    chat = [{"role": "user", "content": "Why?"}]
    with pytest.raises(TokexpError, match=r"'chosen\.content'.*'rejected\.content'"):
        list(documents(held([{"chosen": chat, "rejected": chat}])))
    with pytest.raises(TokexpError, match="column='article'"):
        list(documents(held([{"article": "The river is wide.", "messages": chat}])))


def test_translations_need_a_choice(held):
    source = held(records("translation.jsonl"))
    for column in (None, "translation"):
        with pytest.raises(TokexpError, match=r"'translation\.en', 'translation\.hi'.*column='translation\."):
            list(Corpus(source, column=column))
    assert list(Corpus(source, column="translation.hi")) == HINDI
    assert list(Corpus(source, column="translation.*"))[1::2] == HINDI


def test_a_wrapper_is_not_the_corpus(held):
    source = held(records("wrapped.json"))
    with pytest.raises(TokexpError, match=r"'version', 'data\.text'.*column='data\.text'"):
        list(documents(source))
    assert list(Corpus(source, column="data.text")) == ["The river is wide.", "The bridge is old."]


@pytest.mark.parametrize("label", ["id", "reference"])
def test_a_long_id_is_not_the_text(held, label):
    with pytest.raises(TokexpError, match=r"'pair\.de'"):
        list(documents(held([{label: "9e37" * 16, "pair": {"en": "door", "de": "Tor"}}])))


def test_metadata_does_not_get_in_the_way(held):
    assert list(documents(held([{"term": "tea", "meta": {"origin": "a long list of drinks"}}]))) == ["tea"]
    assert list(documents(held([{"body": "The tea is hot.", "about": {"by": "me"}}]))) == ["The tea is hot."]


def test_a_name_may_hold_a_dot(held):
    assert list(Corpus(held([{"a.b": "flat", "c": {"d.e": "deep"}}]), column="a.b")) == ["flat"]
    assert list(Corpus(held([{"a.b": "flat", "c": {"d.e": "deep"}}]), column="c.d.e")) == ["deep"]


def test_a_row_without_text_keeps_the_rest_in_step(held):
    rows = [{"id": 1, "t": None}, {"id": 2, "t": {"hi": None}}, {"id": 3, "t": {"hi": "चाय"}}]
    assert list(aligned_documents(Corpus(held(rows), column="t.hi"))) == ["", "", "चाय"]


def test_parquet_shows_fields_that_start_late_and_maps(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"id": ["x"] * 301, "t": [None] * 300 + [{"hi": "चाय"}]}), path)
    with pytest.raises(TokexpError, match=r"column='t\.hi'"):
        list(documents(path))
    assert list(Corpus(path, column="t.hi")) == ["चाय"]
    pairs = pa.array([[("en", "tea"), ("hi", "चाय")]], pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.table({"id": ["x"], "t": pairs}), path)
    assert list(Corpus(path, column="t.hi")) == list(Corpus(pd.read_parquet(path), column="t.hi")) == ["चाय"]


def test_a_record_of_another_shape_is_named():
    with pytest.raises(TokexpError, match=r"item 1 has no 't\.hi', only \['t\.en'\]"):
        list(Corpus([{"t": {"hi": "चाय"}}, {"t": {"en": "tea"}}], column="t.hi"))


def test_records_may_be_bare_chats_or_be_keyed_by_id(file):
    chats = [record["messages"] for record in records("chats.jsonl")]
    for source in (chats, file("a.jsonl", "\n".join(map(json.dumps, chats)))):
        assert list(Corpus(source, column="content")) == SAID
    keyed = file("a.json", json.dumps({"a1": {"text": "one"}, "b2": {"text": "two"}}))
    assert list(Corpus(keyed, column="*.text")) == ["one", "two"]


def test_ids_and_serialised_records_are_not_read_silently(file):
    with pytest.raises(TokexpError, match="column='doc_id'"):
        list(documents([{"doc_id": "9e37", "input_ids": [5, 6]}]))
    with pytest.warns(TokexpWarning, match="the cells hold records"):
        list(documents(file("a.csv", pd.DataFrame(records("chats.jsonl"))[["messages"]].to_csv())))


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.booleans()), max_size=4),
    st.lists(st.text("xé "), min_size=2),
)
def test_texts_come_back_from_any_depth(steps, texts):
    def wrapped(value):
        for key, in_list in reversed(steps):
            value = {"id": "other", key: [value] if in_list else value}
        return {"top": value}

    texts = [*texts, "last"]
    column = ".".join(["top", *(key for key, _ in steps)])
    assert list(aligned_documents(Corpus(map(wrapped, texts), column=column))) == texts
