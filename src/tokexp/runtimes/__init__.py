"""The outside programs that run what tokexp saves, one module for each. To add one, list it here."""

from pathlib import Path

import sentencepiece
import tokenizers

from tokexp.errors import TokexpError, library_errors
from tokexp.formats import files, live_objects, rank_file, sources, tekken
from tokexp.runtimes import auto, hf, llama_cpp, mistral, ranks, spm
from tokexp.runtimes.base import Library, Runtime
from tokexp.spec import Spec

RUNTIMES: tuple[Runtime, ...] = (
    mistral.MistralCommonRuntime(),
    hf.TokenizersRuntime(),
    auto.AutoTokenizerRuntime(),
    spm.SentencePieceRuntime(),
    ranks.TiktokenRuntime(),
    llama_cpp.LlamaCppRuntime(),
)


def runtimes_for(spec: Spec) -> list[Runtime]:
    return [runtime for runtime in RUNTIMES if runtime.applies_to(spec)]


def live(source: object) -> Library | None:
    """The library behind a user's own object, which is never changed. None if it is no such object."""
    if (library := mistral.behind(source)) is not None:
        return library
    backend = getattr(source, "backend_tokenizer", source)
    if isinstance(backend, tokenizers.Tokenizer | tokenizers.implementations.BaseTokenizer):
        with library_errors("Cannot copy this live tokenizer. Remove its custom Python stages"):
            return hf.HuggingFace(tokenizers.Tokenizer.from_str(backend.to_str()))
    if isinstance(source, sentencepiece.SentencePieceProcessor):
        live_objects.model_of(source)  # refuses an empty processor
        return spm.SentencePiece(source)
    return ranks.Tiktoken(source) if live_objects.is_from(source, "tiktoken", "Encoding") else None


def from_file(path: Path, spec: Spec) -> Library:
    """An original file of `spec` in its own library. A rank file gets the regex of `spec`."""
    data = files.read_bytes(path)
    if sources.is_json(path, data):
        sources.read(path)  # our reader goes first: it refuses damaged files on which a library aborts
        if b'"default_vocab_size"' in data and tekken.looks_like(files.parse_json(data, path)):
            return mistral.from_file(path)
        with library_errors(f"Its own library cannot load {path}. Leave it out of against"):
            return hf.HuggingFace(tokenizers.Tokenizer.from_file(str(path)))
    if rank_file.looks_like(data):
        pattern = rank_file.pattern_of(spec)
        return ranks.Tiktoken(rank_file.encoding(path.name, pattern, rank_file.parse(data, path)))
    if data.startswith(b"\n"):
        return spm.from_file(path)
    raise TokexpError(f"{path} is not a tokenizer.json, a SentencePiece model or a rank file. Leave it out.")
