import json

import pytest
import tokenizers
from edit_checks import KINDS, assert_grew_soundly, dead_ids, outcomes, sample, small
from support import SMOLLM, XLMR, byte_bpe, hub_file, loaded

import tokexp
from tokexp.editing.core.draft import INTERMEDIATE, OVER_BUDGET, PROTECTED, RESERVED
from tokexp.editing.donor import FRAGMENT, NOT_TEXT
from tokexp.editing.graft import IN_BASE, JOINS_DIGITS
from tokexp.encoding.reachability import CROSSES
from tokexp.formats import hf_json

pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")


def spaced_bpe(*merges):
    """A `▁`-style donor: the merges' characters and results."""
    pairs = [tuple(merge.split(" ")) for merge in merges]
    tokens = dict.fromkeys([*"".join(merges).replace(" ", ""), *map("".join, pairs)])
    model = tokenizers.models.BPE({token: index for index, token in enumerate(tokens)}, pairs)
    library = tokenizers.Tokenizer(model)
    library.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    return library


def pieces(tok, text):
    return hf_json.to_tokenizers(tok.spec).encode(text).tokens


@pytest.mark.parametrize("donor_kind", [*KINDS, "unigram"])
@pytest.mark.parametrize("base_kind", KINDS)
def test_every_donor_on_every_base(base_kind, donor_kind):
    base, donor, text = small(base_kind), small(donor_kind, "vi"), sample("vi")[:150]
    new = tokexp.graft(base, donor, 300)
    assert len(new) == len(base) + 300 == len(base) + new.changes.counts["added"]
    assert_grew_soundly(base, new, text)
    assert len(new.encode_batch(text).ids) < 0.7 * len(base.encode_batch(text).ids)
    from_donor = [row for row in new.changes.rows if not row.reason.startswith("intermediate")]
    assert len(from_donor) == len(donor)


def test_latin1_letters_are_mapped_as_utf8():
    new = tokexp.graft(byte_bpe(), spaced_bpe("t é"), 2)
    assert new.spec.tokens[256:] == ("Ã©", "tÃ©")
    assert pieces(new, "té") == ["tÃ©"]


def test_byte_and_control_pieces_are_not_imported():
    base = byte_bpe()
    base.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    new = tokexp.graft(base, small("sentencepiece"), 10_000)
    for name in ("<0x41>", "<s>", "<unk>"):
        assert new.token_to_id(name) is None
        assert [row.reason for row in new.changes.rows if row.token == name] == [NOT_TEXT]


@pytest.mark.parametrize("repair", [True, False])
def test_both_operands_of_a_donor_merge_are_mapped(repair):
    new = tokexp.graft(byte_bpe(["Ã ©"]), spaced_bpe("▁ a", "▁a é", "é é"), 3, repair=repair)
    merges = json.loads(hf_json.to_text(new.spec))["model"]["merges"]
    assert merges[1:] == [["Ġ", "a"], ["Ġa", "Ã©"], ["Ã©", "Ã©"]]
    assert outcomes(new)[" aé"] == ("added", "donor token, with the donor's merge")


def test_the_first_new_id_follows_the_bases_last():
    base = byte_bpe()
    base.add_special_tokens(["<s>", "</s>"])
    library = hf_json.to_tokenizers(tokexp.graft(base, spaced_bpe("a b"), 1).spec)
    assert library.encode("<s>ab</s>").ids == [256, 258, 257]


@pytest.mark.parametrize("form", [" ".join, list])
def test_merges_as_strings_or_pairs(form, tmp_path):
    for name, merges in {"base": ["a b"], "donor": ["c d", "a b", "ab cd"]}.items():
        content = json.loads(byte_bpe(merges).to_str())
        content["model"]["merges"] = list(map(form, content["model"]["merges"]))
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    assert pieces(tokexp.graft(tmp_path / "base.json", tmp_path / "donor.json", 2), "abcd") == ["abcd"]


def test_tokens_that_cross_a_boundary_cost_no_row():
    new = tokexp.graft(byte_bpe(), spaced_bpe("a .", "b 1", "a b"), 1)
    assert new.spec.tokens[256:] == ("ab",)
    assert outcomes(new)["a."] == outcomes(new)["b1"] == ("skipped", CROSSES)


def test_base_merges_that_get_in_first_are_repaired_under_ignore_merges():
    base, donor = byte_bpe(["b c"], ignore_merges=True), spaced_bpe("a b", "c d", "ab cd")
    damaged, whole = (tokexp.graft(base, donor, 4, repair=repair) for repair in (False, True))
    assert pieces(damaged, "abcd") == ["abcd"]  # looks fine, but only as a whole pre-token
    assert pieces(damaged, "abcdx") == ["a", "bc", "d", "x"]
    assert pieces(whole, "abcdx") == ["abcd", "x"]


def test_a_token_that_does_not_fit_makes_way_for_one_that_does():
    donor = tokenizers.Tokenizer(tokenizers.models.Unigram([("?", 0.0), ("abcd", -1.0), ("xy", -2.0)], 0))
    new = tokexp.graft(byte_bpe(), donor, 1)
    assert outcomes(new)["abcd"] == ("skipped", OVER_BUDGET)
    assert new.spec.tokens[256:] == ("xy",)


def test_a_shortfall_is_announced():
    with pytest.warns(tokexp.TokexpWarning, match="Only 1 of the 5"):
        tokexp.graft(byte_bpe(), spaced_bpe("a b"), 5)


def test_a_special_tokens_name_is_never_built():
    base = byte_bpe()
    base.add_special_tokens(["ab"])
    new = tokexp.graft(base, spaced_bpe("a b", "ab c"), 9)
    assert new.spec.tokens[257:] == ("bc", "abc")
    assert outcomes(new)["ab"] == ("skipped", RESERVED)


def test_a_byte_that_smollm2_lacks_gets_a_row():
    base = loaded(hub_file(SMOLLM))
    new = tokexp.graft(base, spaced_bpe("\x04 \x04"), 2)
    assert new.decode(new.encode("\x04\x04\x04")) == "\x04\x04\x04" != base.decode(base.encode("\x04" * 3))
    assert dead_ids(new, len(base)) == []


@pytest.mark.parametrize("repair", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_protected_text_keeps_its_ids(kind, repair):
    base, donor, protect = small(kind), small("unigram", "tr"), sample("en")[:400]
    before = list(base.encode_batch(protect))
    assert list(tokexp.graft(base, donor, 200).encode_batch(protect)) != before
    new = tokexp.graft(base, donor, 200, repair=repair, protect=iter(protect))
    assert list(new.encode_batch(protect)) == before
    assert len(new) == len(base) + 200
    assert ("skipped", PROTECTED) in outcomes(new).values()


def test_on_a_base_without_merges_the_result_is_the_donor():
    donor, text = small("bytes", "el"), sample("el")[:200]
    new = tokexp.graft(byte_bpe(), donor, 10_000, scripts=["Greek", "Latin"])
    assert pieces(new, "\n".join(text)) == pieces(donor, "\n".join(text))
    assert {row.reason for row in new.changes.rows if row.action == "added"} == {
        "donor token, with the donor's merge"
    }


def test_a_byte_level_unigram_donor_is_not_spelled_twice():
    rows = [(token, -1.0) for token in ("?", "ĠÃ©", "Ã©")]
    donor = tokenizers.Tokenizer(tokenizers.models.Unigram(rows, 0))
    donor.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    assert pieces(tokexp.graft(byte_bpe(), donor, 2), "é é") == ["Ã©", "ĠÃ©"]


def test_a_character_level_base_takes_no_fragments_and_keeps_its_digits_apart():
    base = loaded("example:mistral")
    new = tokexp.graft(base, byte_bpe(["1 9", "à ¤", "q z", "t h"]), 1)
    assert new.spec.tokens[len(base) :] == ("qz",)
    assert outcomes(new)["19"] == ("skipped", JOINS_DIGITS)
    assert outcomes(new)["\\xe0\\xa4"] == ("skipped", FRAGMENT)
    assert [row[3:] for row in new.changes.rows if row.token == "th"] == [(base.token_to_id("th"), IN_BASE)]


def test_marks_beats_keep_which_says_so():
    base, donor, text = small("bytes"), tokexp.train_donor("example:hi", 1000), sample("hi")[:200]
    with pytest.warns(tokexp.TokexpWarning, match='split="marks"'):
        kept = tokexp.graft(base, donor, 500)
    new = tokexp.graft(base, donor, 500, split="marks", protect=sample("en")[:200])
    assert len(new.encode_batch(text).ids) < 0.8 * len(kept.encode_batch(text).ids)
    assert list(new.encode_batch(sample("en")[:200])) == list(base.encode_batch(sample("en")[:200]))
    assert_grew_soundly(base, new, text)
    assert "further training" in repr(new.changes)
    assert new.recipe[-1]["trained_on"] == [donor.recipe[-1]["trained_on"]]


def test_phrases_join_the_words_of_the_scripts_that_the_donor_has_phrases_in():
    donor = spaced_bpe("▁ α", "▁ β", "▁α ▁β", "▁ a", "▁ b")
    new = tokexp.graft(byte_bpe(), donor, 99, split="phrases", scripts=["Greek", "Latin"])
    assert [new.decode([index]) for index in new.encode(" α β a b")] == [" α β", " a", " b"]
    library = hf_json.to_tokenizers(new.spec)
    assert len(library.pre_tokenizer.pre_tokenize_str(" α β a b")) == 3
    kept = tokexp.graft(byte_bpe(), spaced_bpe("▁ a", "▁a ▁a"), 1)
    assert outcomes(kept)[" a a"] == ("skipped", CROSSES)


def test_phrases_without_a_phrase_say_that_they_are_marks():
    with pytest.warns(tokexp.TokexpWarning, match='acted as "marks"'):
        new = tokexp.graft(byte_bpe(), spaced_bpe("a b"), 1, split="phrases")
    assert new.spec.pipeline == tokexp.graft(byte_bpe(), spaced_bpe("a b"), 1, split="marks").spec.pipeline


def test_cuts_that_marks_would_not_remove_give_no_advice_to_use_it():
    assert tokexp.graft(byte_bpe(), spaced_bpe("a .", "b .", "a b"), 1).changes.notes == ()


def test_xlm_r_onto_llama3_reloads_with_every_id_in_place(tmp_path):
    base = loaded("example:llama3")
    hub_file(XLMR, "config.json")  # beside it, the .model file has the model's 250,002 ids
    new = tokexp.graft(base, hub_file(XLMR, "sentencepiece.bpe.model"), 3000)
    library = tokenizers.Tokenizer.from_file(str(new.save(tmp_path) / "tokenizer.json"))
    assert [library.id_to_token(index) for index in range(len(base))] == list(base.spec.tokens)
    assert (library.token_to_id("<|begin_of_text|>"), library.get_vocab_size()) == (128_000, 131_256)
    library.model.ignore_merges = False
    for index in range(len(base), len(new)):
        assert [token.id for token in library.model.tokenize(library.id_to_token(index))] == [index]
    assert sum(row.reason != INTERMEDIATE for row in new.changes.rows) == 250_002


def test_mistrals_model_and_json_agree():
    base = loaded("example:mistral")
    assert_grew_soundly(base, tokexp.graft(base, small("unigram", "ja", 2000), 800), sample("ja")[:300])


@pytest.mark.parametrize("arguments", [{"n_tokens": 0}, {"n_tokens": 2.5}, {"n_tokens": 1, "split": "words"}])
def test_bad_arguments(arguments):
    with pytest.raises(tokexp.TokexpError, match=list(arguments)[-1]):
        tokexp.graft(byte_bpe(), byte_bpe(), **arguments)
