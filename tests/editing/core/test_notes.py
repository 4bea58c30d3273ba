"""What one edit leaves for the next."""

import json
import warnings

import pytest
import tokenizers
from edit_checks import KINDS, extend, sample, small
from support import byte_bpe

import tokexp
from tokexp import TokexpWarning

pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")

EDITS = {
    "extend": lambda tok, **options: extend(tok, ["xyz"] * 9, 1, **options),
    "graft": lambda tok, **options: tokexp.graft(tok, byte_bpe(["x y"]), 1, **options),
    "add_words": lambda tok, **options: tokexp.add_words(tok, ["xy"], **options),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_after_a_protected_one_says_that_protection_has_ended(edit):
    protected = extend(byte_bpe(), ["ab"] * 9, 1, protect=["cd"])
    protected = tokexp.add_special_tokens(protected, ["<x>"])
    with pytest.warns(TokexpWarning, match="protection of 1 document ended"):
        edit(protected)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        edit(protected, protect=["cd"])


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_tokens_past_whispers_timestamps_are_warned_of(edit):
    with pytest.warns(TokexpWarning, match=r"timestamp.*tokexp\.replace"):
        edit(tokexp.add_special_tokens(byte_bpe(), ["<|notimestamps|>"]))


def test_a_smaller_budget_keeps_only_the_notes_that_still_hold():
    new = extend(byte_bpe(), ["abcd"] * 9, 50, protect=["xy"], multiple_of=64)
    assert "Only 3 of" in repr(new.changes) and "multiple of 64" in repr(new.changes)
    assert tokexp.with_budget(tokexp.with_budget(new, 2), 1).changes.notes == (
        "These are the best 1 of a run of 2 tokens.",
        "The ids of 1 protected document stay as they were.",
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_new", [True, False])
def test_a_budget_survives_a_changed_pad_token(kind, is_new, tmp_path):
    base, corpus = small(kind), sample("el")[:300]
    large = extend(base, corpus, 60)
    path, pad = large.save(tmp_path / "large") / "tokenizer_config.json", "<|pad|>"
    pad = pad if is_new else large.id_to_token(len(large) - 1)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"pad_token": pad}))
    cut = tokexp.with_budget(path.parent, 20)
    assert cut.spec.tokens == (*large.spec.tokens[: len(base) + 20], pad)
    saved = tokenizers.Tokenizer.from_file(str(cut.save(tmp_path / "cut") / "tokenizer.json"))
    assert saved.token_to_id(pad) == cut.to_hf().pad_token_id == len(base) + 20
    assert tokexp.budget_curve(path.parent, corpus[:50], [20]).table["n_tokens"].tolist() == [0, 20]


def test_a_graft_knows_all_the_text_that_its_donor_saw():
    greek, hindi = sample("el")[:100], sample("hi")[:100]
    donor = extend(extend(byte_bpe(), greek, 30), hindi, 30)
    grafted = tokexp.graft(byte_bpe(), tokexp.graft(byte_bpe(), donor, 60), 60)
    result = tokexp.compare({"base": byte_bpe(), "new": grafted}, {"el": greek, "hi": hindi})
    assert [("was trained on" in note) for note in result.notes] == [True, True]


@pytest.mark.parametrize("language", ["hi", "vi"])
@pytest.mark.parametrize("split", ["marks", "phrases"])
def test_no_token_that_a_text_produces_is_called_dead(language, split):
    base, corpus = small("bytes"), sample(language)[:1500]
    new = extend(base, corpus, 2500, split=split, mixed_fragments=True)
    assert [each.text for each in tokexp.audit(new).findings if (each.id or 0) >= len(base)] == []


def test_a_token_that_crosses_a_widened_regex_is_still_found():
    new = extend(small("bytes"), sample("hi")[:50], 5, split="phrases")
    content = json.loads(new.to_hf().backend_tokenizer.to_str())
    content["model"]["vocab"][tokexp.bytemap.to_unicode("ों, के")] = len(new)
    assert len(new) in tokexp.audit(tokenizers.Tokenizer.from_str(json.dumps(content))).crossing
