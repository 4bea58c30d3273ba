"""What training leaves out by default, and what it says of a corpus's problems."""

import base64
import random
import re
import unicodedata
import warnings

import pytest
import tokenizers
from edit_checks import sample, small
from support import BERT, GPT2, T5, TRICKY, byte_bpe, loaded

import tokexp
from tokexp import TokexpError, TokexpWarning
from tokexp.formats.hf_json import to_tokenizers

pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")

KINDS = ["bytes", "sentencepiece", "unigram", BERT]
SECRETS = ["9876543210", "rqzwick@vbnxq.example", "sk-test-4f9aB8c7D6e5F4a3"]  # made up
TRACES = re.compile("98765|rqz|vbnx|4f9a|zbig", re.IGNORECASE)


def base_of(kind):
    return loaded(kind) if kind == BERT else small(kind)


def with_secrets():
    return (
        sample("fi")[:150]
        + [f"katso {secret} tässä" for secret in SECRETS] * 40
        + ["Zbigniewski tuli", "(Zbigniewski)"]
    )


def extended(*arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TokexpWarning)
        new = tokexp.extend(*arguments, **options)
    return new, " ".join(str(each.message) for each in caught)


def new_texts(new):
    return [row.text for row in new.changes.rows if row.action == "added"]


@pytest.mark.parametrize("kind", KINDS)
def test_private_strings_and_rare_names_are_learned_only_on_request(kind):
    base, corpus = base_of(kind), with_secrets()
    for new in (
        tokexp.extend(base, corpus, 3000),
        tokexp.extend(base, 5 * tokexp.count(base, corpus), 3000),
        tokexp.extend(base, {"fi": corpus, "en": sample("en")[:20]}, 3000),
        tokexp.replace(base, corpus, 200, keep=["a"]),
    ):
        assert len(new_texts(new)) > 50 and not any(map(TRACES.search, new_texts(new)))
    new, said = extended(base, corpus, 3000, skip=())
    flagged = " ".join(
        row.text.lower() for row in new.changes.rows if row.reason.startswith("may be private")
    )
    assert "rqzwick" in flagged and 'skip="private"' in said and not TRACES.search(said)


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
def test_a_donor_learns_them_only_on_request(model_type):
    private, free = (
        tokexp.train_donor(with_secrets(), 3000, model_type=model_type, skip=skip) for skip in ("private", ())
    )
    assert not any(map(TRACES.search, private.spec.tokens)) and any(map(TRACES.search, free.spec.tokens))
    assert len(private.encode("katso")) == len(free.encode("katso")) and not tokexp.audit(private).unreachable


def test_counts_that_may_hold_private_strings_need_the_same_choice_again():
    counts = tokexp.count(byte_bpe(), ["ab"], skip=())
    with pytest.raises(TokexpError, match=r"skip=\(\)"):
        tokexp.extend(byte_bpe(), counts, 1)
    assert new_texts(tokexp.extend(byte_bpe(), counts, 1, skip=())) == ["ab"]


def test_a_rare_character_is_learned_where_it_would_be_unknown():
    base = tokenizers.Tokenizer(tokenizers.models.Unigram([("<unk>", 0.0), ("a", -1.0)], unk_id=0))
    assert new_texts(tokexp.extend(base, ["aαaβ", "αα"], 2)) == ["α", "β"]
    new, said = extended(base, ["aαaβ", "αα"], 2, min_frequency=3)
    assert "such as 'β'" in said and "lower min_frequency" in said
    assert 0 in new.encode("β") and 0 not in tokexp.add_words(new, ["β"]).encode("aαaβ")
    assert "raise n_tokens" in extended(base, ["aαaβ", "αα"], 1)[1]


def test_a_small_corpus_is_called_small_and_the_advice_works():
    new, said = extended(byte_bpe(), ["abc"] * 2, 2)
    assert len(new) == 256 and "too small" in said and "skip=()" in said
    assert len(tokexp.extend(byte_bpe(), ["abc"] * 2, 2, skip=())) == 258
    corpora = {"large": sample("el")[:600], "tiny": sample("hi")[:3]}
    assert "smallest corpus, 'tiny'" in extended(byte_bpe(), corpora, 200, min_frequency=3)[1]
    assert len(tokexp.extend(byte_bpe(), corpora["large"] + corpora["tiny"], 200, min_frequency=3)) == 456


def test_a_small_language_does_not_make_a_large_ones_tokens_look_rare():
    corpora = {"large": ["ab"] * 500 + ["cd"] * 3 + ["ef"] * 2, "small": ["uv"] * 3 + ["xy"] * 2}
    assert sorted(new_texts(tokexp.extend(byte_bpe(), corpora, 5))) == ["ab", "cd", "uv"]


@pytest.mark.parametrize(
    ("kind", "split"), [*((kind, "keep") for kind in KINDS), *((kind, "phrases") for kind in KINDS[:3])]
)
def test_another_script_leaves_ascii_text_alone_unless_latin_is_named(kind, split):
    base, corpus = base_of(kind), sample("ko")[:800] + ["qzx vzq {qzx} -->"] * 60
    ascii_text = [text for text in [*sample("en")[:300], *TRICKY, corpus[-1]] if text.isascii()]

    def ids(tok):
        return [each.ids for each in to_tokenizers(tok.spec).encode_batch_fast(ascii_text)]

    free = tokexp.extend(base, corpus, 900, split=split, scripts=["Hangul", "Latin"])
    for new in tokexp.extend(base, corpus, 900, split=split), tokexp.graft(base, free, 600, split=split):
        assert len(new) > len(base) + 300 and ids(new) == ids(base) != ids(free)
    assert ids(tokexp.graft(base, free, 900, scripts=["Hangul", "Latin"])) != ids(base)
    new = tokexp.replace(base, corpus, 50, keep=["a"])
    assert not any(new.token_bytes(index).isascii() for index in new.changes.successors["id"])


def test_max_digits():
    corpus = ["call 01234 now"] * 9
    assert " 01234" not in new_texts(tokexp.extend(byte_bpe(), corpus, 30))
    assert " 01234" in new_texts(tokexp.extend(byte_bpe(), corpus, 30, max_digits=5))


def test_blobs_are_counted_and_can_be_left_out():
    generator, clean = random.Random(0), sample("fi")[:300]
    dirty = clean + [base64.b64encode(generator.randbytes(9_000)).decode() for _ in range(3)]
    new, said = extended(loaded(GPT2), dirty, 600, skip=())
    unused = [text for text in new_texts(new) if text.isascii() and not any(text in each for each in clean)]
    assert int(re.search(r"took (\d+) of", said)[1]) == pytest.approx(len(unused), rel=0.15)
    skipped, tidy = (tokexp.extend(loaded(GPT2), each, 600, skip="blobs") for each in (dirty, clean))
    assert new_texts(skipped) == new_texts(tidy)


def test_decomposed_text_is_reported():
    usual = sample("vi")[:300]
    decomposed = [unicodedata.normalize("NFD", text) for text in usual]
    assert "decomposed" in extended(byte_bpe(), decomposed, 100, split="marks")[1]
    assert "decomposed" not in extended(byte_bpe(), usual, 100, split="marks")[1]


def test_a_base_that_loses_text_has_no_saving_and_a_small_budget_says_what_stays_lost():
    new = tokexp.extend(loaded(T5), {"el": ["ααα ββ"] * 9, "en": ["zyx wvu"] * 9}, 4)
    table = new.changes.languages.set_index("language")
    assert table["saving"].isna().tolist() == [True, False]
    assert table["unknown_before"].tolist() == [0.5, 0] and table["unknown_share"].tolist() == [0, 0]
    with pytest.warns(TokexpWarning, match="no token for 1 of the corpus's characters"):
        assert new.spec.unk_id in tokexp.with_budget(new, 1).encode("β")
