import re

import papermill
import pytest
import tokenizers
from edit_checks import sample, small
from notebook_runs import output_text, run_notebook
from support import BERT

import tokexp


def vocabulary(folder):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab()


def test_several_languages_from_own_files(tmp_path):
    base = small("bytes").save(tmp_path / "base")
    for code in ("en", "el", "tr"):
        (tmp_path / f"{code}.txt").write_text(
            "\n".join(tokexp.examples.prose(f"example:{code}")), encoding="utf-8"
        )
    options = {"corpora": {"el": "example:el", "tr": "example:tr"}, "max_documents": 600, "n_tokens": 60}
    parallel = {code: f"{code}.txt" for code in ("en", "el", "tr")}
    notebook = run_notebook("11_several_languages", tmp_path, tokenizer=base, parallel=parallel, **options)

    old, new = vocabulary(base), vocabulary(tmp_path / "outputs/languages")
    assert len(old) == len(new) and len(new.items() - old.items()) == 60
    assert f"has {len(old)} ids and the result {len(old)}. Of those, 60 are reused." in output_text(notebook)
    library = tokenizers.Tokenizer.from_file(str(base / "tokenizer.json"))
    en, el = (
        sum(map(len, library.encode_batch(tokexp.examples.prose(f"example:{code}")[1::2])))
        for code in ("en", "el")
    )
    assert f"base {el / en:.2f}×" in output_text(notebook)


def test_a_language_without_aligned_lines_is_named(tmp_path):
    base = small("bytes").save(tmp_path / "base")
    with pytest.raises(papermill.PapermillExecutionError, match=r"aligned lines for each of \['Thai'\]"):
        run_notebook("11_several_languages", tmp_path, tokenizer=base, corpora={"Thai": "example:th"})


def test_three_other_bases_on_a_hub_data_set(tmp_path, monkeypatch):
    pytest.importorskip("datasets")
    # `datasets` takes a local folder of this name before the Hub's.
    (tmp_path / "owner/texts").mkdir(parents=True)
    (tmp_path / "owner/texts/train.txt").write_text("\n".join(sample("drugs")), encoding="utf-8")
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    bases = {
        "bpe": small("bytes").save(tmp_path / "bpe"),
        "unigram": small("unigram").save(tmp_path / "unigram"),
    }
    options = {
        "corpus": "hf://datasets/owner/texts",
        "max_documents": 300,
        "n_tokens": 15,
        "output_folder": "out",
    }
    text = output_text(run_notebook("12_unigram_and_wordpiece", tmp_path, wordpiece=BERT, **bases, **options))

    assert set(re.findall(r"(\w+): AutoTokenizer gives the same ids on 30 of 30", text)) == {
        "BPE",
        "Unigram",
        "WordPiece",
    }
    sizes = [len(vocabulary(tmp_path / "out" / kind)) for kind in ("bpe", "unigram", "wordpiece")]
    assert sizes == [len(small("bytes")) + 15, len(small("unigram")) + 15, 30_522 + 15]
