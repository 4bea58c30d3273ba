"""The ids in a model's config and generation config, and the bans that spell text in ids."""

import pytest
import tiny_models as tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import base, pruned, torch

import tokexp
from tokexp import TokexpWarning, resize_embeddings
from tokexp.model.bans import Respeller
from tokexp.model.rows import plan_rows


def test_every_special_id_follows_its_token():
    model = tiny.model("t5")
    model.generation_config.update(
        eos_token_id=[267, 266], suppress_tokens=[5, 266], bad_words_ids=[[5, 267]], forced_eos_token_id=267
    )
    model.generation_config.sequence_bias = [[[266], -1.0], [[265], 2.0]]
    resize_embeddings(model, base(), pruned())
    for config in model.config, model.decoder.config:
        assert (config.pad_token_id, config.eos_token_id, config.decoder_start_token_id) == (263, 264, 263)
    moved = model.generation_config
    assert (moved.eos_token_id, moved.suppress_tokens, moved.forced_eos_token_id) == (
        [264, 263],
        [5, 263],
        264,
    )
    assert (moved.bad_words_ids, moved.sequence_bias) == ([[5, 264]], [[[263], -1.0], [[*b"qq"], 2.0]])
    assert model.generate(torch.tensor([[5, 264]]), max_new_tokens=2)[0].tolist()[::2] == [263, 264]
    assert resize_embeddings(tiny.model(), base(), pruned()).model.embed_tokens.padding_idx == 263


def test_a_pruned_token_leaves_a_list_with_a_warning():
    model = tiny.model()
    model.generation_config.eos_token_id = [267, 265]
    with pytest.warns(TokexpWarning, match="eos_token_id"):
        resize_embeddings(model, base(), pruned())
    assert model.generation_config.eos_token_id == [264]


def spellings(tok, text):
    """Every way to write `text`, by transformers' view of the vocabulary."""
    vocab = tok.to_hf().get_vocab()

    def ways(rest):
        heads = [end for end in range(1, len(rest) + 1) if rest[:end] in vocab]
        return [[vocab[rest[:end]], *tail] for end in heads for tail in ways(rest[end:])] if rest else [[]]

    return ways(text)


def test_a_banned_word_cannot_be_said_in_any_new_spelling():
    model, new = tiny.model(), tokexp.add_words(base(), ["theinand", "theinands"])
    model.generation_config.bad_words_ids = [base().encode(" theinand")]
    resize_embeddings(model, base(), new)

    def can_say(ids):
        def only_the_last(_, scores):
            return scores.where(torch.arange(len(new)) == ids[-1], -1e9)

        prompt = torch.tensor([[5, 5, 5, *ids[:-1]]])
        return model.generate(prompt, max_new_tokens=1, logits_processor=[only_the_last])[0, -1] == ids[-1]

    made = [ids for ids in spellings(new, "Ġtheinand") if max(ids) >= len(base())]
    assert len(made) > 2 and not any(map(can_say, made))
    assert not can_say(new.encode(" theinands"))
    assert can_say(new.encode(" thein")) and can_say(new.encode("theinand"))


@settings(max_examples=15)
@given(st.text("abc", min_size=1, max_size=5), st.text("abc", max_size=3), st.text("abc", max_size=3))
def test_text_that_was_banned_stays_banned_wherever_it_stands(word, before, after):
    new = tokexp.extend(base(), ["abc cab bca abab ccc"] * 3, 6)
    banned = Respeller(base(), new, plan_rows(base(), new)).sequences(base().encode(word))
    ids = new.to_hf().encode(before + word + after)
    assert any(tuple(ids[start : start + len(each)]) == each for each in banned for start in range(len(ids)))
    assert all(word in new.decode(each) for each in banned)


def test_biases_and_suppressed_tokens_reach_the_new_tokens_that_hold_them():
    model, new = tiny.model(), tokexp.add_special_tokens(tokexp.extend(base(), ["ab"] * 3, 1), ["<a>"])
    a, b, ab = ord("a"), ord("b"), 268
    model.generation_config.update(suppress_tokens=[a], begin_suppress_tokens=[b])
    model.generation_config.sequence_bias = {(a, b): 2.0, (b,): 0.5}
    config = resize_embeddings(model, base(), new).generation_config
    assert (config.suppress_tokens, config.begin_suppress_tokens) == ([a, ab], [b])
    assert config.sequence_bias == {(a, b): 2.0, (b,): 0.5, (ab,): 2.5}
