import gc
import os
import subprocess
import sys

import numpy as np
import pytest

from tokexp.util.memory import fill, gc_paused, reserved, resize


def test_the_collector_runs_again_after_an_error():
    with pytest.raises(ZeroDivisionError), gc_paused():
        assert not gc.isenabled()
        divmod(1, 0)
    assert gc.isenabled()


@pytest.mark.parametrize("setting", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_programs_own_settings(setting):
    state = "print(gc.isenabled(), gc.get_freeze_count() > 1000)"
    script = f"import gc; {setting}; {state}; import tokexp; tokexp.Trie; {state}"
    before, after = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert before == after


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_writes_to_its_own_copy_of_a_buffer():
    buffer = reserved(10, np.int32)
    if not (child := os.fork()):
        buffer[:] = 1
        os._exit(0)
    os.waitpid(child, 0)
    assert buffer.tolist() == [0] * 10


def test_a_grown_buffer_keeps_its_bytes_and_takes_the_new_ones():
    buffer, expected = bytearray(), b""
    for part in b"", b"abc", b"", b"\x01" * 300_000, b"z":
        resize(buffer, len(expected) + len(part))
        fill(buffer, len(expected), np.frombuffer(part, np.uint8))
        expected += part
        assert buffer == expected
    resize(buffer, 2)
    assert buffer == b"ab"


def test_a_buffer_that_is_in_use_is_not_moved():
    buffer = bytearray(b"abc")
    with memoryview(buffer), pytest.raises(BufferError):
        resize(buffer, 300_000)
    assert buffer == b"abc"
