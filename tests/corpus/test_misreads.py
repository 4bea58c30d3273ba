"""Files that a plain reader would misread without a word. The samples are model-written."""

import gzip
import json
import re
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokexp import Corpus, Counts, TokexpError, TokexpWarning
from tokexp.corpus import documents, files, read_words
from tokexp.counting.counts import as_counts

pytestmark = pytest.mark.filterwarnings("error::tokexp.TokexpWarning")

DATA = Path(__file__).parents[1] / "data"
SAMPLES = DATA / "corpora"
CRAWL = (SAMPLES / "crawl.jl").read_bytes()


@pytest.mark.parametrize(
    "name", ["a.jl", "a.jsonl.1", "a.jsonl.gz.2", "a.jsonl.2.gz", "a.txt", "a.csv", "wiki_00"]
)
def test_json_lines_under_any_name(file, name):
    assert list(documents(file(name, gzip.compress(CRAWL) if ".gz" in name else CRAWL))) == ["चाय", "पानी"]


@pytest.mark.parametrize(
    "ending",
    ["csv.bak", "CSV.OLD", "csv~", "csv.1.orig", "csv.gz.backup", "csv.bak.gz", "csv.bak.1", "csv.old.bak"],
)
def test_a_backup_has_the_format_of_its_original_and_a_folder_leaves_it_out(file, ending):
    name = f"a.{ending}"
    table = b"term,n\nmetformin,3\naspirin,4\n"
    backup = file(name, gzip.compress(table) if ".gz" in name else table)
    assert list(documents(backup)) == ["metformin", "aspirin"]
    with pytest.warns(TokexpWarning, match="left out 1 of the files"):
        assert list(documents(file("a.csv", table).parent)) == ["metformin", "aspirin"]


def test_a_backup_word_before_the_format_is_part_of_the_name(file):
    assert list(documents(file("english.old.txt", "hwæt\n".encode()).parent)) == ["hwæt"]


@pytest.mark.parametrize(("name", "separator"), [("a.csv-00000-of-00002", ","), ("a.tab", "\t")])
def test_tables_under_other_names(file, name, separator):
    assert list(documents(file(name, f"id{separator}text\n1{separator}चाय\n".encode()))) == ["चाय"]


def test_a_folder_takes_numbered_copies_and_jl_files(file, tmp_path):
    for name in ("crawl.jl", "crawl.jsonl.1"):
        file(name, (SAMPLES / name).read_bytes())
    assert list(documents(tmp_path)) == ["चाय", "पानी"] * 2


def test_other_json_and_parquet_under_any_name(file, tmp_path):
    words = ["चाय", "पानी"] * 30
    records = [{"text": word} for word in words]
    for content in (json.dumps(records, indent=1), json.dumps(words), "\n".join(map(json.dumps, words))):
        assert list(documents(file("a.txt", content))) == words
    pd.DataFrame(records).to_parquet(tmp_path / "part-0")
    assert list(documents(tmp_path / "part-0")) == words


def test_damaged_json_lines_do_not_become_text(file):
    path = file("a.log", b'xt": "cut off"}\n' + CRAWL)
    with pytest.raises(TokexpError, match=r"line 1 is not valid JSON.*documents='lines'"):
        list(documents(path))
    assert list(Corpus(path, documents="lines")) == path.read_text().splitlines()


@pytest.mark.parametrize(
    "lines",
    [['{"a": 1}', "is a record,", "and this is not"], ['"Yes"', '"No"'], ['["a"] is a list'], ["PAR1 gene"]],
)
def test_text_that_resembles_a_format_stays_text(file, lines):
    assert list(documents(file("a.txt", "\n".join(lines)))) == lines


def test_a_quote_does_not_swallow_rows_of_tabs():
    path = SAMPLES / "quotes.tsv"
    with pytest.raises(TokexpError, match=r"line 2: .* ends on line 4") as caught:
        list(documents(path))
    advice = re.search(r"pandas\.read_csv\(.*?\)", str(caught.value))[0]
    rows = ['"A quotation starts here', "and goes on", 'until it ends"', "A plain line"]
    assert list(documents(eval(advice, {"pandas": pd, "path": path}))) == rows


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", 'id,text\n1,"a\n2,b"\n'), ("a.tsv", 'text\n"a\nb"\n')]
)
def test_elsewhere_rows_that_may_have_merged_get_a_warning(file, name, content):
    with pytest.warns(TokexpWarning, match="line 2: .* ends on line 3"):
        assert len(list(documents(file(name, content)))) == 1


def test_a_real_cell_of_several_lines_is_read(file):
    cells = ["def f():\n\treturn 1", "one\ntwo"]
    assert list(documents(file("a.tsv", pd.DataFrame({"text": cells}).to_csv(sep="\t")))) == cells


@pytest.mark.parametrize(
    "names",
    [
        (SAMPLES / "chemicals.csv").read_text().splitlines()[1:],
        ["aspirin", "N,N-dimethylformamide", "1,3-butadiene", "2,4-dinitrophenol"],
        ["Smith, Ann", "Jones, Bo"],
        ["", "1,3-butadiene", "2,4-dinitrophenol"],
    ],
)
def test_commas_in_one_column_do_not_cut_its_cells(file, names):
    path = file("a.csv", "\n".join(["name", *names]))
    with pytest.raises(TokexpError, match=r"the header could be row 1 .*column='name'"):
        read_words(path)
    assert read_words(Corpus(path, column="name")) == [name for name in names if name]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,name\n7,1,3-butadiene\n8,2,4-dinitrophenol\n", "the header could be row 1"),
        ("text,note\naspirin,\nheparin,\n1,3-butadiene,\n", "line 4: the header has 2 cells"),
    ],
)
def test_nor_do_commas_in_a_wider_table(file, content, cause):
    with pytest.raises(TokexpError, match=cause):
        read_words(file("a.csv", content))


def test_a_title_right_above_a_plain_header_is_skipped(file):
    assert read_words(file("a.csv", "Drugs\nterm,count\naspirin,5\nheparin,9,\n")) == ["aspirin", "heparin"]


@pytest.mark.parametrize("rows", ["1,BP\n2,Eni\n3,Total\n4,Repsol", "3,BP\n4,Eni\n7,Total\n14,Repsol"])
def test_a_row_called_total_is_data(file, rows):
    assert list(documents(file("a.csv", f"no,firm\n{rows}"))) == ["BP", "Eni", "Total", "Repsol"]


links = st.lists(st.tuples(*[st.sampled_from(["", "v1", "v1/deep", "v2"])] * 2), max_size=6)


@given(links, st.sampled_from(["", "**", "**/*.txt"]))
def test_links_and_loops_give_each_file_once(tmp_path_factory, pairs, pattern):
    root = tmp_path_factory.mktemp("links")
    for name in ("v1", "v1/deep", "v2"):
        (root / name).mkdir()
        (root / name / "a.txt").write_text(name)
    (root / "copy.txt").symlink_to(root / "v2/a.txt")
    for number, (folder, target) in enumerate(pairs):
        (root / folder / f"latest{number}").symlink_to(root / target)
    assert list(documents(root / pattern)) == ["v1", "v1/deep", "v2"]


def test_links_lead_out_of_a_folder_but_not_up_or_nowhere(file, tmp_path):
    file("other/b.txt", "linked"), file("sibling.txt", "no")
    folder = file("data/a.txt", "own").parent
    for name, target in {"more": "../other", "up": "..", "gone.txt": "nothing", "self": "self"}.items():
        (folder / name).symlink_to(target)
    with pytest.warns(TokexpWarning, match="2 broken links"):
        assert list(documents(folder)) == ["own", "linked"]


def test_saved_counts_are_never_read_as_text(file, tmp_path):
    saved = file("z.counts", (DATA / "counts-format-1.parquet").read_bytes())
    text, counts = file("a.txt", "one"), Counts.load(saved)
    file("folder/b.parquet", saved.read_bytes())
    sources = [saved, Corpus(saved), [text, saved], tmp_path / "*", tmp_path / "folder", counts, [counts]]
    for source in [*sources, [text, counts], ["one", counts], Corpus(tmp_path, documents="files")]:
        with pytest.raises(TokexpError, match=r"counts of pre-tokens, not text.*Counts\.load"):
            list(documents(source))
    assert as_counts(saved) == counts and as_counts(text) is None
    assert " cat" in list(Corpus(saved, column="pre_token"))


def test_source_files_are_read_whole(file, tmp_path):
    file("lib/a.py", "\ufeffdef f():\r\n\r\n    return 1\r\n"), file("lib/b.json", '{"text": "a"}\n')
    file(".git/config", "no"), file("Makefile", "all:\n\ttrue")
    expected = ["all:\n\ttrue", "def f():\n\n    return 1\n", '{"text": "a"}\n']
    with pytest.raises(TokexpError, match="documents='files'"):
        documents(tmp_path)
    with pytest.warns(TokexpWarning, match="each line of a.py.*documents='files'"):
        documents(tmp_path / "**/*.py")
    assert list(Corpus(tmp_path / "**/*.py", documents="lines")) == ["def f():", "    return 1"]
    assert list(Corpus(tmp_path, documents="files")) == expected
    assert list(Corpus([Corpus(tmp_path / "lib")], documents="files")) == expected[1:]
    picture = file("logo.png", b"\x89PNG\0\0")
    with pytest.warns(TokexpWarning, match="left out 1 of 4 .*logo.png"):
        assert list(Corpus(tmp_path, documents="files")) == expected
    with pytest.raises(TokexpError, match="not UTF-8 text"):
        list(Corpus(picture, documents="files"))


def test_a_whole_file_may_be_packed_or_in_another_encoding_but_has_a_limit(file, monkeypatch):
    path = file("a.py.gz", gzip.compress("é = 1\nb = 2\nc = 3\n".encode("utf-16")))
    corpus = Corpus(path, documents="files", encoding="utf-16")
    assert list(corpus) == ["é = 1\nb = 2\nc = 3\n"]
    monkeypatch.setattr(files, "MAX_LINE_CHARS", 10)
    with pytest.raises(TokexpError, match="limit for one document"):
        list(corpus)
