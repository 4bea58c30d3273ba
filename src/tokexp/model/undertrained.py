"""Tokens whose rows a model has hardly trained, found from its weights alone.

The method is that of Land and Bartolo ("Fishing for Magikarp", 2024). A token that never occurs gets the
same push at every step, away from whatever the model is predicting, so the head's rows for all such tokens
end up pointing one way. Tokens that cannot have occurred show which way that is.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tokexp.errors import TokexpError, require
from tokexp.model.checks import require_match
from tokexp.spec import RESERVED_NAME, Spec
from tokexp.tokenizer import Tokenizer

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedModel

NOT_IN_UTF8 = frozenset({0xC0, 0xC1, *range(0xF5, 0x100)})

_CONTROL_BYTES = frozenset({*range(0x01, 0x08), *range(0x0E, 0x1B)})
_THRESHOLD = 0.5  # of the median token's distance
_INPUT_THRESHOLD = 0.1  # of the median length of an untied input row
_ROWS_AT_ONCE = 8_192


def undertrained(tok: Tokenizer, model: PreTrainedModel) -> dict[int, float]:
    """The ordinary ids that look untrained, worst first. Each has a score: 0 is untrained, and 1 typical."""
    require("torch", "model")
    from tokexp.model import tensors

    spec, model = tok.spec, tensors.transformer_of(model)
    if model.get_output_embeddings() is None:
        raise TokexpError(
            f"model must predict tokens, and {type(model).__name__} does not. Load it with "
            "AutoModelForCausalLM or AutoModelForMaskedLM."
        )
    require_match(model, tok, "the tokenizer", whole=False)
    table, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    tensors.require_readable(table)
    tensors.require_readable(head)
    known = _known_untrained(spec, len(head))
    direction = np.median(_rows(head, known), axis=0)
    direction /= np.linalg.norm(direction) or 1
    ids = np.flatnonzero(spec.ordinary[: len(head)])
    distances, lengths = [], []
    for some in np.array_split(ids, len(ids) // _ROWS_AT_ONCE + 1):
        rows = _rows(head, some.tolist())
        norms = np.linalg.norm(rows, axis=1)
        distances.append(np.where(norms > 0, 1 - rows @ direction / np.maximum(norms, 1e-30), 0))
        lengths.append(np.linalg.norm(_rows(table, some.tolist()), axis=1))
    score, length = (each / (np.median(each) or 1) for each in map(np.concatenate, (distances, lengths)))
    if table is not head:  # an input row of its own gets no gradient at all, and weight decay shrinks it
        score = np.where(length < _INPUT_THRESHOLD, np.minimum(score, length), score)
    worst = np.argsort(score, kind="stable")[: np.count_nonzero(score < _THRESHOLD)]
    return dict(zip(ids[worst].tolist(), score[worst].clip(0).tolist(), strict=True))


def _rows(matrix: Tensor, ids: list[int]) -> NDArray[np.float32]:
    return matrix.detach()[ids].float().cpu().numpy()


def _known_untrained(spec: Spec, n_rows: int) -> list[int]:
    """Ids that no text holds. Failing any, those that are surely very rare."""

    def of_bytes(values: frozenset[int]) -> list[int]:
        return [spec.vocab[token] for token in map(spec.rules.byte_token, values) if token in spec.vocab]

    tokens = spec.tokens[:n_rows]
    reserved = [index for index, token in enumerate(tokens) if token and RESERVED_NAME.fullmatch(token)]
    special = [token.id for token in spec.added if token.special and token.id < n_rows]
    never, padding = of_bytes(NOT_IN_UTF8) + reserved, list(range(len(spec.tokens), n_rows))
    # Padding rows come second, as they are often zeros that were added after training.
    if len(known := never or padding or of_bytes(_CONTROL_BYTES) + special) < 3:
        raise TokexpError(
            f"{spec.name} has too few tokens that are sure to be unused, such as reserved ones, so nothing "
            "shows what an untrained row looks like. Leave model out."
        )
    return sorted(known)
