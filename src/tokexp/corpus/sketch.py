"""A few kilobytes that tell later whether a corpus shares its documents with this one.

A short document, such as a PIN, can be guessed from its hash. Sketches therefore stay in memory, and only the
files of earlier releases hold them.
"""

import base64
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokexp.errors import shape_errors

SIZE = 512
_HARMLESS_SHARE = 0.1  # separate corpora share the odd heading or stock phrase


@dataclass(frozen=True)
class Sketch:
    """The lowest SIZE hashes of a corpus's distinct documents, in order: a uniform sample of them.

    It depends on neither the documents' order nor their chunking: `Sketch.of(a) | Sketch.of(b)` is
    `Sketch.of(a + b)`.
    """

    hashes: tuple[int, ...] = ()

    @classmethod
    def of(cls, documents: Iterable[str]) -> "Sketch":
        return cls(tuple(np.unique(np.fromiter(map(_hash, documents), np.uint64))[:SIZE].tolist()))

    def __or__(self, other: "Sketch") -> "Sketch":
        return Sketch(tuple(sorted({*self.hashes, *other.hashes})[:SIZE]))

    def overlap(self, other: "Sketch") -> tuple[int, int]:
        """(shared, checked): of `checked` random distinct documents of `other`, `shared` are in this corpus.

        Only hashes in the range that this sketch covers can be checked, so `checked` is small, even 0,
        when `other` is hundreds of times smaller than this corpus.
        """
        checked = [value for value in other.hashes if len(self.hashes) < SIZE or value <= self.hashes[-1]]
        return len(set(checked).intersection(self.hashes)), len(checked)

    def to_json(self) -> str:
        """The hashes as little-endian 64-bit numbers, in Base64."""
        return base64.b64encode(np.array(self.hashes, dtype="<u8").tobytes()).decode()

    @classmethod
    def from_json(cls, data: str) -> "Sketch":
        with shape_errors("The saved sample of the training corpus is damaged. Save the file again"):
            hashes = np.frombuffer(base64.b64decode(data, validate=True), dtype="<u8")
        return cls(tuple(np.unique(hashes)[:SIZE].tolist()))


def _hash(document: str) -> int:
    # The upper 32 bits are a CRC, which is quick and spreads evenly. The lower ones hold the length, since
    # among a billion documents many would share a CRC.
    return zlib.crc32(document.encode(errors="surrogatepass")) << 32 | len(document)


def sketches_of(step: Mapping[str, Any]) -> list[str]:
    """The sketch of each corpus that one edit of a recipe read. A graft has all of its donor's."""
    saved = step.get("trained_on", [])
    return saved if isinstance(saved, list) else [saved]


def training_note(recipe: Iterable[Mapping[str, Any]], sketch: Sketch, name: str, corpus: str) -> str | None:
    """A warning if an edit in the recipe of the tokenizer `name` read much of the sketched `corpus`."""
    for step, saved in [(each, saved) for each in recipe for saved in sketches_of(each)]:
        shared, checked = Sketch.from_json(saved).overlap(sketch)
        if shared > _HARMLESS_SHARE * checked:
            return (
                f"{name} was trained on {corpus}: {step['edit']} read {shared:,} of the {checked:,} "
                "documents sampled, so the result is too optimistic. Measure on held-out text, such as the "
                "second list from tokexp.train_test_split."
            )
    return None
