"""Keeping a forked child from waiting for ever on a lock that another thread of its parent held."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from numba.core.compiler_lock import global_compiler_lock

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        """As from Python 3.12 on. The one in 3.11 holds one lock for all instances while it computes."""

        def __init__(self, compute: Callable[..., object]) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


if hasattr(os, "register_at_fork"):  # a fork waits until no thread is compiling or loading a kernel
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
