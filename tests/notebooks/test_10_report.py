import json
import re
from unittest import mock

import pytest
import tiny_models as tiny
import tokenizers
from notebook_runs import NOTEBOOKS, run_cells
from support import GPT2, hub_file

import tokexp


def total(path, texts):
    return sum(len(each.ids) for each in tokenizers.Tokenizer.from_file(str(path)).encode_batch(texts))


def test_the_documented_sweep_through_papermill(tmp_path, monkeypatch):
    page = (NOTEBOOKS.parent / "docs" / "reports.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    for name, value in {"tokenizer": GPT2, "corpora": {"Hindi": "example:hi"}, "budgets": [150]}.items():
        code = re.sub(f"(?m)^{name} = .*", f"{name} = {value!r}", code)
    (tmp_path / "notebooks").symlink_to(NOTEBOOKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOKEXP_LLAMA_CPP", raising=False)
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "1")
    exec(code, names := {})

    sweep = names["sweep"]
    assert sweep["language"].tolist() == ["Hindi"]
    assert sweep["split"].tolist() == ["marks"]
    assert sweep["in_llama.cpp"].tolist() == ["different"]
    for row in sweep.itertuples():
        held_out = tokexp.train_test_split(row.corpus)[1]
        before, after = total(hub_file(GPT2), held_out), total(f"{row.folder}/tokenizer.json", held_out)
        assert (row.base_tokens, row.tokens) == (before, after)
        assert 0 < row.saving_low < row.saving == pytest.approx(1 - after / before)
        assert (row.vocabulary, row.unreachable_new, row.libraries_agree) == (50_257 + 150, 0, True)


def test_own_files_with_too_little_held_out_text_still_give_valid_json(tmp_path, monkeypatch):
    monkeypatch.delenv("TOKEXP_LLAMA_CPP", raising=False)
    texts = [*tokexp.examples.texts("el"), "Γράψτε στο maria@example.org"]
    (tmp_path / "test.txt").write_text("Καλημέρα κόσμε\n", encoding="utf-8")
    (tmp_path / "train").mkdir()
    (tmp_path / "train" / "notes.xyz").write_text("A file that tells no format is left out, with a warning.")
    (tmp_path / "train" / "a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    files = {"corpus": "train", "test_corpus": "test.txt", "output_folder": "out"}
    options = {"tokenizer": "example:mistral", "n_tokens": 50, "split": "keep", "protect": "example:drugs"}
    run_cells("10_report", tmp_path, **files, **options)

    summary = json.loads((tmp_path / "out" / "summary.json").read_text(), parse_constant=pytest.fail)
    assert (summary["documents"], summary["saving_low"], summary["new_tokens"]) == (1, None, 50)
    assert any("too few documents" in note for note in summary["notes"])
    assert (tmp_path / "out" / "tokenizer" / "tokenizer.model").exists()
    assert summary["corpus_problems"] == ["private"]
    assert (summary["in_sentencepiece"], summary["in_tiktoken"]) == ("same", "not applicable")
    assert any("notes.xyz" in note for note in summary["notes"])


def test_a_model_resumes_and_a_later_run_leaves_nothing_of_it_in_the_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("TOKEXP_LLAMA_CPP", raising=False)
    tiny.model(max_position_embeddings=256).save_pretrained(tmp_path / "tiny")
    tiny.base().save(tmp_path / "tiny")
    options = {"corpus": "example:el", "max_documents": 150, "n_tokens": 20, "output_folder": "out"}
    with_model = options | {"model": "tiny", "effort": 0.02}
    out, earlier = tmp_path / "out", tmp_path / "out.earlier-1"

    killed = mock.patch("tokexp.adaptation.adapt.compare_models", side_effect=KeyboardInterrupt)
    with killed, pytest.raises(KeyboardInterrupt):
        run_cells("10_report", tmp_path, **with_model)
    assert not out.exists()
    with mock.patch("torch.optim.Adam.step", side_effect=AssertionError("It trained again.")):
        run_cells("10_report", tmp_path, **with_model)
    assert not (tmp_path / "out.checkpoints").exists()

    run_cells("10_report", tmp_path, tokenizer="tiny", **options | {"corpus": "example:hi"})
    assert sorted(path.name for path in out.iterdir()) == ["summary.json", "tokenizer"]
    first, second = (json.loads((each / "summary.json").read_text()) for each in (earlier, out))
    assert (first["corpus"], second["corpus"], second["verdict"]) == ("example:el", "example:hi", None)
    assert f"Verdict: **{first['verdict']}**" in (earlier / "model/README.md").read_text(encoding="utf-8")
    saved = tiny.transformers.AutoModelForCausalLM.from_pretrained(earlier / "model")
    assert saved.config.vocab_size == len(tiny.base()) + 20
