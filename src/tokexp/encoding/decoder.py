"""Ids to text. Byte-level tokenizers decode in a kernel; all others through their own library."""

from array import array
from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp import bytemap
from tokexp.encoding import stages
from tokexp.encoding.batch import TokenBatch, offsets_of, spans
from tokexp.encoding.fast import decode_kernel, tables
from tokexp.encoding.fast.intrinsics import PADDING
from tokexp.errors import TokexpError, library_errors
from tokexp.formats import hf_stages
from tokexp.spec import Spec
from tokexp.util.forks import cached_property


class Decoder:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._known = np.array([token is not None for token in spec.tokens], np.bool_)
        steps = [step.get("type") for step in hf_stages.steps(spec.pipeline.get("decoder"))]
        self._is_bytes = spec.rules.byte_level and steps in ([], ["ByteLevel"])

    @cached_property
    def _normalized_added(self) -> dict[int, str]:
        """`tokenizers` decodes a normalized added token as it matches it: `foo` as `▁foo`, with a space."""
        added = [token for token in self._spec.added if token.normalized and self._spec.sentencepiece is None]
        texts = ((token, stages.normalize(self._spec, token.content)) for token in added)
        return {token.id: text for token, text in texts if text != token.content}

    @cached_property
    def _table(self) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
        tokens = [token or "" for token in self._spec.tokens]
        for added in self._spec.added:  # `tokenizers` reads these as byte-level too, which corrupts `Zürich`
            tokens[added.id] = bytemap.to_unicode(self._spec.token_bytes(added.id))
        for token_id, text in self._normalized_added.items():
            tokens[token_id] = bytemap.to_unicode(text)
        return tables.spelled_bytes(tokens, bytemap.to_unicode)

    def decode(self, ids: Iterable[int]) -> str:
        if isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype == np.int32:
            return self._decode(np.ascontiguousarray(ids), np.array([0, len(ids)]))[0]
        return self.decode_batch([ids])[0]

    def decode_batch(self, batch: TokenBatch | Iterable[Iterable[int]]) -> list[str]:
        ids, offsets = self._flat(batch)
        blocks = (
            (ids[offsets[first] : offsets[last]], offsets[first : last + 1] - offsets[first])
            for first, last in (spans(np.diff(offsets)) if len(offsets) != 2 else [(0, 1)])
        )
        return [text for block in blocks for text in self._decode(*block)]

    def _flat(self, batch: Any) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        if isinstance(batch, TokenBatch) and batch.ids.dtype == np.int32:
            offsets = np.asarray(batch.offsets, np.int64)
            if offsets[0] < 0 or offsets[-1] > len(batch.ids) or (np.diff(offsets) < 0).any():
                raise TokexpError("This TokenBatch's offsets do not fit its ids.")
            return np.ascontiguousarray(batch.ids), offsets
        flat, lengths = array("I"), []
        try:
            for sequence in batch:
                if isinstance(sequence, str | bytes):
                    raise TypeError(f"got {type(sequence).__name__}")
                if type(sequence) is not list:
                    sequence = sequence.tolist() if hasattr(sequence, "tolist") else list(sequence)
                flat.fromlist(sequence)
                lengths.append(len(sequence))
        except TypeError as error:
            raise TokexpError(
                f"decode takes one sequence of whole numbers, and decode_batch many ({error})."
            ) from None
        except OverflowError:
            raise self._unknown(next(each for each in sequence if not 0 <= each < len(self._known))) from None
        ids = np.frombuffer(flat, np.uint32)
        if (highest := int(ids.max(initial=0))) >= len(self._known):
            raise self._unknown(highest)
        return ids.view(np.int32), offsets_of(lengths)

    def _unknown(self, token: int) -> TokexpError:
        return TokexpError(
            f"{token} is not an id of {self._spec.name}, whose ids go from 0 to {len(self._known) - 1}. "
            "Were these ids made by another tokenizer?"
        )

    def _decode(self, ids: NDArray[np.int32], offsets: NDArray[np.int64]) -> list[str]:
        if not self._is_bytes:
            bad = ids[(ids < 0) | (ids >= len(self._known)) | ~self._known.take(ids, mode="clip")]
            if len(bad):
                raise self._unknown(int(bad[0]))
            return [self._by_library(sequence) for sequence in TokenBatch(ids, offsets)]
        token_text, token_offsets = self._table
        text_offsets = np.empty(len(offsets), np.int64)
        if (at := decode_kernel.measure(ids, offsets, token_offsets, self._known, text_offsets)) >= 0:
            raise self._unknown(int(ids[at]))
        out = np.empty(text_offsets[-1] + len(PADDING), np.uint8)
        decode_kernel.gather(ids, token_text, token_offsets, out)
        data = out.data
        return [str(data[start:end], "utf-8", "replace") for start, end in pairwise(text_offsets.tolist())]

    @cached_property
    def _added_ids(self) -> frozenset[int]:
        return frozenset(token.id for token in self._spec.added if not token.in_vocab)

    def _by_library(self, ids: list[int]) -> str:
        tokens: Any = self._spec.tokens
        if self._spec.sentencepiece is None:
            decoder = stages.stage(self._spec, "decoder")
            spelled = [self._normalized_added.get(each, tokens[each]) for each in ids]
            with library_errors(f"The decoder of {self._spec.name} failed on some ids"):
                return " ".join(spelled) if decoder is None else decoder.decode(spelled)
        # Tokens added on top of a .model show as their text. Each stretch between them had its own prefix.
        decode = stages.processor(self._spec).decode
        runs = groupby(ids, self._added_ids.__contains__)
        return "".join(
            "".join(tokens[each] for each in run) if added else decode(list(run)) for added, run in runs
        )
