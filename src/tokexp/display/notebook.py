"""What a notebook needs around its results: readable warnings, its algorithms' source, and safe reruns."""

import inspect
import logging
import os
import textwrap
import warnings
from collections.abc import Callable
from itertools import count
from typing import Any

from tokexp.corpus.sketch import sketches_of
from tokexp.display.views import View
from tokexp.errors import TokexpError, warn
from tokexp.tokenizer import Tokenizer, load
from tokexp.util import atomic, html
from tokexp.util.progress import running_cell


def show_warnings() -> list[str]:
    """From now on, show each warning as a note with an orange bar, without a path or a line of source.

    The messages also collect in the list that is returned. transformers' notice that torch is absent is
    dropped, since tokenizers need none.
    """
    messages: list[str] = []

    def show(message: Warning | str, *details: Any, **options: Any) -> None:
        messages.append(str(message))
        note = View(f"Warning: {message}", html.aside(f"Warning: {message}", "#e69f00"))
        if running_cell() is None:
            print(note)
        else:
            from IPython.display import display

            display(note)

    warnings.showwarning = show
    logging.getLogger("transformers").addFilter(_is_not_about_missing_torch)
    return messages


def _is_not_about_missing_torch(record: logging.LogRecord) -> bool:
    return "PyTorch was not found" not in record.getMessage()


def source(*functions: Callable[..., Any]) -> View:
    """The source of some functions, highlighted."""
    try:
        text = "\n\n\n".join(textwrap.dedent(inspect.getsource(each)).rstrip() for each in functions)
    except (OSError, TypeError) as error:
        raise TokexpError(f"source takes functions that are written in Python ({error}).") from None
    return View(text, html.code(text))


def keep_earlier(folder: str | os.PathLike[str], new: Tokenizer) -> None:
    """Before `new` is saved over it, copy the tokenizer in `folder` to `earlier/1`, `earlier/2` and so on.

    A warning says where it went. One with the base and the training text of `new` is a rerun's, and is not
    kept.
    """
    path = atomic.as_path(folder, "folder")
    if not (path / "tokenizer.json").is_file() or _origin(old := load(path)) == _origin(load(new)):
        return
    aside = next(each for number in count(1) if not (each := path / "earlier" / str(number)).exists())
    old.save(aside)
    warn(f"{path} held a tokenizer of another base or corpus. That one is now in {aside}.")


def _origin(tok: Tokenizer) -> tuple[str, list[Any]]:
    return tok.spec.name, [sketch for step in tok.recipe for sketch in sketches_of(step)]
