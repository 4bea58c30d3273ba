"""The rows in training, as a start plus trainable parts that few or many tokens share.

A few thousand positions cannot settle millions of numbers. Sharing lets a rare token profit from the evidence
for every token that is spelled like it.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tokexp.model import tensors
from tokexp.model.fit.sample import Ids
from tokexp.tokenizer import Tokenizer

Spellings = Mapping[int, Sequence[int]]  # for each trained id, the base's ids that spell it

# Chosen with SmolLM2-135M, on held-out Greek and English.
_CAUSAL_BLEND = (0.4, 0.7, -0.3, -0.3)  # near where it ended for each language
_INPUT_RATES = 0.06, 0.5, 0.02  # of the offsets, the linear map and the blend
_OUTPUT_RATES = 2.9, 5.8, 0.05
_DECAY = 0.08  # the precision of a Gaussian prior on an output row's offsets, over the hidden size
_FULL_RATE_POSITIONS = 4_000  # with fewer, the head takes smaller steps, or it would learn them by heart
_MOST_FEATURES, _MOST_RELATIVES = 1_024, 4


class Rows(nn.Module):
    """Changes to a table's rows: a blend of `directions`, a linear map of `features`, and offsets.

    There is one offset for each distinct key, and a token sums those of its `keys`. The map and the offsets
    pass through `basis`, which sets how fast each direction of the embedding space learns.
    """

    def __init__(
        self, directions: Tensor, features: Tensor, keys: Sequence[Sequence[Hashable]], rates: Sequence[float]
    ) -> None:
        super().__init__()
        numbers: dict[Hashable, int] = {None: 0}  # 0 fills up a short list of keys, and stays zero
        longest, width = max(map(len, keys)), directions.shape[-1]
        filled = ([*own, *[None] * (longest - len(own))] for own in keys)
        members = [[numbers.setdefault(key, len(numbers)) for key in own] for own in filled]
        self.members = torch.tensor(members, device=directions.device)
        self.directions, self.features, self.rates, self.decay = directions, features, rates, 0.0
        self.offsets = nn.Parameter(directions.new_zeros(len(numbers), width))
        self.linear = nn.Parameter(directions.new_zeros(features.shape[1], width))
        self.blend = nn.Parameter(directions.new_zeros(len(directions), 1, 1))
        self.basis = nn.Buffer(torch.eye(width, dtype=torch.float32, device=directions.device))
        self.before = nn.Buffer(directions.new_zeros(len(features), width))  # learned under an earlier basis
        self.is_ready = nn.Buffer(torch.tensor(False))

    @torch.autocast("cpu", enabled=False)  # The basis would magnify the rounding.
    def forward(self, which: Tensor | slice = slice(None)) -> Tensor:
        offsets = nn.functional.embedding(self.members[which], self.offsets, padding_idx=0).sum(1)
        learned = offsets + self.features[which] @ self.linear
        learned = self.before[which] + learned @ self.basis if self.is_ready else learned
        return learned + (self.blend * self.directions[:, which]).sum(0)

    def set_basis(self, basis: Tensor) -> None:
        """Change how the rows learn from now on, but not what they are."""
        old = self()
        for part in self.offsets, self.linear:
            part.zero_()
        self.before, self.basis, self.is_ready = old - self(), basis.to(old), torch.tensor(True)

    def groups(self, lr_scale: float = 1.0) -> list[dict[str, Any]]:
        """Adam's parameter groups, at this share of the full learning rates."""
        parts = zip((self.offsets, self.linear, self.blend), self.rates, (self.decay, 0, 0), strict=True)
        return [
            {"params": [part], "lr": lr_scale * rate, "weight_decay": decay} for part, rate, decay in parts
        ]


def input_rows(old: Tensor, tok: Tokenizer, spellings: Spellings, *, is_causal: bool = False) -> Rows:
    """A model's state after a word resembles its last piece most, so input rows share by how they end."""
    mean, first, last, next_to_last = (
        tensors.means(old, [pieces[part][:count] for pieces in spellings.values()]).float()
        for part, count in ((slice(None), None), (slice(None), 1), (slice(-1, None), 1), (slice(-2, None), 1))
    )
    some = old[:: len(old) // 4_096 + 1].float()
    is_spelled = mean.new_tensor([len(pieces) > 1 for pieces in spellings.values()])[:, None]
    directions = is_spelled * torch.stack(
        [mean - some.mean(0), last - mean, first - mean, next_to_last - mean]
    )
    features = torch.cat([last, next_to_last, mean], dim=1)
    features -= features.mean(0)
    if features.shape[1] > _MOST_FEATURES:
        # A random projection keeps the features' lengths and angles nearly as they are.
        mix = torch.randn(features.shape[1], _MOST_FEATURES, generator=torch.Generator().manual_seed(0))
        features = (features @ mix.to(features)).float()
    features /= features.norm(dim=1).mean().clamp(min=1e-12)
    keys = [
        [min(len(pieces), 6), ("first", *pieces[:1]), ("last", *pieces[-1:]), *relatives]
        for pieces, relatives in zip(spellings.values(), _relatives(tok, spellings, by_end=True), strict=True)
    ]
    size, (own, linear, blend) = float((some - some.mean(0)).std()), _INPUT_RATES
    rows = Rows(directions, features, keys, (own * size, linear * size / old.shape[1] ** 0.5, blend))
    if is_causal:
        rows.blend.data[:, 0, 0] = mean.new_tensor(_CAUSAL_BLEND)
    return rows


def output_rows(old: Tensor, tok: Tokenizer, spellings: Spellings, counts: Ids, positions: int) -> Rows:
    """The model used to predict a token's first piece, so output rows share by how they begin.

    The rates are for a `basis` that whitens the states, and for learning from this many `positions`.
    """
    mean, first = (
        tensors.means(old, [pieces[:count] for pieces in spellings.values()]).float() for count in (None, 1)
    )
    lengths = [max(1, len(pieces)) for pieces in spellings.values()]
    logs = np.log(np.column_stack([1 + counts[list(spellings)], lengths]))
    standard = (logs - logs.mean(0)) / logs.std(0).clip(1e-3)
    features = mean.new_tensor(np.column_stack([np.ones(len(logs)), standard]))
    keys = [
        [*pieces[:1], *relatives]
        for pieces, relatives in zip(
            spellings.values(), _relatives(tok, spellings, by_end=False), strict=True
        )
    ]
    step, (own, linear, blend) = min(1, positions / _FULL_RATE_POSITIONS) ** 0.5 / old.shape[1], _OUTPUT_RATES
    rows = Rows(
        torch.stack([mean - mean.mean(0), first - mean]), features, keys, (own * step, linear * step, blend)
    )
    rows.decay = _DECAY * old.shape[1] / max(1, positions)
    return rows


def _relatives(tok: Tokenizer, spellings: Spellings, *, by_end: bool) -> list[list[Hashable]]:
    """Each token itself, the longest trained tokens that it ends or begins with, and its word in any case."""
    texts = [tok.token_bytes(index) for index in spellings]
    known, found = set(texts), list[list[Hashable]]()
    for text in texts:
        parts = (text[cut:] if by_end else text[: len(text) - cut] for cut in range(len(text) + 1))
        word = text.decode(errors="surrogateescape").strip().casefold()
        found.append([*[part for part in parts if part in known][:_MOST_RELATIVES], word])
    return found


def preconditioner(hidden: Tensor, power: float, *, damping: float = 0.0) -> Tensor:
    """A basis that slows down the directions in which these states are large. A power of 0.5 whitens them.

    `damping`, in median variances, is added to each direction's variance.
    """
    exact = hidden.cpu().double()
    variances, axes = torch.linalg.eigh(exact.T @ exact / len(exact))
    # A small sample understates its weakest directions, or misses them, and steps along those would be huge.
    typical = variances[variances >= 1e-10 * variances.max()].median()
    variances = variances.clamp(min=0) + typical * (damping + hidden.shape[1] / len(hidden))
    factors = variances**-power
    factors /= (variances * factors**2).mean().sqrt()
    return (axes * factors).T.float().to(hidden.device)
