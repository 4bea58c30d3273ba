"""The added tokens of a tokenizer.json, whose ids depend on the model's vocabulary and not on their own."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from tokexp.errors import warn
from tokexp.formats import files
from tokexp.spec import MAX_IDS, AddedToken, Spec

FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# Presets that tell `audit` what was wrong with a file's added tokens. Saving fixes both, and drops them.
STATED_IDS = "stated_ids"  # the declared ids that `tokenizers` ignores
CLASHING_IDS = "clashing_ids"  # the ids that `tokenizers` would give, some of which other tokens have


def with_added(spec: Spec, vocab: Mapping[str, int], entries: Sequence[Any], source: object) -> Spec:
    """Add tokens as `tokenizers` does: each takes its id in `vocab`, else the next, whatever it declares."""
    if not entries:
        return spec
    flags = dict(filter(operator.itemgetter(0), (_added_entry(entry, source) for entry in entries)))
    files.check_tokens(flags, source)
    listed = len(vocab) + len(pinned(spec))  # as tokenizer.json has them
    fresh = count(max([listed, *(token.id + 1 for token in spec.added if not token.in_vocab)]))
    ids = {name: spec.added_ids.get(name, vocab.get(name)) for name in flags}
    given = {name: next(fresh) if token_id is None else token_id for name, token_id in ids.items()}
    stated = {entry["content"]: entry["id"] for entry in entries if "id" in entry and entry["content"]}
    stated = {name: token_id for name, token_id in stated.items() if token_id != given[name]}
    fixed = given | {name: token_id for name, token_id in stated.items() if ids[name] is None}
    if spec.origin == "tiktoken" and not _first_clash(spec, fixed):  # it allows gaps between special ids
        given = fixed
    elif clash := _first_clash(spec, given):
        if _first_clash(spec, fixed):
            raise files.damaged(source, f"{clash}; list the added tokens in the model's vocab")
        warn(f"tokenizers misreads {source}: {clash}. tokexp keeps the declared ids; save to fix it.")
        spec, given = replace(spec, presets={CLASHING_IDS: {name: given[name] for name in stated}}), fixed
    elif stated:
        first = next(iter(stated))
        warn(
            f"In {source}, {first!r} declares the id {stated[first]} but gets {given[first]}, as it does in "
            f"tokenizers ({len(stated):,} added tokens move). Check them against the model's embeddings."
        )
        spec = replace(spec, presets={**spec.presets, STATED_IDS: stated})
    added = [AddedToken(given[name], name, in_vocab=name in vocab, **flags[name]) for name in flags]
    return _placed(spec, added, source)


def _first_clash(spec: Spec, ids: Mapping[str, int]) -> str | None:
    owners: dict[int, str] = {}
    for name, token_id in ids.items():
        listed = spec.tokens[token_id] if token_id < len(spec.tokens) else None
        if (owner := owners.setdefault(token_id, name if listed is None else listed)) != name:
            return f"the added token {name!r} gets the duplicate id {token_id}, which {owner!r} has"
    return None


def _placed(spec: Spec, added: Sequence[AddedToken], source: object) -> Spec:
    by_id = {token.id: token for token in (*spec.added, *added)}
    if max(by_id, default=0) >= MAX_IDS:
        raise files.over_limit(source, f"more than {MAX_IDS:,} tokens")
    tokens = [*spec.tokens, *[None] * (max(by_id, default=0) + 1 - len(spec.tokens))]
    for token in added:
        tokens[token.id] = token.content
    return replace(spec, tokens=tuple(tokens), added=tuple(by_id[index] for index in sorted(by_id)))


def _added_entry(entry: Any, source: object) -> tuple[str, dict[str, bool]]:
    if isinstance(entry, dict) and isinstance(entry.get("content"), str):
        flags = {flag: entry.get(flag, False) for flag in FLAGS}
        flags["normalized"] = entry.get("normalized", not flags["special"])
        if not files.is_id(entry.get("id", 0)):
            raise files.bad_id(source, entry["content"], entry["id"])
        if set(map(type, flags.values())) == {bool}:
            return entry["content"], flags
    raise files.damaged(source, f"the added token {entry!r:.80} needs a content and true or false flags")


def entry_of(token: AddedToken) -> dict[str, Any]:
    """A token as tokenizer.json and tokenizer_config.json list it, without its id."""
    return {"content": token.content, **{flag: getattr(token, flag) for flag in FLAGS}}


def pinned(spec: Spec) -> list[AddedToken]:
    """The added tokens that must be written into the model's vocabulary to keep their ids.

    `tokenizers` numbers the others from the vocabulary's size on, which is right only for an unbroken run
    at the very end of an unbroken vocabulary.
    """
    loose = [token for token in spec.added if not token.in_vocab]
    if None not in spec.tokens:
        end = len(spec.tokens)
        while loose and loose[-1].id == end - 1:
            end = loose.pop().id
    return loose


def written_vocab(spec: Spec) -> dict[str, int]:
    """The model's vocabulary as tokenizer.json lists it: its own tokens and the pinned ones, in id order."""
    left_out = {token.id for token in spec.added if not token.in_vocab} - {each.id for each in pinned(spec)}
    return {token: i for i, token in enumerate(spec.tokens) if token is not None and i not in left_out}
