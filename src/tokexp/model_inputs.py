"""A batch as a model takes it: the template's special tokens, padding, a mask and positions."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tokexp.encoding.encoder import Encoder
from tokexp.errors import TokexpError
from tokexp.formats import hf_config, hf_stages
from tokexp.spec import MAX_IDS, Spec

_FIRST, _SECOND = MAX_IDS, MAX_IDS + 1  # where the two texts go in a layout; no token has these ids


def build(
    spec: Spec,
    encoder: Encoder,
    texts: Iterable[str],
    pairs: Iterable[str] | None,
    allow_special: bool = False,
) -> dict[str, NDArray[np.int64]]:
    """`input_ids`, `attention_mask` and `position_ids`, a row for each text, padded to the longest.

    Positions count from 0 over the real tokens and are 0 on padding. Nothing is truncated.
    """
    if isinstance(texts, str) or isinstance(pairs, str):
        raise TokexpError("texts and pairs are lists with one str for each row. Put a single text in a list.")
    batches = {_FIRST: encoder.encode_batch(texts, allow_special)}
    count = len(batches[_FIRST])
    if pairs is not None:
        batches[_SECOND] = encoder.encode_batch(pairs, allow_special)
        if len(batches[_SECOND]) != count:
            raise TokexpError(
                f"There are {count:,} texts and {len(batches[_SECOND]):,} pairs. Give one for each."
            )
    layout = hf_stages.layout(spec.pipeline.get("post_processor"), _FIRST, None if pairs is None else _SECOND)
    rows = [
        [token for slot in layout for token in (batches[slot][row] if slot in batches else [slot])]
        for row in range(count)
    ]
    pad_id, pad_left = _padding(spec)
    lengths = np.array([len(row) for row in rows], dtype=np.int64)
    real = np.arange(lengths.max(initial=0)) < lengths[:, None]
    real = np.ascontiguousarray(real[:, ::-1]) if pad_left else real
    ids = np.full(real.shape, pad_id, dtype=np.int64)
    ids[real] = [token for row in rows for token in row]
    mask = real.astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "position_ids": (mask.cumsum(axis=1) - 1) * mask}


def _padding(spec: Spec) -> tuple[int, bool]:
    """The padding id, and whether it goes on the left. Under the mask any id will do, so EOS can stand in."""
    config, stage = hf_config.settings(spec), spec.pipeline.get("padding") or {}
    name = config.get("pad_token") or stage.get("pad_token") or config.get("eos_token")
    pad_id = next((token.id for token in spec.added if token.content == name), stage.get("pad_id", 0))
    return pad_id, config.get("padding_side", stage.get("direction", "")).lower() == "left"
