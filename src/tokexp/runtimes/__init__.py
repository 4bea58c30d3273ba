"""The outside programs that run what tokexp saves, one module for each.

`save`, `parity`, `check_deployment` and the exporters know them only through `base.Runtime`. To add one,
write its module and list it here.
"""

from tokexp.runtimes.auto import AutoTokenizerRuntime
from tokexp.runtimes.base import Library, Runtime
from tokexp.runtimes.hf import TokenizersRuntime
from tokexp.runtimes.llama_cpp import LlamaCppRuntime
from tokexp.runtimes.mistral import MistralCommonRuntime
from tokexp.runtimes.ranks import TiktokenRuntime
from tokexp.runtimes.spm import SentencePieceRuntime
from tokexp.spec import Spec

RUNTIMES: tuple[Runtime, ...] = (
    MistralCommonRuntime(),  # first, since the next would take any JSON file for its own
    TokenizersRuntime(),
    AutoTokenizerRuntime(),
    SentencePieceRuntime(),
    TiktokenRuntime(),
    LlamaCppRuntime(),
)


def runtimes_for(spec: Spec) -> list[Runtime]:
    return [runtime for runtime in RUNTIMES if runtime.applies_to(spec)]


def live(source: object) -> Library | None:
    """The library behind a live object of one of these programs, or None."""
    return next((library for runtime in RUNTIMES if (library := runtime.live(source)) is not None), None)
