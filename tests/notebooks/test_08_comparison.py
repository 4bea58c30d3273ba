import pandas as pd
import pytest
import tokenizers
from notebook_runs import run_cells
from support import GPT2, hub_file

import tokexp


def test_the_conclusions_follow_other_parameters(tmp_path):
    corpora = {"Greek": "example:el", "Estonian $x$": "example:et"}
    shown = run_cells("08_comparison", tmp_path, tokenizer=GPT2, corpora=corpora, n_tokens=100, seed=3)
    table = pd.read_csv(tmp_path / "outputs/comparison/comparison.csv")

    original = tokenizers.Tokenizer.from_file(hub_file(GPT2))
    for language, rows in table.groupby("corpus"):
        held_out = tokexp.train_test_split(corpora[language], test_share=0.5, seed=3)[1]
        assert rows["tokens"].iloc[0] == sum(map(len, original.encode_batch(held_out)))
        best = rows.loc[rows["tokens"].idxmin()]
        [line] = [line for line in shown.splitlines() if line.startswith(f"{language}: ")]
        assert best.tokenizer in line and line.endswith(f" {best.saving:.1%}.")
        assert ("tie" in line) == (" and " in line)
    assert len(table) == 12 and "graft (marks)" in set(table["tokenizer"])
    for finding in ("the same ids as tokenizers, sentencepiece", "was trained on"):
        assert finding in shown


def test_corpora_must_be_a_dict(tmp_path):
    with pytest.raises(tokexp.TokexpError, match="corpora must be a dict"):
        run_cells("08_comparison", tmp_path, corpora="example:hi")
