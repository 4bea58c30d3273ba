import bz2
import codecs
import csv
import gzip
import json
import lzma
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import texts

from tokexp import Corpus, TokexpError, TokexpWarning
from tokexp.corpus import aligned_documents, documents, files, read_words

SAMPLES = Path(__file__).parents[2] / "data" / "samples"
NOTES = (SAMPLES / "notes.txt").read_text(encoding="utf-8").splitlines()
COMPRESSORS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".ZST": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", ["notes.txt", "notes.csv", "notes.jsonl"])
@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_every_format_and_compression_gives_the_same_documents(file, name, suffix):
    path = file(name + suffix, COMPRESSORS[suffix]((SAMPLES / name).read_bytes()))
    assert list(documents(path)) == NOTES
    assert {"NA", "null"} < set(NOTES)


@pytest.mark.parametrize("suffix", [suffix for suffix in COMPRESSORS if suffix])
def test_compressed_parts_may_be_joined_but_not_cut_off(file, suffix):
    part = COMPRESSORS[suffix]("\n".join([*NOTES, ""]).encode())
    assert list(documents(file(f"a.txt{suffix}", part * 2))) == NOTES * 2
    for damaged in (part[:-20], (part * 2)[:-20], b"not compressed at all"):
        with pytest.raises(TokexpError, match=f"b.txt{suffix} is cut off or misnamed"):
            list(documents(file(f"b.txt{suffix}", damaged)))


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_holds_strings_or_records(file, indent):
    assert read_words(file("a.json", "\n" + json.dumps(NOTES, indent=indent))) == NOTES
    records = [{"id": 1, "body": note} for note in NOTES]
    assert list(documents(file("b.jsonl", json.dumps(records, indent=indent)))) == NOTES


@pytest.mark.parametrize("stray", ["n/a", "NaN", "#DIV/0!", "about 12"])
def test_a_stray_word_among_numbers_makes_no_text_column(file, stray):
    rows = [f"{term},{count},31 Jan 2024" for term, count in zip("abcd", [1, stray, 3, 4], strict=True)]
    assert read_words(file("a.csv", "\n".join(["term,count,seen", *rows]))) == list("abcd")


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", None])
def test_the_error_proposes_the_column_with_the_most_text(tmp_path, suffix):
    frame = pd.DataFrame({"language": "en", "body": NOTES, "source": "web"})
    frame.to_csv(tmp_path / "a.csv")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    source = tmp_path / f"a{suffix}" if suffix else frame
    with pytest.raises(TokexpError, match=r"'language', 'body', 'source'.*column='body'"):
        list(documents(source))
    assert list(Corpus(source, column="body")) == NOTES


@pytest.mark.parametrize("dtype", ["object", "string", "category"])
def test_parquet_takes_its_only_text_column(tmp_path, dtype):
    frame = pd.DataFrame({"id": range(9), "body": pd.Series([None, *NOTES], dtype=dtype)})
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=2)
    assert list(documents(tmp_path / "a.parquet")) == NOTES


def test_lines_end_only_at_line_feeds_and_carriage_returns(file):
    path = file("a.txt", "\ufeffa\x0bb\x0cc\x1cd\x85e\u2028f \r\n\n  \rg")
    assert list(documents(path)) == ["a\x0bb\x0cc\x1cd\x85e\u2028f ", "  ", "g"]
    assert list(aligned_documents(path))[1:] == ["", "  ", "g"]


@pytest.mark.parametrize(
    "content",
    [
        '\ufeffid,TEXT\r\n1,"a, b"\r\n\r\n,\r\n2,NA\r\n',
        "id;Text\n1;a, b\n2;NA\n",
        "sep=;\nid;text\n1;a, b\n2;NA\n",
        "id\ttext\n1\ta, b\n2\tNA",
        'Survey answers\n\nid,text\n1,"a, b"\n2,NA\n',
        "Survey answers;\nid;body\n1;a, b\n2;NA\n",
        'Exported,2024\n\nid,text\n1,"a, b"\n2,NA\n',
        ',body\n0,"a, b"\n1,NA\n',
        'id,text,\n1,"a, b",\n2,NA,\n',
        'id, text\n1, "a, b"\n2, NA\n',
        "text\na, b\nNA\n",
        '# exported today\ntext\n"a, b"\nNA\n',
        'when,ok,body\n2024-01-02T10:00:00Z,true,"a, b"\n2024-01-03,FALSE,NA\n',
    ],
)
def test_a_spreadsheets_habits_give_the_clean_result(file, content):
    assert list(documents(file("a.csv", content))) == ["a, b", "NA"]


def test_a_tsv_file_may_quote_its_cells_or_not(file):
    assert list(documents(file("a.tsv", 'id\ttext\n1\t"No" he said\n'))) == ['"No" he said']
    assert list(documents(file("b.tsv", 'id\ttext\n1\t"""No"" he\tsaid"\n'))) == ['"No" he\tsaid']


def test_a_late_row_can_show_that_a_tsv_file_quotes_nothing(file):
    cells = ['"Yes"', *["plain"] * 2_000, '"Open', 'and "No" he said']
    assert list(documents(file("a.tsv", "\n".join(["id\ttext", *(f"1\t{cell}" for cell in cells)])))) == cells


def test_a_cell_that_says_text_is_not_the_header(file):
    assert list(documents(file("a.csv", "id,body\n1,first\n2,text\n3,last\n"))) == ["first", "text", "last"]


def test_an_ambiguous_header_is_the_users_choice(file):
    path = file("a.csv", "term\nprose\ntext\nverse\n")
    with pytest.raises(TokexpError, match="row 1 or row 3"):
        read_words(path)
    assert read_words(Corpus(path, column="term")) == ["prose", "text", "verse"]
    assert read_words(Corpus(path, column="text")) == ["verse"]


@pytest.mark.parametrize(
    "content", ["aspirin\nheparin\n", "1,aspirin\n2,heparin\n", "\ufeffaspirin;\r\nheparin;\r\n"]
)
def test_a_first_row_that_may_be_data_is_never_dropped_unasked(file, content):
    path = file("a.csv", content)
    with pytest.raises(TokexpError, match=r"'aspirin' in row 1 could be a header.*column='aspirin'"):
        list(Corpus(path))
    assert list(Corpus(path, column="aspirin")) == ["heparin"]


def test_one_column_is_read_by_lines_or_under_a_usual_header(file):
    assert list(Corpus(file("a.csv", "aspirin\nheparin\n"), documents="lines")) == ["aspirin", "heparin"]
    for top in ("", "My drugs\n\n", "# exported today\n", "sep=,\n"):
        assert list(Corpus(file("a.csv", f"{top}Terms\naspirin\n\nword\n"))) == ["aspirin", "word"]


@pytest.mark.parametrize("missing", ["n/a", "NaN", "#DIV/0!"])
def test_a_missing_number_does_not_make_the_first_row_a_header(file, missing):
    assert list(Corpus(file("a.csv", f"drug,n\na,{missing}\nb,2\nc,3\nd,4\n"))) == list("abcd")


def test_a_second_header_is_not_read_as_a_document(file):
    path = file("a.csv", "Details,Values\nterm,count\na,1\nb,2\nc,3\n")
    with pytest.raises(TokexpError, match="row 1 or row 2"):
        read_words(path)
    assert read_words(Corpus(path, column="term")) == list("abc")


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize(("name", "encoding"), [("a.txt", "utf-16"), ("export", "utf-8")])
def test_a_column_is_read_from_a_table_of_any_name(file, name, encoding, separator):
    content = f"id{separator}text\r\n1{separator}one doc\r\n"
    path = file(name, content.encode(encoding))
    assert list(Corpus(path, encoding=encoding, column="text")) == ["one doc"]
    with pytest.raises(TokexpError, match="no column called 'body'"):
        list(Corpus(path, encoding=encoding, column="body"))
    with pytest.raises(TokexpError, match="lines of a table"):
        list(Corpus(content.splitlines(), column="text"))


def test_prose_beside_a_table_needs_no_column(file, tmp_path):
    file("a.csv", "title,body\nfirst,one\n"), file("b.txt", "two, three\nfour, five\n")
    assert list(Corpus(tmp_path, column="body")) == ["one", "two, three", "four, five"]


@given(st.lists(texts.filter(str.strip), min_size=1, max_size=5), st.sampled_from(",;\t"), st.booleans())
def test_what_the_standard_writers_write_comes_back(tmp_path_factory, cells, delimiter, escaped):
    folder = tmp_path_factory.mktemp("written")
    with (folder / "a.csv").open("w", newline="", encoding="utf-8") as out:
        csv.writer(out, delimiter=delimiter).writerows([("id", "text"), *enumerate(cells)])
    records = (json.dumps({"text": cell}, ensure_ascii=escaped) for cell in cells)
    (folder / "a.jsonl").write_text("\n".join(records), encoding="utf-8")
    assert list(documents(folder)) == cells * 2


def test_a_long_cell_fits_and_the_csv_module_keeps_its_limit(file):
    cell = "word " * 50_000
    stream = documents(file("a.csv", f'id,text\n1,"{cell}"\n2,short\n'))
    assert next(stream) == cell
    with pytest.raises(csv.Error, match="field limit"):
        next(csv.reader([cell]))


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_an_error_until_it_is_named(file, name, encoding):
    content = {"a.txt": "Ménière\n", "a.csv": "text\nMénière\n", "a.jsonl": '{"text": "Ménière"}\n'}[name]
    path = file(name, content.encode(encoding))
    with pytest.raises(TokexpError, match=f"{name} is not UTF-8.*encoding="):
        read_words(path)
    assert read_words(Corpus(path, encoding=encoding)) == ["Ménière"]


@pytest.mark.parametrize(
    ("text", "written", "tried"),
    [("Привет", "cp1251", "utf-8"), ("、日本語", "cp932", "windows-1252"), ("odd", "cp1252", "UTF16")],
)
def test_the_advice_names_an_encoding_that_works_and_not_the_one_that_failed(file, text, written, tried):
    path = file("a.txt", text.encode(written))
    with pytest.raises(TokexpError, match="Save it as UTF-8") as caught:
        list(Corpus(path, encoding=tried))
    assert repr(written) in str(caught.value) and repr(codecs.lookup(tried).name) not in str(caught.value)
    assert list(Corpus(path, encoding=written)) == [text]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "\n\n", "is empty"),
        ("a.csv", "", "is empty"),
        ("a.csv", "title,body\nx,yz\n", "columns are 'title', 'body'.*column='body'"),
        ("a.csv", "text,text\nx,y\n", "several columns"),
        ("a.csv", "id,text\n1,a\n2,b, c\n3,d\n", "line 3: the header has 2 cells and this row has 3"),
        ("a.csv", 'id,text\n1,"open\n2,b\n', "line 2"),
        ("a.csv", 'id,text\n1,"No" he said\n', "line 2"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b', "line 2"),
        ("a.jsonl", '{"text": "a"}\n\n{"body": "b"}', "line 3 has no 'text'"),
        ("a.jsonl", '{"text": [5]}', "line 1 is not text but int"),
        ("a.jsonl", "[" * 100_000, "line 1"),
        ("a.jsonl", '{"text": "a"}\n{"text": "cut \\ud83d"}', "line 2 holds the lone surrogate"),
        ("a.json", '\n[\n"a",\n\n"b" "c"]', "line 5 is not valid JSON"),
        ("a.json", '[{"text": "a"}, 5]', "item 1 is not text"),
        ("a.json", "[]", "is empty"),
        ("a.parquet", "PAR1 and no more", "not a whole Parquet file"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("a.xlsx", "PK", "no .xlsx files"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named_with_the_cause(file, name, content, cause):
    with pytest.raises(TokexpError, match=cause) as caught:
        list(documents(file(name, content)))
    assert name in str(caught.value)


@pytest.mark.parametrize(("name", "content"), [("a.txt", "x" * 11), ("a.json", '[\n"a",\n"b",\n"c"]')])
def test_what_must_fit_in_memory_stops_at_the_limit(file, monkeypatch, name, content):
    monkeypatch.setattr(files, "MAX_LINE_CHARS", 10)
    with pytest.raises(TokexpError, match="more than 10 characters"):
        list(documents(file(name, content)))


def test_files_are_streamed(file):
    stream = documents(file("a.txt", b"good\n" * 100_000 + b"\xff"))
    assert next(stream) == "good"
    with pytest.raises(TokexpError, match="not UTF-8"):
        list(stream)


def test_folders_globs_and_lists_of_paths(file, tmp_path):
    second, first = file("c[1]/b/x.jsonl", '"two"'), file("c[1]/a.txt", "one")
    file("c[1]/README.txt", "about")
    file("c[1]/.ipynb_checkpoints/a.txt", "old")
    assert list(documents(tmp_path / "c[1]")) == ["one", "two"]
    assert list(documents(f"{tmp_path}/**/*.jsonl")) == ["two"]
    assert list(documents([second, first])) == list(documents(iter([second, first]))) == ["two", "one"]
    file("c[1]/info.json", "{}")
    with pytest.warns(TokexpWarning, match="left out 1 .* info.json"):
        assert list(documents(tmp_path / "c[1]")) == ["one", "two"]


def test_a_missing_file_in_a_list_shows_before_the_others_are_read(file, tmp_path):
    with pytest.raises(TokexpError, match=r"missing\.txt"):
        next(documents([file("a.txt", "one"), tmp_path / "missing.txt"]))


def test_a_folder_without_corpus_files_suggests_a_glob(file, tmp_path):
    file("wiki_00", "one")
    with pytest.raises(TokexpError, match="give a glob"):
        documents(tmp_path)
    assert list(documents(tmp_path / "*")) == ["one"]


@pytest.mark.parametrize(
    ("given", "advised"), [("notebooks/a.txt", "a.txt"), ("data/*.txt", "../data/*.txt")]
)
def test_a_path_as_jupyterlab_copies_it_gets_one_that_works(file, monkeypatch, given, advised):
    file("data/b.txt", "one")
    monkeypatch.chdir(file("notebooks/a.txt", "one").parent)
    with pytest.raises(TokexpError, match=re.escape(f"write {advised!r} instead")):
        documents(given)
    assert list(documents(advised)) == ["one"]
