import re

import pytest
import tokenizers
from edit_checks import sample, small
from notebook_runs import WIDGET, output_text, outputs, run_cells, run_notebook

import tokexp

NAME = "03_vocabulary_extension"


def test_the_summary_describes_the_saved_tokenizer(tmp_path):
    base, folder = small("bytes"), tmp_path / "out"
    first = tokexp.extend(base, "example:el", 20)
    first.save(folder)
    options = {"corpus": "example:th", "n_tokens": 300, "seed": 1, "output_folder": folder}
    kernel = {"progress_bars": True, "without": ["torch"]}
    notebook = run_notebook(NAME, tmp_path, kernel=kernel, tokenizer=base.save(tmp_path / "base"), **options)

    new, summary = tokexp.load(folder), (folder / "summary.txt").read_text(encoding="utf-8")
    held_out = tokexp.train_test_split("example:th", seed=1)[1]
    before, after = (len(tok.encode_batch(held_out).ids) for tok in (base, new))
    assert len(new) == len(base) + 300 and new.recipe[-1]["split"] == "marks"
    assert str(folder) in summary and f"{before:,} before, {after:,} after" in summary
    assert re.search(r"same ids on (\d+) of \1 ", summary)
    assert list(new.encode_batch(sample("en"))) == list(base.encode_batch(sample("en")))
    text = output_text(notebook)
    assert all(f"{name} saves" in text for name in ("graft (marks)", "extend (marks)", "extend (phrases)"))
    assert "<progress" not in text and "PyTorch" not in text
    assert not any(WIDGET in output.get("data", {}) for output in outputs(notebook))

    assert "now in " + str(tmp_path / "out.earlier-1") in text
    kept = tokenizers.Tokenizer.from_file(str(tmp_path / "out.earlier-1" / "tokenizer.json"))
    assert kept.encode(sample("el")[0]).ids == first.encode(sample("el")[0]) != new.encode(sample("el")[0])


def test_a_cp1252_table_without_protection(tmp_path):
    rows = [f'"{number}: {text}",café {text} {number % 7}é' for number, text in enumerate(sample("drugs"))]
    (tmp_path / "own.csv").write_text("\n".join(["title,body", *rows]), encoding="cp1252")
    options = {"corpus": "own.csv", "encoding": "cp1252", "column": "body", "max_documents": 400}
    base = small("bytes").save(tmp_path / "base")
    text = run_cells(NAME, tmp_path, tokenizer=base, n_tokens=40, protect=None, **options)
    assert len(tokexp.load(tmp_path / "outputs/extension").encode("café")) == 1
    assert "on 40 of 40 held-out documents" in text
    assert "protect is None" in text and "with protect" not in text and "protected" not in text


def test_a_file_of_one_paragraph_is_named(tmp_path):
    (tmp_path / "essay.txt").write_text(" ".join(sample("drugs")), encoding="utf-8")
    with pytest.raises(tokexp.TokexpError, match=r"essay\.txt.*[Ee]ach line"):
        run_cells(NAME, tmp_path, tokenizer=small("bytes"), corpus="essay.txt")
