"""Removing or reordering a tokenizer's rows, and moving every id that it holds to match."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tokexp.editing.core.append import with_merge_list
from tokexp.formats.hf_added import CLASHING_IDS, STATED_IDS
from tokexp.formats.hf_rewrites import inserted, moved_pipeline
from tokexp.merges import from_scores
from tokexp.spec import PRIORITY, Spec

_ID_KEYS = ("_token_id", "_token_ids")


def named_ids(spec: Spec) -> set[int]:
    """The ids that settings refer to, by number or by name. An ordinary token may serve as padding, say."""
    numbers = [
        index
        for key, value in spec.config.items()
        if key.endswith(_ID_KEYS)
        for index in (value if isinstance(value, list) else [value])
        if type(index) is int
    ]
    names = [name for key, name in spec.config.items() if key.endswith("_token") and isinstance(name, str)]
    return {
        *numbers,
        *(index for _, index in inserted(spec)),
        *(spec.vocab[name] for name in names if name in spec.vocab),
    }


def misplaced(spec: Spec) -> dict[tuple[str, int], int]:
    """Each name and id that the post-processor or padding inserts wrongly, with the id that the name has."""
    added = spec.added_ids
    own = {(name, index): added.get(name, spec.vocab.get(name, index)) for name, index in inserted(spec)}
    return {(name, index): right for (name, index), right in own.items() if right != index}


def with_ids_fixed(spec: Spec) -> Spec:
    """`spec` with every setting pointing at the id that its token has, and no id clash left to report."""
    wrong = misplaced(spec)
    pipeline = moved_pipeline(spec.pipeline, lambda name, index: wrong.get((name, index), index))
    return replace(spec, pipeline=pipeline, presets=_without_clashes(spec.presets))


def without(spec: Spec, removed: Collection[int]) -> tuple[Spec, dict[int, int]]:
    """`spec` without these rows and the merges that touch them, and the map from old ids to new."""
    old_ids = np.delete(np.arange(len(spec.tokens)), list(removed)).tolist()
    id_map = {old: new for new, old in enumerate(old_ids) if spec.tokens[old] is not None}
    return renumbered(spec, old_ids), id_map


def renumbered(spec: Spec, old_ids: list[int]) -> Spec:
    """`spec` with only these rows, in this order. The merges that are left keep their own order."""
    moved = {old: new for new, old in enumerate(old_ids)}
    tokens = tuple(spec.tokens[old] for old in old_ids)
    added = (replace(token, id=moved[token.id]) for token in spec.added)
    result = replace(
        spec,
        tokens=tokens,
        added=tuple(sorted(added, key=lambda token: token.id)),
        unk_id=None if spec.unk_id is None else moved[spec.unk_id],
        pipeline=moved_pipeline(spec.pipeline, lambda _, index: moved[index]),
        config=_moved_config(spec.config, moved),
        presets=_without_clashes(spec.presets),
    )
    if (model := spec.sentencepiece) is not None:  # its unk, bos, eos and pad ids are set on writing
        model = replace(model, scores=model.scores[old_ids], types=model.types[old_ids])
        implied = from_scores(tokens, model) if spec.rules.has_merges else spec.merges
        return replace(result, sentencepiece=model, merges=implied)
    if (scores := spec.scores) is not None:
        return replace(result, model_extras={"scores": tuple(scores[old_ids].tolist())})
    new_ids = np.full(len(spec.tokens), -1, np.int32)
    new_ids[old_ids] = np.arange(len(old_ids))
    merges = new_ids[spec.merges[:, :PRIORITY]]
    return with_merge_list(result, merges[(merges >= 0).all(axis=1)])


def _without_clashes(presets: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in presets.items() if key not in (CLASHING_IDS, STATED_IDS)}


def _moved_config(config: Mapping[str, Any], moved: Mapping[int, int]) -> dict[str, Any]:
    def move(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(move, value))
        return moved.get(value, value) if type(value) is int else value

    return {key: move(value) if key.endswith(_ID_KEYS) else value for key, value in config.items()}
