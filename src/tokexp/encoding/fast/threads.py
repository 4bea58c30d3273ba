"""Threads that share a stream of blocks and deliver their results in order."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

import numpy as np


def in_order(
    blocks: Iterable[Any],
    workspace: Callable[[], AbstractContextManager[Any]],
    run: Callable[[Any, Any], tuple[Any, ...]],
    deliver: Callable[..., None],
    threads: int,
) -> None:
    """Call `deliver(*run(block, space))` for each block, on this thread and `threads - 1` more.

    No thread only hands out work, as with `Executor.map`: on two cores it would be in the others' way. Each
    keeps one workspace, in which `run` may leave its arrays. One that is early leaves copies and goes on.
    """
    numbered, early = enumerate(blocks), {}
    taking, delivering, failed = threading.Lock(), threading.Lock(), threading.Event()
    turn = 0

    def take() -> tuple[int, Any] | None:
        with taking:
            return None if failed.is_set() else next(numbered, None)

    def work() -> None:
        nonlocal turn
        try:
            with workspace() as space:
                for number, block in iter(take, None):
                    arrays = run(block, space)
                    with delivering:
                        early[number] = arrays if number == turn else tuple(map(np.copy, arrays))
                        while turn in early:
                            deliver(*early.pop(turn))
                            turn += 1
        except BaseException:  # an interrupt too: the others stop after their present block
            failed.set()
            raise

    if threads == 1:
        return work()
    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(work) for _ in range(threads - 1)]
        work()
        for other in others:
            other.result()
