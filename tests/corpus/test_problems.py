"""Each problem is reported, its rows are counted, and its advice works when followed."""

import base64
import random
import re
import unicodedata
import warnings

import pytest
import tokenizers
from edit_checks import sample, small
from hypothesis import given
from hypothesis import strategies as st
from support import GPT2, T5, byte_bpe, hub_file, loaded

import tokexp
from tokexp import TokexpError, TokexpWarning
from tokexp.corpus import strings

SECRETS = ["9876543210", "priya.ramanathan@example.org", "sk-test-4f9aB8c7D6e5F4a3"]  # made up
FOOTER = "All rights reserved by the publishers of this fine daily paper"


def extended(*arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TokexpWarning)
        new = tokexp.extend(*arguments, **options)
    return new, " ".join(str(each.message) for each in caught)


def new_texts(new):
    return [row.text for row in new.changes.rows if row.action == "added"]


def problems(tok, corpus):
    return {each.problem: each for each in tokexp.diagnose(tok, corpus).problems}


def rows_named(said):
    return int(re.search(r"took ([\d,]+) of", said)[1].replace(",", ""))


@pytest.mark.parametrize("language", ["el", "hi", "ko", "th", "vi", "zh_CN"])
def test_clean_text_has_no_problem_that_costs_rows(language):
    assert set(problems(loaded(GPT2), f"example:{language}")) <= {"private"}


@pytest.mark.parametrize("language", ["vi", "ko"])
def test_decomposed_text(language):
    usual = sample(language)[:600]
    decomposed = [unicodedata.normalize("NFD", text) for text in usual]
    assert 'normalize("NFC"' in repr(tokexp.diagnose(loaded(GPT2), decomposed))
    new, said = extended(loaded(GPT2), decomposed, 300, split="marks")
    unused = 300 - len({each for each in new.encode_batch(usual).ids.tolist() if each >= 50257})
    assert "decomposed" in said and 0.6 * unused <= rows_named(said) <= 300
    assert "decomposed" not in extended(loaded(GPT2), usual, 300, split="marks")[1]


def test_a_normalizer_that_composes_makes_it_no_problem():
    base = byte_bpe()
    base.normalizer = tokenizers.normalizers.NFC()
    assert problems(base, ["vie\u0323\u0302c la\u0300m"]) == {}
    assert "NFKC" in problems(base, ["ﻣﺮﺣﺒﺎ ﺑﻜﻢ"])["normal form"].way_out


def test_blobs():
    generator, clean = random.Random(0), sample("hi")[:600]
    dirty = clean + [base64.b64encode(generator.randbytes(15_000)).decode() for _ in range(3)]
    assert "blobs" in problems(loaded(GPT2), dirty)
    new, said = extended(loaded(GPT2), dirty, 1000, split="marks")
    unused = [text for text in new_texts(new) if text.isascii() and not any(text in each for each in clean)]
    assert len(unused) > 100 and rows_named(said) == pytest.approx(len(unused), rel=0.1)
    skipped, said = extended(loaded(GPT2), dirty, 1000, split="marks", skip="blobs")
    assert "encoded data" not in said
    assert new_texts(skipped) == new_texts(extended(loaded(GPT2), clean, 1000, split="marks")[0])


@pytest.mark.parametrize("joined", [False, True])
def test_boilerplate_on_its_own_line_or_inside_others(joined):
    clean = sample("en")[:1000]
    dirty = [f"{text} {FOOTER}" for text in clean] if joined else clean + [FOOTER] * 3000
    new, said = extended(loaded(GPT2), dirty, 100, split="phrases")
    assert (
        rows_named(said) >= 8
    )  # eleven words take ten merges, and a pair such as ' of this' is common anyway
    assert any(FOOTER[4:] in text for text in new_texts(new))
    for passage in sorted(problems(loaded(GPT2), dirty)["boilerplate"].strings, key=len):
        dirty = [text.replace(passage.strip(), "") for text in dirty]
    assert "word for word" not in extended(loaded(GPT2), dirty, 100, split="phrases")[1]


@given(
    st.lists(
        st.lists(st.sampled_from([*SECRETS, "", "λόγος 😀", "x1y", "\r", "\u2028"]), max_size=6), max_size=4
    )
)
def test_private_strings_are_found_where_they_stand_in_texts_of_many_lines(documents):
    texts = ["\n".join(f"é {part} é" if part else "" for part in parts) for parts in documents]
    anywhere = re.compile("|".join(map(re.escape, SECRETS)))
    expected = {index: [each.span() for each in anywhere.finditer(text)] for index, text in enumerate(texts)}
    found = {index: [(each.start, each.end) for each in matches] for index, matches in strings.search(texts)}
    assert found == {index: spans for index, spans in expected.items() if spans}


@pytest.mark.parametrize(("repeats", "is_found"), [(19, False), (20, True)])
def test_a_passage_is_boilerplate_from_twenty_repeats_on(repeats, is_found):
    """Other lines begin as the passage does and then go their own ways, which must not count for it."""
    alike = [f"Internationalization departments {letter} are {letter} here" for letter in "abcdefghij"]
    footer = "Internationalization departments reserve all of these rights"
    assert ("boilerplate" in problems(loaded(GPT2), alike + [footer] * repeats)) == is_found


def test_private_data_is_flagged_and_can_be_kept_out(tmp_path):
    corpus = sample("el")[:400] + [f"δείτε {secret} εδώ" for secret in SECRETS] * 20 + ["ο Zbigniewski ήρθε"]
    assert "(3 distinct)" in problems(loaded(GPT2), corpus[400:])["private"].fact
    new, said = extended(loaded(GPT2), corpus, 5000)
    flagged = {row.text.strip() for row in new.changes.rows if row.reason.startswith("may be private")}
    assert {"9876543210", "ramanathan", "Zbigniewski"} <= flagged and 'skip="private"' in said
    assert not any(secret in said for secret in SECRETS)

    kept_out, said = extended(loaded(GPT2), corpus, 5000, skip="private")
    assert "may be private" not in said
    saved = "".join(path.read_text(encoding="utf-8") for path in kept_out.save(tmp_path).iterdir())
    assert not any(part in saved for part in ("98765", "ramanathan", "Zbigniewski"))


def test_max_digits():
    corpus = ["call 01234567 now"] * 9
    assert " 01234567" in new_texts(extended(loaded(GPT2), corpus, 9)[0])
    texts = new_texts(extended(byte_bpe(), corpus, 30, max_digits=3)[0])
    assert max(sum(map(str.isdigit, text)) for text in texts) in (2, 3)


def test_skip_is_checked():
    with pytest.raises(TokexpError, match="skip must be"):
        tokexp.extend(byte_bpe(), ["ab"], 1, skip="secrets")
    with pytest.raises(TokexpError, match="needs the text itself"):
        tokexp.extend(byte_bpe(), tokexp.count(byte_bpe(), ["ab"]), 1, skip="blobs")


def test_the_unknown_share_is_that_of_tokenizers_and_never_a_saving():
    corpus, reference = sample("hi")[:100], tokenizers.Tokenizer.from_file(hub_file(T5))
    ids = [each for text in corpus for each in reference.encode(text, add_special_tokens=False).ids]
    share = ids.count(reference.token_to_id("<unk>")) / len(ids)
    found = tokexp.diagnose(loaded(T5), corpus)
    assert found.unknown_share == share > 0.2 and f"{share:.1%} unknown" in repr(found)
    assert found.bytes_per_token < 2

    for names in (GPT2, T5), (T5, GPT2):
        result = tokexp.compare({name: loaded(name) for name in names}, {"hi": corpus})
        assert result.table.set_index("tokenizer")["unknown_share"].to_dict() == {GPT2: 0, T5: share}
        assert not result.table["significant"].any() and "cannot be ranked" in result.conclusions[0]
        assert f"{share:.1%}" in repr(result)


def test_dropped_characters_count_as_unknown():
    lossy = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1}, []))
    assert tokexp.diagnose(lossy, ["abxab"]).unknown_share == 1 / 5


def test_characters_that_stay_unknown_are_named():
    base = tokenizers.Tokenizer(tokenizers.models.BPE({"<unk>": 0, "a": 1}, [], unk_token="<unk>"))
    corpus = ["aαaβaγ", "αα", "β"]
    new, said = extended(base, corpus, 1)
    assert "2 of the corpus's characters" in said and "'β'" in said and "raise n_tokens" in said
    assert tokexp.budget_curve(new, ["aαβ"]).table["unknown_share"].tolist() == [2 / 3, 1 / 3]
    assert 0 not in tokexp.add_words(new, ["β", "γ"]).encode(corpus[0])
    assert "no token" not in extended(base, corpus, 9)[1]
    assert "no token" not in extended(small("bytes"), corpus, 1)[1]


@pytest.mark.parametrize("option", [{"min_frequency": 3}, {"skip": "private"}])
def test_a_larger_budget_is_not_advised_for_characters_that_are_too_rare(option):
    base = tokenizers.Tokenizer(tokenizers.models.Unigram([("<unk>", 0.0), ("a", -1.0)], unk_id=0))
    corpus = ["aαaβ", "αα"]
    new, said = extended(base, corpus, 50, **option)
    assert "'β'" in said and "under 3 times" in said and "raise n_tokens" not in said
    assert 0 in new.encode("β")
    assert 0 not in tokexp.add_words(new, ["β"]).encode(corpus[0])
    assert 0 not in extended(base, corpus, 50)[0].encode(corpus[0])


@pytest.mark.parametrize("language", ["zh_CN", "th"])
def test_boilerplate_in_a_script_without_spaces(language):
    footer = re.sub(r"[\W\x00-\x7f]", "", "".join(sample(language)))[-40:]
    found = problems(loaded(GPT2), [text + footer for text in sample(language)[:300]])["boilerplate"]
    assert sum(seen for passage, seen in found.strings.items() if passage.endswith(footer)) == 300


def test_keeping_private_data_out_also_covers_blobs_and_the_recipe(tmp_path):
    key = base64.b64encode(random.Random(0).randbytes(90)).decode()
    corpus = [f"patient Zorblatski has {key}"] * 20
    new, _ = extended(byte_bpe(), corpus, 50, skip="private", exclude=[" Zorblatski", "Zorblatski"])
    assert all(text in "patient Zorblatski has" for text in new_texts(new))
    assert not any("Zorblatski" in path.read_text("utf-8") for path in new.save(tmp_path).iterdir())


def test_a_floor_on_weighted_counts_is_explained_and_the_advice_works():
    corpora = {"large": sample("el")[:600], "tiny": sample("hi")[:3]}
    new, said = extended(byte_bpe(), corpora, 200, skip="private")
    assert len(new) < 456 and "smallest corpus, 'tiny'" in said and "one list" in said
    assert len(extended(byte_bpe(), corpora["large"] + corpora["tiny"], 200, skip="private")[0]) == 456


def test_a_budget_that_drops_characters_says_so():
    new, _ = extended(loaded(T5), ["ααα ββ γ"] * 9, 6)
    with pytest.warns(TokexpWarning, match="no token for 2 of the corpus's characters"):
        small_budget = tokexp.with_budget(new, 1)
    assert small_budget.to_hf().unk_token_id in small_budget.encode("γ")


def test_no_saving_is_measured_against_a_base_that_loses_the_language():
    new, _ = extended(loaded(T5), {"el": ["ααα ββ"] * 9, "en": ["zyx wvu"] * 9}, 4)
    table = new.changes.languages.set_index("language")
    assert table["saving"].isna().tolist() == [True, False]
    assert table["unknown_before"].tolist() == [0.5, 0] and table["unknown_share"].tolist() == [0, 0]
    assert "0.0% unknown tokens instead of 50.0%" in repr(new.changes)
