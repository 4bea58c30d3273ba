import pytest
import tokenizers
from edit_checks import KINDS, assert_grew_soundly, sample, small
from support import BERT, SMOLLM, T5, byte_bpe, hub_file, loaded, train_sentencepiece
from transformers import AutoTokenizer

import tokexp
from tokexp.formats import hf_json, sentencepiece_model


@pytest.fixture(params=[*KINDS, "smollm", "example:mistral"])
def base(request):
    if request.param in KINDS:
        return small(request.param)
    return loaded(hub_file(SMOLLM) if request.param == "smollm" else request.param)


def test_every_form_of_every_drug_is_one_token(base):
    terms = [term for term in sample("drugs") if term.isalpha()] + ["ménière"]
    new = tokexp.add_words(base, terms)
    library = hf_json.to_tokenizers(new.spec)
    for form in terms + [term.capitalize() for term in terms]:
        alone, within = (library.encode(text, add_special_tokens=False).ids for text in (form, f"a {form} a"))
        assert (len(alone), len(within)) == (1, 3)
        assert library.decode(within) == f"a {form} a"
    assert new.changes.counts["one token"] == len(terms)
    assert_grew_soundly(base, new, terms[:50])


@pytest.mark.parametrize("source", ["smollm", "example:mistral"])
def test_iron_leaves_environment_alone(source):
    base = loaded(hub_file(SMOLLM) if source == "smollm" else source)
    text = "environment, the environment, Environmental"
    assert tokexp.add_words(base, ["iron"]).encode(text) == base.encode(text)


def test_four_forms_share_their_intermediates():
    new = tokexp.add_words(byte_bpe(), ["iron"])
    assert set(new.spec.tokens[256:]) in [
        {part, "ron", "iron", "Iron", "Ġiron", "ĠIron"} for part in ("ro", "on")
    ]


@pytest.mark.parametrize(
    ("split", "fewest"), [("keep", {"HbA1c": 3, "COVID-19": 3, "mg/dL": 2}), ("marks", {"मधुमेह": 1})]
)
def test_a_term_that_crosses_a_cut_takes_the_fewest_tokens(tmp_path, split, fewest):
    """Llama 3's regex cuts them as HbA|1|c, COVID|-|19 and mg|/dL, and before a vowel sign unless lifted."""
    new = tokexp.add_words(loaded("example:llama3"), list(fewest), split=split)
    library = tokenizers.Tokenizer.from_file(str(new.save(tmp_path / "new") / "tokenizer.json"))
    assert {term: len(library.encode(f" {term}", add_special_tokens=False)) for term in fewest} == fewest
    for row in new.changes.rows[: len(fewest)]:
        assert row.action == ("one token" if fewest[row.text] == 1 else "several tokens")


def test_each_term_gets_an_outcome(base):
    terms = ["the", "qzxv", "qzx vzq", "qz-xv", "x" * 513]
    with pytest.warns(tokexp.TokexpWarning, match="1 of the 5 terms"):
        new = tokexp.add_words(base, [*terms, " qzxv "])
    rows = new.changes.rows[:5]
    hyphenated = "several tokens" if base.spec.kind == "bytes" else "one token"
    assert [row.text for row in rows] == terms
    assert [row.action for row in rows] == ["one token", "one token", "several tokens", hyphenated, "skipped"]
    assert "already" in rows[0].reason and "limit" in rows[4].reason
    assert new.encode("a qzxv")[1:] == [rows[1].id]
    assert len(new.encode("a qzx vzq")) == 3


@pytest.mark.parametrize("kind", KINDS)
def test_protected_text_keeps_its_ids(kind):
    base, protect = small(kind), ["a qzxv and a zebra"]
    with pytest.warns(tokexp.TokexpWarning, match="qzxv"):
        new = tokexp.add_words(base, ["qzxv", "jjkk"], protect=protect)
    assert new.encode(protect[0]) == base.encode(protect[0])
    assert new.changes.rows[0][::4] == ("skipped", "would change protected text")
    assert len(new.encode("a jjkk")) == 2


def test_terms_go_through_the_normalizer():
    base = byte_bpe()
    base.normalizer = tokenizers.normalizers.Lowercase()
    assert set(tokexp.add_words(base, ["AB"]).spec.tokens[256:]) == {"ab", "Ġab"}


@pytest.mark.parametrize("options", [{"treat_whitespace_as_suffix": True}, {"add_dummy_prefix": False}])
def test_sentencepiece_whitespace_options(options):
    new = tokexp.add_words(train_sentencepiece(sample("en"), **options), ["qzxv"])
    assert [len(new.encode(text)) for text in ("Qzxv", "a qzxv a")] == [1, 3]


def test_a_file_of_words_and_an_empty_list(tmp_path):
    (path := tmp_path / "terms.txt").write_text("NA\r\nnull\r\n", encoding="utf-8-sig")
    assert [row.text for row in tokexp.add_words(byte_bpe(), path).changes.rows[:2]] == ["NA", "null"]
    with pytest.raises(tokexp.TokexpError, match="words"):
        tokexp.add_words(byte_bpe(), [])


@pytest.mark.parametrize("term", ["ибупрофен", "παρακεταμόλη", "布洛芬", "იბუპროფენი", "باراسيتامول", "𐌰𐌹𐌽𐍃"])
@pytest.mark.parametrize("kind", KINDS)
def test_other_scripts(kind, term):
    library = hf_json.to_tokenizers(tokexp.add_words(small(kind), [term]).spec)
    ids = library.encode(f"a {term} a", add_special_tokens=False).ids
    assert (len(ids), library.decode(ids)) == (3, f"a {term} a")


def test_a_form_that_is_a_special_tokens_name_is_left_out():
    base = byte_bpe()
    base.add_special_tokens(["sop"])
    new = tokexp.add_words(base, ["sop"])
    assert new.changes.rows[0].action == "one token" and "reserves" in new.changes.rows[0].reason
    assert (len(new.encode(" sop")), 256 in new.encode("sop")) == (1, False)


def test_a_user_defined_piece_inside_a_term_stays_a_token_of_its_own():
    new = tokexp.add_words(train_sentencepiece(sample("en"), user_defined_symbols=["-"]), ["qzx-vzq"])
    assert sentencepiece_model.to_processor(new.spec).encode_as_pieces("qzx-vzq") == ["▁qzx", "-", "vzq"]
    assert new.changes.rows[0].action == "several tokens"


@pytest.mark.parametrize("kind", KINDS)
def test_a_term_is_one_token_with_no_space_before_it(kind):
    library = hf_json.to_tokenizers(tokexp.add_words(small(kind), ["布洛芬", "qzxv"]).spec)
    for text, term in {"服用布洛芬后": "布洛芬", "(qzxv)": "qzxv", "a\nQzxv": "Qzxv"}.items():
        assert term in [library.decode([index]) for index in library.encode(text).ids]


@pytest.mark.parametrize("source", [T5, BERT])
def test_whitespace_that_the_base_drops_round_trips(source, tmp_path):
    new, text = tokexp.add_words(loaded(source), ["{", "}", "\n"]), "if a {\nb\n\n} else"
    assert new.changes.rows[2][::4] == ("one token", "the base dropped it")
    assert new.decode(new.encode(text)) == text
    auto = AutoTokenizer.from_pretrained(new.save(tmp_path))
    assert auto.decode(auto.encode(text), skip_special_tokens=True) == text
    with pytest.warns(tokexp.TokexpWarning, match="could not be added"):
        assert len(tokexp.add_words(loaded(source), ["\n"], protect=["a\nb"])) == len(loaded(source))


def test_whitespace_that_the_base_keeps_becomes_an_ordinary_token():
    new = tokexp.add_words(byte_bpe(), ["\n", "\t\t"])
    assert [row.reason for row in new.changes.rows[:2]] == ["it was one already", "now one token"]
    assert new.encode("\t\t") == [256]


def test_a_term_that_was_unknown_is_not_called_a_token_already():
    new = tokexp.add_words(loaded(BERT), ["🩺"])
    assert new.changes.rows[0][::4] == ("one token", "it was unknown, and is now one token")
    assert hf_json.to_tokenizers(new.spec).encode("🩺", add_special_tokens=False).tokens == ["🩺"]
