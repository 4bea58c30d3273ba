"""`replace` keeps the size and every id that it does not list, on every kind of model."""

import re
import shutil
import subprocess
from functools import cache

import pytest
import scipy.io.wavfile
import scipy.signal
import sentencepiece
import tiny_models
import torch
import transformers
from edit_checks import assert_libraries_agree, dead_ids, sample, small
from hypothesis import given, settings
from support import BERT, GPT2, T5, TRICKY, byte_bpe, lines, loaded, texts

import tokexp
from tokexp import TokexpError, TokexpWarning
from tokexp.formats import hf_json

pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")
KINDS = ["bytes", "sentencepiece", "metaspace", "unigram", T5, BERT]
WHISPER = "openai/whisper-tiny"


def base_of(kind):
    return loaded(kind) if "/" in kind else small(kind)


def english():
    return sample("en")[:400]


@cache
def replaced(kind):
    return tokexp.replace(base_of(kind), sample("fi")[:600], 120, keep=english())


def vocabulary(tok):
    return {index: token for token, index in hf_json.to_tokenizers(tok.spec).get_vocab().items()}


def toy():
    """ab is 256, abc 257, xy 258 and qq 259, and <s> follows them."""
    source = byte_bpe(["a b", "ab c", "x y", "q q"])
    source.add_special_tokens(["<s>"])
    return tokexp.load(source)


def test_a_hand_worked_case():
    # Of the leaves abc, xy and qq, keep needs abc twice, corpus needs xy once, and nothing needs qq.
    new = tokexp.replace(toy(), ["mn"] * 4 + ["op"] * 3 + ["xy"], 2, keep=["abc", "abc"])
    assert new.changes.successors.to_numpy().tolist() == [[258, "xy", "mn"], [259, "qq", "op"]]
    assert new.encode("abcmnopxy<s>", allow_special=True) == [
        257,
        258,
        259,
        *toy().encode("x"),
        *toy().encode("y"),
        260,
    ]
    assert [(row.action, row.text) for row in new.changes.rows[:2]] == [("retired", "xy"), ("added", "mn")]
    assert len(new) == 261


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_listed_ids_change_their_meaning(kind):
    base, new = base_of(kind), replaced(kind)
    before, after = vocabulary(base), vocabulary(new)
    changed = [index for index in range(len(base)) if before[index] != after[index]]
    assert len(new) == len(base) == len(after)
    assert changed == sorted(new.changes.successors["id"]) and len(changed) == 120
    assert not {before[index] for index in changed} & set(after.values())
    held_out = sample("fi")[600:900]
    assert len(new.encode_batch(held_out).ids) < 0.95 * len(base.encode_batch(held_out).ids)
    if base.spec.rules.has_merges:
        assert dead_ids(new) == dead_ids(base) == []
        assert_libraries_agree(new, [*TRICKY, *held_out])
    else:
        assert not set(tokexp.audit(new).unreachable) & set(changed)


@pytest.mark.parametrize("kind", ["unigram", T5, BERT])
def test_the_saved_files_are_those_of_an_ordinary_tokenizer(kind, tmp_path):
    new, held_out = replaced(kind), sample("fi")[600:700]
    folder, ids = new.save(tmp_path / "saved"), list(new.encode_batch(held_out))
    auto = transformers.AutoTokenizer.from_pretrained(folder)
    assert auto(held_out, add_special_tokens=False)["input_ids"] == ids
    assert len(auto) == len(base_of(kind))
    if new.spec.sentencepiece is not None:
        assert sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(held_out) == ids


@settings(max_examples=60)
@given(texts)
def test_what_the_base_could_round_trip_still_does(text):
    for kind in ("bytes", "sentencepiece", "unigram"):
        base, new = base_of(kind), replaced(kind)
        if base.decode(base.encode(text)) == text:
            assert new.decode(new.encode(text)) == text


@pytest.mark.parametrize("kind", ["bytes", "sentencepiece", "unigram", BERT])
def test_protected_text_keeps_its_ids(kind):
    base, protected = base_of(kind), sample("en")[400:700]
    options = {"keep": ["a"], "split": "marks"}
    free = tokexp.replace(base, sample("fi")[:600], 100, **options)
    held = tokexp.replace(base, iter(sample("fi")[:600]), 100, protect=iter(protected), **options)
    assert list(held.encode_batch(protected)) == list(base.encode_batch(protected))
    assert list(free.encode_batch(protected)) != list(base.encode_batch(protected))


def test_no_more_is_retired_than_can_be_learned():
    with pytest.warns(
        TokexpWarning, match="Only 1 of the 3 tokens could be replaced: the corpus is too small"
    ):
        new = tokexp.replace(toy(), ["mn"] * 3, 3, keep=["abc", "xy"])
    assert new.changes.successors.to_numpy().tolist() == [[259, "qq", "mn"]]
    with pytest.warns(TokexpWarning, match="Only 4 of the 9 .* rest of the vocabulary"):
        assert len(tokexp.replace(toy(), ["mnopqrstuvw"] * 3, 9, keep=["abc"])) == 261
    with pytest.warns(TokexpWarning, match="Only 0 of the 1"):
        assert tokexp.replace(toy(), ["m"], 1, keep=["a"], split="phrases").spec.tokens == toy().spec.tokens


def test_it_names_the_scripts_that_keep_left_out_and_the_advice_works():
    base, greek = tokexp.extend(small("bytes"), sample("el"), 200), sample("el")[:500]
    with pytest.warns(TokexpWarning, match="These scripts lose many of their tokens: Greek"):
        careless = tokexp.replace(base, sample("fi"), 150, keep=english())
    careful = tokexp.replace(base, sample("fi"), 150, keep=english() + greek)
    sizes = [len(tok.encode_batch(greek).ids) for tok in (base, careful, careless)]
    assert sizes[1] < 1.05 * sizes[0] < sizes[2] / 1.2


def test_counts_and_several_languages_serve_as_the_corpus():
    base, finnish = small("bytes"), sample("fi")[:600]
    from_counts = tokexp.replace(base, tokexp.count(base, finnish), 120, keep=english())
    assert from_counts.spec.tokens == replaced("bytes").spec.tokens
    both = tokexp.replace(base, {"fi": finnish, "el": sample("el")}, 120, keep=english())
    assert len(both) == len(base) and both.changes.languages["rows"].sum() == 120


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": None}, "keep must be"),
        ({"keep": []}, "keep .* is empty"),
        ({"keep": ["a"], "model": "gpt2"}, "model must be"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(TokexpError, match=cause):
        tokexp.replace(toy(), ["mn"], 1, **options)


def test_llama3_learns_as_well_as_with_new_rows():
    base, estonian = loaded("example:llama3"), lines("et.train")
    new, grown = (
        tokexp.replace(base, estonian, 8000, keep=lines("en.train")[:30_000]),
        tokexp.extend(base, estonian, 8000),
    )
    news, kept = lines("parallel/et"), lines("parallel/en")
    assert len(new.encode_batch(news).ids) < 1.01 * len(grown.encode_batch(news).ids)
    assert len(new.encode_batch(kept).ids) < 1.001 * len(base.encode_batch(kept).ids)
    assert (len(new), new.token_to_id("<|begin_of_text|>")) == (128_256, 128_000)
    assert not set(dead_ids(new)) & set(new.changes.successors["id"])


def test_the_rows_that_gpt2_never_trained_go_first():
    base, model = loaded(GPT2), transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    known = {" TheNitrome", " externalToEVA", "StreamerBot"}  # three of its well-known glitch tokens
    retired = [
        set(tokexp.replace(base, sample("fi"), 100, keep=english(), model=each).changes.successors["retired"])
        for each in (None, model)
    ]
    assert known <= retired[1] and not known & retired[0]
    needed = tokexp.replace(base, sample("fi"), 100, keep=["TPPStreamerBot"], model=model)
    assert len(needed.encode("TPPStreamerBot")) == 1


@pytest.mark.parametrize("init", ["mean", "pieces", "fit", "distill"])
def test_every_init_renews_the_reused_rows_and_no_others(init):
    base, model = tiny_models.base(), tiny_models.model("phi")
    new = tokexp.replace(base, tiny_models.NEW_TEXT, 3, keep=tiny_models.OLD_TEXT)
    matrices = model.get_input_embeddings, model.get_output_embeddings
    before = [matrix().weight.detach().clone() for matrix in matrices]
    options = {"corpus": tiny_models.NEW_TEXT + tiny_models.OLD_TEXT} if init in ("fit", "distill") else {}
    tokexp.resize_embeddings(model, base, new, init=init, effort=0.02 if init == "distill" else 1, **options)
    for old, matrix in zip(before, matrices, strict=True):
        assert (old != matrix().weight).any(1).nonzero().ravel().tolist() == [263, 264, 265]
    if init == "pieces":
        pieces = [base.token_to_id(symbol) for symbol in new.id_to_token(263)]
        torch.testing.assert_close(matrices[0]().weight[263], before[0][pieces].mean(0))


@cache
def whisper():
    """The real model's tokenizer, and the model after 2,000 of its tokens have become Finnish ones."""
    base, model = loaded(WHISPER), transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    new = tokexp.replace(base, sample("fi"), 2000, keep=sample("en"))
    return new, tokexp.resize_embeddings(model, base, new)


def test_whisper_keeps_its_size_its_timestamps_and_its_class():
    (new, model), fast = whisper(), whisper()[0].to_hf()
    assert len(new) == model.config.vocab_size == 51_865
    assert fast.get_decoder_prompt_ids("transcribe", "finnish") == [(1, 50277), (2, 50359), (3, 50363)]
    # An id is suppressed for its new text, such as a bracket, and never for the token that had it before.
    suppressed = set(model.generation_config.suppress_tokens) & set(new.changes.successors["id"])
    assert not [index for index in suppressed if new.decode([index]).strip().isalnum()]


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng on the PATH, to speak a sentence")
def test_whisper_still_transcribes(tmp_path):
    (new, model), sentence = whisper(), "Please bring me a cup of coffee and a piece of bread"
    subprocess.run(["espeak-ng", "-s", "140", "-w", tmp_path / "speech.wav", sentence], check=True)
    rate, wave = scipy.io.wavfile.read(tmp_path / "speech.wav")
    wave = scipy.signal.resample_poly(wave / 2**15, 16_000, rate)
    features = transformers.WhisperFeatureExtractor()(wave, sampling_rate=16_000, return_tensors="pt")
    ids = model.generate(**features, language="en", max_new_tokens=30)
    assert re.findall(r"\w+", new.to_hf().decode(ids[0], skip_special_tokens=True)) == sentence.split()
