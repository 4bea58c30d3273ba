import threading
from contextlib import nullcontext

import numpy as np
import pytest

from tokexp.encoding.fast.threads import in_order


def test_a_result_that_is_early_waits_its_turn_and_survives_its_workspace():
    last_is_done, delivered = threading.Event(), []

    def run(block, space):
        if block == 0:
            assert last_is_done.wait(60)
        space[0] = block
        if block == 5:
            last_is_done.set()
        return (space,)

    in_order(range(6), lambda: nullcontext(np.zeros(1, int)), run, lambda got: delivered.append(got[0]), 2)
    assert delivered == [0, 1, 2, 3, 4, 5]


def test_an_interrupt_stops_the_other_threads():
    def run(block, space):
        if threading.current_thread() is caller:
            raise KeyboardInterrupt
        return ()

    caller, endless = threading.current_thread(), iter(int, 1)
    with pytest.raises(KeyboardInterrupt):
        in_order(endless, nullcontext, run, lambda: None, 3)
