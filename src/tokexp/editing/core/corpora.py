"""A corpus argument that may be a dict by language, in which case all languages count equally."""

from collections.abc import Mapping
from typing import TypeVar

from tokexp.errors import TokexpError

MAX_LANGUAGES = 500

Source = TypeVar("Source")


def by_language(corpora: Mapping[str, Source], argument: str) -> dict[str, Source]:
    """Check a user's dict from the name of a language to a corpus."""
    is_named = isinstance(corpora, Mapping) and all(isinstance(name, str) and name for name in corpora)
    if not is_named or not 0 < len(corpora) <= MAX_LANGUAGES:
        raise TokexpError(
            f"{argument} must name 1 to {MAX_LANGUAGES} languages, as in "
            f'{{"hi": "hindi.txt", "ta": "tamil.txt"}}, not {corpora!r:.80}.'
        )
    if "train" in corpora and corpora.keys() <= {"train", "test", "validation"}:
        raise TokexpError(
            f"{argument} has the keys {list(corpora)}, which look like the splits of a data set and not like "
            "languages. Pass one of its values, such as ['train']."
        )
    return dict(corpora)


def equal_weights(sizes: Mapping[str, float]) -> dict[str, float]:
    """The weights that make each corpus as large as the smallest."""
    smallest = min(filter(None, sizes.values()), default=1)
    return {name: smallest / size if size else 1.0 for name, size in sizes.items()}
