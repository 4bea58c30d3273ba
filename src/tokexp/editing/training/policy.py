"""Which tokens `extend` and `replace` may learn."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tokexp import bytemap
from tokexp.corpus.quality import BLOBS, PRIVATE
from tokexp.editing.core.append import joins_digits, reserved
from tokexp.encoding.scripts import checked_scripts, scripts_of
from tokexp.errors import TokexpError, true_or_false, whole_number
from tokexp.formats import hf_stages
from tokexp.spec import SPACE, Spec

PRIVATE_FREQUENCY, PRIVATE_DIGITS = 3, 4  # what skip="private" does to min_frequency and max_digits


@dataclass(frozen=True)
class Policy:
    """The user's options, and the tokens that are ruled out by name."""

    min_frequency: int
    max_length: int  # in characters
    scripts: tuple[str, ...] | None
    mixed_fragments: bool
    banned: frozenset[str]  # as the vocabulary spells them
    max_digits: int | None = None
    excluded: tuple[str, ...] = ()  # as the user wrote them
    skip: tuple[str, ...] = ()

    def arguments(self) -> dict[str, Any]:
        """For the recipe."""
        is_set = self.skip or self.max_digits is not None
        return {
            "min_frequency": self.min_frequency,
            "max_length": self.max_length,
            "scripts": None if self.scripts is None else list(self.scripts),
            # The recipe is published with the tokenizer, and these may be the very names to keep out.
            "exclude": ["(private)" if PRIVATE in self.skip else text for text in self.excluded],
            "mixed_fragments": self.mixed_fragments,
            **({"max_digits": self.max_digits, "skip": list(self.skip)} if is_set else {}),
        }

    def foreign(self, characters: Iterable[str]) -> list[str]:
        """Those of `characters` that belong to a script that is not allowed."""
        if self.scripts is None:
            return []
        return [letter for letter, script in scripts_of(characters).items() if script not in self.scripts]

    def judge(self, spec: Spec) -> Callable[[str], bool]:
        """A test of whether a token, spelled as `spec` does, may be learned."""
        rules, is_reserved, joins_a_digit = spec.rules, reserved(spec), joins_digits(spec)
        # This decoder drops every space of a text's first token, so a later one would not round-trip.
        drops_spaces = any(
            step["type"] == "Metaspace" for step in hf_stages.steps(spec.pipeline.get("decoder"))
        )

        def allowed(token: str) -> bool:
            if token in self.banned or is_reserved(token):
                return False
            if joins_a_digit(token) or (drops_spaces and rules.marks_spaces and SPACE in token[1:]):
                return False
            text = rules.unspell(token).decode(errors="replace")
            if self.max_digits is not None and sum(map(str.isdecimal, text)) > max(
                self.max_digits, len(text) == 1
            ):
                return False
            may_mix = not self.mixed_fragments and "\ufffd" in text  # a fragment decodes to this
            return len(text) <= self.max_length and not (may_mix and rules.mixes_fragments(token))

        return allowed


def checked_policy(
    spec: Spec,
    min_frequency: Any,
    max_length: Any,
    scripts: Any,
    exclude: Any,
    mixed_fragments: Any,
    max_digits: Any,
    skip: Any,
) -> Policy:
    """The policy that these arguments of `extend` ask for."""
    least = whole_number("min_frequency", min_frequency, 0)
    most_digits = None if max_digits is None else whole_number("max_digits", max_digits, 0)
    kinds, texts = _listed(skip), _listed(exclude)
    if not all(isinstance(kind, str) and kind in (BLOBS, PRIVATE) for kind in kinds):
        raise TokexpError(f'skip must be "blobs", "private" or a list of them, not {skip!r:.80}.')
    for text in texts:
        if not isinstance(text, str):
            raise TokexpError(f'exclude takes the text of tokens, such as [" word"], not {text!r}.')
        bytemap.utf8(text)
    if PRIVATE in kinds:
        least = max(least, PRIVATE_FREQUENCY)
        most_digits = PRIVATE_DIGITS if most_digits is None else most_digits
    return Policy(
        least,
        whole_number("max_length", max_length),
        None if scripts is None else checked_scripts(scripts),
        true_or_false("mixed_fragments", mixed_fragments),
        frozenset([*texts, *map(spec.spell, texts)]),
        most_digits,
        tuple(sorted(set(texts))),
        tuple(sorted(set(kinds))),
    )


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def rounded_down(spec: Spec, n_rows: int, multiple_of: int) -> int:
    """The most of `n_rows` new rows that leave the size a multiple, or all of them if no number does."""
    rounded = n_rows - (len(spec.tokens) + n_rows) % multiple_of
    return rounded if rounded > 0 else n_rows
