import multiprocessing
import threading
import time

import pytest
from numba.core.compiler_lock import global_compiler_lock
from support import byte_bpe

import tokexp
from tokexp.encoding.fast import tables

pytestmark = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")


def finishes_in_a_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(120)
    child.kill()
    return child.exitcode == 0


def test_a_fork_during_another_threads_first_encode(monkeypatch):
    tokexp.load(byte_bpe(["a b"])).encode("ab")  # so that the child has no kernel to compile
    tok, build = tokexp.load(byte_bpe(["a b"])), tables.build
    inside, leave = threading.Event(), threading.Event()

    def slow_build(*arguments):
        if not inside.is_set():
            inside.set()
            leave.wait()
        return build(*arguments)

    def encode():
        assert tok.encode("ab") == [256]

    monkeypatch.setattr(tables, "build", slow_build)
    (thread := threading.Thread(target=encode)).start()
    inside.wait()
    finished = finishes_in_a_child(encode)
    leave.set()
    thread.join()
    assert finished


def test_a_fork_while_another_thread_compiles():
    inside = threading.Event()

    def compile_slowly():
        with global_compiler_lock:
            inside.set()
            time.sleep(0.3)

    threading.Thread(target=compile_slowly).start()
    inside.wait()
    assert finishes_in_a_child(global_compiler_lock.acquire)
