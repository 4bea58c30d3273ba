import itertools
import random

import numpy as np
import pytest
import task_models
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from task_models import damaged, model
from tiny_models import NEW_TEXT, base, extended, torch

import tokexp
from tokexp import compare_models, resize_embeddings
from tokexp.model import behaviour, terms
from tokexp.model.behaviour import Scores
from tokexp.model.runner import Runner
from tokexp.model.verdict import judge

_random = random.Random(0)
TEXTS = ["".join(_random.choices("abcdefgh  ", k=24)).strip() + "." for _ in range(100)]


def compared(kind, other, texts=TEXTS, tok=None, **options):
    pairs = {"a": (model(kind), base()), "b": (other, tok or base())}
    return compare_models(pairs, {"x": texts}, **{"generate_tokens": 0} | options)


def scores(comparison):
    return comparison.behaviour.set_index("measure")["score"]


def outputs(made, text, lead=()):
    """transformers' own first output on one text."""
    with torch.no_grad():
        return made(input_ids=torch.tensor([[*lead, *base().encode(text)]]))[0][0]


@pytest.mark.parametrize("kind", task_models.KINDS)
def test_the_same_model_is_ready_and_a_damaged_one_needs_training(kind):
    name = {"llama": "causal"}.get(kind, "other")
    same = compared(kind, model(kind), generate_tokens=2)
    assert judge(same, name).word == "ready"
    assert len(same.behaviour) > 1 and same.behaviour["change"].abs().max() < 1e-5
    assert same.table["speedup_low"][1] > 0 and "same tokens" in repr(same) + same._repr_html_()
    assert judge(compared(kind, damaged(kind, 3)), name).word == "needs training"


def test_next_token_agreement_is_that_of_transformers_logits():
    first, second = model("llama"), damaged("llama", 0.2)
    best = [
        torch.cat([outputs(each, text, [267])[:-1].argmax(-1) for text in TEXTS]) for each in (first, second)
    ]
    expected = (best[0] == best[1]).double().mean().item()
    assert 0.2 < expected < 0.95
    # "t" agrees with "th", so a few more agree than are equal.
    assert expected <= scores(compared("llama", second))["same prediction"] < expected + 0.01


def test_label_flips_are_those_of_transformers_logits():
    first, second = model("classifier"), damaged("classifier", 0.5)
    ours, theirs = (
        torch.stack([outputs(each, text) for text in TEXTS]).softmax(-1) for each in (first, second)
    )
    kept = int((ours.argmax(-1) == theirs.argmax(-1)).sum())
    row = compared("classifier", second).behaviour.set_index("measure")
    assert 50 < kept < 100 and row["score"]["same label"] == kept / 100
    assert row["score_low"]["same label"] <= stats.binomtest(kept, 100).proportion_ci().low + 1e-9
    assert row["score"]["same probabilities"] == pytest.approx(
        1 - (ours - theirs)[:, 0].abs().mean().item(), abs=1e-5
    )


def test_a_taggers_flips_are_counted_among_entities():
    first, second = model("tagger"), damaged("tagger", 0.5)
    ours, theirs = (torch.cat([outputs(each, text).argmax(-1) for text in TEXTS]) for each in (first, second))
    assert (
        scores(compared("tagger", second))["same label"]
        == (ours & theirs).sum().item() / (ours | theirs).sum().item()
    )


def test_cosines_and_retrieval_are_those_of_sentence_transformers(tmp_path):
    first, second = (task_models.sentence_transformer(tmp_path / name) for name in "ab")
    resize_embeddings(second, base(), extended(), init="mean")
    texts = [f"{a} {b}" for a, b in zip(TEXTS[:40], NEW_TEXT, strict=False)]
    ours, theirs = (each.encode(texts, normalize_embeddings=True) for each in (first, second))
    records = [{"query": text[10:], "document": text} for text in texts]
    pairs = {"a": (first, base()), "b": (second, extended())}
    result = compare_models(pairs, {"x": texts}, tasks={"t": records}, generate_tokens=0)
    assert scores(result)["cosine"] == pytest.approx((ours * theirs).sum(1).mean(), abs=1e-5)
    queries = second.encode([text[10:] for text in texts])
    found = [((queries @ index.T).argmax(1) == np.arange(40)).mean() for index in (ours, theirs)]
    assert [scores(result)["retrieval from the base's index"], result.tasks["score"][1]] == found
    assert result.table["bits_per_byte"].isna().all() and "bits per byte" not in result._tables()[0]
    assert "x: cosine" in [label.get_text() for label in result.plot().get_yticklabels()]


def test_terms_are_found_in_the_vocabulary_and_sought_in_the_replies(monkeypatch):
    new = tokexp.add_words(base(), ["insulin", "aspirin"])
    assert sorted(terms.new_words(base(), new, 9)) == ["aspirin", "insulin"]
    nested = ["atorvastatin", "statin"]
    assert sorted(terms.new_words(base(), tokexp.add_words(base(), nested))) == nested

    def replies(runner, prompts, tokens, chat):
        return [prompt.upper() if runner.tok is base() or "insulin" in prompt else "" for prompt in prompts]

    grown = resize_embeddings(model("llama"), base(), new)
    real = compared("llama", grown, TEXTS[:2], new, generate_tokens=3).replies
    ids = torch.tensor([[267, *new.encode(real["prompt"].iloc[-1])]])
    written = grown.generate(ids, max_new_tokens=3, do_sample=False)[0, ids.shape[1] :]
    assert real["reply"].iloc[-1] == new.to_hf().decode(written, skip_special_tokens=True)
    assert real["prompt"].nunique() == 72

    monkeypatch.setattr(behaviour, "_replies", replies)
    result = compared("llama", grown, TEXTS[:30], new, generate_tokens=1)
    assert scores(result)["terms kept"] == 0.5
    verdict = judge(result, "causal", with_new_tokens=0)
    assert verdict.word == "needs training" and '"terms kept" changes by -0.500' in verdict.reason


def test_a_chat_model_is_asked_through_its_template():
    fast = base().to_hf()
    fast.chat_template = "{% for each in messages %}Q: {{ each.content }}</s>{% endfor %}A:"
    made, chat = model("llama"), tokexp.load(fast)
    replies = compare_models({"a": (made, chat)}, {"x": ["a"]}, terms=["cat"], generate_tokens=3).replies
    inputs = fast.apply_chat_template([{"role": "user", "content": "What is cat?"}], return_tensors="pt")
    written = made.generate(**inputs, max_new_tokens=3)[0, inputs["input_ids"].shape[1] :]
    assert replies.set_index("prompt")["reply"]["What is cat?"] == fast.decode(
        written, skip_special_tokens=True
    )


def test_new_tokens_that_are_written_in_pieces_do_not_count_as_used(monkeypatch):
    grown = resize_embeddings(model("llama"), base(), extended())
    for tok, share in (base(), 0), (extended(), 1):
        monkeypatch.setattr(Runner, "write", lambda *_, tok=tok, **__: [tok.encode(NEW_TEXT[0])] * 30)
        assert (
            scores(compared("llama", grown, NEW_TEXT[:30], extended(), generate_tokens=1))["new tokens used"]
            == share
        )


def test_copying_a_base_that_reads_the_text_as_unknown_is_not_ready():
    def letters(names):
        vocab = {name: index for index, name in enumerate(["[UNK]", *names])}
        backend = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocab, unk_token="[UNK]"))
        backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        return backend

    made = model("encoder")
    rows = made.get_input_embeddings().weight.data
    rows[4] = rows[0]
    texts = [" ".join([*some, "ሀ"]) for some in itertools.product("abc", repeat=4)]
    pairs = {"a": (made, letters("abc")), "b": (made, letters("abcሀ"))}
    result = compare_models(pairs, {"x": texts}, generate_tokens=0)
    assert scores(result)[["cosine", "same unknown tokens"]].tolist() == pytest.approx([1, 0.8])
    assert judge(result, "embedder").word == "needs training"


def test_a_task_is_judged_even_if_it_has_the_name_of_an_ignored_corpus():
    tasks = {"code": [{"choices": ["a", "b"], "answer": 0}]}
    result = compared("llama", model("llama"), TEXTS[:30], tasks=tasks)
    assert judge(result, "causal", ignored=["code"]).checks["text"].tolist() == ["x", "task code"]


def test_no_flip_in_few_documents_is_not_certainty():
    row = Scores([True] * 30).columns(0)
    assert row["score_low"] == pytest.approx(0.025 ** (1 / 30)) and row["change_high"] == 0
    few = judge(compared("classifier", model("classifier"), TEXTS[:30]), "classifier")
    assert few.word == "unclear" and "spans the limit" in few.reason
    assert (
        "no interval from 5 documents" in judge(compared("llama", model("llama"), TEXTS[:5]), "causal").reason
    )


@settings(max_examples=15)
@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=30, max_size=40))
def test_a_paired_interval_holds_its_value_and_is_never_a_point(pairs):
    row = Scores(*zip(*pairs, strict=True)).columns(0)
    assert row["change"] == pytest.approx(row["score"] - row["baseline"])
    assert -1 <= row["change_low"] <= row["change"] + 1e-9 and row["change"] - 1e-9 <= row["change_high"] <= 1
    assert row["change_high"] - row["change_low"] > 0.08
