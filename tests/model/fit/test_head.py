import numpy as np
import pytest
import tiny_models as tiny
from tiny_models import base, torch

from tokexp.model.fit import head as head_module
from tokexp.model.fit.head import NO_CONTEXT, Followers, Head, Logits, Positions, ReplayBuffer
from tokexp.model.outputs import Example, outputs_for


@pytest.mark.parametrize("kind", ["phi", "gemma2", "granite"])
def test_the_loss_and_its_gradient_are_the_models_own(kind):
    """These add a bias to their logits, cap them, and scale them."""
    model, ids, trained = tiny.model(kind), [267, 5, 3, 6, 4], [3, 4]
    outputs, table = outputs_for(model), model.get_input_embeddings().weight
    with torch.no_grad():
        head = Head(Logits(outputs, base()), trained, Followers(base(), [], 0, True), np.ones(2))
    hidden, _ = outputs.states([Example(ids[:-1])])
    at = head.positions(hidden, torch.tensor([[index, NO_CONTEXT, 0] for index in ids[1:]]))
    ours = head.losses(at, model.lm_head.weight[trained].__getitem__, np.random.default_rng(0)).mean()
    theirs = model(torch.tensor([ids]), labels=torch.tensor([ids])).loss
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)
    first_layer = next(model.model.layers.parameters())
    assert first_layer is not table
    gradients = (torch.autograd.grad(loss, first_layer)[0] for loss in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-2)


def test_a_sample_of_the_rows_gives_the_whole_softmax_on_average(monkeypatch):
    monkeypatch.setattr(head_module, "_DRAWN_ROWS", 40)
    model, ids, trained = tiny.model(), [267, 5, 3, 6, 4], list(range(3, 203))
    outputs, asked = outputs_for(model), []

    def rows(which):
        asked.append(len(which))
        return model.lm_head.weight[trained][which]

    with torch.no_grad():
        head = Head(Logits(outputs, base()), trained, Followers(base(), [], 0, True), np.arange(200))
        hidden, _ = outputs.states([Example(ids[:-1])])
        at = head.positions(hidden, torch.tensor([[index, NO_CONTEXT, 0] for index in ids[1:]]))
        drawn = torch.stack([head.losses(at, rows, np.random.default_rng(seed)) for seed in range(300)])
        chances = model(torch.tensor([ids[:-1]])).logits[0].softmax(1)[range(4), ids[1:]]
    assert max(asked) < 100
    torch.testing.assert_close(drawn.exp().mean(0), 1 / chances, atol=0, rtol=0.05)


def test_followers_of_a_hand_worked_corpus():
    followers = Followers(base(), [[1, 2, 3], [9, 2, 4, 1, 2, 5]], start=267, is_language=True)
    tokens, shares = followers.targets(np.array([[7, 2, 1]] * 20), np.random.default_rng(0))
    after_two, after_one_two = tokens[:, 9:17], tokens[:, 17:]
    assert set(tokens[:, 0]) == {7} and np.allclose(shares.sum(1), 1)
    assert set(after_two.ravel()) == {3, 4, 5} and set(after_one_two.ravel()) == {3, 5}


def test_the_replay_buffer_keeps_the_latest_positions():
    buffer = ReplayBuffer(5, 1)
    for numbers in torch.arange(12).view(4, 3, 1):
        buffer.add(Positions(numbers, -numbers[:, 0], numbers.expand(3, 3)))
    hidden, rest, ids = buffer.draw(100, np.random.default_rng(0), "cpu")
    assert sorted(ids[:, 0].tolist()) == [7, 8, 9, 10, 11]
    assert hidden[:, 0].tolist() == (-rest).tolist() == ids[:, 0].tolist()
