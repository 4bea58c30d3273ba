"""A Spec as the arrays that the kernels read."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tokexp import bytemap, merges
from tokexp.encoding import reference
from tokexp.encoding.batch import offsets_of
from tokexp.encoding.char_classes import CODE_POINTS
from tokexp.encoding.fast import start_kernel
from tokexp.encoding.fast.kernel_tables import KernelTables
from tokexp.encoding.fast.premerged import NO_CHARACTERS, NO_INDEX, with_premerged
from tokexp.encoding.fast.splitter import MAX_BLOCK_BYTES, encode_all, pack
from tokexp.encoding.fast.start_kernel import AS_BYTES, DROPPED, EMPTY
from tokexp.encoding.pair_table import FREE, MASK, NEVER, NO_MERGE, fill_pairs
from tokexp.errors import TokexpError
from tokexp.spec import LEFT, PRIORITY, RIGHT, SPACE, UNUSED, Spec


class Tables(NamedTuple):
    """The kernel's model. Its ids from `len(spec.tokens)` on are stand-ins that never reach a user.

    The first stands for an unknown character, and the rest for characters that SentencePiece merges
    although they are no tokens.
    """

    model: KernelTables
    merges: NDArray[np.int32]
    spellings: list[str]  # of every id, stand-ins included
    edges: NDArray[np.uint8]  # two arrays: the first and the last byte of every id
    leftovers: Mapping[int, list[int]]  # what stand-ins and unused tokens become after merging


_built: WeakKeyDictionary[Spec, dict[bool, Tables]] = WeakKeyDictionary()
# A field that is not named here counts as part of the model, so a new one can only cost time.
_MODEL_FIELDS = [
    each.name for each in fields(Spec) if each.name not in ("name", "pipeline", "config", "presets")
]


def shared(spec: Spec, spaces_as_marker: bool) -> Tables:
    """`build`, once for all the living Specs with one model. An edit tries many that differ only in regex."""
    found: dict[bool, Tables] = {}
    for other in filter(None, [each() for each in _built.keyrefs()]):  # a copy, as threads may add to it
        if all(getattr(spec, name) is getattr(other, name) for name in _MODEL_FIELDS):
            found = _built[other]
    found = _built.setdefault(spec, found)
    if spaces_as_marker not in found:
        found[spaces_as_marker] = build(spec, spaces_as_marker)
    return found[spaces_as_marker]


def build(spec: Spec, spaces_as_marker: bool = False) -> Tables:
    """With `spaces_as_marker`, a space in the text is read as `▁`, which saves replacing it."""
    unknown = len(spec.tokens)
    spellings = [token or "" for token in spec.tokens] + [""]
    vocab, listed_merges = spec.vocab, spec.merges
    leftovers: dict[int, list[int]] = {}
    if spec.sentencepiece is not None:
        vocab = merges.mergeable_pieces(spec.tokens, spec.sentencepiece)
        if loose := sorted(set("".join(vocab)) - vocab.keys()):
            vocab |= {char: index for index, char in enumerate(loose, unknown + 1)}
            spellings += loose
            priorities = merges.score_priorities(spec.sentencepiece.scores)
            listed_merges = merges.every_split(vocab, priorities)
        unused = spec.ids_of_type(UNUSED)
        for index in [*unused, *range(unknown + 1, len(spellings))]:
            ids = reference.leftover_ids(spec, spellings[index])
            leftovers[index] = [unknown if each == spec.unk_id else each for each in ids]
    if len(spellings) >= MASK or (len(listed_merges) and not _in_range(listed_merges, len(spellings))):
        raise TokexpError(f"{spec.name} has ids or merge priorities outside the range that tokexp runs.")

    symbols = _symbols(spec, vocab, spaces_as_marker)
    if (symbols == unknown).any():
        leftovers[unknown] = [unknown]
    byte_ids = np.zeros(256, np.int32)
    byte_ids[list(spec.byte_pieces.values())] = list(spec.byte_pieces)
    text, offsets = _texts(spec, spellings)
    plain = (
        (text, offsets) if spec.rules.byte_level else _texts(spec, [s.replace(SPACE, " ") for s in spellings])
    )
    edges = plain[0][[plain[1][:-1], plain[1][1:] - 1]]
    edges[:, list(spec.byte_pieces)] = list(spec.byte_pieces.values())
    none: NDArray[Any] = np.zeros(0, np.int32)  # until the next lines fill these tables
    model = KernelTables(
        symbols, byte_ids, none, none, none, text, offsets, NO_INDEX, NO_CHARACTERS, NO_MERGE
    )
    model = with_whole(with_merges(model, listed_merges), _looked_up_whole(spec, offsets))
    if spec.rules.byte_level:
        model = with_premerged(spec, model, edges)
    return Tables(model, listed_merges, spellings, edges, leftovers)


def with_merges(model: KernelTables, listed_merges: NDArray[np.int32]) -> KernelTables:
    # At most a third full, and never without a slot. The extra id marks the ends of a lane.
    sizes = np.maximum(3 * np.bincount(listed_merges[:, LEFT], minlength=len(model.token_offsets)), 1)
    regions = offsets_of(sizes).astype(np.uint32)
    model = model._replace(regions=regions, pairs=np.full(regions[-1], FREE, np.int64))
    fill_pairs(model, np.array(listed_merges, np.int32, order="C"))
    return model


def with_whole(model: KernelTables, ids: NDArray[np.int64]) -> KernelTables:
    """The model that looks up whole these tokens and no others."""
    model = model._replace(whole=np.full(_slots(len(ids)) if len(ids) else 0, EMPTY, np.int32))
    start_kernel.fill_whole(model, ids)
    return model


def _in_range(listed_merges: NDArray[np.int32], n_ids: int) -> bool:
    return bool(
        listed_merges.min() >= 0
        and listed_merges[:, :PRIORITY].max() < n_ids
        and listed_merges[:, PRIORITY].max() < NEVER
    )


def _slots(entries: int) -> int:
    """A power of two that leaves a hash table at most half full."""
    return 1 << (2 * entries).bit_length()


def _symbols(spec: Spec, vocab: Mapping[str, int], spaces_as_marker: bool) -> NDArray[np.int32]:
    missing = AS_BYTES if spec.byte_fallback else DROPPED if spec.unk_id is None else len(spec.tokens)
    if spec.rules.byte_level:
        return np.array([vocab.get(char, missing) for char in bytemap.ALPHABET], np.int32)
    symbols = np.full(CODE_POINTS, missing, np.int32)
    chars = [token for token in vocab if len(token) == 1]
    symbols[list(map(ord, chars))] = [vocab[char] for char in chars]
    if spaces_as_marker:
        symbols[ord(" ")] = vocab[SPACE]
    return symbols


def _texts(spec: Spec, spellings: list[str]) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    if spec.rules.byte_level:
        return spelled_bytes(spellings, lambda token: "")  # no text matches an entry outside the alphabet
    return pack(encode_all(spellings))


def _looked_up_whole(spec: Spec, offsets: NDArray[np.int32]) -> NDArray[np.int64]:
    """The ids that `ignore_merges` can give. Special tokens never come from plain text."""
    listed = (np.diff(offsets) > 0) & spec.ignore_merges
    listed[[token.id for token in spec.added if token.special or not token.in_vocab]] = False
    return np.flatnonzero(listed)


def spelled_bytes(
    tokens: list[str], respell: Callable[[str], str]
) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Byte-level tokens' bytes, padded, and their offsets. `respell` mends a token that spells none."""
    try:
        text = bytemap.to_bytes("".join(tokens))
    except TokexpError:
        alphabet = set(bytemap.ALPHABET)
        tokens = [token if alphabet.issuperset(token) else respell(token) for token in tokens]
        text = bytemap.to_bytes("".join(tokens))
    if len(text) > MAX_BLOCK_BYTES:
        raise TokexpError(
            f"The vocabulary's tokens hold more than {MAX_BLOCK_BYTES:,} bytes, tokexp's limit."
        )
    return pack([text])[0], offsets_of(list(map(len, tokens))).astype(np.int32)


def first_across(spec: Spec, tables: Tables) -> NDArray[np.int32]:
    """For bytes `a` and `b`, the best priority of a merge that joins an `a` to a `b`; else NEVER.

    No merge of a better priority can cross such a point, so up to it the two sides merge independently.
    """
    firsts, lasts = tables.edges[0][tables.merges[:, RIGHT]], tables.edges[1][tables.merges[:, LEFT]]
    across = np.full((256, 256), NEVER, np.int32)
    np.minimum.at(across, (lasts, firsts), tables.merges[:, PRIORITY])
    if spec.rules.marks_spaces:  # the text may hold the marker itself where `edges` has a space
        lead, *_, last = SPACE.encode()
        across[last] = np.minimum(across[last], across[ord(" ")])
        across[:, lead] = np.minimum(across[:, lead], across[:, ord(" ")])
    else:  # the neighbours of a byte that the vocabulary lacks meet across it
        dropped = tables.model.symbols == DROPPED
        across[dropped] = across[:, dropped] = -1
    across[:, 0x80:0xC0] = -1  # never inside a character
    return across
