"""Characters that byte-level BPE can start from whole, which saves most merges outside Latin script.

Say that a character's bytes, alone, merge into one token, by merges no later than some deadline. Until that
token stands, one of those merges is always on offer, so nothing later than the deadline happens anywhere.
If no merge up to the deadline can join either end of the character to its neighbour, then the token is
sure to form, and starting from it changes no other merge. That depends on the two neighbouring bytes.

`character_index` leads from a code point to an entry of `characters`: the token's id, its bytes as a number,
256 bits for the bytes that may come before it, and 256 for those that may follow. Entry 0 allows none.
"""

import numpy as np
from numpy.typing import NDArray

from tokexp import bytemap
from tokexp.encoding.fast import start_kernel
from tokexp.encoding.fast.kernel_tables import KernelTables
from tokexp.encoding.fast.lane_kernel import merge_all, new_scratch
from tokexp.encoding.fast.splitter import pack
from tokexp.encoding.pair_table import NEVER, PRIORITY_SHIFT
from tokexp.spec import LEFT, PRIORITY, RESULT, RIGHT, Spec

NO_INDEX, NO_CHARACTERS = np.zeros(0, np.uint16), np.zeros((0, 18), np.uint32)


def without_premerged(model: KernelTables) -> KernelTables:
    return model._replace(character_index=NO_INDEX, characters=NO_CHARACTERS)


def with_premerged(spec: Spec, model: KernelTables, edges: NDArray[np.uint8]) -> KernelTables:
    """`edges` holds each token's first byte in one array, and its last in another."""
    model = without_premerged(model)
    characters = _whole_characters(spec, model, edges[0])
    if not characters:
        return model
    ids = np.array(list(characters.values()))
    spelled = [spec.tokens[index] or "" for index in characters.values()]

    def parts(*cuts: slice) -> NDArray[np.int64]:
        """For each character, the ids of these parts of it; its own where a part is no token."""
        found = np.array([[spec.vocab.get(token[cut], -1) for cut in cuts] for token in spelled])
        return np.column_stack([ids, np.where(found < 0, ids[:, None], found)])

    openings, endings = parts(np.s_[:1], np.s_[:2]), parts(np.s_[-1:], np.s_[-2:])
    latest = np.full(len(spec.tokens), -1, np.int32)
    np.maximum.at(latest, spec.merges[:, RESULT], spec.merges[:, PRIORITY])
    deadlines = latest[np.hstack([openings, endings])].max(axis=1, keepdims=True)
    # A byte that has no id vanishes, and some other byte is then the neighbour.
    usable = (deadlines < model.stop >> PRIORITY_SHIFT) & (model.symbols >= 0)
    before = _first_join(spec.merges, openings, RIGHT, edges[1][spec.merges[:, LEFT]]) > deadlines
    after = _first_join(spec.merges, endings, LEFT, edges[0][spec.merges[:, RIGHT]]) > deadlines

    table = np.zeros((1 + len(ids), 18), np.uint32)
    table[1:, 0] = ids
    table[1:, 1] = [int.from_bytes(char.encode(), "little") for char in characters]
    table[1:, 2:] = np.packbits(np.hstack([before & usable, after & usable]), 1, "little").view("<u4")
    index_of = np.zeros(1 << 16, np.uint16)
    index_of[list(map(ord, characters))] = np.arange(1, len(table))
    return model._replace(character_index=index_of, characters=table)


def _whole_characters(spec: Spec, model: KernelTables, first_bytes: NDArray[np.uint8]) -> dict[str, int]:
    """The characters of two or three bytes whose bytes, alone, merge into one token."""
    likely = {}
    widths = np.select([first_bytes >= 0xF0, first_bytes >= 0xE0, first_bytes >= 0xC0], [-1, 3, 2], -1)
    for index in np.flatnonzero(np.diff(model.token_offsets) == widths).tolist():
        char = bytemap.to_bytes(spec.tokens[index] or "").decode(errors="ignore")
        if len(char.encode()) == widths[index]:
            likely[char] = index
    text, offsets = pack([char.encode() for char in likely])
    ids, id_offsets = np.empty(len(text), np.int32), np.zeros_like(offsets)
    start_kernel.start_pieces(text, offsets, ids, id_offsets, model._replace(whole=model.whole[:0]))
    merge_all(ids, id_offsets, model, new_scratch(3))
    return {
        char: index
        for (char, index), start, end in zip(likely.items(), id_offsets[:-1], id_offsets[1:], strict=True)
        if end - start == 1 and ids[start] == index
    }


def _first_join(
    merges: NDArray[np.int32], parts: NDArray[np.int64], side: int, neighbours: NDArray[np.uint8]
) -> NDArray[np.int32]:
    """For each list of parts and each byte, the best priority of a merge of a part with that byte's token."""
    tokens, index_of = np.unique(parts, return_inverse=True)
    wanted = np.isin(merges[:, side], tokens, kind="table")
    best = np.full(len(tokens) * 256, NEVER, np.int32)
    cells = tokens.searchsorted(merges[wanted, side]) * 256 + neighbours[wanted]
    np.minimum.at(best, cells, merges[wanted, PRIORITY])
    return best.reshape(-1, 256)[index_of.reshape(parts.shape)].min(axis=1)
