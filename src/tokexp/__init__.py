"""Teach an existing LLM tokenizer a new language or domain, see each step, and prove the result."""

import lazy_loader

from tokexp.util.memory import gc_paused as _gc_paused

with _gc_paused():
    import tokexp.tokenizer  # noqa: F401 (every job needs it)

# The names in __init__.pyi load on first use, which keeps pandas, torch and their like out of the import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _gc_paused()(__getattr__)
