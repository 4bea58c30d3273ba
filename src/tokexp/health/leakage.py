"""Whether a tokenizer is being measured on the text that it was trained on."""

from collections.abc import Iterable, Mapping
from typing import Any

from tokexp.corpus.sketch import Sketch

# Separate corpora share the odd heading or stock phrase, which is no cause for a warning.
_HARMLESS_SHARE = 0.1


def sketches_of(step: Mapping[str, Any]) -> list[Any]:
    """The saved sketch of each corpus that one edit of a recipe read. A graft has all of its donor's."""
    saved = step.get("trained_on", [])
    return saved if isinstance(saved, list) else [saved]


def training_note(recipe: Iterable[Mapping[str, Any]], sketch: Sketch, name: str, corpus: str) -> str | None:
    """A warning if an edit in the recipe of the tokenizer `name` read much of the sketched `corpus`."""
    for step, saved in [(each, saved) for each in recipe for saved in sketches_of(each)]:
        shared, checked = Sketch.from_json(saved).overlap(sketch)
        if shared > _HARMLESS_SHARE * checked:
            return (
                f"{name} was trained on {corpus}: {step['edit']} read {shared:,} of the {checked:,} "
                "documents sampled, so the result flatters it. Measure on held-out text, such as the "
                "second list from tokexp.train_test_split."
            )
    return None
