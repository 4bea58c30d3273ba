import json
import random

import numpy as np
import pytest
import task_models
import tiny_models as tiny
from support import byte_bpe
from tiny_models import OLD_TEXT, WORDS, base, extended, torch, transformers

import tokexp
from tokexp import TokexpError, adapt
from tokexp.adaptation import adapt as recipe
from tokexp.adaptation import choosing, texts

_random = random.Random(0)
GREEK = [" ".join(_random.choices(WORDS, k=4)) for _ in range(300)]
QUICK = {"effort": 0.002}


@pytest.fixture
def untrained(monkeypatch):
    """For tests of all but training. It records what adapt would have trained on."""
    calls = []

    def resize(model, old, new, *, multiple_of, **options):
        calls.append(options)
        return tokexp.resize_embeddings(model, old, new, init="pieces", multiple_of=multiple_of)

    monkeypatch.setattr(recipe, "resize_embeddings", resize)
    monkeypatch.setattr(recipe, "_REPLY_TOKENS", 2)
    return calls


@pytest.mark.filterwarnings("ignore:.* unties the head")
@pytest.mark.parametrize("kind", task_models.KINDS)
def test_every_kind_loads_trains_and_reloads_in_transformers(kind, tmp_path):
    result = adapt(task_models.saved(kind, tmp_path / "base"), GREEK, n_tokens=20, **QUICK)
    folder = result.save(tmp_path / "out")
    reloaded = type(task_models.model(kind)).from_pretrained(folder)
    assert type(result.model) is type(reloaded)
    for name, tensor in result.model.state_dict().items():
        assert torch.equal(tensor, reloaded.state_dict()[name]), name
    assert transformers.AutoTokenizer.from_pretrained(folder).encode(GREEK[0]) == result.tokenizer.encode(
        GREEK[0]
    )
    assert result.parameters[1] == reloaded.num_parameters() and result.vocabulary == (268, 288)
    assert "only for text like the corpus" in repr(result) and result.verdict in result._repr_html_()
    assert set(result.checks["text"]) >= {"held-out", "English prose", "code"}


def test_a_sentence_transformer_keeps_its_modules_and_the_verdict_agrees_with_its_own_library(tmp_path):
    before = task_models.sentence_transformer(tmp_path / "encoder")
    before.save(str(tmp_path / "base"), create_model_card=False)
    test = list(dict.fromkeys(" ".join(pair) for pair in zip(WORDS * 6, sorted(WORDS * 6), strict=True)))
    for source in before, tmp_path / "base":
        result = adapt(source, GREEK, tokenizer=extended(), test=test, **QUICK)
        after = type(before)(str(result.save(tmp_path / "out", overwrite=True)))
        assert after.max_seq_length == 40 and len(before.tokenizer) == 268
        cosine = after.similarity_pairwise(after.encode(test), before.encode(test)).mean().item()
        row = result.checks.query("text == 'test' and measure == 'cosine'").iloc[0]
        assert cosine < 0.9 and result.verdict == "needs training"
        assert row["change_low"] < cosine - 1 < row["change_high"]
        assert np.allclose(result.model.encode(test), after.encode(test), atol=1e-5)


def test_a_trim_that_changes_nothing_is_ready_and_shows_the_parameters():
    model = tiny.model()
    before = tiny.snapshot(model)
    corpus = [text + end for text in OLD_TEXT for end in ".!?"]
    result = adapt(model, corpus, tokenizer=tiny.pruned(), base=base(), **QUICK)
    size = model.num_parameters()
    assert result.verdict == "ready" and f"Parameters: {size:,} to {size - 3 * 16:,}" in repr(result)
    assert set(result.checks["text"]) == {"held-out"} and tiny.snapshot(model) == before


def test_new_tokens_that_the_evidence_never_meets_are_not_ready(untrained):
    """A random model never repeats a term, so its replies show nothing either."""
    result = adapt(tiny.model(), tokenizer=tokexp.add_words(base(), ["ξψ"]), base=base(), **QUICK)
    assert (result.checks["outcome"] == "pass").all() and not result.comparison.replies["kept"].any()
    assert result.verdict == "unclear" and "occur in 0 scored documents" in result.reason


def test_a_list_of_terms_is_judged_on_prompts_about_them(untrained):
    new = tokexp.add_words(base(), [3 * word for word in WORDS])
    result = adapt(task_models.model("encoder"), tokenizer=new, base=base(), **QUICK)
    assert result.verdict == "needs training" and result.reason.startswith("On terms")
    assert untrained[0]["corpus"] is None and "6 new words" in result.scope


@pytest.mark.parametrize("rows", [320, 264])
def test_a_move_gives_the_targets_ids_roles_template_and_rows(rows, tmp_path):
    backend = byte_bpe(["a t", "c at", "Ġ cat", "o g"])
    backend.add_special_tokens(["<|end|>", "<|begin|>"])
    template = "{% for each in messages %}<|begin|>{{ each.content }}<|end|>{% endfor %}"
    roles = {"eos_token": "<|end|>", "bos_token": "<|begin|>", "chat_template": template}
    target = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles)
    target.save_pretrained(tmp_path / "target")
    large = tiny.model(vocab_size=rows, bos_token_id=261, eos_token_id=260, pad_token_id=None)
    large.save_pretrained(tmp_path / "target")
    folder = adapt(tiny.model(), OLD_TEXT, tokenizer=tmp_path / "target", base=base(), **QUICK).save(
        tmp_path / "out"
    )
    draft = transformers.AutoModelForCausalLM.from_pretrained(folder)
    own = transformers.AutoTokenizer.from_pretrained(folder)
    assert own.get_vocab() == target.get_vocab() and {name: getattr(own, name) for name in roles} == roles
    assert (draft.config.vocab_size, draft.generation_config.eos_token_id) == (rows, 260)
    options = {"input_ids": torch.tensor([target.encode("the cat")]), "max_new_tokens": 6}
    assert torch.equal(large.generate(**options, assistant_model=draft), large.generate(**options))


def test_a_run_with_checkpoints_repeats_and_refuses_other_inputs(tmp_path, monkeypatch):
    """The second call chooses the same held-out text and tokens, so the first one's checkpoint is its own."""
    monkeypatch.setattr(recipe, "compare_models", lambda models, *_, **__: 1 / 0)
    options = {"base": base(), "checkpoints": tmp_path, **QUICK}
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            adapt(task_models.model("encoder"), GREEK, **options)
    with pytest.raises(TokexpError, match="checkpoint"):
        adapt(task_models.model("encoder"), GREEK[:200], **options)


def test_no_scored_document_is_trained_on(untrained):
    corpus = {"el": GREEK, "en": OLD_TEXT}
    text = texts.read(corpus, {"news": GREEK[:40]}, {})
    result = adapt(tiny.model(), corpus, base=base(), test={"news": GREEK[:40]}, **QUICK)
    assert untrained[0]["corpus"] == text.train and len(set(text.held_out["el"])) == 30
    assert set(text.train["el"]) == set(GREEK) - set(GREEK[:40]) - set(text.held_out["el"])
    assert set(result.checks["text"]) == {"test news", "held-out el", "English prose", "code"}
    assert "only for text like" not in repr(result) and "Chose n_tokens" in repr(result)
    assert result.gains["tokens_saved"][0] > 0.7


def test_a_classifier_is_scored_on_enough_long_documents_to_be_ready(untrained):
    test = [f"{number} {' '.join(OLD_TEXT[:9])}" for number in range(200)]
    result = adapt(task_models.model("classifier"), tokenizer=base(), base=base(), test=test, **QUICK)
    assert result.verdict == "ready"


def test_a_few_long_documents_give_enough_passages(untrained):
    books = [" ".join(GREEK[start::3]) for start in range(3)]
    result = adapt(tiny.model(), books, base=base(), n_tokens=9, **QUICK)
    assert result.comparison.table["documents"].min() == 30


@pytest.mark.filterwarnings("ignore:Only .* tokens could be learned")
def test_the_split_follows_the_script_and_is_never_phrases():
    def chosen(tok, corpus, runtime=None):
        new = choosing.extension(tok, texts.read(corpus, None, {}), 300, None, None, runtime, {})
        return new.recipe[-1].get("split", "keep")

    hindi = [" ".join(_random.choices(["किताब", "पानी", "हिंदी", "दुनिया"], k=6)) for _ in range(99)]
    assert chosen(base(), hindi) == "marks" and chosen(base(), GREEK) == "keep"
    whole_words = [f"the{' the and' * number}" for number in range(40)]
    assert tokexp.diagnose(base(), whole_words).split == "phrases"
    with pytest.raises(TokexpError, match=r"save only 0.0%"):
        adapt(tiny.model(), whole_words, base=base())


def test_saving_is_all_or_nothing_and_the_card_is_private(untrained, tmp_path, monkeypatch):
    from huggingface_hub import ModelCard

    (tmp_path / "okonkwo.txt").write_text("\n".join(GREEK), encoding="utf-8")
    source = task_models.saved("llama", tmp_path / "okonkwo-model")
    tasks = {"okonkwo|task": [{"choices": ["okonkwo", "b"], "answer": 0}]}
    test = {"okonkwo-news": GREEK[:30]}
    result = adapt(source, tmp_path / "okonkwo.txt", n_tokens=9, test=test, tasks=tasks, **QUICK)
    assert "okonkwo.txt" in repr(result)
    folder = result.save(tmp_path / "out")
    assert not [path for path in folder.iterdir() if b"okonkwo" in path.read_bytes()]
    card = ModelCard.load(folder / "README.md")
    assert card.data.base_model is None and "`extend`, n_tokens 9" in card.text and "| task 2 |" in card.text

    (folder / "model-00001-of-00002.safetensors").write_text("old")
    (folder / "notes.txt").write_text("mine")
    files = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(TokexpError, match="overwrite=True"):
        result.save(folder)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(tokexp.Tokenizer, "save", lambda *_, **__: 1 / 0)
        result.save(folder, overwrite=True)
    assert {path: path.read_bytes() for path in folder.iterdir()} == files
    result.save(folder, overwrite=True)
    assert set(files) - set(folder.iterdir()) == {folder / "model-00001-of-00002.safetensors"}


def test_refusals_come_before_training(untrained, tmp_path):
    custom = task_models.saved("encoder", tmp_path / "custom")
    (custom / "modules.json").write_text(json.dumps([{"type": "mine.Module", "path": "", "idx": 0}]))
    unknown = task_models.saved("llama", tmp_path / "unknown")
    (unknown / "config.json").write_text(json.dumps({"architectures": ["MyModel"], "model_type": "mine"}))
    good = {"model": tiny.model(), "corpus": GREEK, "base": base()}
    for options, message in [
        ({"corpus": None}, "a corpus to learn"),
        ({"corpus": tmp_path / "none.txt"}, "none.txt"),
        ({"corpus": ["a", "a"]}, "1 distinct document"),
        ({"test": GREEK}, "0 distinct documents that test lacks"),
        ({"test": [" "]}, "only whitespace"),
        ({"base": None}, "base="),
        ({"model": tmp_path}, "holds a config.json"),
        ({"model": custom}, "needs code of its own"),
        ({"model": unknown}, "MyModel, which transformers does not have"),
        ({"tokenizer": extended(), "n_tokens": 5}, "give them to the edit"),
        ({"runtime": "vllm"}, "runtime must be"),
        (
            {"tokenizer": tokexp.add_words(base(), ["the dog"], split="phrases"), "runtime": "llama.cpp"},
            "GGUF",
        ),
        ({"tasks": {"t": [{"text": "a", "label": 1}]}}, "not causal"),
    ]:
        with pytest.raises(TokexpError, match=message):
            adapt(**good | options)
    assert not untrained
