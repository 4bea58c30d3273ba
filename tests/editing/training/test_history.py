from dataclasses import replace

import pytest
from edit_checks import KINDS, assert_grew_soundly, extend, sample, small
from support import byte_bpe

import tokexp
from tokexp import TokexpError
from tokexp.editing.training.history import History

pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")


@pytest.mark.parametrize("kind", KINDS)
def test_a_smaller_budget_is_what_a_smaller_run_gives(kind, tmp_path):
    base, corpus, held_out = small(kind), sample("hi")[:400], sample("hi")[400:600]
    saved = extend(base, corpus, 500, split="marks").save(tmp_path / "large")
    for size in 1, 40, 499:
        cut, direct = tokexp.with_budget(saved, size), extend(base, corpus, size, split="marks")
        assert cut.spec.tokens == direct.spec.tokens
        assert [row[:4] for row in cut.changes.rows] == [row[:4] for row in direct.changes.rows]
        assert list(cut.encode_batch(held_out)) == list(direct.encode_batch(held_out))


@pytest.mark.parametrize("kind", KINDS)
def test_every_head_of_a_run_with_phrases_is_sound_and_protected(kind, tmp_path):
    base, protected = small(kind), sample("en")[:200]
    new = extend(base, sample("vi")[:600], 500, split="phrases", protect=protected)
    for size in 300, 60:
        new = tokexp.with_budget(new, size)
        assert len(new) == len(base) + size and new.recipe[-1]["budget"] == size
        assert_grew_soundly(base, new, sample("vi")[600:650])
        assert all(new.id_to_token(row.id) == row.token for row in new.changes.rows)
        assert list(new.encode_batch(protected)) == list(base.encode_batch(protected))
    assert len(tokexp.load(new.save(tmp_path / "small"))) == len(new)


def test_a_later_merge_that_took_no_row_goes_too():
    new = extend(byte_bpe(extra=["cd"]), ["ab"] * 3 + ["cd"] * 2 + ["ef"], 2)
    assert len(new.encode("cd")) == 1 and len(tokexp.with_budget(new, 1).encode("cd")) == 2


def test_uses_are_what_longer_tokens_leave():
    new = extend(byte_bpe(), ["abc"] * 3 + ["ab"] * 2, 2)
    assert History.read(new).uses() == [2, 3] and History.read(new).head(1).uses() == [5]


def test_what_has_no_such_budget():
    new = extend(byte_bpe(), ["abc"], 2)
    for size, message in (3, "added 2"), (0, "at least 1"):
        with pytest.raises(TokexpError, match=message):
            tokexp.with_budget(new, size)
    with pytest.raises(TokexpError, match="last edit"):
        tokexp.with_budget(tokexp.add_special_tokens(new, ["<x>"]), 1)


@pytest.mark.parametrize(
    "damage",
    [
        {"steps": [[1]]},
        {"steps": 4},
        {"base_size": 3},
        {"steps": [[0, 0, 256, 1], [999, 0, 257, 1]]},
        {"other": 1},
    ],
)
def test_a_history_that_does_not_fit_is_refused(damage):
    new = extend(byte_bpe(), ["abc"], 2)
    damaged = tokexp.Tokenizer(new.spec, replace(new.changes, details={**new.changes.details, **damage}))
    with pytest.raises(TokexpError, match="does not fit"):
        tokexp.with_budget(damaged, 1)
