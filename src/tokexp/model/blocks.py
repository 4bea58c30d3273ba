"""A corpus as blocks of token ids of one length, which is how a language model is trained."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tokexp.corpus import CorpusLike, chunks, documents
from tokexp.encoding.batch import TokenBatch
from tokexp.errors import TokexpError, checked_index, plural, whole_number
from tokexp.model.rows import role_ids, with_template
from tokexp.shards import MANIFEST, Shards, read_shards, vocabulary_digest
from tokexp.tokenizer import Tokenizer, TokenizerLike, load

_PROBED_DOCUMENTS, _PROBED_TOKENS = 32, 256  # how much of a shard is checked against the tokenizer


class Blocks(Sequence[dict[str, list[int]]]):
    """A dataset for transformers' Trainer. `blocks[i]` is a dict of `input_ids` and `labels`.

    Think of all documents as one stream, each between `start` and EOS. That stream is never built: a block
    is cut from the encoded documents when it is asked for. So shards stay on disk, and the copy of the
    dataset that a DataLoader sends to each of its workers holds only their folder's name.
    """

    def __init__(self, parts: Shards | list[TokenBatch], start: list[int], eos: int, length: int) -> None:
        self._parts, self._start, self._eos, self._length = parts, start, eos, length
        self._starts = [0, *accumulate(len(part.ids) + len(part) * (len(start) + 1) for part in parts)]

    @property
    def n_tokens(self) -> int:
        """The length of the stream, which includes the few tokens past the last whole block."""
        return self._starts[-1]

    def __len__(self) -> int:
        return self.n_tokens // self._length

    def __getitem__(self, index: Any) -> Any:
        index = checked_index(index, len(self), "blocks")
        if isinstance(index, range):
            return [self[each] for each in index]
        start = index * self._length
        ids: list[int] = []
        while missing := self._length - len(ids):  # A block can run on into the next part.
            place = start + len(ids)
            number = bisect_right(self._starts, place) - 1
            ids += self._stretch(self._parts[number], place - self._starts[number], missing)
        # The model itself shifts the labels by one position.
        return {"input_ids": ids, "labels": ids.copy()}

    def _stretch(self, part: TokenBatch, place: int, size: int) -> list[int]:
        """Up to `size` ids from position `place` of the stream of one part's documents."""

        def position(document: int) -> int:
            return int(part.offsets[document]) + document * (len(self._start) + 1)

        first, ids = bisect_right(range(len(part)), place, key=position) - 1, list[int]()
        skipped = place - position(first)
        for document in range(first, len(part)):
            text = part.ids[part.offsets[document] : part.offsets[document + 1]]
            for each in np.array(self._start, int), text, np.array([self._eos]):
                ids += each[skipped : skipped + size - len(ids)].tolist()
                skipped = max(0, skipped - len(each))
            if len(ids) == size:
                break
        return ids

    def __repr__(self) -> str:
        return f"<Blocks: {len(self):,} of {self._length:,} tokens>"


def training_blocks(tok: TokenizerLike, corpus_or_shards: CorpusLike | Shards, length: int) -> Blocks:
    """Documents packed into blocks of `length` tokens, as a dataset that transformers' Trainer takes.

    `tok` is a tokenizer with an EOS token, or anything that `load` takes. `corpus_or_shards` is a corpus,
    whose ids are then held in memory, or the result or folder of `encode_to_shards`, which stays on disk.
    Documents keep their order. Each starts with BOS if the tokenizer adds one, and ends in EOS. The tokens
    past the last whole block are left out.

        Trainer(model, arguments, train_dataset=tokexp.training_blocks(tok, "corpus.txt", 512)).train()
    """
    tok = load(tok)
    length = whole_number("length", length, minimum=2)  # A block of one token has nothing to predict.
    eos, template = role_ids(tok).get("eos_token"), with_template(tok, [-1])
    if eos is None:
        raise TokexpError(
            f"{tok.spec.name} names no eos_token to put between documents. Load it from a folder with its "
            'tokenizer_config.json, or name one: tok = tokexp.add_special_tokens(tok, {"eos_token": "</s>"}).'
        )
    blocks = Blocks(_encoded(tok, corpus_or_shards), template[: template.index(-1)], eos, length)
    if not blocks:
        raise TokexpError(
            f"corpus_or_shards has {plural(blocks.n_tokens, 'token')}, too few for one block of "
            f"length={length:,}. Give more text, or a smaller length."
        )
    return blocks


def _encoded(tok: Tokenizer, source: CorpusLike | Shards) -> Shards | list[TokenBatch]:
    if isinstance(source, str | os.PathLike) and os.path.isfile(os.path.join(source, MANIFEST)):
        source = read_shards(source)
    if not isinstance(source, Shards):
        texts = documents(source, name="corpus_or_shards")
        return [tok.encode_batch(chunk) for chunk in chunks(texts)]
    has_other_tokens = source.n_ids != len(tok) or source._vocabulary not in (None, vocabulary_digest(tok))
    if has_other_tokens or (len(source) and _encodes_differently(tok, source[0])):
        raise TokexpError(
            f"The shards in {source.folder} were encoded by another tokenizer ({source.tokenizer}, "
            f"{source.n_ids:,} ids) than tok ({tok.spec.name}, {len(tok):,} ids). Give that one, or encode "
            "the corpus again with tokexp.encode_to_shards."
        )
    return source


def _encodes_differently(tok: Tokenizer, shard: TokenBatch) -> bool:
    """Whether `tok` encodes most of a sample of these documents differently.

    Two tokenizers can have the same tokens and cut text differently, and a manifest may lack the digest.
    """

    def rewritten(ids: list[int]) -> list[int]:
        return tok.encode(tok.decode(ids), allow_special=True)

    votes = []
    for number in range(0, len(shard), 1 + len(shard) // _PROBED_DOCUMENTS):
        start, end = shard.offsets[number : number + 2]
        ids = shard.ids[start : min(end, start + _PROBED_TOKENS)].tolist()
        if not all(0 <= index < len(tok) and tok.spec.tokens[index] is not None for index in ids):
            return True
        ours = rewritten(ids)
        # Text that `tok` cannot write and read back says nothing about who wrote it.
        if ids and tok.spec.unk_id not in ids and rewritten(ours) == ours:
            # A long document was cut, perhaps inside a word, so only the first half of its ids must agree.
            compared = len(ids) if len(ids) == end - start else len(ids) // 2
            votes.append(ours[:compared] != ids[:compared] and tok.encode(tok.decode(ids)) != ids)
    return 2 * sum(votes) > len(votes)
