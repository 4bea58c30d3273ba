import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import pytest
import sentencepiece
import tokenizers
from edit_checks import KINDS, assert_grew_soundly, assert_libraries_agree, dead_ids, extend, sample, small
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SMOLLM, TRICKY, byte_bpe, lines, loaded, texts, train_sentencepiece
from transformers import AutoTokenizer

import tokexp
from tokexp import TokexpError, TokexpWarning
from tokexp.editing.bpe import trainer_kernel

pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")

count = partial(tokexp.count, skip=())
TINY = tokexp.load(byte_bpe())
SPLITS = ["keep", "marks", "phrases"]


def added(tok):
    return [row.text for row in tok.changes.rows if row.action == "added"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_training_continues_from_the_tokens_of_the_base():
    # ab|c occurs three times and c|d twice. Once "abc" exists, the second is abc|d once and c|d once.
    new = extend(byte_bpe(["a b"]), ["abc", "abc", "abcd", "cd"], 3)
    assert added(new) == ["abc", "cd", "abcd"]
    assert new.encode("abcd") == [259]


def test_each_merge_is_a_most_frequent_pair_as_tokenizers_sees_it():
    base, corpus = small("bytes"), sample("tr")[:300]
    new = extend(base, corpus, 12, mixed_fragments=True)
    for size, (left, right) in enumerate(new.merges[["left", "right"]].to_numpy()[-12:]):
        library = (tokexp.with_budget(new, size) if size else base).to_hf().backend_tokenizer
        pairs = Counter(
            pair
            for text in corpus
            for word, _ in library.pre_tokenizer.pre_tokenize_str(text)
            for pair in pairwise(token.value for token in library.model.tokenize(word))
        )
        assert pairs[left, right] == max(pairs.values())


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_rules_of_an_edit(kind, split):
    base, corpus = small(kind), sample("hi")[::4]
    before = base.encode(corpus[0])
    new = extend(base, corpus, 400, split=split)
    assert len(new) == len(base) + 400 == len(base) + len(added(new))
    assert_grew_soundly(base, new, sample("hi")[1::16])
    assert base.encode(corpus[0]) == before
    assert any(" " in text.strip() for text in added(new)) == (split == "phrases")


@settings(max_examples=40)
@given(st.lists(texts.filter(str.strip), min_size=1, max_size=6), *map(st.sampled_from, (KINDS, SPLITS)))
def test_any_text_can_be_learned(corpus, kind, split):
    base = small(kind)
    new = extend(base, corpus, 50, split=split)
    assert dead_ids(new, len(base)) == []
    assert_libraries_agree(new, corpus)
    assert new.decode_batch(new.encode_batch(corpus)) == base.decode_batch(base.encode_batch(corpus))
    if split == "keep":
        assert (new.encode_batch(corpus).lengths <= base.encode_batch(corpus).lengths).all()


@settings(max_examples=40)
@given(st.permutations(["a b", "b c", "c a", "a a", "ab c", "abc a", "b ca", "aa b"]), st.data())
def test_new_tokens_are_reachable_on_a_base_with_dead_ones(merges, data):
    listed = merges[: data.draw(st.integers(0, 8))]
    base = tokexp.load(byte_bpe(listed, [merge.replace(" ", "") for merge in merges], ignore_merges=True))
    corpus = data.draw(st.lists(st.text("abc", min_size=1, max_size=9), min_size=1, max_size=6))
    new = extend(base, corpus, 6)
    assert set(dead_ids(new)) <= set(dead_ids(base))
    assert_libraries_agree(new, corpus)


def test_an_old_token_that_training_reaches_takes_no_row():
    new = extend(byte_bpe(extra=["ab"]), ["abc", "abd"], 1)
    assert [(row.action, row.text) for row in new.changes.rows] == [("repaired", "ab"), ("added", "abc")]


def test_a_token_that_a_woken_merge_would_cut_gives_way():
    # Building "ab" wakes the old merge ab+c, which then goes before c+d, so ab+cd would never be reached.
    base = tokexp.load(byte_bpe(["ab c"], ["ab"]))
    new = extend(base, ["ab"] * 9 + ["cd"] * 5 + ["abcd"] * 3 + ["xy"], 2)
    assert added(new) == ["cd", "xy"]


@pytest.mark.parametrize("split", ["keep", "phrases"])
def test_the_files_of_a_sentencepiece_base_agree_on_every_line(split, tmp_path):
    new = extend(loaded("example:mistral"), sample("hi")[::2] + sample("ja")[::2], 3000, split=split)
    folder = new.save(tmp_path / "new")
    held_out = [*sample("hi")[1::4], *sample("ja")[1::4], *(text for text in TRICKY if "<" not in text)]
    expected = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(held_out)
    assert AutoTokenizer.from_pretrained(folder)(held_out, add_special_tokens=False)["input_ids"] == expected
    assert list(new.encode_batch(held_out)) == expected
    scores = new.spec.sentencepiece.scores
    assert len(set(scores[32_000:])) == 3000 and scores[32_000:].max() < scores[:32_000].min()


def test_a_character_that_the_base_has_only_as_bytes_comes_before_its_merges():
    base = small("sentencepiece")
    new = extend(base, ["ᚠᚢ"] * 3 + ["ᚢ"], 2)
    assert added(new) == ["ᚢ", "ᚠ"]
    assert len(base.encode("ᚠ")) == 4 and len(new.encode("ᚠ")) == 2


def test_a_base_without_byte_fallback_learns_its_unknown_characters():
    base = tokexp.load(train_sentencepiece(["a b ab ba"] * 5))
    new = extend(base, ["жук ax"] * 3, 20)
    assert base.decode(base.encode("жук ax")) != "жук ax" == new.decode(new.encode("жук ax"))
    assert len(new.encode("жук ax")) == 2


def test_a_character_level_base_may_write_a_space_as_a_space():
    base = tokenizers.Tokenizer(tokenizers.models.BPE({" ": 0, "a": 1, "b": 2}, []))
    assert added(extend(base, ["b a a"], 1)) == [" a"]


def test_digits_stay_apart_where_the_base_keeps_them_apart():
    new = extend(loaded("example:mistral"), ["2024 2024 qzx"], 10)
    assert added(new) and not any(char.isdigit() for text in added(new) for char in text)


def test_special_token_text_is_never_learned():
    base = tokexp.add_special_tokens(TINY, ["abc"])
    new = extend(base, ["abc"] * 5, 5)
    assert "abc" not in added(new) and 256 not in new.encode("abc")


def test_settings_carry_over(tmp_path):
    base, chat = loaded(f"{SMOLLM}-Instruct"), [{"role": "user", "content": "Hello there"}]
    new = extend(base, sample("hi")[:300], 50, split="marks")
    old, reloaded = base.to_hf(), AutoTokenizer.from_pretrained(new.save(tmp_path / "new"))
    assert reloaded.apply_chat_template(chat)["input_ids"] == old.apply_chat_template(chat)["input_ids"]
    assert reloaded.special_tokens_map == old.special_tokens_map
    assert reloaded.all_special_ids == old.all_special_ids
    assert reloaded.tokenize("1234") == ["1", "2", "3", "4"]


def test_the_same_inputs_give_the_same_files(tmp_path):
    base, corpus = small("bytes"), sample("vi")[:500]
    options = {"split": "phrases", "protect": sample("en")[:200]}
    with ThreadPoolExecutor(3) as executor:
        counts = count(base, corpus, split="phrases", executor=executor)
    first, second = (extend(base, each, 200, **options) for each in (corpus, counts))
    assert contents(first.save(tmp_path / "first")) == contents(second.save(tmp_path / "second"))


def test_the_order_of_the_documents_does_not_matter():
    corpus = sample("el")[:300]
    assert added(extend(TINY, corpus, 500)) == added(extend(TINY, corpus[::-1], 500))


@pytest.mark.parametrize("kind", KINDS)
def test_edits_chain(kind, tmp_path):
    base = small(kind)
    pruned = tokexp.prune(base, sample("en"), 150)
    hindi = extend(pruned, sample("hi")[:400], 150, split="phrases")
    assert len(hindi) == len(base)
    marked = tokexp.add_special_tokens(tokexp.load(hindi.save(tmp_path / "hindi")), ["<|tool|>"])
    greek = extend(marked, sample("el")[:400], 300, split="phrases", protect=sample("hi")[:50])
    assert_grew_soundly(marked, greek, sample("el")[:50])
    assert list(greek.encode_batch(sample("hi")[:50])) == list(hindi.encode_batch(sample("hi")[:50]))
    assert [step["edit"] for step in greek.recipe] == ["prune", "extend", "add_special_tokens", "extend"]
    assert tokexp.load(greek.save(tmp_path / "greek")).encode("<|tool|>", allow_special=True) == [len(hindi)]


class TestOptions:
    def test_min_frequency(self):
        with pytest.warns(TokexpWarning, match="Only 1 of the 5 tokens"):
            new = extend(TINY, ["ab"] * 3 + ["cd"] * 2, 5, min_frequency=3)
        assert added(new) == ["ab"] and "Only 1 of the 5" in new.changes.notes[0]

    def test_max_length_counts_characters(self):
        assert added(extend(TINY, ["ééé", "éé"], 9, max_length=2)) == ["é", "éé"]

    def test_scripts(self):
        new = extend(TINY, ["ababαβab"] * 5, 9, scripts="greek")
        assert added(new) == ["α", "β", "αβ"]

    def test_scripts_that_the_corpus_lacks(self):
        with pytest.warns(TokexpWarning, match="Only 0 of"):
            assert len(extend(TINY, ["ab"], 9, scripts="Thai", split="phrases")) == len(TINY)

    @pytest.mark.parametrize("exclude", [" a", [" a"], {"Ġa"}])
    def test_an_excluded_token_gives_its_row_to_another(self, exclude):
        assert added(extend(TINY, ["x a a a", "cd"], 1, exclude=exclude)) == ["cd"]

    def test_multiple_of_rounds_the_size_up(self):
        new = extend(TINY, sample("en")[:200], 130, multiple_of=128)
        assert len(new) == 512 and "multiple of 128" in new.changes.notes[-1]

    def test_multiple_of_rounds_down_when_the_corpus_runs_out(self):
        assert len(extend(TINY, ["abcdefg"], 8, multiple_of=4)) == 260
        assert "Too few" in extend(TINY, ["abc"], 8, multiple_of=4).changes.notes[-1]

    def test_fragments_stay_within_one_character_unless_allowed(self):
        corpus = ["a é è ê"]  # the space and the shared first byte are the most frequent pair
        assert added(extend(TINY, corpus, 1)) == ["è"]
        assert added(extend(TINY, corpus, 1, mixed_fragments=True)) == [" \\xc3"]

    @pytest.mark.parametrize(
        "options",
        [
            *({"n_tokens": value} for value in (0, -1, 1.5, "8", True, None)),
            {"split": "words"},
            {"min_frequency": -1},
            {"max_length": 0},
            {"scripts": "Hindi"},
            {"exclude": [7]},
            {"multiple_of": 0},
            {"protect": "missing.txt"},
            {"protect": []},
            {"corpus": []},
        ],
    )
    def test_a_bad_value_is_named(self, options):
        with pytest.raises(TokexpError, match=next(iter(options))):
            extend(TINY, **{"corpus": ["ab"], "n_tokens": 1} | options)

    def test_a_huge_budget_is_only_a_shortfall(self):
        with pytest.warns(TokexpWarning, match="Only 1 of the 1,000,000,000,000"):
            extend(TINY, ["ab"], 10**12)

    def test_the_recipe_records_them(self):
        step = json.loads(json.dumps(extend(TINY, ["ab"], 1, scripts="latin", exclude="x").recipe))[0]
        assert (step["n_tokens"], step["scripts"], step["exclude"]) == (1, ["Latin"], ["x"])


class TestCounts:
    def test_weights_decide_between_languages(self):
        first, second = count(TINY, ["ab"] * 3), count(TINY, ["cd"])
        assert added(extend(TINY, first + second, 1)) == ["ab"]
        assert added(extend(TINY, 0.1 * first + second, 1)) == ["cd"]

    def test_the_path_of_saved_counts_is_not_read_as_a_corpus(self, tmp_path):
        path = count(TINY, ["ab"] + ["cd"] * 3).save(tmp_path / "counts.parquet")
        assert added(extend(TINY, path, 1)) == added(extend(TINY, str(path), 1)) == ["cd"]

    def test_counted_phrases_also_serve_for_marks(self):
        corpus = sample("hi")[:200]
        from_phrases = extend(TINY, count(TINY, corpus, split="phrases"), 200, split="marks")
        assert added(from_phrases) == added(extend(TINY, corpus, 200, split="marks"))

    def test_counts_that_were_cut_in_another_way_are_refused(self):
        with pytest.raises(TokexpError, match='cut with split="marks"'):
            extend(TINY, count(TINY, ["ab"], split="marks"), 1)
        with pytest.raises(TokexpError, match="another normalizer or pre-tokenizer"):
            extend(TINY, count(small("sentencepiece"), ["ab"]), 1)


def test_an_interrupt_leaves_the_base_and_the_counts_usable(monkeypatch):
    base = small("bytes")
    counts = count(base, sample("tr")[:200])
    expected, merge, calls = added(extend(base, counts, 50)), trainer_kernel.merge, iter(range(20))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return merge(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer_kernel, "merge", interrupted)
        extend(base, counts, 50)
    assert added(extend(base, counts, 50)) == expected


@pytest.mark.parametrize(
    ("language", "split", "most"),
    [
        ("hi", "marks", 76_000),
        ("vi", "phrases", 56_500),
        # bpe-continue's count, and half a percent
        ("el", "keep", 85_763 * 1.005),
    ],
)
def test_compression_of_news_in_another_domain(language, split, most):
    new = tokexp.extend(loaded("example:llama3"), lines(f"{language}.train"), 8000, split=split)
    assert len(new.encode_batch(lines(f"parallel/{language}")).ids) <= most
