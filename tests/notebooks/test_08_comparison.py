import pandas as pd
import papermill
import pytest
import tokenizers
from notebook_runs import output_text, run_notebook
from support import GPT2, hub_file

import tokexp


def test_the_conclusions_follow_other_parameters(tmp_path):
    corpora = {"Greek": "example:el", "Estonian $x$": "example:et"}
    notebook = run_notebook("08_comparison", tmp_path, tokenizer=GPT2, corpora=corpora, n_tokens=100, seed=3)
    shown, table = output_text(notebook), pd.read_csv(tmp_path / "outputs/comparison/comparison.csv")

    original = tokenizers.Tokenizer.from_file(hub_file(GPT2))
    for language, rows in table.groupby("corpus"):
        held_out = tokexp.train_test_split(corpora[language], test_share=0.5, seed=3)[1]
        assert rows["tokens"].iloc[0] == (base_tokens := sum(map(len, original.encode_batch(held_out))))
        best = rows.loc[rows["tokens"].idxmin()]
        assert f'{language}: "{best.tokenizer}" saves most, {best.saving:.1%} of {base_tokens:,}' in shown
    assert len(table) == 12 and "graft (marks)" in set(table["tokenizer"])
    for finding in ("the same ids as tokenizers, sentencepiece", "at fault: model", "was trained on"):
        assert finding in shown


def test_corpora_must_be_a_dict(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError) as caught:
        run_notebook("08_comparison", tmp_path, corpora="example:hi")
    assert caught.value.ename == "TokexpError"
    assert "corpora must be a dict" in caught.value.evalue
