import json
import re

import papermill
import pytest
import tokenizers
from notebook_runs import NOTEBOOKS, run_notebook
from support import GPT2, hub_file

import tokexp


def total(path, texts):
    return sum(len(each.ids) for each in tokenizers.Tokenizer.from_file(str(path)).encode_batch(texts))


def test_the_documented_sweep_with_two_runs(tmp_path, monkeypatch):
    page = (NOTEBOOKS.parent / "docs" / "reports.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    for name, value in {"tokenizer": GPT2, "budgets": [150]}.items():
        code = re.sub(f"(?m)^{name} = .*", f"{name} = {value!r}", code)
    (tmp_path / "notebooks").symlink_to(NOTEBOOKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "1")
    exec(code, names := {})

    sweep = names["sweep"]
    assert sweep["language"].tolist() == ["Hindi", "Turkish"]
    assert sweep["split"].tolist() == ["marks", "keep"]
    assert sweep["in_llama.cpp"].tolist() == ["different", "conditional"]
    for row in sweep.itertuples():
        held_out = tokexp.train_test_split(row.corpus)[1]
        before, after = total(hub_file(GPT2), held_out), total(f"{row.folder}/tokenizer.json", held_out)
        assert (row.base_tokens, row.tokens) == (before, after)
        assert 0 < row.saving_low < row.saving == pytest.approx(1 - after / before)
        assert (row.vocabulary, row.unreachable_new, row.libraries_agree) == (50_257 + 150, 0, True)


def test_own_files_with_too_little_held_out_text_still_give_valid_json(tmp_path):
    texts = [*tokexp.examples.texts("el"), "Γράψτε στο maria@example.org"]
    (tmp_path / "test.txt").write_text("Καλημέρα κόσμε\n", encoding="utf-8")
    (tmp_path / "train").mkdir()
    (tmp_path / "train" / "notes.xyz").write_text("A file that tells no format is left out, with a warning.")
    (tmp_path / "train" / "a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    files = {"corpus": "train", "test_corpus": "test.txt", "output_folder": "out"}
    options = {"tokenizer": "example:mistral", "n_tokens": 50, "split": "keep", "protect": "example:drugs"}
    run_notebook("10_report", tmp_path, **files, **options)

    summary = json.loads((tmp_path / "out" / "summary.json").read_text(), parse_constant=pytest.fail)
    assert (summary["documents"], summary["saving_low"], summary["new_tokens"]) == (1, None, 50)
    assert any("too few documents" in note for note in summary["notes"])
    assert (tmp_path / "out" / "tokenizer" / "tokenizer.model").exists()
    assert summary["corpus_problems"] == ["private"]
    assert (summary["in_sentencepiece"], summary["in_tiktoken"]) == ("same", "not applicable")
    assert any("notes.xyz" in note for note in summary["notes"])


def test_a_missing_corpus_stops_it_before_anything_is_saved(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError) as caught:
        run_notebook("10_report", tmp_path, tokenizer=GPT2, corpus="missing.txt")
    assert caught.value.ename == "TokexpError"
    assert "missing.txt" in caught.value.evalue
    assert not (tmp_path / "outputs").exists()
