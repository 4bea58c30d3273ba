"""WordPiece from each of its sources, against `tokenizers` and transformers."""

import json
from functools import cache

import pytest
import tokenizers
from format_checks import SHORT, small_content, write
from hypothesis import given, settings
from support import BERT, MBERT, hub_file, loaded, texts
from transformers import AutoTokenizer, MPNetTokenizer

import tokexp
from tokexp import TokexpError, TokexpWarning

TINY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "un", "##able", "##a", "able", "!"]


@cache
def reference(repo):
    library = tokenizers.Tokenizer.from_file(hub_file(repo))
    library.encode_special_tokens = True
    return library


def ids(repo, batch):
    return [each.ids for each in reference(repo).encode_batch(batch, add_special_tokens=False)]


@pytest.mark.parametrize("repo", [BERT, MBERT])
@pytest.mark.filterwarnings("ignore:No setting says whether")
def test_a_bare_vocab_txt_and_the_hub_id_give_the_ids_of_tokenizers(repo, tmp_path):
    with open(hub_file(repo, "vocab.txt"), "rb") as file:
        write(tmp_path, {"vocab.txt": b"\xef\xbb\xbf" + file.read().replace(b"\n", b"\r\n")})
    batch = [*SHORT, "Metformin in Zürich [MASK]", "x" * 101]
    for tok in (loaded(repo), tokexp.load(tmp_path / "vocab.txt")):
        assert list(tok.encode_batch(batch)) == ids(repo, batch)
        assert tok.encode("a [MASK]", allow_special=True)[-1] == 103
        assert tok.model_inputs(["a"], ["b"])["input_ids"].tolist() == [reference(repo).encode("a", "b").ids]


@given(texts)
@settings(max_examples=60, deadline=None, derandomize=True)
def test_trace_the_trie_and_decode_follow_tokenizers(text):
    tok, (expected,) = loaded(BERT), ids(BERT, [text])
    assert tok.trace(text).ids == trie().greedy(text) == expected
    assert tok.decode(expected) == reference(BERT).decode(expected, skip_special_tokens=False)


@cache
def trie():
    return tokexp.Trie.from_tokenizer(loaded(BERT))


def test_a_trace_shows_each_longest_match(tmp_path):
    tok = tokexp.load(write(tmp_path, {"vocab.txt": "\n".join(TINY)}))
    trace = tok.trace("Unable unx")
    assert trace.ids == [5, 6, 1]
    assert trace.table["cut"].tolist() == [" un", " un|able", " un", " unx"]
    assert [tok.token_bytes(index) for index in (5, 6)] == [b" un", b"able"]
    assert "longest match" in repr(trace)


def test_the_setting_for_case_wins_and_a_guess_is_told(tmp_path):
    write(tmp_path, {"vocab.txt": "\n".join([*TINY, "Able"])})
    with pytest.warns(TokexpWarning, match="do_lower_case"):
        assert tokexp.load(tmp_path).encode("Able") == [10]
    write(tmp_path, {"tokenizer_config.json": {"do_lower_case": True}})
    assert tokexp.load(tmp_path).encode("Able") == [8]


def test_another_class_supplies_its_template(tmp_path):
    vocab = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>", "a", "b"]
    write(tmp_path, {"vocab.txt": "\n".join(vocab), "config.json": {"model_type": "mpnet"}})
    expected = MPNetTokenizer.from_pretrained(tmp_path)("a", "b")["input_ids"]
    assert tokexp.load(tmp_path).model_inputs(["a"], ["b"])["input_ids"].tolist() == [expected]
    write(tmp_path, {"tokenizer_config.json": {"tokenizer_class": "BertJapaneseTokenizer"}})
    with pytest.raises(TokexpError, match="Python code of its own"):
        tokexp.load(tmp_path)


def test_a_save_gives_bert_its_token_types(tmp_path):
    tok = tokexp.load(write(tmp_path, {"vocab.txt": "\n".join(TINY)}))
    inputs = AutoTokenizer.from_pretrained(tok.save(tmp_path / "saved"))("Unable", "able!")
    assert inputs["input_ids"] == [2, 5, 6, 3, 8, 9, 3]
    assert inputs["token_type_ids"] == [0, 0, 0, 0, 1, 1, 1]


def test_special_tokens_stay_text_where_no_cut_breaks_them_up():
    library = tokenizers.Tokenizer(
        tokenizers.models.WordPiece(
            {"?": 0, "END": 1, "E": 2, "@@ND": 3}, unk_token="?", continuing_subword_prefix="@@"
        )
    )
    library.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    library.add_special_tokens(["?", "END"])
    tok = tokexp.load(library)
    assert (tok.encode("END x"), tok.encode("END x", allow_special=True)) == ([2, 3, 0], [1, 0])
    assert tok.trace("END x").ids == [2, 3, 0]


def test_merges_that_mix_strings_and_pairs(tmp_path):
    content = small_content()
    library = tokenizers.Tokenizer.from_str(json.dumps(content))
    content["model"]["merges"][::2] = map(" ".join, content["model"]["merges"][::2])
    with pytest.warns(TokexpWarning, match="mix strings and pairs"):
        tok = tokexp.load(write(tmp_path, {"tokenizer.json": content}))
    text = "the thing  in a café, 12 there"
    assert tok.encode(text) == library.encode(text, add_special_tokens=False).ids
