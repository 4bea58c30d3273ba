"""Keeping the garbage collector out of the way, and large buffers cheap."""

import ctypes
import gc
import mmap
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

_POPULATE = 23  # MADV_POPULATE_WRITE, which `mmap` has no name for


def reserved(size: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a page, and take memory a small page at a time as they are written.

    For an array this large, NumPy would ask for pages of 2 MB. Clearing one takes longer than most calls do.
    """
    return np.frombuffer(mmap.mmap(-1, size * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY), dtype)


def resize(buffer: bytearray, size: int) -> None:
    """Make `buffer` longer or shorter. New bytes are left for the caller to fill, and cost nothing till then.

    Python's own ways of growing it also write to it, and so hold the GIL while the system supplies each page.
    """
    ctypes.pythonapi.PyByteArray_Resize(ctypes.py_object(buffer), ctypes.c_ssize_t(size))


def fill(buffer: bytearray, start: int, source: np.ndarray) -> None:
    """Copy to memory that is not yet in use. Linux supplies its pages sooner in one call than one by one.

    No view of `buffer` may be a variable. A profiler or debugger can keep a frame after its call has ended,
    and while a view lives, `resize` fails.
    """
    if sys.platform == "linux":  # a kernel before 5.14 refuses the advice, which costs only time
        page, offset = divmod(ctypes.addressof((ctypes.c_char * 0).from_buffer(buffer, start)), mmap.PAGESIZE)
        _madvise()(ctypes.c_void_p(page * mmap.PAGESIZE), ctypes.c_size_t(offset + source.nbytes), _POPULATE)
    np.frombuffer(buffer, source.dtype, len(source), start)[:] = source  # neither step holds the GIL


@cache
def _madvise() -> Callable[..., int]:
    return ctypes.CDLL(None).madvise


@contextmanager
def gc_paused() -> Iterator[None]:
    """Python's collector would scan a vocabulary's many little lists again and again as they are made.

    The same goes for the million objects that importing numba, pandas and transformers makes.
    """
    was_on, n_modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            # What an import makes is there to stay. These two calls move it to the oldest generation, which
            # saves a scan in each younger one. They would also thaw whatever the program itself has frozen.
            if len(sys.modules) > n_modules and not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()
            gc.enable()
