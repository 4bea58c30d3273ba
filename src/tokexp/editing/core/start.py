"""The one way from a base and an edit's options to the tokenizer that the edit builds on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tokexp.counting.splits import recut
from tokexp.editing.core import split_notes
from tokexp.editing.core.protection import Protection, protection_for
from tokexp.spec import Spec


def starting_point(
    base: Spec,
    split: str,
    runtime: str | None,
    protect: Any,
    taught: Sequence[str],
    joined: Sequence[str] | None = None,
) -> Protection:
    """What an edit that teaches the scripts `taught` starts from. Phrases join those, or else `joined`.

    The edit builds on `.spec`, avoids `.forbidden`, and passes its result to `.verify`. It then gives the
    user `.warnings`, and records those and `.notes`.
    """
    spec = recut(base, split, taught, runtime, joined)
    adopted = runtime is not None and base.rules.byte_level and spec is not base
    protection = protection_for(base, spec, protect, fixed=adopted)
    if adopted:
        notes, warnings = split_notes.adoption_costs(base, spec, taught)
    else:
        notes, warnings = split_notes.cost_notes(base, protection.spec), []
    return replace(protection, notes=(*notes, *protection.notes), warnings=(*warnings, *protection.warnings))
