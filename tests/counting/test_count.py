import json
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BERT, GPT2, SMOLLM, TRICKY, byte_bpe, hub_file, loaded, train_sentencepiece
from tokenizers import Tokenizer

import tokexp
from tokexp import Counts, TokexpError, TokexpWarning, bytemap
from tokexp.counting import streaming
from tokexp.counting.splits import SPLITS, recut
from tokexp.encoding.encoder import Encoder

TINY = tokexp.load(byte_bpe())


def as_dict(counts):
    return dict(zip(counts.table["pre_token"], counts.table["count"], strict=True))


@pytest.mark.parametrize("repo", [GPT2, SMOLLM])
def test_counts_are_those_of_the_real_pre_tokenizer(repo):
    texts = [text for text in TRICKY if "<" not in text]
    split = Tokenizer.from_file(hub_file(repo)).pre_tokenizer.pre_tokenize_str
    expected = Counter(bytemap.to_bytes(piece).decode() for text in texts for piece, _ in split(text))
    assert as_dict(tokexp.count(loaded(repo), texts, skip=())) == expected


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("keep", {"क": 1, "ा": 1, " क": 1, "ी": 1, " to": 1, " be": 1, ".": 1}),
        ("marks", {"का": 1, " की": 1, " to": 1, " be": 1, ".": 1}),
        ("phrases", {"का की to be": 1, ".": 1}),
    ],
)
def test_each_split(split, expected):
    assert as_dict(tokexp.count(TINY, ["का की to be."], split=split)) == expected


@pytest.mark.parametrize("split", SPLITS)
def test_counting_runs_on_the_jitted_splitters(split):
    assert Encoder(recut(TINY.spec, split)).jitted


def test_sentencepiece_text_is_normalised_and_cut_into_words():
    assert as_dict(tokexp.count(loaded("example:mistral"), ["का a, a"])) == {" का": 1, " a": 2, ",": 1}
    suffixed = train_sentencepiece(["a b ab ba"] * 5, treat_whitespace_as_suffix=True)
    assert as_dict(tokexp.count(suffixed, ["ab ba ab"])) == {"ab ": 2, "ba ": 1}


def numbered(n):
    return (
        f"the w{'abcdefghij'[i % 10]}{'abcdefghij'[i // 10 % 10]}{'abcdefghij'[i // 100]}" for i in range(n)
    )


def test_chunks_and_executors_change_nothing(monkeypatch):
    whole = tokexp.count(TINY, numbered(900))
    monkeypatch.setattr(streaming, "CHUNK_CHARACTERS", 100)
    with ThreadPoolExecutor(3) as executor:
        assert tokexp.count(TINY, numbered(900), executor=executor) == whole


def test_a_long_document_is_counted_in_parts_as_the_real_pre_tokenizer_splits_it(monkeypatch):
    text, reference = " ".join(tokexp.examples.paragraphs()), Tokenizer.from_file(hub_file(BERT))
    words = reference.pre_tokenizer.pre_tokenize_str(reference.normalizer.normalize_str(text))
    monkeypatch.setattr(streaming, "CHUNK_CHARACTERS", 500)
    assert as_dict(tokexp.count(loaded(BERT), [text])) == Counter(f" {word}" for word, _ in words)


def test_past_the_cap_rare_pre_tokens_are_sampled(monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_CHARACTERS", 300)
    with pytest.warns(TokexpWarning, match="max_pre_tokens=200"), ThreadPoolExecutor(2) as executor:
        first, again, other = (
            tokexp.count(TINY, numbered(1000), max_pre_tokens=200, **options)
            for options in ({}, {"executor": executor}, {"seed": 1})
        )
    assert len(first) == 200 and not first.exact and as_dict(first)["the"] == 1000
    assert first.total == pytest.approx(2000, rel=0.1)
    assert first == again != other


def test_an_interrupt_leaves_the_tokenizer_usable():
    def interrupted():
        yield "a b"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tokexp.count(TINY, interrupted())
    assert as_dict(tokexp.count(TINY, ["a b"])) == {"a": 1, " b": 1}


def test_arithmetic():
    a, b = tokexp.count(TINY, ["x y y"]), tokexp.count(TINY, ["z y"])
    assert as_dict(a + 0.5 * b) == {" y": 2.5, "x": 1, "z": 0.5}
    assert sum([a, b]) == tokexp.count(TINY, ["x y y", "z y"])
    assert (a / a.total).total == pytest.approx(1)
    assert as_dict(a) == {"x": 1, " y": 2}
    for weight in (0, -1, float("nan"), float("inf"), "2", True):
        with pytest.raises(TokexpError, match="weight"):
            a * weight
    with pytest.raises(TokexpError, match="out of range"):
        a * 1e15 * 1e15
    with pytest.raises(TokexpError, match="cut differently"):
        a + tokexp.count(TINY, ["z"], split="marks")


@pytest.mark.parametrize(
    "options", [{"split": "words"}, {"max_pre_tokens": 0}, {"seed": -1}, {"executor": 4}, {"skip": None}]
)
def test_bad_options(options):
    with pytest.raises(TokexpError, match=next(iter(options))):
        tokexp.count(TINY, ["a"], **options)


def test_display_escapes_text():
    counts = tokexp.count(TINY, ["a <<>> a"])
    assert "3 pre-tokens" in repr(counts)
    assert "&lt;&lt;&gt;&gt;" in counts._repr_html_()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    counts = 0.1 * tokexp.count(TINY, ["NA null\0 é\n", "हिन्दी null"], split="phrases")
    return counts, counts.save(tmp_path_factory.mktemp("counts") / "new" / "counts.parquet")


def test_save_load_and_pickle(saved):
    counts, path = saved
    again = Counts.load(str(path))
    assert again == counts == pickle.loads(pickle.dumps(counts))
    assert (again.split, again.skip, again.unit) == ("phrases", ("private",), 0.1)
    with pytest.raises(TokexpError, match="overwrite=True"):
        counts.save(path)
    assert counts.save(path, overwrite=True) == path


def test_a_file_of_format_1_still_loads_and_trains():
    counts = Counts.load(Path(__file__).parents[1] / "data" / "counts-format-1.parquet")
    assert as_dict(counts) == dict.fromkeys(["the", " cat", ",", " the", " hat", "का", " की"], 0.5)
    assert counts == 0.5 * tokexp.count(TINY, ["the cat, the hat", "का की"], split="marks")
    new = tokexp.extend(TINY, counts, 1, split="marks", skip=())
    assert new.token_bytes(256) == "क".encode()[:2]
    with pytest.raises(TokexpError, match=r"may hold private strings.*skip=\(\)"):
        counts.check_skip(["private"])


def test_saved_counts_hold_no_private_string_name_hash_or_word_order(tmp_path):
    corpus = tmp_path / "okonkwo.txt"
    corpus.write_text("zebra mail rqzwick@vbnxq.example\nant code 483920\n" * 9)
    table = pq.read_table(tokexp.count(TINY, corpus).save(tmp_path / "counts"))
    assert table["pre_token"].to_pylist() == [" code", " mail", "ant", "zebra"]
    header = json.loads(table.schema.metadata[b"tokexp"])
    assert header.keys() == {"format_version", "split", "fingerprint", "exact", "skip", "unit"}
    assert as_dict(tokexp.count(TINY, corpus, skip=()))[" rqzwick"] == 9


def test_a_corpus_of_private_strings_alone_says_how_to_keep_them():
    with pytest.raises(TokexpError, match=r"private strings are skipped.*skip=\(\)"):
        tokexp.count(TINY, ["rqzwick@vbnxq.example"])
    with pytest.raises(TokexpError, match=r"private strings are skipped.*skip=\(\)"):
        tokexp.extend(TINY, ["rqzwick@vbnxq.example"], 1)


def test_a_sum_is_only_as_safe_as_its_parts():
    safe, unsafe = tokexp.count(TINY, ["a"]), tokexp.count(TINY, ["b"], skip="blobs")
    (safe + 3 * safe).check_skip(["private"])
    assert (safe + 3 * safe).unit == 3
    (safe + unsafe).check_skip(["blobs"])
    with pytest.raises(TokexpError, match="private strings"):
        (safe + unsafe).check_skip(["private"])


def test_a_small_file_that_unpacks_past_the_limit_is_refused(saved, tmp_path, monkeypatch):
    schema, rows = pq.read_schema(saved[1]), 5000
    pq.write_table(pa.table([["x" * 1000] * rows, [1.0] * rows], schema=schema), tmp_path / "repeats")
    monkeypatch.setattr("tokexp.counting.counts.MAX_FILE_BYTES", 1_000_000)
    with pytest.raises(TokexpError, match="1,000,000 bytes"):
        Counts.load(tmp_path / "repeats")


def test_files_that_are_not_counts(saved, tmp_path):
    table, path = pq.read_table(saved[1]), tmp_path / "other.parquet"
    header = json.loads(table.schema.metadata[b"tokexp"])
    newer = table.replace_schema_metadata({"tokexp": json.dumps(header | {"format_version": 3})})
    negative = table.set_column(1, "count", pa.array([-1.0] * len(table)))
    with pytest.raises(TokexpError, match=r"other\.parquet.*No such file"):
        Counts.load(path)
    for content, cause in (
        (newer, "newer tokexp"),
        (negative, "positive"),
        (pa.table({"text": ["a"]}), "header"),
    ):
        pq.write_table(content, path)
        with pytest.raises(TokexpError, match=cause):
            Counts.load(path)


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_a_damaged_file_is_refused_or_gives_the_same_counts(saved, share, flip, cut):
    counts, path = saved
    data = bytearray(path.read_bytes())
    place = int(share * len(data))
    data[place] ^= flip
    damaged = path.with_name("damaged")
    damaged.write_bytes(data[:place] if cut else data)
    try:
        assert as_dict(Counts.load(damaged)) == as_dict(counts)
    except TokexpError as error:
        assert "damaged" in str(error)


def test_a_file_of_format_2_still_loads():
    """It counted "the cat, the hat" and "mail bo@example.org"."""
    counts = Counts.load(Path(__file__).parents[1] / "data" / "counts-format-2.parquet")
    assert as_dict(counts) == dict.fromkeys(["the", " cat", ",", " the", " hat", "mail"], 1)
    counts.check_skip(["private"])
