"""Edits of Unigram and WordPiece, as `tokenizers`, `sentencepiece` and real models see them."""

import json
import re
from functools import cache

import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from edit_checks import extend, outcomes, sample
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BERT, T5, TRICKY, hub_file, loaded, texts, train_sentencepiece
from tokenizers import decoders, models, pre_tokenizers

import tokexp
from tokexp import TokexpError, TokexpWarning, display
from tokexp.editing.lookup.lattice import Lattice
from tokexp.editing.lookup.words import bounded
from tokexp.encoding import lookup
from tokexp.formats import hf_json, sentencepiece_model

pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")
KINDS = ["model", "fallback", "json", "wordpiece"]
SHORT = [text for text in TRICKY if len(text) < 200]


def english():
    return sample("en")[:1500]


def finnish():
    return sample("fi")[:800] + sample("el")[:40]


@cache
def base(kind):
    """Each ends in a special token that its vocabulary does not list."""
    if kind == "wordpiece":
        library = tokenizers.implementations.BertWordPieceTokenizer(lowercase=False)
        library.train_from_iterator(english(), vocab_size=900, show_progress=False)
        vocab = {token: index for index, token in enumerate(sorted(library.get_vocab()))}  # its order varies
        source = tokenizers.implementations.BertWordPieceTokenizer(vocab, lowercase=False)
    else:
        options = {"byte_fallback": kind == "fallback", "normalization_rule_name": "identity"}
        source = train_sentencepiece(english(), model_type="unigram", vocab_size=900, **options)
    if kind == "json":
        rows = [(source.id_to_piece(index), source.get_score(index)) for index in range(len(source))]
        source = tokenizers.Tokenizer(models.Unigram(rows, 0))
        source.pre_tokenizer, source.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        source.add_special_tokens(["<unk>", "<s>", "</s>"])
    return tokexp.add_special_tokens(source, ["<|end|>"])


@cache
def extended(kind):
    return extend(base(kind), finnish(), 300)


def library_ids(tok, batch):
    library = hf_json.to_tokenizers(tok.spec)
    library.encode_special_tokens = True
    ids = [each.ids for each in library.encode_batch(batch, add_special_tokens=False)]
    if tok.spec.sentencepiece is not None:
        assert sentencepiece_model.to_processor(tok.spec).encode(batch) == ids
    return ids


def n_tokens(tok, batch):
    return sum(map(len, library_ids(tok, batch)))


def assert_sound(old, new):
    """Ids and scores stay, the library gives each new token for its own text, and text still round-trips."""
    before, after = (json.loads(hf_json.to_tokenizers(tok.spec).to_str()) for tok in (old, new))
    listed = [each["model"]["vocab"] for each in (before, after)]
    listed = [list(each.items()) if isinstance(each, dict) else each for each in listed]
    assert listed[1][: len(listed[0])] == listed[0]
    assert after["added_tokens"] == before["added_tokens"]
    model = hf_json.to_tokenizers(new.spec).model
    for index in range(len(old), len(new)):
        assert [token.id for token in model.tokenize(new.id_to_token(index))] == [index]
    assert not [each for each in tokexp.audit(new).findings if (each.id or 0) >= len(old)]
    assert_round_trips_as(old, new)


def assert_round_trips_as(old, new):
    for text in [*SHORT, *english()[:200], *finnish()[:200]]:
        if old.decode(old.encode(text)) == text:
            assert new.decode(new.encode(text)) == text


def unigram(rows):
    library = tokenizers.Tokenizer(models.Unigram([("<unk>", 0.0), *rows], 0))
    library.pre_tokenizer, library.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return tokexp.load(library)


def wordpiece(tokens):
    vocab = {token: index for index, token in enumerate(["[UNK]", "[CLS]", "[SEP]", *tokens])}
    return tokexp.load(tokenizers.implementations.BertWordPieceTokenizer(vocab))


def new_tokens(old, new):
    return [new.id_to_token(index) for index in range(len(old), len(new))]


LETTERS = [(letter, -3.0) for letter in "▁abcd"]


def test_a_hand_worked_unigram_run():
    old = unigram(LETTERS)
    new = extend(old, ["abc"] * 9 + ["dd"] * 5 + ["ax"], 3)
    # The missing character comes first. Then ▁abc saves 27 tokens, and ▁dd saves 10.
    assert new_tokens(old, new) == ["x", "▁abc", "▁dd"]
    assert library_ids(new, ["abc dd ax"]) == [[7, 8, 1, 2, 6]]


def test_wordpiece_learns_no_token_that_breaks_up_a_frequent_word():
    old = wordpiece(["a", "##a", "##b", "##c", "##d", "##bcdd"])
    # `ab` would save 3 tokens and `abc` 2, but either makes each `abcdd` longer.
    new = extend(old, ["ab", "abc", "aba"] + ["abcdd"] * 9, 1, exclude=" abcdd")
    assert n_tokens(new, ["abcdd"]) == 2
    assert n_tokens(new, ["ab", "abc", "aba"]) == 6


@pytest.mark.parametrize("kind", KINDS)
def test_extend(kind):
    old, new, held_out = base(kind), extended(kind), sample("fi")[800:1100]
    assert len(new) == len(old) + 300
    assert_sound(old, new)
    # The base makes whole words unknown, so the fair baseline is the run when it had little but characters.
    assert n_tokens(new, held_out) < 0.9 * n_tokens(tokexp.with_budget(new, 100), held_out)
    words = [" ".join(text.split()) for text in finnish()]
    used = {index for ids in library_ids(new, words) for index in ids}
    assert new.spec.unk_id not in used
    assert all(index in used or len(new.id_to_token(index)) == 1 for index in range(len(old), len(new)))
    assert extend(old, tokexp.count(old, finnish(), skip=()), 300).spec.tokens == new.spec.tokens


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_run_gives_every_budget(kind, tmp_path):
    saved, held_out = tokexp.load(extended(kind).save(tmp_path)), sample("fi")[800:1000]
    auto = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert auto(held_out, add_special_tokens=False)["input_ids"] == list(
        extended(kind).encode_batch(held_out)
    )
    small = tokexp.with_budget(saved, 150)
    assert small.spec.tokens == saved.spec.tokens[: len(base(kind)) + 150]
    assert_sound(base(kind), small)
    curve = tokexp.budget_curve(saved, held_out, [150, 300]).table["tokens"].tolist()
    assert curve == [n_tokens(tok, held_out) for tok in (base(kind), small, saved)]
    assert curve[2] < curve[1]
    assert tokexp.check_deployment(tmp_path).verdicts["tiktoken"] == "not applicable"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("edit", ["extend", "graft", "add_words"])
def test_protected_ids_stay(kind, edit):
    old, protected = base(kind), [*english()[:400], "Tänu Ωx"]
    arguments = {
        "extend": (finnish(), 200),
        "graft": (extended("model" if kind == "wordpiece" else "wordpiece"), 200),
        "add_words": (sorted({word[:4] for text in protected[:60] for word in text.split()}),),
    }[edit]
    free, new = (getattr(tokexp, edit)(old, *arguments, protect=each) for each in (None, protected))
    assert list(free.encode_batch(protected)) != list(old.encode_batch(protected))
    assert library_ids(new, protected) == library_ids(old, protected)
    assert len(new) > len(old) + 20
    assert_sound(old, free)


def test_options_bind_as_they_do_in_bpe():
    old = base("model")
    options = {"max_length": 4, "scripts": "Latin", "multiple_of": 64}
    best = extend(old, finnish(), 90, **options).changes.rows[20]
    new = extend(old, finnish(), 90, exclude=best.text, **options)
    learned = new_tokens(old, new)
    assert len(new) % 64 == 0
    assert max(map(len, learned)) == 4
    assert {best.token, "α"}.isdisjoint(learned)
    with pytest.warns(TokexpWarning, match="Only 1 of the 5"):
        few = extend(unigram(LETTERS), ["abc"] * 3 + ["dd x"], 5, min_frequency=3)
    assert few.id_to_token(6) == "▁abc"


def test_a_phrase_is_whole_words():
    new = tokexp.extend(base("model"), sample("vi")[:400], 300, split="phrases")
    corpus = " ".join(sample("vi")[:400])
    phrases = [row.text for row in new.changes.rows if " " in row.text.strip()]
    assert len(phrases) > 30 and all(
        text[0] == " " and re.search(f"{re.escape(text)}(?![a-z])", corpus) for text in phrases
    )


def test_phrases_need_a_base_that_does_not_cut_at_spaces():
    new = extend(base("model"), ["uus sisu"] * 9, 1, split="phrases", protect=["uus"])
    assert len(library_ids(new, ["uus sisu"])[0]) == 1
    with pytest.raises(TokexpError, match='split="keep"'):
        extend(base("wordpiece"), ["uus sisu"], 1, split="phrases")


@pytest.mark.parametrize("kind", KINDS)
def test_add_words(kind):
    terms = [*tokexp.examples.sample("drugs")[:40], "λόγος"]
    new = tokexp.add_words(base(kind), terms)
    assert_sound(base(kind), new)
    forms = [form for term in terms for form in (term, term.title())]
    assert [len(ids) for ids in library_ids(new, forms)] == [1] * len(forms)
    assert {row.action for row in new.changes.rows[: len(terms)]} == {"one token"}


def test_a_word_that_starts_a_protected_one_is_matched_only_whole(tmp_path):
    old = wordpiece(
        ["a", "ir", "##on", "##onic", "##ic", "met", *"irmn", *(f"##{each}" for each in "ronicetfm")]
    )
    assert library_ids(tokexp.add_words(old, ["iron"]), ["ironic"]) != library_ids(old, ["ironic"])
    new = tokexp.add_words(old, ["metformin", "iron"], protect=["ironic"])
    auto = transformers.AutoTokenizer.from_pretrained(new.save(tmp_path))
    assert auto.tokenize("Metformin, Iron ironic") == ["metformin", "[UNK]", "iron", "ir", "##onic"]
    assert outcomes(tokexp.add_words(old, ["iron"], protect=["iron"]))["iron"][0] == "skipped"


def test_add_words_on_bert():
    old, protected = loaded(BERT), ["An ironic ironwork", "metfor ironing environment"]
    new = tokexp.add_words(old, ["metformin", "iron", "metf"], protect=protected)
    assert [len(ids) for ids in library_ids(new, ["Metformin", "iron", "metf"])] == [1, 1, 1]
    assert library_ids(new, protected) == library_ids(old, protected)


def test_wordpiece_is_a_donor_too():
    new = tokexp.graft(unigram(LETTERS), wordpiece(["ab", "##cd"]), 2)
    assert [new.id_to_token(index) for index in library_ids(new, ["abcd"])[0]] == ["▁ab", "cd"]
    grafted = tokexp.graft(
        wordpiece(["a"]), unigram([("▁b", -1.0), (",", -2.0), ("▁B", -3.0), ("b", -4.0)]), 9
    )
    assert [grafted.id_to_token(index) for index in range(4, len(grafted))] == ["b", "##b"]


@pytest.mark.parametrize("kind", KINDS)
def test_prune(kind, tmp_path):
    old, corpus = extended(kind), finnish()[:300]
    new = tokexp.load(tokexp.prune(old, corpus, 500).save(tmp_path))
    moved = new.changes.id_map
    assert len(new) == len(old) - 500
    assert all(new.id_to_token(after) == old.id_to_token(before) for before, after in moved.items())
    pairs = zip(library_ids(old, corpus), library_ids(new, corpus), strict=True)
    kept = [([moved[each] for each in was], now) for was, now in pairs if moved.keys() >= set(was)]
    assert len(kept) > 100
    assert all(was == now for was, now in kept)
    assert n_tokens(new, corpus) < 1.02 * n_tokens(old, corpus)
    assert_round_trips_as(old, new)


def test_prune_takes_the_token_whose_loss_costs_least():
    old = unigram([*LETTERS, ("▁ab", -4.0), ("▁abc", -5.0), ("▁ddd", -5.0)])
    # ▁abc is used more, but without it ▁ab helps: that costs 2 tokens, where losing ▁ddd costs 3.
    new = tokexp.prune(old, ["ab ab abc abc ddd"], 1)
    assert [row.token for row in new.changes.rows] == ["▁abc"]
    assert "40.00%" in new.changes.notes[0]
    with pytest.raises(TokexpError, match="Only 3 of the 8"):
        tokexp.prune(old, ["ab"], 8)


@pytest.mark.parametrize("kind", KINDS)
def test_reports_work(kind):
    old, new, corpus = base(kind), extended(kind), [" ".join(text.split()) for text in finnish()[:100]]
    found = tokexp.diagnose(old, corpus)
    assert found.split is not None
    assert found.tokens == n_tokens(old, corpus) > n_tokens(new, corpus) > found.floors["keep"]
    assert tokexp.diagnose(new, corpus).lost_bytes == 0
    assert tokexp.parity(new, corpus, repeats=0).exact
    assert f"{n_tokens(new, corpus):,}" in repr(tokexp.compare({"old": old, "new": new}, {"fi": corpus}))
    assert " new" in display.tokens({"old": old, "": new}, corpus[0]).text
    assert len(tokexp.Trie.from_tokenizer(new).fewest(corpus[0])) <= len(new.encode(corpus[0]))
    with pytest.raises(TokexpError, match=new.spec.rules.label):
        display.merge_tree(new, "sisu")


def test_audit_finds_a_token_that_others_outscore():
    assert tokexp.audit(unigram([*LETTERS, ("ab", -6.5), ("cd", -5.5)])).unreachable == (6,)


@given(texts, st.sampled_from(KINDS))
@settings(max_examples=80, deadline=None, derandomize=True)
def test_trace_gives_the_librarys_ids(text, kind):
    assert extended(kind).trace(text).ids == extended(kind).encode(text)


def test_a_unigram_trace_shows_the_best_cut_of_each_beginning():
    table = unigram([*LETTERS, ("▁a", -4.0), ("ab", -3.5)]).trace("ab").table
    assert table[["cut", "score"]].to_numpy().tolist() == [[" ", -3.0], [" a", -4.0], [" |ab", -6.5]]


@given(st.lists(st.text("abcde ", min_size=1, max_size=9), min_size=1, unique=True), st.booleans(), st.data())
@settings(max_examples=100, deadline=None, derandomize=True)
def test_the_kernel_counts_as_its_plain_twin(words, takes_longest, data):
    tokens = st.dictionaries(st.text("abcd ", min_size=1, max_size=3), st.integers(-9, -1).map(float))
    scores = data.draw(tokens) | dict.fromkeys("abcde " if takes_longest else "ab", -5.0)
    model = lookup.Model({}, scores, -9.0, takes_longest, 3)
    cuts = (lookup.longest_cuts if takes_longest else lookup.best_cuts for _ in words)
    expected = sum(len(list(cut(model, word))[-1].parts) for cut, word in zip(cuts, words, strict=True))
    assert Lattice(model, dict.fromkeys(words, 1.0)).total == expected


def test_a_sample_of_the_words_keeps_the_frequent_ones_and_the_total():
    words = {f" {number:04}": 1.0 for number in range(4000)} | {" often": 900.0}
    kept = bounded(base("model").spec, words, 5000)
    assert sum(map(len, kept)) <= 5000
    assert kept[" often"] == 900
    assert sum(kept.values()) == pytest.approx(4900, rel=0.1)


@pytest.mark.parametrize("source", ["tokenizer.json", "spiece.model"])
def test_t5_keeps_its_sentinels_and_a_model_its_outputs(source, tmp_path):
    old = loaded(T5)
    if source == "spiece.model":
        old = tokexp.add_id_families(hub_file(T5, source), {"extra_id": 100})
    new = extend(old, sample("el")[:300], 200, protect=["The", "walks in"])
    auto = transformers.AutoTokenizer.from_pretrained(new.save(tmp_path))
    inputs = auto("The<extra_id_0> walks in<extra_id_99>", return_tensors="pt")["input_ids"]
    assert inputs.tolist() == [[37, 32099, 10681, 16, 32000, 1]]
    greek = auto(sample("el")[0], add_special_tokens=False)["input_ids"]
    assert greek == new.encode(sample("el")[0])
    assert max(greek) >= 32100
    if source == "spiece.model":
        processor = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
        assert processor.encode(sample("el")[0]) == greek
    config = transformers.T5Config(vocab_size=32128, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=1)
    model = transformers.T5ForConditionalGeneration(config).eval()
    before = model(inputs, decoder_input_ids=inputs).logits[..., :32100]
    tokexp.resize_embeddings(model, old, new)
    torch.testing.assert_close(model(inputs, decoder_input_ids=inputs).logits[..., :32100], before)


def test_new_wordpiece_rows_start_from_their_old_parts_and_pruned_ones_move():
    old = wordpiece(["a", "b", "##a", "##b", "bb"])
    new = extend(old, ["ab"] * 5 + ["aba", "bba"], 1)
    new = tokexp.graft(new, unigram([("ba", -1.0)]), 1)
    assert new_tokens(old, new) == ["ab", "##ba"]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=len(old), **sizes)).eval()
    rows = model.get_input_embeddings().weight.detach().clone()
    tokexp.resize_embeddings(model, old, new, init="pieces")
    grown = model.get_input_embeddings().weight
    torch.testing.assert_close(grown[8:10], torch.stack([rows[[3, 6]].mean(0), rows[[6, 5]].mean(0)]))
    before = model.bert(torch.tensor([new.encode("ab aba")]))[0]
    pruned = tokexp.prune(new, ["ab aba"], 2)
    tokexp.resize_embeddings(model, new, pruned)
    torch.testing.assert_close(model.bert(torch.tensor([pruned.encode("ab aba")]))[0], before)


def test_new_tokens_of_the_same_letters_never_tie():
    old = unigram([("▁", -2.0), ("t", -5.0639), ("e", -5.5), ("x", -6.0)])
    new = extend(old, ["te", "et"] * 5, 2, exclude=[" t", " e", " te", " et"])
    for each in new, tokexp.graft(old, unigram([("te", -1.0), ("et", -1.0)]), 2):
        assert sorted(new_tokens(old, each)) == ["et", "te"]
        assert len(set(each.spec.scores[len(old) :])) == 2


def test_an_edit_after_a_whole_word_token_is_told_to_come_first():
    protect = ["glucosamine"]
    first = tokexp.add_words(loaded(BERT), ["gluco"], protect=protect)
    with pytest.raises(TokexpError, match=r"'gluco' matches only as a whole word.*in the last edit"):
        tokexp.add_words(first, ["warfarin"], protect=protect)
    new = tokexp.add_words(
        tokexp.add_words(loaded(BERT), ["warfarin"], protect=protect), ["gluco"], protect=protect
    )
    assert len(new.encode("gluco warfarin")) == 2 and new.encode(protect[0]) == loaded(BERT).encode(
        protect[0]
    )
