"""Distinct byte strings with their weights, in flat arrays."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokexp.encoding.batch import Pieces, offsets_of
from tokexp.encoding.char_classes import CODE_POINTS


def whole_characters(pieces: Pieces) -> Pieces:
    """Pieces of UTF-8 text without the characters that a cut runs through.

    A stage that runs after ByteLevel can do that: Falcon's takes the byte 0xB2 for the digit `²`.
    """
    if not (pieces.data[pieces.offsets[:-1]] & 0xC0 == 0x80).any():
        return pieces
    whole = (each.decode(errors="ignore").encode() for each in pieces.tolist())
    return Pieces.from_bytes(filter(None, whole))


def to_arrow(pieces: Pieces) -> pa.LargeStringArray:
    data, offsets = np.ascontiguousarray(pieces.data), np.ascontiguousarray(pieces.offsets, np.int64)
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def from_arrow(texts: pa.LargeStringArray) -> Pieces:
    _, ends, data = texts.buffers()
    offsets = np.frombuffer(ends, np.int64, len(texts) + 1).copy()
    return Pieces(np.frombuffer(data, np.uint8, offsets[-1]).copy(), offsets)


def priority_sample(
    weights: NDArray[np.float64],
    sizes: NDArray[np.int64],
    max_items: int,
    max_size: int,
    random: np.random.Generator,
) -> NDArray[np.float64]:
    """Each item's weight in a sample within both limits, which is 0 if it is left out.

    Items heavier than a threshold stay as they are. A lighter one stays with probability weight / threshold,
    and then weighs the threshold.
    """
    priorities = np.where(sizes <= max_size, weights / (1 - random.random(len(sizes))), 0)
    order = np.argsort(-priorities)
    fitting = min(max_items, int(np.searchsorted(np.cumsum(sizes[order]), max_size, "right")))
    if fitting == len(order):
        return weights
    threshold = priorities[order[fitting]]
    return np.maximum(weights, threshold) * (priorities > threshold)


class Tally(NamedTuple):
    """Distinct pieces of whole characters, in order of first occurrence, and a positive weight for each."""

    pieces: Pieces
    weights: NDArray[np.float64]

    @classmethod
    def of(cls, pieces: Pieces, weights: NDArray[np.float64] | None = None) -> "Tally":
        """Add up pieces that may repeat. Each weighs 1, or else its positive entry in `weights`."""
        # Arrow numbers the distinct values in order of first occurrence: b a b gives [b, a] and 0 1 0.
        # Its own pool would keep freed memory for each thread, where NumPy cannot use it.
        encoded = pc.dictionary_encode(to_arrow(pieces), memory_pool=pa.system_memory_pool())
        totals = np.bincount(encoded.indices.to_numpy(), weights)
        return cls(from_arrow(encoded.dictionary), totals.astype(np.float64))

    @classmethod
    def sum(cls, tallies: Sequence["Tally"]) -> "Tally":
        data = np.concatenate([tally.pieces.data for tally in tallies])
        offsets = offsets_of(np.concatenate([tally.lengths for tally in tallies]))
        return cls.of(Pieces(data, offsets), np.concatenate([tally.weights for tally in tallies]))

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.pieces.offsets)

    def texts(self) -> list[str]:
        return [piece.decode() for piece in self.pieces.tolist()]

    def where(self, keep: NDArray[np.bool_]) -> "Tally":
        lengths = self.lengths
        data = self.pieces.data[: self.pieces.offsets[-1]][np.repeat(keep, lengths)]
        return Tally(Pieces(data, offsets_of(lengths[keep])), self.weights[keep])

    def parts(self, size: int = 1 << 21) -> list["Tally"]:
        """One or more consecutive parts of about `size` bytes, which keep temporary arrays small."""
        data, offsets = self.pieces
        bounds = [0, *np.unique(np.searchsorted(offsets, np.arange(size, offsets[-1], size))).tolist()]
        return [
            Tally(Pieces(data[offsets[a] : offsets[b]], offsets[a : b + 1] - offsets[a]), self.weights[a:b])
            for a, b in zip(bounds, [*bounds[1:], len(self.weights)], strict=True)
        ]

    def cut_at(self, offsets: NDArray[np.int64]) -> "Tally":
        """The same bytes in smaller pieces. `offsets` holds every cut, the present ones too."""
        owners = np.searchsorted(self.pieces.offsets, offsets[:-1], "right") - 1
        return Tally.of(Pieces(self.pieces.data, offsets), self.weights[owners])

    def without(self, characters: Iterable[str]) -> "Tally":
        """The stretches that are left when these characters are taken out."""
        unwanted = np.zeros(CODE_POINTS, np.bool_)
        unwanted[list(map(ord, characters))] = True
        kept = []
        for part in self.parts():
            points, starts = _code_points(part.pieces)
            edges = starts[np.flatnonzero(np.diff(unwanted[points])) + 1]
            stretches = part.cut_at(np.union1d(part.pieces.offsets, edges))
            kept.append(stretches.where(~unwanted[stretches.first_characters()]))
        return Tally.sum(kept)

    def characters(self) -> dict[str, float]:
        """The total weight of each character."""
        totals = np.zeros(CODE_POINTS)
        for part in self.parts():
            points, starts = _code_points(part.pieces)
            counted = np.bincount(points, np.repeat(part.weights, part.lengths)[starts])
            totals[: len(counted)] += counted
        return {chr(point): float(totals[point]) for point in np.flatnonzero(totals).tolist()}

    def first_characters(self) -> NDArray[np.uint32]:
        """The code point that each piece starts with."""
        return _code_points(from_arrow(pc.utf8_slice_codeunits(to_arrow(self.pieces), 0, 1)))[0]

    def thinned(self, max_pieces: int, max_bytes: int, random: np.random.Generator) -> "Tally":
        """A sample within both limits, in which the expected weight of every piece is unchanged."""
        weights = priority_sample(self.weights, self.lengths, max_pieces, max_bytes, random)
        return Tally(self.pieces, weights).where(weights > 0)


def _code_points(pieces: Pieces) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """Every character, and the byte that it starts at."""
    points = np.frombuffer(pieces.data.tobytes().decode().encode("utf-32-le"), "<u4")
    return points, np.flatnonzero(pieces.data & 0xC0 != 0x80)
