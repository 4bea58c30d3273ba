import pytest
import tokenizers

from tokexp import TokexpError, TokexpWarning, display, examples

pytestmark = pytest.mark.filterwarnings("error::tokexp.TokexpWarning")
FIRST, SECOND = examples.toy([("a", "b")]), examples.toy([("x", "y")])


def last_token(folder):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).id_to_token(256)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_each_other_tokenizer_is_kept_beside_the_folder_with_its_summary(tmp_path):
    def run(new, summary):
        display.keep_earlier(tmp_path / "out", new)
        (new.save(tmp_path / "out", overwrite=True) / "summary.txt").write_text(summary)

    run(FIRST, "one")
    (tmp_path / "out/notes.txt").write_text("the user's own")
    run(FIRST, "one")
    for number, new in enumerate([SECOND, FIRST], 1):
        with pytest.warns(TokexpWarning, match=f"now in .*out.earlier-{number}"):
            run(new, f"after {number}")
    folders = [tmp_path / name for name in ("out.earlier-1", "out.earlier-2", "out")]
    assert list(map(last_token, folders)) == ["ab", "xy", "ab"]
    assert [(each / "summary.txt").read_text() for each in folders] == ["one", "after 1", "after 2"]
    assert names(folders[2]) == sorted([*names(folders[0]), "notes.txt"])


def test_settings_that_were_edited_by_hand_are_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(FIRST.save(tmp_path / "out"))
    (tmp_path / "out/tokenizer_config.json").write_text("edited")
    with pytest.warns(TokexpWarning):
        display.keep_earlier(".", FIRST)
    assert (tmp_path / "out.earlier-1/tokenizer_config.json").read_text() == "edited"
    assert last_token(tmp_path / "out") == "ab"


def test_named_results_move_together_and_leave_no_stale_file(tmp_path):
    out, results = tmp_path / "out", {"tokenizer": FIRST, "model": None}
    FIRST.save(out / "tokenizer")
    for name in ("summary.json", "corpus.txt"):
        (out / name).write_text(name)
    display.keep_earlier(out, results)
    assert names(tmp_path) == ["out"]

    (out / "model").mkdir()
    (out / "model/model.gguf").write_text("weights")
    with pytest.warns(TokexpWarning):
        display.keep_earlier(out, results)
    assert names(out) == ["corpus.txt"]
    assert names(tmp_path / "out.earlier-1") == ["model", "summary.json", "tokenizer"]
    assert (tmp_path / "out.earlier-1/model/model.gguf").read_text() == "weights"


def test_a_place_that_cannot_be_written_stops_the_run(tmp_path):
    folder = FIRST.save(tmp_path / "out")
    (tmp_path / "out.earlier-1").symlink_to("nowhere")
    with pytest.raises(TokexpError, match="Cannot keep the earlier results"):
        display.keep_earlier(folder, SECOND)
    assert last_token(folder) == "ab"
