"""Fitting the head's new rows to next-token loss, on hidden states that are computed once.

A few thousand positions cannot settle millions of numbers, so most of the work is sharing evidence: between
all new tokens, between tokens that begin alike, and between positions that follow the same tokens.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from tokexp.model import tensors
from tokexp.model.fit.descent import Descent, SharedOffsets
from tokexp.model.fit.sample import Sample, followers
from tokexp.model.fit.states import Finish, States
from tokexp.model.rows import RowPlan
from tokexp.spec import PRIORITY
from tokexp.tokenizer import Tokenizer
from tokexp.util.progress import progress

# Chosen with SmolLM2-135M and GPT-2, on Greek training text that the fit had not read.
_EPOCHS, _FEWEST_STEPS, _BATCH = 10, 60, 512
_WHITENING = 0.3  # 0.5 whitens fully, which magnifies the directions that the sample barely shows
_OWN_RATE, _SHARED_RATE = 2.9, 5.8  # Adam's, over the hidden size
_FULL_RATE_TOKENS = 13_000  # a smaller sample takes smaller steps, or the rows would learn it by heart
_BLEND_RATE = 0.05
_DECAY = 0.08  # the precision of a Gaussian prior on a token's own offset, over the hidden size
_MARGIN = 5.0  # nats by which new tokens must lose in the old language, so that they lose on unseen text too
_TARGET_WEIGHTS = (0.2, 0.2, 0.2, 0.4)  # the true next token, then each kind of `followers`
_DRAWS = 8  # followers of each kind, at each position and step
_HALF_TRUST = 3  # followers of a context
_PRIOR_TOKENS = 20  # for each new token: how much text the order of the merges is worth


class OutputRows(nn.Module):
    """The head's new rows, as `start` plus parts that few or many tokens share.

    The parts are kept in whitened coordinates and in units of logits, which makes the rates independent of
    the model's own scale.
    """

    def __init__(
        self,
        start: Any,
        bias: Any,
        first: Any,
        tok: Tokenizer,
        plan: RowPlan,
        sample: Sample,
        hidden: Any,
        finish: Finish,
    ) -> None:
        super().__init__()
        self.whiten, self.unwhiten = _whitening(hidden)
        self.scale, self.finish = finish.scale, finish._replace(scale=1.0)
        self.start, self.bias = self.whitened(start), self.scale * bias
        self.directions = torch.stack([self.start - self.start.mean(0), self.whitened(first) - self.start])
        self.traits = _traits(tok, plan, sample).to(start.device)
        self.blend = nn.Parameter(start.new_zeros(2, 1, 1))
        self.shared = nn.Parameter(start.new_zeros(self.traits.shape[1], start.shape[1]))
        self.own = SharedOffsets(_families(tok, plan), start.shape[1], start.device)

    def forward(self) -> Any:
        return self.start + (self.blend * self.directions).sum(0) + self.traits @ self.shared + self.own()

    def logits(self, hidden: Any, whitened_rows: Any) -> Any:
        """The new tokens' logits. `whitened_rows` is what calling this module gives."""
        return self.finish(((hidden @ self.whiten) @ whitened_rows.T).float() + self.bias)

    def whitened(self, rows: Any) -> Any:
        return self.scale * rows @ self.unwhiten

    def for_model(self) -> Any:
        """The rows in the model's own coordinates."""
        return self() @ self.whiten.T / self.scale

    def rates(self, positions: int, pace: float = 1.0) -> list[dict[str, Any]]:
        """Adam's groups, for learning from this many positions at this share of the full rates."""
        width = self.start.shape[1]
        step = pace * min(1.0, positions / _FULL_RATE_TOKENS) ** 0.5 / width
        return [
            {
                "params": [self.own.vectors],
                "lr": _OWN_RATE * step,
                "weight_decay": _DECAY * width / positions,
            },
            {"params": [self.shared], "lr": _SHARED_RATE * step},
            {"params": [self.blend], "lr": _BLEND_RATE * pace},
        ]


class Targets:
    """What could come next at each position of `sample.read`, whose passages are numbered end to end."""

    def __init__(self, tok: Tokenizer, new_ids: list[int], sample: Sample, device: Any) -> None:
        self.column = torch.full((len(tok),), -1, device=device)
        self.column[new_ids] = torch.arange(len(new_ids), device=device)
        self.true, self.followers = np.concatenate(sample.read), followers(tok, sample)
        in_old_text = np.repeat(sample.is_old, [len(ids) for ids in sample.read])
        self.margins = np.float32(_MARGIN) * (in_old_text & ~np.isin(self.true, new_ids))
        self.random = np.random.default_rng(0)

    def draw(self, positions: Any, kinds: Sequence[float] = _TARGET_WEIGHTS) -> tuple[Any, Any]:
        """For each position, some ids and their shares of the target, which sum to 1."""
        ids, weights = [self.true[positions, None]], [np.full((len(positions), 1), kinds[0])]
        for weight, (following, first, count) in zip(kinds[1:], self.followers, strict=True):
            size = count[positions, None]
            drawn = self.random.integers(size, size=(len(size), _DRAWS))
            ids.append(following[first[positions, None] + drawn])
            weights.append(np.repeat(weight / _DRAWS * size / (size + _HALF_TRUST), _DRAWS, axis=1))
        device, shares = self.column.device, torch.from_numpy(np.hstack(weights)).float()
        shares /= shares.sum(1, keepdim=True)
        return torch.from_numpy(np.hstack(ids).astype(np.int64)).to(device), shares.to(device)

    def loss(self, logits: Any, old_mass: Any, positions: Any, ids: Any, shares: Any) -> Any:
        """The mean cross-entropy, less the old targets' logits, which no new output row can change."""
        margins, columns = torch.from_numpy(self.margins[positions]).to(logits.device), self.column[ids]
        log_total = torch.logaddexp(old_mass - margins, logits.logsumexp(1))
        return (log_total - (shares * (columns >= 0) * logits.gather(1, columns.clamp(min=0))).sum(1)).mean()


def fitted_rows(head: Any, first: Any, tok: Tokenizer, plan: RowPlan, sample: Sample, states: States) -> Any:
    """Better values for the head's rows `plan.pieces`, which now hold their pieces' means."""
    new_ids, count = list(plan.pieces), len(states.hidden)
    start = head.weight.detach()[new_ids].float()
    rows = OutputRows(start, biases(head, new_ids), first, tok, plan, sample, states.hidden, states.finish)
    targets = Targets(tok, new_ids, sample, start.device)
    steps = max(_FEWEST_STEPS, _EPOCHS * count // _BATCH)
    descent = Descent(rows.rates(count), steps)
    with torch.enable_grad(), progress("Fitting the new rows", " steps", range(steps)) as bar:
        for _ in bar:
            positions = targets.random.integers(count, size=_BATCH)
            logits = rows.logits(states.hidden[positions], rows())
            descent.step(
                targets.loss(logits, states.old_mass[positions], positions, *targets.draw(positions))
            )
    return rows.for_model().detach()


def biases(head: Any, ids: Any) -> Any:
    """What the head adds to the logits of these ids."""
    return 0.0 if head.bias is None else head.bias.detach()[ids].float()


def first_pieces(head: Any, plan: RowPlan) -> Any:
    """The old head's row for each new token's first piece, which the model predicted in its place."""
    return tensors.means(head.weight.detach(), [ids[:1] for ids in plan.pieces.values()]).float()


def _whitening(hidden: Any) -> tuple[Any, Any]:
    """Matrices for the states and for the rows that keep their products, and even out the states' spread."""
    exact = hidden.cpu().double()
    spread, axes = torch.linalg.eigh(exact.T @ exact / len(exact))
    # A small sample understates its weakest directions, or misses them, and steps along those would be huge.
    typical = spread[spread >= 1e-10 * spread.max()].median()
    spread = spread.clamp(min=0) + typical * hidden.shape[1] / len(hidden)
    factors = spread**-_WHITENING
    factors /= (spread * factors**2).mean().sqrt()
    return (axes * factors).float().to(hidden.device), (axes / factors).float().to(hidden.device)


def _families(tok: Tokenizer, plan: RowPlan) -> list[list[bytes | int]]:
    """The offsets that each new token sums: its first piece's, its own, and those of its new prefixes."""
    spelled = [tok.token_bytes(index) for index in plan.pieces]
    known = set(spelled)
    families: list[list[bytes | int]] = []
    for token, pieces in zip(spelled, plan.pieces.values(), strict=True):
        prefixes = (token[:end] for end in range(len(token) + 1))
        families.append([*pieces[:1], *filter(known.__contains__, prefixes)])
    return families


def _traits(tok: Tokenizer, plan: RowPlan, sample: Sample) -> Any:
    """For each new token: 1, and the standardized logs of its frequency and its number of pieces."""
    counts = np.bincount(np.concatenate(sample.counted), minlength=len(tok))[list(plan.pieces)]
    frequencies = counts + _PRIOR_TOKENS * len(counts) * _expected_shares(tok, list(plan.pieces))
    logs = np.log([frequencies, [max(1, len(ids)) for ids in plan.pieces.values()]]).T
    standard = (logs - logs.mean(0)) / logs.std(0).clip(1e-3)
    return torch.from_numpy(np.column_stack([np.ones(len(logs)), standard])).float()


def _expected_shares(tok: Tokenizer, new_ids: list[int]) -> Any:
    """BPE learns frequent tokens first, so Zipf's law guesses their counts, less what later merges use."""
    made = np.zeros(len(tok))
    made[new_ids] = 1 / (np.arange(len(new_ids)) + 10)
    left, right, result = tok.spec.merges[:, :PRIORITY].T
    first = np.unique(result, return_index=True)[1]  # SentencePiece lists every split of a piece
    used = sum(np.bincount(side[first], made[result[first]], len(tok)) for side in (left, right))
    shares = np.maximum(made - used, 0.1 * made)[new_ids]
    return shares / shares.sum()
