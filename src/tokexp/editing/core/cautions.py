"""What any edit that changes how text is encoded must tell its user about the base."""

from collections.abc import Iterator
from typing import Any

from tokexp.corpus import describe
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer

_REENCODING_EDITS = ("extend", "graft", "add_words", "repair", "prune", "replace")
LAST_BEFORE_TIMESTAMPS = "<|notimestamps|>"


def cautions(base: Tokenizer, new: Spec, protect: Any = None) -> Iterator[str]:
    """Warnings for the edit from `base` to `new`. `protect` is the edit's argument, if it has one."""
    earlier = [step for step in base.recipe if step.get("edit") in _REENCODING_EDITS]
    ended = earlier[-1].get("protect") if earlier else None
    # A recipe holds only a description of the text, and that of several files starts with the first's.
    if ended and (protect is None or not f"{describe(protect)} ".startswith(f"{ended} ")):
        unless = "" if protect is None else ", unless its own protect holds that text too"
        yield (
            f"The protection of {ended} ended with the {earlier[-1]['edit']} that it was given to, so this "
            f"edit may change that text's ids{unless}. To keep them, pass it as protect to each later "
            "extend, replace, graft and add_words, and run repair and prune first."
        )
    if base.token_to_id(LAST_BEFORE_TIMESTAMPS) is not None and new.ordinary[len(base) :].any():
        yield (
            f"Whisper reads every id past {LAST_BEFORE_TIMESTAMPS} as a timestamp, so it would drop the new "
            "tokens from its transcripts. Use tokexp.replace, which gives them the ids of old tokens."
        )
