import math
import random
from collections import Counter
from functools import cache

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats
from support import GPT2, TRICKY, byte_bpe, hub_file, loaded, train_sentencepiece

import tokexp
from tokexp import TokenBatch, TokexpError, TokexpWarning
from tokexp.encoding.batch import changed_documents
from tokexp.formats import rank_file

pytestmark = pytest.mark.filterwarnings("error")


def sentences(count, seed=0):
    rng = random.Random(seed)
    words = ["ab", "abab", "cd", "abcd", "é", "dab", "x", "bad"]
    return [f"{' '.join(rng.choices(words, k=rng.randint(2, 12)))} {seed}.{at}" for at in range(count)]


TEXTS = sentences(80)


@cache
def toy(*merges):
    return tokexp.load(byte_bpe(merges))


def row_of(result, tokenizer, corpus="text"):
    return result.table.set_index(["corpus", "tokenizer"]).loc[corpus, tokenizer]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def result():
    named = {"bytes": toy(), "ab": toy("a b", "q q"), "same": toy("z z"), "more": toy("a b", "c d")}
    return tokexp.compare(named, {"text": TEXTS, "other": sentences(50, seed=1)})


def test_every_column_against_counts_from_tokenizers(result):
    old, new = ([each.ids for each in tok.encode_batch(TEXTS)] for tok in (byte_bpe(), byte_bpe(["a b"])))
    before, after = (np.array(list(map(len, ids))) for ids in (old, new))
    shares = np.array(list(Counter(each for ids in new for each in ids).values())) / after.sum()
    expected = {
        "documents": 80,
        "tokens": after.sum(),
        "saving": 1 - after.sum() / before.sum(),
        "p_value": stats.ttest_rel(before, after).pvalue,
        "bytes_per_token": len("".join(TEXTS).encode()) / after.sum(),
        "tokens_per_word": after.sum() / len(" ".join(TEXTS).split()),
        "new_tokens": 2,
        "new_used_share": 0.5,
        "renyi_efficiency": math.log((shares**2.5).sum()) / -1.5 / math.log(258),
        "round_trip_failures": 0,
        "changed_share": np.mean(["ab" in text for text in TEXTS]),
    }
    row = row_of(result, "ab")
    assert dict(row[list(expected)]) == pytest.approx(expected, rel=1e-9, abs=0)
    assert 0 < row["saving_low"] < row["saving"] < row["saving_high"]
    assert result.documents["text"]["ab"].tolist() == after.tolist()


def test_holm_counts_every_row_but_the_baselines(result):
    tested = result.table.dropna(subset="p_value").sort_values("p_value")
    assert len(tested) == 6
    assert (tested["p_holm"] / tested["p_value"]).iloc[0] == pytest.approx(6)
    assert tested["significant"].tolist() == [True] * 4 + [False] * 2


def test_joined_results_equal_one_comparison(result):
    named = {"bytes": toy(), "ab": toy("a b", "q q"), "same": toy("z z"), "more": toy("a b", "c d")}
    first, second = tokexp.compare(named, {"text": TEXTS}), tokexp.compare(named, {"other": sentences(50, 1)})
    assert (first + second).table.equals(result.table)
    with pytest.raises(TokexpError, match="named 'text'"):
        first + first
    with pytest.raises(TokexpError, match="baselines differ"):
        first + tokexp.compare({"ab": toy("a b")}, {"other": TEXTS})


@pytest.mark.parametrize("seed", range(3))
def test_identical_tokenizers_are_never_called_different(seed):
    named = {"ours": toy("a b"), "live": byte_bpe(["a b"])}
    found = tokexp.compare(named, {"text": sentences(30 + 20 * seed, seed)}, seed=seed)
    columns = ["saving", "saving_low", "saving_high", "p_holm", "significant", "changed_share"]
    assert row_of(found, "live")[columns].tolist() == [0, 0, 0, 1, False, 0]
    assert found.conclusions == ["On text, against ours: live gives the same ids."]


def test_no_star_while_the_interval_holds_zero():
    texts = [f"ab {at}" for at in range(20)] + [f"x {at}" for at in range(200)] + ["ab " * 15]
    row = row_of(tokexp.compare({"bytes": toy(), "ab": toy("a b")}, {"text": texts}), "ab")
    assert row["p_holm"] < 0.05
    assert row["saving_low"] < 0
    assert not row["significant"]


def test_conclusions_say_what_the_numbers_support():
    named = {"ab": toy("a b"), "more": toy("a b", "c d"), "bytes": toy(), "rare": toy("a b", "q q")}
    found = tokexp.compare(named, {"text": [*TEXTS, "qq", "qq q"]})
    more, fewer = row_of(found, "more"), row_of(found, "bytes")
    assert found.conclusions == [
        "On text, against ab: "
        f"more saves {more.saving:.1%} ({more.saving_low:.1%} to {more.saving_high:.1%}); "
        "rare changes only 2 of 82 documents, too few for a verdict; "
        f"bytes needs {-fewer.saving:.1%} ({-fewer.saving_high:.1%} to {-fewer.saving_low:.1%}) more tokens. "
        "more has the fewest tokens."
    ]


@pytest.mark.parametrize(("lead", "winners"), [(4, ["qq", "ab"]), (40, ["qq"])])
def test_a_lead_that_could_be_chance_is_a_tie(lead, winners):
    """The sign test gives a lead in four documents p = 2 / 2**4."""
    texts = TEXTS + [f"qq {at}" for at in range(lead)]
    found = tokexp.compare({"bytes": toy(), "ab": toy("a b"), "qq": toy("a b", "q q")}, {"text": texts})
    assert found.winners == {"text": winners}
    assert found.conclusions[0].endswith("qq and ab tie for the fewest tokens.") == (lead == 4)


def test_live_objects_count_as_their_libraries_do_and_stay_untouched():
    from transformers import PreTrainedTokenizerFast

    texts = [text for text in TRICKY if text]
    backend = tokenizers.Tokenizer.from_file(hub_file(GPT2))
    encoding, processor = rank_file.to_tiktoken(loaded(GPT2).spec), train_sentencepiece(TEXTS)
    fast = PreTrainedTokenizerFast(tokenizer_object=byte_bpe(["a b"]))
    backend.enable_truncation(3)
    backend.enable_padding(length=3)
    named = {"ours": loaded(GPT2), "hf": backend, "tiktoken": encoding, "sp": processor, "fast": fast}
    table = tokexp.compare(named, {"text": texts}).table.set_index("tokenizer")
    assert table["tokens"].to_dict() == {
        **dict.fromkeys(["ours", "hf", "tiktoken"], sum(map(len, encoding.encode_ordinary_batch(texts)))),
        "sp": sum(map(len, processor.encode(texts))),
        "fast": sum(map(len, fast(texts)["input_ids"])),
    }
    lost = sum(processor.decode(processor.encode(text)) != text for text in texts)
    assert table["round_trip_failures"].tolist() == [0, 0, 0, lost, 0]
    assert lost > 100
    assert table["new_tokens"][["hf", "tiktoken"]].tolist() == [0, 0]
    assert backend.truncation["max_length"] == backend.padding["length"] == 3


def test_a_live_model_is_counted_though_tokexp_cannot_load_it():
    pieces = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[UNK]": 0, "ab": 1}, "[UNK]"))
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    row = row_of(tokexp.compare({"bytes": toy(), "words": pieces}, {"text": TEXTS}), "words")
    assert row["tokens"] == sum(len(text.split()) for text in TEXTS)
    assert np.isnan(row["new_used_share"])


def test_the_premium_pairs_lines_and_skips_those_that_either_side_lacks():
    doubled = [text * 2 for text in TEXTS]
    corpora = {"en": ["", *TEXTS[1:], ""], "xx": [*doubled[:5], "", *doubled[6:]], "short": TEXTS[:40]}
    with pytest.warns(TokexpWarning, match="'short' has 40 lines and 'en' has 81"):
        table = tokexp.compare({"bytes": toy()}, corpora, reference="en").table
    assert table["premium"].tolist() == pytest.approx([1, 2, np.nan], nan_ok=True)
    assert table["premium_high"][1] == pytest.approx(2)


def test_few_documents_give_a_warning_and_no_interval():
    with pytest.warns(TokexpWarning, match=r"too few documents \(29\)"):
        found = tokexp.compare({"bytes": toy(), "ab": toy("a b")}, {"text": TEXTS[:29]})
    row = row_of(found, "ab")
    assert row["saving"] > 0
    assert row[["saving_low", "saving_high", "p_holm"]].isna().all()
    assert not row["significant"]
    assert "too few documents to judge" in found.conclusions[0]
    assert "too few documents" in repr(found)


def test_copies_of_a_few_documents_give_a_warning():
    with pytest.warns(TokexpWarning, match=r"too few distinct documents \(3\)"):
        tokexp.compare({"bytes": toy(), "ab": toy("a b")}, {"text": TEXTS[:3] * 50})


def test_training_text_gives_a_warning_even_in_part_after_more_edits():
    train, held_out = tokexp.train_test_split(sentences(3000))
    new = tokexp.add_special_tokens(tokexp.extend(toy(), train, 5), ["<x>"])
    named = {"bytes": toy(), "new": new}
    assert not tokexp.compare(named, {"text": held_out}).notes
    for seen in (train, train[:100], held_out + train[:300]):
        with pytest.warns(TokexpWarning, match="'new' was trained on the corpus 'text'"):
            tokexp.compare(named, {"text": seen})


def test_a_generator_in_many_chunks_gives_the_lists_result(result, monkeypatch):
    monkeypatch.setattr("tokexp.analysis.compare._CHUNK_CHARS", 100)
    streamed = tokexp.compare({"bytes": toy(), "ab": toy("a b", "q q")}, {"text": iter(TEXTS)})
    assert row_of(streamed, "ab").drop("p_holm").equals(row_of(result, "ab").drop("p_holm"))


@given(st.lists(st.tuples(*[st.lists(st.integers(0, 1), max_size=3)] * 2)))
def test_changed_documents_equals_comparing_lists(pairs):
    batches = (TokenBatch.from_lists([pair[side] for pair in pairs]) for side in (0, 1))
    assert changed_documents(*batches).tolist() == [first != second for first, second in pairs]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tokenizers": {}}, "tokenizers must be a dict"),
        ({"tokenizers": ["gpt2"]}, "tokenizers must be a dict"),
        ({"tokenizers": {"odd": 3}}, r"tokenizers\['odd'\]"),
        ({"corpora": "example:hi"}, "corpora must be a dict"),
        ({"corpora": {"text": [""]}}, r"corpora\['text'\].*empty"),
        ({"corpora": {"text": ["\ud800"]}}, "surrogate"),
        ({"corpora": {1: TEXTS, "1": TEXTS}}, "are the same"),
        ({"reference": "en"}, "reference must name"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(TokexpError, match=message):
        tokexp.compare(**{"tokenizers": {"bytes": toy()}, "corpora": {"text": TEXTS}} | arguments)


def test_a_baseline_that_makes_no_tokens_is_refused():
    with pytest.raises(TokexpError, match="no token"):
        tokexp.compare({"sp": train_sentencepiece(TEXTS)}, {"text": [" ", "  "]})


def test_the_plots_draw_the_tables_numbers(result, ax):
    assert result.plot(ax) is ax
    rows = result.table.query("tokenizer == 'ab'")
    ends = [segment[:, 0].tolist() for segment in ax.collections[0].get_segments()]
    assert ends == rows[["saving_low", "saving_high"]].to_numpy().tolist()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["ab", "same", "more"]

    ax.clear()
    counts = result.documents["other"]
    curve = result.plot_documents("other", ax).lines[1].get_xdata()
    assert set(curve) == set(1 - counts["ab"] / counts["bytes"])
    with pytest.raises(TokexpError, match="corpus must be one of"):
        result.plot_documents("Hindi")
    with pytest.raises(TokexpError, match="needs two tokenizers"):
        tokexp.compare({"bytes": toy()}, {"text": TEXTS}).plot()


def test_with_one_corpus_the_forest_has_a_row_for_each_tokenizer(ax):
    tokexp.compare({"bytes": toy(), "ab": toy("a b"), "cd": toy("c d")}, {"text": TEXTS}).plot(ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["ab", "cd"]


def test_names_stay_text():
    found = tokexp.compare({"<script>": toy(), "<b>": toy("a b")}, {"<i>": TEXTS})
    assert "&lt;script&gt;" in found._repr_html_()
    assert "<script>" not in found._repr_html_()
    assert "<i>" not in found._repr_html_()
