import re

import tokenizers
from edit_checks import small
from notebook_runs import run_cells
from support import BERT

import tokexp


def vocabulary(folder):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab()


def test_several_languages_from_own_files(tmp_path):
    base = small("bytes").save(tmp_path / "base")
    prose = {code: tokexp.examples.prose(f"example:{code}") for code in ("en", "el", "tr")}
    prose["el"][2] = prose["en"][6] = ""  # Without these lines, the later ones would pair wrongly.
    for code, lines in prose.items():
        (tmp_path / f"{code}.txt").write_text("\n".join(lines), encoding="utf-8")
    options = {"corpora": {"el": "example:el", "tr": "example:tr"}, "max_documents": 600, "n_tokens": 60}
    parallel = {code: f"{code}.txt" for code in ("en", "el", "tr")}
    text = run_cells("11_several_languages", tmp_path, tokenizer=base, parallel=parallel, **options)

    old, new = vocabulary(base), vocabulary(tmp_path / "outputs/languages")
    assert len(old) == len(new) and len(new.items() - old.items()) == 60
    assert f"has {len(old)} ids and the result {len(old)}. Of those, 60 are reused." in text
    library = tokenizers.Tokenizer.from_file(str(base / "tokenizer.json"))
    en, el = (sum(map(len, library.encode_batch(prose[code][1::2]))) for code in ("en", "el"))
    assert re.search(f"base +{el / en:.2f} ", text)


def test_languages_without_aligned_lines(tmp_path):
    options = {
        "corpora": {"Thai": "example:th", "Finnish": "example:fi"},
        "max_documents": 300,
        "n_tokens": 20,
    }
    text = run_cells("11_several_languages", tmp_path, tokenizer=small("bytes"), **options)
    assert "no aligned lines" in text and "worst first" not in text and "20 are reused" in text


def test_three_other_bases(tmp_path):
    bases = {
        "bpe": small("bytes").save(tmp_path / "bpe"),
        "unigram": small("unigram").save(tmp_path / "unigram"),
    }
    options = {
        "corpus": "example:drugs",
        "max_documents": 300,
        "n_tokens": 15,
        "output_folder": "out",
    }
    text = run_cells("12_unigram_and_wordpiece", tmp_path, wordpiece=BERT, **bases, **options)

    assert set(re.findall(r"(\w+): AutoTokenizer gives the same ids on 30 of 30", text)) == {
        "BPE",
        "Unigram",
        "WordPiece",
    }
    sizes = [len(vocabulary(tmp_path / "out" / kind)) for kind in ("bpe", "unigram", "wordpiece")]
    assert sizes == [len(small("bytes")) + 15, len(small("unigram")) + 15, 30_522 + 15]
