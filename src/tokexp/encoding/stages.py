"""A tokenizer's normalizer, pre-tokenizer and decoder, run by the source's own library."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from tokexp.bytemap import utf8
from tokexp.errors import library_errors
from tokexp.formats import hf_rewrites, hf_stages, sentencepiece_model
from tokexp.spec import Spec

Value = TypeVar("Value")

_built: WeakKeyDictionary[Spec, dict[str, Any]] = WeakKeyDictionary()


def once(spec: Spec, name: str, make: Callable[[], Value]) -> Value:
    """What `make` gives, kept for as long as `spec` lives."""
    built = _built.setdefault(spec, {})
    if name not in built:
        built[name] = make()
    return built[name]


def stage(spec: Spec, name: str) -> Any:
    return once(spec, name, lambda: hf_stages.build(name, spec.pipeline.get(name)))


def processor(spec: Spec) -> Any:
    """The sentencepiece processor of a tokenizer that came from a .model."""
    return once(spec, "processor", lambda: sentencepiece_model.to_processor(spec))


def normalize(spec: Spec, text: str) -> str:
    """The text after the normalizer. For a SentencePiece model that includes the dummy prefix and `▁`."""
    utf8(text)  # neither library says what is wrong with a surrogate
    if spec.sentencepiece is not None:
        return processor(spec).normalize(text)
    normalizer = stage(spec, "normalizer")
    with library_errors(f"The normalizer of {spec.name} failed on a text"):
        return text if normalizer is None else normalizer.normalize_str(text)


def split_normalized(spec: Spec, text: str, first: bool = True) -> list[str]:
    """Pre-tokens of normalized text. `first` is false for text that follows an added token."""
    if spec.pipeline.get("pre_tokenizer") is None:
        return [text] if text else []
    utf8(text)
    splitter = stage(spec, "pre_tokenizer") if first else once(spec, "later", lambda: _for_later_text(spec))
    with library_errors(f"The pre-tokenizer of {spec.name} failed on a text"):
        return [piece for piece, _ in splitter.pre_tokenize_str(text)] if text else []


def _for_later_text(spec: Spec) -> Any:
    return hf_stages.build("pre_tokenizer", hf_rewrites.for_later_text(spec.pipeline["pre_tokenizer"]))


def pre_tokenize(spec: Spec, text: str) -> list[str]:
    """The pieces that BPE sees, spelled as the vocabulary does. Added tokens are not looked for."""
    return split_normalized(spec, normalize(spec, text))
