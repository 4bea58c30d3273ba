"""Streams of documents from files, tables and Python objects, and the means to work through them in parts."""

from tokexp.corpus.chunking import CHUNK_CHARACTERS, chunks, map_chunks
from tokexp.corpus.reading import Corpus, CorpusLike, aligned_documents, describe, documents, train_test_split
from tokexp.corpus.words import read_words

__all__ = [
    "CHUNK_CHARACTERS",
    "Corpus",
    "CorpusLike",
    "aligned_documents",
    "chunks",
    "describe",
    "documents",
    "map_chunks",
    "read_words",
    "train_test_split",
]
