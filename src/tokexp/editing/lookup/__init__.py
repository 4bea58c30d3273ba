"""Edits of the models that look tokens up instead of merging them: Unigram and WordPiece.

No token is built from another here, so a token is worth exactly the tokens that a corpus saves by it. A
`Lattice` measures that by encoding again the words that hold the token. `selection` adds the token that saves
most, or removes the one that saves least, over and over: that is all of training and of pruning.

Throughout, tokens and words are plain text, with a space where a word starts: `" iron"` is Unigram's `▁iron`
and WordPiece's `iron`.
"""
