"""Edits of the models that look tokens up instead of merging them: Unigram and WordPiece.

No token is built from another here, so a token is worth exactly the tokens that a corpus saves by it. A
`Lattice` measures that by encoding again the words that hold the token. Training adds the token that saves
most, over and over, and pruning removes the one that saves least.

Throughout, tokens and words are plain text, with a space where a word starts: `" iron"` is Unigram's `▁iron`
and WordPiece's `iron`.
"""

from tokexp.editing.lookup.draft import LookupDraft
from tokexp.editing.lookup.prune import cheapest as cheapest
from tokexp.editing.lookup.train import learn as learn

new_draft = LookupDraft
