"""The texts on which a runtime is tried, with a user's own among them."""

from typing import Any

from tokexp.corpus import chunks, documents
from tokexp.runtimes import probes
from tokexp.tokenizer import Tokenizer

_CORPUS_CHARS = 2_000_000


def probe_texts(tok: Tokenizer, corpus: Any = None) -> list[str]:
    """The texts that `save` checks (hard strings, old and new tokens), and the start of `corpus`."""
    given = [] if corpus is None else next(chunks(documents(corpus), _CORPUS_CHARS))
    return probes.probe_texts(tok.spec, tok.changes) + given
