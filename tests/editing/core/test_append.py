from dataclasses import replace

import numpy as np
import pytest
import tokenizers
from edit_checks import small
from support import byte_bpe, loaded

import tokexp
from tokexp.editing.core.append import append, require_editable, reserved
from tokexp.formats import hf_json, sentencepiece_model


def test_new_ids_follow_the_added_tokens_and_new_merges_run_last():
    library = byte_bpe(["b c"])
    library.add_special_tokens(["<s>"])
    spec = append(tokexp.load(library).spec, ["ab"], [(97, 98, 258)])
    grown = hf_json.to_tokenizers(spec)
    assert [grown.encode(text).ids for text in ("<s>", "ab", "abc")] == [[257], [258], [97, 256]]


def test_scores_fall_below_mistrals_lowest_in_the_order_of_the_merges():
    base = loaded("example:mistral").spec
    q, z = base.vocab["q"], base.vocab["z"]
    spec = append(base, ["ʬ", "qz", "zq"], [(z, q, 32002), (q, z, 32001)])
    processor = sentencepiece_model.to_processor(spec)
    assert -1e9 > processor.get_score(32002) > processor.get_score(32001) > processor.get_score(32000)
    assert sentencepiece_model.to_bare_processor(spec).encode("qzq", out_type=str) == ["q", "zq"]


def test_a_model_with_no_lower_score_is_refused():
    base = small("sentencepiece").spec
    scores = np.full_like(base.sentencepiece.scores, np.finfo(np.float32).min)
    with pytest.raises(tokexp.TokexpError, match="no finite score"):
        append(replace(base, sentencepiece=replace(base.sentencepiece, scores=scores)), ["ʬ"], [])


def test_special_and_byte_names_are_reserved():
    is_reserved = reserved(small("sentencepiece").spec)
    assert all(map(is_reserved, ["<s>", "<unk>", "<0x41>", "<0xab>", "a" * 5000]))
    assert not any(map(is_reserved, ["a", "<s", "<0x4>"]))


def test_subword_affixes_are_refused_by_name():
    spec = tokexp.load(byte_bpe(end_of_word_suffix="</w>")).spec
    with pytest.raises(tokexp.TokexpError, match="end_of_word_suffix"):
        require_editable(spec, "graft")


def test_bytes_spelled_by_the_normalizer_are_refused_by_name():
    library = byte_bpe()
    library.normalizer, library.pre_tokenizer = tokenizers.normalizers.ByteLevel(), None
    with pytest.raises(tokexp.TokexpError, match="ByteLevel step is in the normalizer"):
        tokexp.add_words(library, ["é"])


def test_repair_refuses_a_model_without_merges_by_name():
    with pytest.raises(tokexp.TokexpError, match="Unigram"):
        tokexp.repair(small("unigram"))
