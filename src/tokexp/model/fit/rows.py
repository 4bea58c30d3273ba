"""The rows in training, as a start plus trainable parts that few or many tokens share.

A few thousand positions cannot settle millions of numbers. Sharing lets a rare token profit from the evidence
for every token that is spelled like it.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tokexp.model.tensors import means
from tokexp.tokenizer import Tokenizer

Spellings = Mapping[int, Sequence[int]]  # for each trained id, the base's ids that spell it

_INPUT_RATE, _OUTPUT_RATE, _BLEND_RATE = 0.06, 2.9, 0.03
_LONGEST = 1.2  # an input row's length, over an old row's
_WHITENING = 0.2
_DECAY = 0.08  # the precision of a Gaussian prior on an output row's offsets, over the hidden size
_FULL_RATE_POSITIONS = 4_000  # with fewer, the head takes smaller steps, or it would learn them by heart
_MOST_RELATIVES = 4
_TIED_SPLIT = 4  # A direction with this many times the states' median variance serves both uses equally.
_ALL = slice(None)


class Rows(nn.Module):
    """Rows that are `start`, plus a blend of `directions` that all share, plus offsets.

    There is one offset for each distinct key, and a token sums those of its `keys`. The offsets pass through
    `basis`, which sets how fast each direction of the embedding space learns.
    """

    def __init__(
        self,
        start: Tensor,
        directions: Sequence[Tensor],
        keys: Sequence[Sequence[Hashable]],
        basis: Tensor,
        adam: Mapping[str, Any],
        longest: Tensor | None = None,
    ) -> None:
        """`adam` has the optimizer's settings for the offsets. No row grows longer than its `longest`."""
        super().__init__()
        numbers: dict[Hashable, int] = {None: 0}  # 0 fills up a short list of keys, and stays zero
        most = max(map(len, keys))
        filled = ([*own, *[None] * (most - len(own))] for own in keys)
        members = [[numbers.setdefault(key, len(numbers)) for key in own] for own in filled]
        self.members = torch.tensor(members, device=start.device)
        self.start, self.directions = start, torch.stack([*directions])
        self.adam, self.longest = adam, longest
        self.offsets = nn.Parameter(start.new_zeros(len(numbers), len(basis)))
        self.blend = nn.Parameter(start.new_zeros(len(directions)))
        self.basis = nn.Buffer(basis.to(start))

    @torch.autocast("cpu", enabled=False)  # The basis would magnify the rounding.
    def forward(self, which: Tensor | slice = _ALL) -> Tensor:
        # One large gather is several times slower on a CPU, and older MPS versions have no embedding_bag.
        parts = self.members[which].split(1_024)
        offsets = torch.cat([nn.functional.embedding(part, self.offsets, 0).sum(1) for part in parts])
        blended = torch.tensordot(self.blend, self.directions[:, which], 1)
        rows = self.start[which] + blended + offsets @ self.basis
        if self.longest is None:
            return rows
        return rows * (self.longest[which] / rows.norm(dim=1, keepdim=True).clamp(min=1e-12)).clamp(max=1)

    def groups(self, lr_scale: float) -> list[dict[str, Any]]:
        """Adam's parameter groups, at this share of the full learning rates."""
        return [
            {**self.adam, "params": [self.offsets], "lr": lr_scale * self.adam["lr"]},
            {"params": [self.blend], "lr": lr_scale * _BLEND_RATE},
        ]


class TiedRows(nn.Module):
    """Rows that serve as both inputs and outputs.

    A logit depends most on the directions in which the head's states `hidden` are large. So a tied row takes
    those from the output row, and the others from the input row. Its mean starts as the input rows' mean,
    without which the model cannot read them.
    """

    def __init__(self, inputs: Rows, outputs: Rows, hidden: Tensor) -> None:
        super().__init__()
        self.inputs, self.outputs, (variances, axes) = inputs, outputs, _principal_axes(hidden)
        shares = variances / (variances + _TIED_SPLIT * variances.median())
        self.filter = nn.Buffer((axes * shares @ axes.T).to(inputs.start))
        self.shift = nn.Buffer((inputs() - outputs()).mean(0))

    @torch.autocast("cpu", enabled=False)
    def forward(self, which: Tensor | slice = _ALL) -> Tensor:
        read = self.inputs(which)
        return read + (self.outputs(which) + self.shift - read) @ self.filter


def input_rows(old: Tensor, base: Tokenizer, new: Tokenizer, spellings: Spellings) -> Rows:
    """A model's state after a word resembles its last piece most, so input rows share by how they end.

    They move most in the directions in which the `old` rows vary most.
    """
    some = old[:: len(old) // 16_384 + 1].float()
    centre, pieces = some.mean(0), list(spellings.values())
    # A long piece says more about a word than a letter or a space does.
    by_bytes = [[index for index in own for _ in base.token_bytes(index).strip()] or own for own in pieces]
    mean, last = (_means(old, groups) for groups in (by_bytes, [own[-1:] for own in pieces]))
    # A mean is much shorter than a row, and a model overlooks a short row.
    lengthened = centre + nn.functional.normalize(mean - centre) * (some - centre).norm(dim=1).median()
    is_spelled = mean.new_tensor([len(own) > 1 for own in pieces])[:, None]
    start = mean.lerp(lengthened, is_spelled)
    # Little stops a row from growing, but a long row cannot open a text, and a long tied row has large logits
    # in every context.
    longest = start.norm(dim=1, keepdim=True).clamp(min=_LONGEST * some.norm(dim=1).median())
    keys = [
        [min(len(own), 6), ("first", *own[:1]), ("last", *own[-1:]), *relatives]
        for own, relatives in zip(pieces, _relatives(new, spellings, by_end=True), strict=True)
    ]
    variances, axes = _principal_axes(some - centre)
    # An offset is used in few steps, so Adam must soon forget the size of its earlier gradients.
    adam = {"lr": _INPUT_RATE, "betas": (0.0, 0.9)}
    directions = is_spelled * (mean - centre), last - mean
    return Rows(start, directions, keys, (axes * variances.sqrt()).T, adam, longest)


def output_rows(
    start: Tensor, old: Tensor, new: Tokenizer, spellings: Spellings, hidden: Tensor, positions: int
) -> Rows:
    """The model used to predict a token's first piece, so output rows share by how they begin.

    They move slowly in the directions in which the head's states `hidden` are large. The rates are for
    learning from this many `positions`.
    """
    pieces, width = list(spellings.values()), old.shape[1]
    mean, first = (_means(old, [own[:count] for own in pieces]) for count in (None, 1))
    is_spelled = mean.new_tensor([len(own) > 1 for own in pieces])[:, None]
    keys = [
        [("pieces", len(own) > 1), *own[:1], *relatives]
        for own, relatives in zip(pieces, _relatives(new, spellings, by_end=False), strict=True)
    ]
    adam = {
        "lr": _OUTPUT_RATE * min(1, positions / _FULL_RATE_POSITIONS) ** 0.5 / width,
        "weight_decay": _DECAY * width / max(1, positions),
    }
    directions = is_spelled * (mean - mean.mean(0)), first - mean
    return Rows(start, directions, keys, whitening(hidden, _WHITENING), adam)


def whitening(hidden: Tensor, power: float) -> Tensor:
    """A basis for output rows. At a `power` of 0.5, every direction of the states counts the same."""
    variances, axes = _principal_axes(hidden)
    factors = variances**-power
    return (axes * factors / (variances * factors**2).mean().sqrt()).T


def _means(old: Tensor, groups: Sequence[Sequence[int]]) -> Tensor:
    """The mean of each group of rows. A token that the base cannot spell gets the mean of all."""
    found = means(old, groups).float()
    found[[number for number, group in enumerate(groups) if not group]] = old.mean(0).float()
    return found


def _relatives(tok: Tokenizer, spellings: Spellings, *, by_end: bool) -> list[list[Hashable]]:
    """Each token itself, the longest trained tokens that it ends or begins with, and its word in any case."""
    texts = [tok.token_bytes(index) for index in spellings]
    known, found = set(texts), list[list[Hashable]]()
    for text in texts:
        parts = (text[cut:] if by_end else text[: len(text) - cut] for cut in range(len(text) + 1))
        word = text.decode(errors="surrogateescape").strip().casefold()
        found.append([*[part for part in parts if part in known][:_MOST_RELATIVES], word])
    return found


def _principal_axes(values: Tensor) -> tuple[Tensor, Tensor]:
    """The mean squares of these rows along their principal axes, and those axes as columns."""
    exact = values.cpu().double()
    variances, axes = torch.linalg.eigh(exact.T @ exact / len(exact))
    # A small sample understates its weakest directions, or misses them.
    typical = variances[variances >= 1e-10 * variances.max()].median()
    return (variances.clamp(min=0) + typical * values.shape[1] / len(values)).float(), axes.float()
