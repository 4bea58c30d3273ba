"""Problems in a vocabulary that no library reports when it loads the tokenizer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from tokexp.editing.core.append import require_editable
from tokexp.editing.core.renumber import misplaced
from tokexp.encoding import lookup, reference
from tokexp.encoding.reachability import CROSSES, unreachable, why_unreachable
from tokexp.errors import plural
from tokexp.formats import hf_added
from tokexp.model.undertrained import NOT_IN_UTF8, undertrained
from tokexp.spec import Spec
from tokexp.tokenizer import TokenizerLike, load
from tokexp.util.report import BriefReport

if TYPE_CHECKING:
    from transformers import PreTrainedModel

UNREACHABLE = "unreachable"
CROSSING = "crosses a split"
NEVER_APPEARS = "never appears"
ID_CLASH = "id clash"
MISSING_BYTE = "missing byte"
UNDERTRAINED = "under-trained"


class Finding(NamedTuple):
    problem: str
    id: int | None
    token: str  # as the vocabulary spells it
    text: str  # as people read it
    parts: int | None  # how many an unreachable token's merges leave
    detail: str


@dataclass(frozen=True, repr=False)
class Audit(BriefReport):
    """What `audit` found. `.table` has a row for each finding; a token can have two."""

    name: str
    findings: tuple[Finding, ...]
    missing_bytes: tuple[int, ...]
    notes: tuple[str, ...]

    @property
    def unreachable(self) -> tuple[int, ...]:
        """The ids that merges alone do not build."""
        return self._ids(UNREACHABLE)

    @property
    def crossing(self) -> tuple[int, ...]:
        """The ids of tokens that cross a pre-tokenizer boundary, and so never appear."""
        return self._ids(CROSSING)

    @property
    def id_clashes(self) -> tuple[int, ...]:
        """The ids that the file and `tokenizers` give different meanings."""
        return self._ids(ID_CLASH)

    @property
    def undertrained(self) -> tuple[int, ...]:
        """The ids whose rows the model has hardly trained, worst first. Without a model there are none."""
        return self._ids(UNDERTRAINED)

    @property
    def table(self) -> pd.DataFrame:
        table = pd.DataFrame(list(self.findings), columns=list(Finding._fields))
        return table.astype({"id": "Int64", "parts": "Int64"})

    def _ids(self, problem: str) -> tuple[int, ...]:
        ids = (each.id for each in self.findings if each.problem == problem and each.id is not None)
        return tuple(dict.fromkeys(ids))

    def _headline(self) -> str:
        absent = len(self._ids(NEVER_APPEARS))
        counts = [
            plural(len(self.unreachable), "unreachable token"),
            f"{len(self.crossing):,} crossing a split",
            *[f"{absent:,} never appearing for other reasons"] * bool(absent),
            plural(len(self.id_clashes), "id clash", "id clashes"),
            plural(len(self.missing_bytes), "missing byte"),
        ]
        return f"{self.name}: {', '.join(counts)}"

    def _shown(self) -> pd.DataFrame | None:
        examples = self.table.groupby("problem", sort=False).head(4).drop(columns="token")
        return examples if self.findings else None


def audit(tok: TokenizerLike, *, model: PreTrainedModel | None = None) -> Audit:
    """List unreachable tokens, tokens that cross a split, id clashes and missing bytes.

    Reachability is judged with `ignore_merges` off, since that flag makes any whole word look fine. Given
    the tokenizer's `model`, the result also lists the tokens whose rows that model has hardly trained.

        print(tokexp.audit("example:llama3"))
    """
    tok = load(tok)
    spec = tok.spec
    if spec.rules.has_merges:
        require_editable(spec, "audit")
    missing = tuple(spec.missing_bytes)
    dead = [_unreachable_finding(spec, index) for index in unreachable(spec)]
    findings = [*dead, *_absent_tokens(spec), *_id_clashes(spec)]
    for byte in missing:
        detail = "harmless: UTF-8 never uses it" if byte in NOT_IN_UTF8 else "text with it may not round-trip"
        token, text = spec.rules.byte_token(byte), f"\\x{byte:02x}"
        findings.append(Finding(MISSING_BYTE, None, token, text, None, detail))
    notes = []
    if model is not None:
        weak = undertrained(tok, model)
        for index, score in weak.items():
            detail = f"its row is {score:.0%} as far from an untrained one as a typical row is"
            findings.append(_finding(spec, UNDERTRAINED, index, detail))
        notes.append(f"The model has hardly trained {len(weak):,} of its rows. tokexp.replace reuses them.")
    if dead and spec.rules.has_merges:
        whole = "appears only as a whole pre-token, through ignore_merges"
        notes.append(
            f"An unreachable token {whole if spec.ignore_merges else 'is never emitted'}. "
            "tokexp.repair fixes all those that some text could produce."
        )
    elif dead:
        notes.append("An unreachable token is never emitted. tokexp.prune removes such tokens at no cost.")
    if not spec.rules.needs_every_byte(spec.byte_fallback):
        notes.append("There is no byte fallback: a character outside the vocabulary is lost.")
    return Audit(spec.name, tuple(findings), missing, tuple(notes))


def _finding(spec: Spec, problem: str, index: int, detail: str, parts: int | None = None) -> Finding:
    return Finding(problem, index, spec.tokens[index] or "", spec.token_text(index), parts, detail)


def _unreachable_finding(spec: Spec, index: int) -> Finding:
    token, text = spec.tokens[index] or "", spec.token_text(index)
    if not spec.rules.has_merges:
        parts = lookup.best_cuts(lookup.model_of(spec), text)[-1].parts if text else ()
        return _finding(spec, UNREACHABLE, index, "outscored by " + "|".join(parts), len(parts))
    parts = reference.parts(spec, token)
    if lacking := [symbol for symbol in token if symbol not in spec.vocab]:
        detail = f"{lacking[0]!r} has no row"
    else:
        detail = "merges stop at " + "|".join(spec.token_text(spec.vocab[part]) for part in parts)
    return _finding(spec, UNREACHABLE, index, detail, len(parts))


def _absent_tokens(spec: Spec) -> Iterator[Finding]:
    # A single symbol is there for completeness, whether or not a text can hold it.
    tokens = [spec.tokens[index] or "" for index in np.flatnonzero(spec.ordinary).tolist()]
    longer = [token for token in tokens if len(token.removeprefix(spec.spell(""))) > 1]
    for token, reason in why_unreachable(spec, longer).items():
        yield _finding(spec, CROSSING if reason == CROSSES else NEVER_APPEARS, spec.vocab[token], reason)


def _id_clashes(spec: Spec) -> Iterator[Finding]:
    ids = spec.added_ids

    def finding(index: int, name: str, detail: str) -> Finding:
        return Finding(ID_CLASH, index, name, name, None, detail)

    for name, given in spec.presets.get(hf_added.CLASHING_IDS, {}).items():
        yield finding(ids[name], name, f"tokenizers ignores its declared id and gives it {given}")
    for name, stated in spec.presets.get(hf_added.STATED_IDS, {}).items():
        yield finding(stated, name, f"tokenizers ignores its declared id and gives it {ids[name]}")
    for (name, index), own in misplaced(spec).items():
        yield finding(index, name, f"the post-processor or padding inserts this id, but its id is {own}")
