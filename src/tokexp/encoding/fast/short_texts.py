"""A sentence or a paragraph, in one jitted call without the cache: here the calls are what takes time."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba import uint64
from numba.experimental import structref

from tokexp.encoding.fast.intrinsics import PADDING
from tokexp.encoding.fast.kernel_tables import KernelTables
from tokexp.encoding.fast.lane_kernel import merge_all, new_scratch
from tokexp.encoding.fast.split_kernel import Splitting, by_all
from tokexp.encoding.fast.start_kernel import start_pieces
from tokexp.util.jit import jit

_PADDING = len(PADDING)


def bind(model: KernelTables, splitting: Splitting) -> Callable[[bytes], list[int]]:
    """A function from one segment of at most MAX_PIECE bytes to its ids."""
    if numba.config.DISABLE_JIT:
        return partial(_encode, SimpleNamespace(model=model, splitting=splitting))
    # As one native object, the tables pass without being looked into; and compiled, without a type check.
    native = _wrap(model, splitting)
    return partial(_encode.compile((numba.typeof(native), numba.typeof(b""))), native)


@structref.register
class _TablesType(numba.types.StructRef):
    pass


class _Tables(structref.StructRefProxy):
    pass


structref.define_proxy(_Tables, _TablesType, ["model", "splitting"])


@jit()
def _wrap(model: KernelTables, splitting: Splitting) -> _Tables:
    # Called from Python, the constructor would compile anew in each process.
    return _Tables(model, splitting)


@jit()
def _encode(native: Any, data: bytes) -> list[int]:
    model, splitting = native.model, native.splitting
    text = np.zeros(len(data) + _PADDING, np.uint8)
    for at in range(len(data)):
        text[uint64(at)] = data[uint64(at)]
    room = np.empty((3, len(text)), np.int32)
    cuts, id_offsets, ids = room[0], room[1], room[2]
    ids[0], ids[1] = 0, len(data)  # for now, the offsets of the one segment
    count = by_all(text, ids[:2], cuts, id_offsets, splitting)
    id_offsets, id_offsets[0] = id_offsets[: count + 1], 0
    longest = start_pieces(text, cuts[: count + 1], ids, id_offsets, model)
    if longest > 1:
        merge_all(ids, id_offsets, model, new_scratch(longest))
    listed = [0] * id_offsets[count]
    for at in range(len(listed)):
        listed[at] = ids[at]
    return listed
