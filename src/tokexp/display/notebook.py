"""What a notebook needs around its results: readable warnings, and the source of its algorithms."""

import inspect
import logging
import textwrap
import warnings
from collections.abc import Callable

from tokexp.display.views import View
from tokexp.errors import TokexpError
from tokexp.util import html
from tokexp.util.progress import running_cell


def show_warnings() -> list[str]:
    """From now on, show each warning as a note with an orange bar, without a path or a line of source.

    The messages also collect in the list that is returned. transformers' notice that torch is absent is
    dropped, since tokenizers need none.
    """
    messages: list[str] = []

    def show(message: Warning | str, *details: object, **options: object) -> None:
        messages.append(str(message))
        note = View(f"Warning: {message}", html.aside(f"Warning: {message}", "#e69f00"))
        if running_cell() is None:
            print(note)
        else:
            from IPython.display import display

            display(note)

    warnings.showwarning = show
    logging.getLogger("transformers").addFilter(lambda line: "PyTorch was not found" not in line.getMessage())
    return messages


def source(*functions: Callable[..., object]) -> View:
    """The source of some functions, highlighted."""
    try:
        text = "\n\n\n".join(textwrap.dedent(inspect.getsource(each)).rstrip() for each in functions)
    except (OSError, TypeError) as error:
        raise TokexpError(f"source takes functions that are written in Python ({error}).") from None
    return View(text, html.code(text))
