from collections import Counter
from unittest import mock

import numpy as np
import pytest
import tiny_models as tiny
from tiny_models import NEW_TEXT, OLD_TEXT, base, chained, extended, pruned, torch

import tokexp
from tokexp import TokexpError, TokexpWarning, bits_per_byte, resize_embeddings
from tokexp.model.fit import head, sample, states

pytestmark = pytest.mark.filterwarnings("ignore:init='fit' unties")
NEW_IDS = range(268, 298)


def fitted(model, new, **options):
    return resize_embeddings(model, base(), new, init="fit", **{"corpus": NEW_TEXT + OLD_TEXT} | options)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *((kind, torch.float32) for kind in ("llama", "phi", "gemma2", "granite", "gpt2")),
        ("llama", torch.bfloat16),
    ],
)
def test_it_beats_pieces_by_the_heads_new_rows_alone_and_survives_a_reload(kind, dtype, tmp_path):
    new = chained()
    pieces = resize_embeddings(tiny.model(kind, vocab_size=320).to(dtype), base(), new)
    with torch.no_grad():
        model = fitted(tiny.model(kind, vocab_size=320).to(dtype).train(), new)
    assert model.training and all(each.grad is None for each in model.parameters())
    assert bits_per_byte(model, new, NEW_TEXT).value < 0.7 * bits_per_byte(pieces, new, NEW_TEXT).value
    assert bits_per_byte(model, new, OLD_TEXT).value < 1.02 * bits_per_byte(pieces, new, OLD_TEXT).value

    expected = {name: tensor.clone() for name, tensor in pieces.state_dict().items()}
    expected["lm_head.weight"][265 : len(new)] = model.lm_head.weight[265 : len(new)].detach()
    model.tie_weights()
    model.save_pretrained(tmp_path)
    for each in model, tiny.auto_class(kind).from_pretrained(tmp_path):
        torch.testing.assert_close(each.state_dict(), expected, atol=0, rtol=0)
        assert not torch.equal(each.lm_head.weight, each.get_input_embeddings().weight)


def test_untying_names_its_cost():
    model = tiny.model()
    with pytest.warns(TokexpWarning, match=f"adds {298 * 16:,} parameters"):
        fitted(model, extended())
    assert (
        model.num_parameters()
        == resize_embeddings(tiny.model(), base(), extended()).num_parameters() + 298 * 16
    )


def test_it_is_repeatable_and_leaves_the_global_generator_alone():
    first, second = tiny.model(), tiny.model()
    state = torch.get_rng_state()
    fitted(first, extended(), corpus=iter(NEW_TEXT + OLD_TEXT))
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(first.lm_head.weight, fitted(second, extended()).lm_head.weight)


def test_without_new_tokens_the_head_stays_tied():
    model = fitted(tiny.model(), pruned())
    assert model.lm_head.weight is model.get_input_embeddings().weight


def test_one_new_token_and_one_short_document():
    new = tokexp.extend(base(), ["ab ab ab"], 1)
    with pytest.warns(TokexpWarning, match="little or no text of the old language"):
        assert fitted(tiny.model("phi"), new, corpus=["ab"]).lm_head.weight.isfinite().all()


def test_an_interrupt_leaves_the_model_as_it_was():
    model = tiny.model()
    before = tiny.snapshot(model)
    with (
        mock.patch.object(head, "fitted_rows", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        fitted(model, chained())
    assert tiny.snapshot(model) == before


@pytest.mark.parametrize(("kind", "message"), [("t5", "source text"), ("bert", "predicts the next token")])
def test_only_causal_models_are_fitted(kind, message):
    with pytest.raises(TokexpError, match=message):
        fitted(tiny.model(kind), extended())


@pytest.mark.parametrize("kind", ["phi", "gemma2", "granite"])
def test_the_states_give_the_models_own_normalizer(kind):
    model, passages = tiny.model(kind), [np.array([5, 6]), np.array([7, 8, 9, 10])]
    read = states.read_states(model, passages, [3, 4], start=267)
    expected = torch.cat([tiny.logits(model, [267, *ids[:-1]]) for ids in passages]).logsumexp(1)
    new_mass = read.finish(model.lm_head(read.hidden)[:, [3, 4]]).logsumexp(1)
    torch.testing.assert_close(torch.logaddexp(read.old_mass, new_mass), expected)


def test_the_sample_holds_both_languages_whatever_their_order_and_sizes():
    drawn = sample.draw(extended(), NEW_IDS, OLD_TEXT * 50 + NEW_TEXT * 5, budget=1_000, length=64)
    sizes = Counter()
    for ids, is_old in zip(drawn.read, drawn.is_old, strict=True):
        assert is_old == extended().decode(ids).isascii()
        sizes[is_old] += len(ids)
    assert 150 <= sizes[True] < 180 and 1_000 <= sizes.total() < 1_064
    assert len(drawn.counted) == 2_300


def test_a_domains_rare_terms_make_no_text_old():
    corpus = [f"{text} νερό {text}" for text in OLD_TEXT] + OLD_TEXT
    assert not any(sample.draw(extended(), NEW_IDS, corpus, budget=1_000, length=64).is_old)


def test_an_endless_corpus_is_rule_off(monkeypatch):
    monkeypatch.setattr(sample, "MAX_CHARS", 10)
    endless = iter(lambda: NEW_TEXT[0] * 50, None)
    with pytest.warns(TokexpWarning) as caught:
        sample.draw(extended(), NEW_IDS, endless, budget=100, length=64)
    assert "only the first 10 characters" in str(caught[0].message)


def test_followers_of_a_hand_worked_corpus():
    read, other = np.array([1, 2, 3]), np.array([9, 2, 4, 1, 2, 5])
    _, last, two = sample.followers(base(), sample.Sample([read], [False], [read, other]))

    def listed(found):
        return [
            found.ids[first:][:count].tolist() for first, count in zip(found.first, found.size, strict=True)
        ]

    assert listed(last) == [[1, 9], [2, 2], [3, 4, 5]]
    assert listed(two) == [[1, 9], [2], [3, 5]]
