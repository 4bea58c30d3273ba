"""Helpers that know nothing of tokenizers: compiling, progress bars, safe writes, HTML and plots."""
