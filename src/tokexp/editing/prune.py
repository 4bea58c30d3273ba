"""Removing the tokens that a corpus needs least."""

from typing import Any

from tokexp.changes import Change, Changes
from tokexp.corpus import describe, documents
from tokexp.editing.core.cautions import cautions
from tokexp.editing.core.removal import NEW_DECODER, Needs, Reading, removal_reason, with_parts_decoded
from tokexp.editing.core.renumber import without
from tokexp.editing.growers import grower_for
from tokexp.errors import warn, whole_number
from tokexp.tokenizer import Tokenizer, edited, load


def prune(base: Any, corpus: Any, n_tokens: int) -> Tokenizer:
    """Remove the `n_tokens` tokens whose loss lengthens `corpus` least, and renumber the rest.

    In BPE a token goes only after every token that is built from it, so none becomes unreachable. Bytes and
    added tokens stay, and so does every character that BPE cannot spell in bytes. `.changes.id_map` maps each
    kept token's old id to its new one. `base` is anything that `load` takes, and `corpus` is any corpus.

        small = tokexp.prune("google-t5/t5-small", "example:en", 10_000)
    """
    n_tokens = whole_number("n_tokens", n_tokens)
    base = load(base)
    grower, decodable = grower_for(base.spec, "prune"), with_parts_decoded(base.spec, "prune")
    reading = Reading(documents(corpus))
    costs, total = grower.cheapest(base, Needs(reading), n_tokens)
    spec, id_map = without(decodable, costs)

    notes = [
        f"The corpus grows by about {sum(costs.values()) / max(1, total):.2%}. Text unlike it, such as "
        "another language, may grow by far more.",
        "Ids have changed: resize_embeddings moves a model's rows to match.",
    ]
    if decodable is not base.spec:
        notes.append(NEW_DECODER)
    warnings = list(cautions(base, spec))
    if len(costs) < n_tokens:
        warnings.append(
            f"Only {len(costs):,} of the {n_tokens:,} tokens could be removed. The rest are bytes, single "
            "characters and special tokens, or what those are built from.",
        )
    for message in warnings:
        warn(message)
    rows = tuple(
        Change(
            "removed",
            base.id_to_token(index),
            base.spec.token_text(index),
            index,
            removal_reason(cost, "the corpus"),
        )
        for index, cost in costs.items()
    )
    changes = Changes("prune", rows, (*warnings, *notes), id_map)
    return edited(
        base, spec, changes, corpus=describe(corpus), n_tokens=n_tokens, trained_on=reading.sketch.to_json()
    )
