"""The error and the warning that tokexp raises, and checks of arguments."""

import importlib
import operator
import reprlib
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from types import FrameType, ModuleType
from typing import Any, TypeVar, cast

import numpy as np

Item = TypeVar("Item")


class TokexpError(Exception):
    """A problem that the user can fix. The message names the input and says what to do."""


class TokexpWarning(UserWarning):
    """The call worked, but did not do everything that was asked."""


def warn(message: str) -> None:
    """Warn at the line that called tokexp. Python shows a warning once; a notebook does so in each run."""
    entry = [frame for frame, _ in traceback.walk_stack(sys._getframe()) if _is_ours(frame)][-1]
    caller = entry.f_back or entry
    file, module = caller.f_code.co_filename, caller.f_globals.get("__name__", "<string>")
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    shown = _shown_warnings(file, getattr(shell, "execution_count", None))
    warnings.warn_explicit(message, TokexpWarning, file, caller.f_lineno, module, shown)


@lru_cache
def _shown_warnings(file: str, cell_run: int | None) -> dict[Any, Any]:
    return {}


def _is_ours(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").startswith("tokexp.")


@contextmanager
def library_errors(context: str) -> Iterator[None]:
    """Report another library's exception as a TokexpError. A bug in tokexp itself keeps its traceback."""
    try:
        yield
    except BaseException as error:  # a Rust panic is no `Exception`, and its class cannot be imported
        is_error = isinstance(error, Exception) or type(error).__name__ == "PanicException"
        if not is_error or isinstance(error, TokexpError | MemoryError) or _is_our_bug(error):
            raise
        raise TokexpError(f"{context} ({type(error).__name__}: {error!s:.300})") from error


def _is_our_bug(error: BaseException) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    bugs = AssertionError | AttributeError | LookupError | NameError | TypeError
    return isinstance(error, bugs) and _is_ours(frame)


@contextmanager
def shape_errors(context: str) -> Iterator[None]:
    """For a block that only reads JSON data: a missing key or a wrong type means that the data is bad."""
    try:
        yield
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise TokexpError(f"{context} ({type(error).__name__}: {error!s:.300})") from error


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TokexpError(
            f"This needs {module}, which comes with tokexp's '{extra}' extra: "
            f"run pip install '.[{extra}]' in tokexp's folder."
        ) from error


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    """Check an integer argument. NumPy integers pass; bools, floats and strings do not."""
    with suppress(TypeError):
        if not isinstance(value, bool) and (number := operator.index(cast(int, value))) >= minimum:
            return number
    raise TokexpError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def true_or_false(name: str, value: object) -> bool:
    """Check a bool argument. Python would treat the string "False", or a set of names, as True."""
    if isinstance(value, bool | np.bool_) or (isinstance(value, int) and value in (0, 1)):
        return bool(value)
    raise TokexpError(f"{name} must be True or False, not {value!r:.80}.")


class BadIndex(TokexpError, IndexError, TypeError):
    """A bad index. It is also caught as the error that a list would raise."""


def checked_index(index: int | slice, length: int, items: str) -> Any:
    """The non-negative form of an index, or the range of a slice."""
    try:
        return range(length)[index]
    except (IndexError, TypeError, ValueError):
        raise BadIndex(f"{index!r:.60} is no index among {length:,} {items}. Count from 0.") from None


def by_name(argument: str, given: Mapping[str, Item], example: str) -> dict[str, Item]:
    """Check an argument that must be a dict with at least one entry."""
    if not isinstance(given, Mapping) or not given:
        raise TokexpError(f"{argument} must be a dict by name, such as {example}, not {reprlib.repr(given)}.")
    named = {str(name): value for name, value in given.items()}
    if len(named) < len(given):
        raise TokexpError(f"Two names in {argument} are the same as strings: {list(given)}. Rename one.")
    return named


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    """A count with its noun, for messages: "1 token", "2,000 tokens"."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"
