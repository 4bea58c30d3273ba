import json

import pytest
import sentencepiece
import tokenizers
from edit_checks import KINDS, assert_grew_soundly, dead_ids, outcomes, sample, small
from support import byte_bpe, loaded

import tokexp
from tokexp.editing.repair import repair_steps, two_piece_pass
from tokexp.encoding.reachability import CROSSES, NOT_UTF8
from tokexp.formats import hf_json, sentencepiece_model


def test_two_parts_need_a_merge_and_no_row():
    new = tokexp.repair(byte_bpe(["b c", "a b", "ab c"]))
    assert (len(new), dead_ids(new)) == (259, [])
    assert new.merge_of("a", "bc") == (3, 258)


def test_many_parts_need_intermediates_which_the_two_piece_pass_lacks():
    damaged = byte_bpe(extra=["xy", "abcde", "bcd", "zbc"])
    assert dead_ids(two_piece_pass(damaged)) == [257, 258, 259]
    new = tokexp.repair(damaged)
    assert dead_ids(new) == []
    assert new.spec.tokens[260:] in [("bc", "abcd"), ("bc", "bcde")]
    assert new.changes.counts == {"repaired": 4, "added": 2}


def test_tokens_that_cannot_be_repaired_are_reported():
    with pytest.warns(tokexp.TokexpWarning, match="2 tokens cannot be repaired"):
        new = tokexp.repair(byte_bpe(extra=["aĠb", "cafés"]))
    assert outcomes(new) == {"a b": ("skipped", CROSSES), "caf\\xe9s": ("skipped", NOT_UTF8)}
    assert len(new) == 258


@pytest.mark.parametrize("kind", KINDS)
def test_a_graft_without_repair_is_repaired_and_a_second_repair_adds_nothing(kind):
    damaged = tokexp.graft(small(kind), small("unigram", "vi"), 300, repair=False)
    assert len(dead_ids(damaged)) > 50
    new = tokexp.repair(damaged)
    assert dead_ids(new) == []
    assert_grew_soundly(damaged, new, sample("vi")[:100])
    assert hf_json.to_text(tokexp.repair(new).spec) == hf_json.to_text(new.spec)


def test_llama3s_own_unreachable_tokens():
    new = tokexp.repair(loaded("example:llama3"))
    assert new.changes.counts["repaired"] == 588
    assert dead_ids(new) == []


def test_a_file_whose_new_ids_clash_with_its_special_tokens(tmp_path):
    library = byte_bpe()
    library.add_special_tokens(["<s>", "</s>", "<pad>"])
    content = json.loads(library.to_str())
    content["model"]["vocab"] |= {"ab": 259, "abcd": 260}
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(content))
    assert tokenizers.Tokenizer.from_file(str(path)).token_to_id("</s>") == 259

    with pytest.warns(tokexp.TokexpWarning):
        damaged = tokexp.load(path)
    assert tokexp.audit(damaged).id_clashes == (256, 257, 258)
    new = tokexp.repair(damaged)
    assert tokexp.audit(new).findings == ()
    repaired = tokenizers.Tokenizer.from_file(str(new.save(tmp_path / "repaired") / "tokenizer.json"))
    assert repaired.encode("<s>ab</s>abcd<pad>").ids == [256, 259, 257, 260, 258]


def test_a_post_processor_that_inserts_a_moved_tokens_old_id(tmp_path):
    library = byte_bpe()
    library.add_special_tokens(["<s>"])
    library.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 256)])
    content = json.loads(library.to_str())
    content["model"]["vocab"]["ab"] = 256
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(content))
    assert tokenizers.Tokenizer.from_file(str(path)).encode("x").ids == [256, 120]  # starts with "ab"

    with pytest.warns(tokexp.TokexpWarning):
        new = tokexp.repair(path)
    assert hf_json.to_tokenizers(new.spec).encode("ab<s>").ids == [257, 256, 257]
    assert "as 256, and now does as 257" in repr(new.changes)
    assert tokexp.audit(new).findings == ()


def test_pieces_appended_to_a_model_with_score_zero_and_without_their_characters():
    proto = sentencepiece_model.to_proto(small("sentencepiece").spec)
    for piece in ("▁κα", "▁καλημέρα", "μέρα"):
        proto.pieces.add(piece=piece, score=0)
    damaged = tokexp.load(sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString()))
    assert dead_ids(damaged) == [900, 901, 902]
    new = tokexp.repair(damaged)
    assert dead_ids(new) == []
    assert sentencepiece_model.to_processor(new.spec).encode("καλημέρα") == [901]
    assert_grew_soundly(damaged, new, ["καλημέρα καλά μέρα"])


def test_a_pipeline_that_only_tokenizers_can_run():
    library = tokenizers.Tokenizer(tokenizers.models.BPE({"▁": 0, "a": 1, "b": 2, "▁ab": 3}, []))
    library.normalizer = tokenizers.normalizers.NFC()
    library.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    assert hf_json.to_tokenizers(tokexp.repair(library).spec).encode("ab ab").ids == [3, 3]


def test_repair_steps_by_hand():
    merges = {("l", "o"): 0, ("s", "a"): 1, ("t", "a"): 2, ("talo", "s"): 3}
    # Once there is a `talo`, the old merge for `talos` runs too.
    assert list(repair_steps("talossa", merges)) == [("ta", "lo", "s", "sa"), ("talos", "sa"), ("talossa",)]
    assert list(merges.items())[4:] == [(("ta", "lo"), 4), (("talos", "sa"), 5)]
    assert [token.value for token in byte_bpe(list(map(" ".join, merges))).model.tokenize("talossa")] == [
        "talossa"
    ]
