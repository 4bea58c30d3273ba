"""What every runtime offers, and the one comparison of a library's ids with ours."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from tokexp.encoding.batch import TokenBatch, changed_documents
from tokexp.encoding.encoder import Encoder
from tokexp.errors import TokexpError, library_errors
from tokexp.formats import manifest
from tokexp.spec import Spec


class Library(ABC):
    """A tokenizer that an outside library has loaded, so that its ids are that library's own.

    It encodes as tokexp does by default: no BOS or EOS, no padding or truncation, and special-token text
    stays text.
    """

    name: str
    size: int  # one more than the highest id
    added_ids: Collection[int]  # the tokens that are matched whole, before the model runs
    has_pre_tokenizer = True

    def __len__(self) -> int:
        return self.size

    def encode_batch(self, texts: list[str]) -> TokenBatch:
        with library_errors(f"{self.name} fails on a text. Check that text, and the tokenizer's files"):
            return TokenBatch.from_lists(self.encode_lists(texts))

    @abstractmethod
    def encode_lists(self, texts: list[str], threads: int = -1) -> list[list[int]]:
        """The library's quickest way to ids, with nothing of ours around it: this is what gets timed.

        Only sentencepiece takes `threads`, where -1 is one for each core.
        """

    @abstractmethod
    def decode_batch(self, batch: Iterable[list[int]]) -> list[str]: ...

    def normalize(self, text: str) -> str:
        return text

    @abstractmethod
    def run_model(self, pre_token: str) -> list[int]:
        """The ids of normalized text from the last stage alone."""

    @abstractmethod
    def token(self, token_id: int) -> str:
        """An id's vocabulary entry."""

    def numbering_problem(self, spec: Spec) -> str | None:
        """A sentence on ids that differ from those of `spec`, even if no plain text gives them."""
        return None


class NotApplicable(TokexpError):
    """The folder has no file for a runtime."""


@dataclass(frozen=True)
class RuntimeCheck:
    """A tokenizer's files, and all that is needed to try them in a runtime."""

    spec: Spec
    encoder: Encoder
    texts: list[str]
    folder: Path
    model_config: Path  # the config.json that the files will lie beside; it need not exist
    checkout: Path | None = None  # of llama.cpp
    is_edited: bool = False
    is_saving: bool = False  # tokexp has just written the files, so they need no check for damage
    loaded: dict[str, Any] = field(default_factory=dict)  # by runtime, so that each parses the files once


class Verdict(NamedTuple):
    verdict: Literal["same", "different", "conditional", "not applicable"]
    basis: Literal["run", "inferred"]
    reason: str


class Difference(NamedTuple):
    """A text on which a library cannot give the tokenizer's ids, or cannot decode them as it does."""

    library: str
    cause: str
    text: str
    expected: list[int] | str
    found: list[int] | str

    def describe(self, name: str) -> str:
        export = "The fast tokenizer" if self.library == "tokenizers" else f"The {manifest.MODEL}"
        verb = "decodes as" if isinstance(self.found, str) else "gives"
        return (
            f"{export} of {name} cannot be exact on every text: {self.cause}. For example, "
            f"{self.text!r:.100} {verb} {self.found!r:.100} instead of {self.expected!r:.100}."
        )


class Runtime:
    """One outside program. For a Python library, `save` and `check_deployment` need only `open_saved`."""

    name: str

    def applies_to(self, spec: Spec) -> bool:
        """Whether a user of this tokenizer could mean this program at all."""
        return True

    def files(self, spec: Spec) -> dict[str, bytes]:
        """For `save`: the files that this program needs, by name. `formats.folder` must know the names."""
        return {}

    def open_saved(self, check: RuntimeCheck) -> Library:
        """The folder's file in this program's library."""
        raise NotApplicable(f"{self.name} reads no file of the folder.")

    def known_cause(self, spec: Spec, found: "Unequal") -> str | None:
        """Why no file of this program can give a text's ids. None means that one could."""
        return None

    def verdict(self, check: RuntimeCheck) -> Verdict:
        """For `check_deployment`: whether this program gives the tokenizer's ids."""
        try:
            return run_verdict(check, problem_in(check, self.open_saved(check)))
        except NotApplicable as reason:
            return Verdict("not applicable", "inferred", str(reason))
        except TokexpError as error:
            return run_verdict(check, str(error))

    def verify(self, check: RuntimeCheck) -> list[Difference]:
        """For `save`: reload the files, and give an example of each unavoidable difference. Others raise."""
        try:
            library = self.open_saved(check)
        except NotApplicable:
            return []
        return explain(check.spec, check.encoder, library, check.texts, partial(self.known_cause, check.spec))

    def exported(self, spec: Spec) -> Library | None:
        """For `parity`: the tokenizer as tokexp writes it for this library. A TokexpError says why not."""
        return None


class Unequal(NamedTuple):
    text: str
    ours: list[int]
    theirs: list[int]


def unequal(texts: Sequence[str], ours: TokenBatch, theirs: TokenBatch) -> list[Unequal]:
    """The texts whose ids differ, shortest first."""
    indices = sorted(np.flatnonzero(changed_documents(ours, theirs)).tolist(), key=lambda at: len(texts[at]))
    return [Unequal(texts[at], ours[at], theirs[at]) for at in indices]


def explain(
    spec: Spec, encoder: Encoder, library: Library, texts: list[str], cause: Callable[[Unequal], str | None]
) -> list[Difference]:
    """The shortest example of each known cause of other ids. An unknown cause stops the save."""
    found: dict[str, Difference] = {}
    for each in unequal(texts, encoder.encode_batch(texts), library.encode_batch(texts)):
        if (known := cause(each)) is None:
            raise refusal(spec, library.name, each)
        found.setdefault(known, Difference(library.name, known, *each))
    return list(found.values())


def disagreement(encoder: Encoder, library: Library, texts: list[str]) -> str | None:
    """A sentence on where `library` gives other ids than `encoder`, or None."""
    return described(unequal(texts, encoder.encode_batch(texts), library.encode_batch(texts)), len(texts))


def problem_in(check: RuntimeCheck, library: Library) -> str | None:
    return library.numbering_problem(check.spec) or disagreement(check.encoder, library, check.texts)


def described(found: Sequence[Unequal], total: int) -> str | None:
    if not found:
        return None
    text, ours, theirs = found[0]
    return (
        f"It gives other ids for {len(found):,} of {total:,} texts: {text!r:.100} is {theirs!s:.100} "
        f"instead of {ours!s:.100}."
    )


def run_verdict(check: RuntimeCheck, problem: str | None, setting: str = "") -> Verdict:
    """The verdict on a run over the check's texts, which found `problem` or nothing."""
    agreement = f"It gives the same ids for all {len(check.texts):,} texts."
    return Verdict("different" if problem else "same", "run", setting + (problem or agreement))


def refusal(spec: Spec, library: str, example: tuple[str, object, object], advice: str = "") -> TokexpError:
    """The error that stops a save. `example` is a text, the expected result and the library's."""
    text, expected, found = example
    advice = advice or "Run tokexp.audit and tokexp.parity on it to find the stage that differs."
    return TokexpError(
        f"{spec.name} was not exported, because {library} gives {found!r:.200} for {text!r:.200} instead of "
        f"{expected!r:.200}. {advice}"
    )
