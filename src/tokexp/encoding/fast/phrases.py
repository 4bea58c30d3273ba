"""Tokenizers with phrases. Phrases rarely repeat and their words do, so only the words go through the cache.

No merge before the first that joins two words can cross a space after a word. So up to that merge each word
is encoded alone, and from there on the whole piece.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokexp.encoding.fast import split_kernel, splitter, tables
from tokexp.encoding.fast.cache import Cache, Room, encode_afresh
from tokexp.encoding.fast.kernel_tables import MAX_PIECE, KernelTables
from tokexp.encoding.fast.lane_kernel import merge_all, new_scratch
from tokexp.encoding.fast.pre_tokenizer import PreTokenizer
from tokexp.encoding.fast.premerged import with_premerged
from tokexp.encoding.fast.splitter import Splitter, by_each
from tokexp.encoding.fast.start_kernel import DROPPED, EMPTY, take_whole
from tokexp.encoding.pair_table import MASK, NEVER, PRIORITY_SHIFT
from tokexp.spec import LEFT, PRIORITY, RESULT, RIGHT, SPACE, Spec
from tokexp.util.jit import Ints


class Phrases(NamedTuple):
    splitters: list[Splitter]  # these cut segments into words
    firsts: Callable[..., NDArray[np.integer]]  # (text, offsets, the words' cuts) to each piece's first word
    words: KernelTables  # stops before the first merge that joins two words
    rest: KernelTables  # has only the merges and whole tokens that can still apply then
    full: KernelTables

    def encode(self, text: NDArray[np.uint8], offsets: Ints, cache: Cache, room: Room) -> tuple[Ints, Ints]:
        """Write the ids of some segments to `room`. Returns their pieces' cuts, and their offsets there."""
        cuts, ids, spare = room
        word_cuts = by_each(self.splitters, text, offsets, cuts, spare)
        firsts = self.firsts(text, offsets, word_cuts)
        pieces = word_cuts.take(firsts)
        if np.diff(pieces).max(initial=0) > MAX_PIECE:
            encode_afresh(text, pieces, ids, id_offsets := np.zeros_like(pieces), self.full, cache.scratch)
        else:
            cache.encode(text, word_cuts, ids, spare)
            id_offsets = spare.take(firsts)
            if len(self.rest.whole):
                take_whole(text, pieces, ids, id_offsets, self.rest)
            merge_all(ids, id_offsets, self.rest, cache.scratch)
        return pieces, id_offsets


def plan(
    spec: Spec, built: tables.Tables, pre_tokenizer: PreTokenizer, across: NDArray[np.int32] | None
) -> Phrases | None:
    """None for a tokenizer without phrases. `across` is given if text is cut where no merge reaches."""
    model = built.model
    if across is not None:
        if (stop := _first_word_join(spec, built)) == NEVER:
            return None
        may_cut = across == NEVER
        for lead in b" " if pre_tokenizer.segmenter.keeps_spaces else (b" " + SPACE.encode()[:1]):
            may_cut[:, lead] = across[:, lead] >= stop
        splitters = [splitter.for_byte_pairs(may_cut)]
        firsts = partial(_among, splitter.for_byte_pairs(across == NEVER))
    # The neighbours of a byte that the vocabulary lacks meet across it.
    elif (
        pre_tokenizer.rule is not None and pre_tokenizer.rule.phrase_scripts and DROPPED not in model.symbols
    ):
        stop = _first_word_join(spec, built)
        *earlier, (by_pattern, (*pattern, _)) = pre_tokenizer.splitters
        splitters = [*earlier, Splitter(by_pattern, (*pattern, split_kernel.MARKS))]
        # A digit ends a phrase anyway, but DeepSeek's earlier cuts also fall between letters.
        firsts = partial(_joined, earlier if pre_tokenizer.rule.family == "deepseek" else [], pattern)
    else:
        return None
    words = model._replace(whole=model.whole[:0], stop=stop << PRIORITY_SHIFT)
    if spec.rules.byte_level:
        words = with_premerged(spec, words, built.edges)
    rest = tables.with_merges(model, _late_merges(built.merges, stop, len(built.spellings)))
    # A token that merges build anyway is looked up only to save time, which it does for words alone.
    whole = (model.whole[model.whole != EMPTY] & MASK).astype(np.int64)
    words = tables.with_whole(words, whole[_built(words)[whole]] if len(whole) else whole)
    rest = tables.with_whole(rest, whole[~_built(model)[whole]] if len(whole) else whole)
    return Phrases(splitters, firsts, words, rest, model)


def _among(pieces: Splitter, text: NDArray[np.uint8], offsets: Ints, word_cuts: Ints) -> NDArray[np.integer]:
    return word_cuts.searchsorted(pieces(text, offsets))


def _joined(
    earlier: list[Splitter], pattern: list[Any], text: NDArray[np.uint8], offsets: Ints, word_cuts: Ints
) -> NDArray[np.integer]:
    for split in earlier:
        offsets = split(text, offsets)
    numbers = np.arange(len(word_cuts), dtype=np.int32)
    return numbers[: split_kernel.join_phrases(text, offsets, word_cuts, numbers, *pattern) + 1]


def _first_word_join(spec: Spec, built: tables.Tables) -> int:
    """The best priority of a merge that joins a word to the space after it; NEVER if none does."""
    space = spec.spell(" ")
    starts_word = np.array([spelling.startswith(space) for spelling in built.spellings])
    joins = built.merges[starts_word[built.merges[:, RIGHT]]]
    for left, priority in joins[:, [LEFT, PRIORITY]].tolist():
        if left >= len(spec.tokens) or not spec.token_bytes(left).decode(errors="replace")[-1:].isspace():
            return int(priority)
    return NEVER


def _late_merges(merges: NDArray[np.int32], stop: int, n_ids: int) -> NDArray[np.int32]:
    """The merges from `stop` on, and the earlier ones that their results can set off."""
    late, made = merges[:, PRIORITY] >= stop, np.zeros(n_ids, np.bool_)
    for _ in range(8):
        made[merges[late, RESULT]] = True
        set_off = (made[merges[:, LEFT]] | made[merges[:, RIGHT]]) & ~late
        if not set_off.any():
            return merges[late]
        late |= set_off
    return merges  # a long chain is not worth following: leaving merges out only saves time


def _built(model: KernelTables) -> NDArray[np.bool_]:
    """For each id, whether merges alone turn its text into it."""
    text, offsets = model.token_text, model.token_offsets
    ids, id_offsets = np.empty(len(text), np.int32), np.zeros_like(offsets)
    encode_afresh(
        text, offsets, ids, id_offsets, model._replace(whole=model.whole[:0]), new_scratch(MAX_PIECE)
    )
    return (np.diff(id_offsets) == 1) & (ids[id_offsets[:-1]] == np.arange(len(id_offsets) - 1))
