"""How often a tokenizer uses each of its tokens on counted text."""

import numpy as np
from numpy.typing import NDArray

from tokexp.counting.tally import Tally
from tokexp.encoding.batch import Pieces, TokenBatch
from tokexp.spec import SPACE
from tokexp.tokenizer import Tokenizer, encoder_of


def encoded(tok: Tokenizer, tally: Tally, whole: bool = True) -> TokenBatch:
    """The ids of each counted piece. Counts hold plain spaces, which a model may spell otherwise."""
    spec, pieces = tok.spec, tally.pieces
    if spec.rules.marks_word_starts or (
        spec.rules.marks_spaces and (SPACE in spec.vocab or " " not in spec.vocab)
    ):
        pieces = Pieces.from_bytes(spec.spell(text).encode() or b" " for text in tally.texts())
    return encoder_of(tok).encode_pieces(pieces, whole=whole)


def uses(tok: Tokenizer, tally: Tally) -> NDArray[np.float64]:
    """By id."""
    total = np.zeros(len(tok))
    for part in tally.parts():
        batch = encoded(tok, part)
        total += np.bincount(batch.ids, np.repeat(part.weights, batch.lengths), len(tok))
    return total
