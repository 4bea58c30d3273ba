"""The one error and the one warning that tokexp raises."""

import importlib
import operator
import reprlib
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")


class TokexpError(Exception):
    """Something a user can mend. The message names the input and the way out."""


class TokexpWarning(UserWarning):
    """The call worked, but its result is not all that was asked for."""


def warn(message: str) -> None:
    warnings.warn(message, TokexpWarning, stacklevel=3)


@contextmanager
def library_errors(context: str) -> Iterator[None]:
    """Report another library's refusal as a TokexpError. A bug in tokexp itself keeps its traceback."""
    try:
        yield
    except BaseException as error:  # a Rust panic is no `Exception`, and its class cannot be imported
        is_refusal = isinstance(error, Exception) or type(error).__name__ == "PanicException"
        if not is_refusal or isinstance(error, TokexpError | MemoryError) or _is_our_bug(error):
            raise
        raise TokexpError(f"{context} ({type(error).__name__}: {error!s:.300})") from error


def _is_our_bug(error: BaseException) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_slip = isinstance(error, AssertionError | AttributeError | LookupError | NameError | TypeError)
    return is_slip and frame.f_globals.get("__name__", "").startswith("tokexp.")


@contextmanager
def shape_errors(context: str) -> Iterator[None]:
    """For a block that only picks JSON data apart: a missing key or a wrong type is the data's fault."""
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


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    """Check an integer argument. NumPy integers pass; bools, floats and strings do not."""
    with suppress(TypeError):
        if not isinstance(value, bool) and operator.index(value) >= minimum:
            return operator.index(value)
    raise TokexpError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def true_or_false(name: str, value: Any) -> bool:
    """Check a switch. Python would take the text "False", or a set of names, for True."""
    if isinstance(value, bool | np.bool_) or (isinstance(value, int) and value in (0, 1)):
        return bool(value)
    raise TokexpError(f"{name} must be True or False, not {value!r:.80}.")


class BadIndex(TokexpError, IndexError, TypeError):
    """It is also the error that a list would raise."""


def checked_index(index: Any, length: int, items: str) -> Any:
    """An index counted from the front, or the range that a slice stands for."""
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
        raise TokexpError(f"Two names in {argument} read the same: {list(given)}. Rename one.")
    return named


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    """A count with its noun, for messages: "1 token", "2,000 tokens"."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"
