from unittest import mock

import pytest
import tiny_models as tiny
from hypothesis import given
from hypothesis import strategies as st
from support import byte_bpe
from tiny_models import NEW_TEXT, base, torch, transformers

import tokexp
from tokexp.model.fit import removed, run

pytestmark = pytest.mark.filterwarnings("ignore:init='.*' unties")

# The old tokens are a, b, c, ab, abc, ac and one without a spelling. The new ones are a, b and c.
SPELLED = [[0], [1], [2], [0, 1], [0, 1, 2], [0, 2], []]


def test_the_probabilities_of_a_hand_worked_text():
    spellings, then_a = removed.Spellings(SPELLED, [0, 1, 2]), [1.0, 0, 0, 0, 0, 0, 0]
    old = torch.tensor([[0.1, 0.2, 0.1, 0.1, 0.3, 0.1, 0.1], then_a, then_a, then_a])
    torch.testing.assert_close(spellings.beginning(old)[0], torch.tensor([0.6, 0.2, 0.1, 0.1]))
    # Of the 0.6 that begin with "a", 0.4 go on with "b" and 0.1 with "c". After "ab", 0.3 of 0.4 go on.
    expected = [[0, 0, 0, 0], [0, 4 / 6, 1 / 6, 0], [0, 0, 3 / 4, 0], [0, 0, 0, 0]]
    torch.testing.assert_close(spellings.going_on([2, 0, 1, 2], old), torch.tensor(expected))


@given(st.lists(st.integers(0, 2), min_size=1, max_size=8), st.sampled_from([1, 300]))
def test_they_are_probabilities_however_sure_the_old_head_is(ids, spread):
    logits = spread * torch.randn(len(ids), len(SPELLED), generator=torch.Generator().manual_seed(0))
    spellings, old = removed.Spellings(SPELLED, [0, 1, 2]), logits.softmax(1)
    torch.testing.assert_close(spellings.beginning(old).sum(1), torch.ones(len(ids)))
    assert spellings.going_on(ids, old).min() >= 0 and spellings.going_on(ids, old).sum(1).max() < 1.001


def other():
    """Another model's tokenizer, without "qq", "xyz" or "and"."""
    backend = byte_bpe(["a n", "i n", "t h", "th e", "Ġ the", "Î ±"])
    backend.add_special_tokens(["<|end|>"])
    return tokexp.load(transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>"))


def moved(kind="llama", **options):
    return tokexp.resize_embeddings(tiny.model(kind), base(), other(), corpus=NEW_TEXT, effort=0.3, **options)


@pytest.mark.parametrize("kind", ["llama", "phi", "granite"])
def test_a_moved_model_writes_and_reads_removed_tokens_that_the_corpus_lacks(kind, monkeypatch):
    @torch.no_grad()
    def read(model, tok, start, text):
        """transformers' loss on the text, and its last hidden state."""
        ids = torch.tensor([[start, *tok.encode(text)]])
        out = model(ids, labels=ids, output_hidden_states=True)
        return out.loss * (ids.numel() - 1), out.hidden_states[-1][0, -1]

    def errors(model):
        found = torch.zeros(2)
        for text in (before + word for before in ("the", "in", "καλή") for word in ("qq", "xyz", " and")):
            loss, state = read(model, other(), 262, text)
            old_loss, old_state = read(tiny.model(kind), base(), 267, text)
            found += torch.stack([loss - old_loss, (state - old_state).square().sum()])
        return found

    taught = errors(moved(kind))
    monkeypatch.setattr(removed, "teach_spellings", mock.Mock())
    writing, reading = taught / errors(moved(kind))
    assert writing < 0.5 and reading < 0.97  # Untrained input rows would give exactly 1.


def test_a_move_that_is_killed_while_it_learns_spellings_resumes_to_the_same_rows(monkeypatch, tmp_path):
    monkeypatch.setattr(run, "_SECONDS_BETWEEN_SAVES", 0)
    calls, going_on = iter(range(30)), removed.Spellings.going_on

    def until_killed(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return going_on(*arguments)

    with mock.patch.object(removed.Spellings, "going_on", until_killed), pytest.raises(KeyboardInterrupt):
        moved(checkpoints=tmp_path)
    assert tiny.snapshot(moved(checkpoints=tmp_path)) == tiny.snapshot(moved())
