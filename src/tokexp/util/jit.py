"""The decorators of every numba kernel, and names for the arrays that kernels take."""

import re
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numba
import numpy as np
from numba.core import event
from numba.core.dispatcher import Dispatcher
from numpy.typing import NDArray

from tokexp.errors import warn
from tokexp.util.memory import gc_paused

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
UInts = NDArray[np.uint32]
Words = NDArray[np.uint64]

_SOURCE = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (tokexp[\w.]*) import", re.MULTILINE)


def jit(**options: object) -> Callable[[Callable[..., object]], Dispatcher]:
    """`numba.njit` without the GIL, and cached on disk wherever there is a folder to write to."""
    options = {"nogil": True, "no_cfunc_wrapper": True, **options}

    def decorate(function: Callable[..., object]) -> Dispatcher:
        # numba's cache notices changes to a kernel's own file only, not to the kernels and constants that it
        # imports. But it names its files after the function, so a name with a fingerprint is never stale.
        function.__qualname__ += f"_{fingerprint(Path(function.__code__.co_filename)):08x}"
        try:
            return _with_one_integer_type(numba.njit(**{"cache": True, **options})(function))
        except RuntimeError:  # neither the package nor the home folder is writable, as in many containers
            _warn_once()
            return _with_one_integer_type(numba.njit(**options)(function))

    return decorate


# For kernels that allocate nothing. Without numba's runtime, passing an array costs no reference count.
kernel = jit(_nrt=False)
# For the parts of kernels. Python cannot call them, and they are cached as part of their callers.
inlined = jit(_nrt=False, forceinline=True, no_cpython_wrapper=True, cache=False)


def _with_one_integer_type(jitted: Dispatcher) -> Dispatcher:
    """Have other kernels pass it every signed integer as an int64.

    numba would compile it once more for an int32, and once for each constant, as in `f(0)` and `f(8)`.
    """

    def widened(kind: numba.types.Type) -> numba.types.Type:
        kind = numba.types.unliteral(kind)
        return numba.int64 if kind in numba.types.signed_domain else kind

    if template := getattr(jitted, "get_call_template", None):  # NUMBA_DISABLE_JIT leaves a plain function
        jitted.get_call_template = lambda kinds, named: template(tuple(map(widened, kinds)), named)
    return jitted


class _Compiling(event.Listener):
    """Shows a bar while a kernel compiles. numba compiles one at a time, with its parts nested inside it."""

    def __init__(self) -> None:
        self._depth, self._open = 0, ExitStack()
        self._count_part: Callable[[], object] | None = None

    def on_start(self, compiled: event.Event) -> None:
        self._depth += 1
        if self._depth == 1 and compiled.data["dispatcher"].py_func.__module__.startswith("tokexp."):
            from tokexp.util.progress import progress  # most processes find their kernels compiled

            self._open.enter_context(gc_paused())
            bar = self._open.enter_context(progress("Compiling, for the first use only", " parts"))
            bar.delay = 0  # each kernel is quick, but a job compiles dozens in a row
            bar.refresh()
            self._count_part = bar.update

    def on_end(self, compiled: event.Event) -> None:
        self._depth = max(self._depth - 1, 0)  # an interrupt can end what never reached `on_start`
        if not self._depth:
            self._count_part = None
            self._open.close()
        elif self._count_part:
            self._count_part()


event.register("numba:compile", _Compiling())


@cache
def _warn_once() -> None:
    warn(
        "No folder can hold tokexp's compiled kernels, so each process compiles them again. Set the "
        "environment variable NUMBA_CACHE_DIR to a folder that you may write to."
    )


@cache
def fingerprint(file: Path) -> int:
    """A checksum of a file and of all that it imports from tokexp, and of whether bounds are checked."""
    sources: dict[Path, bytes] = {}
    pending = [file]
    while pending:
        if (path := pending.pop()) not in sources and path.is_file():
            sources[path] = path.read_bytes()
            # No kernel uses what this module imports.
            for module in () if path == Path(__file__) else _IMPORT.findall(sources[path]):
                target = _SOURCE.joinpath(*module.decode().split("."))
                pending += target.glob("*.py") if target.is_dir() else [target.with_suffix(".py")]
    return zlib.crc32(b"".join(sorted(sources.values())), int(bool(numba.config.BOUNDSCHECK)))
