"""Files change together or not at all. tests/test_saving.py kills a real save at every step."""

import errno
import os
from contextlib import suppress

import pytest
from format_checks import contents_of, write
from interrupted_saves import windows_replace

from tokexp import TokexpError
from tokexp.util import atomic

OTHER = {"weights": b"w", "sub/notes": b"n"}
OLD = {"a": b"old a", "b.stale": b"old b", "sub/c.stale": b"old c"}
NEW = {"a": b"new a", "d": b"new d", "deep/e": b"new e"}


def replace_files(folder):
    with atomic.staged_files(folder, ["*.stale", "sub/*.stale"]) as staging:
        write(staging, NEW)


def fail_at(monkeypatch, name, call, error):
    real, calls = getattr(os, name), []

    def failing(*arguments, **options):
        calls.append(arguments)
        if len(calls) == call:
            raise error
        return real(*arguments, **options)

    monkeypatch.setattr(os, name, failing)


def refuse_links(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EPERM, "This file system has no links")

    monkeypatch.setattr(os, "symlink", refuse)
    monkeypatch.setattr(os, "link", refuse)


@pytest.mark.parametrize("links", [True, False])
def test_stale_files_go_and_others_stay(tmp_path, monkeypatch, links):
    inode = (write(tmp_path, OLD | OTHER) / "weights").stat().st_ino
    if not links:
        refuse_links(monkeypatch)
    replace_files(tmp_path)
    assert contents_of(tmp_path) == NEW | OTHER
    assert (tmp_path / "weights").stat().st_ino == inode
    assert not [path for path in tmp_path.rglob("*") if path.is_symlink() or path.name.startswith(".")]


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("name", ["replace", "fsync", "mkdir"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_an_interrupt_at_any_step_leaves_no_mix(tmp_path, monkeypatch, links, name, error):
    failures = 0
    for call in range(1, 16):
        folder = write(tmp_path / str(call), OLD | OTHER)
        with monkeypatch.context() as patch:
            if not links:
                refuse_links(patch)
            fail_at(patch, name, call, error)
            try:
                replace_files(folder)
            except (TokexpError, KeyboardInterrupt):
                failures += 1
        assert contents_of(folder) in (OLD | OTHER, NEW | OTHER)
        replace_files(folder)
        assert contents_of(folder) == NEW | OTHER
    assert failures


def test_a_linked_file_is_replaced_and_what_it_led_to_is_not(tmp_path):
    write(tmp_path, {"blob": b"shared", "folder/weights": b"w"})
    (tmp_path / "folder" / "a").symlink_to(tmp_path / "blob")
    replace_files(tmp_path / "folder")
    assert ((tmp_path / "folder" / "a").read_bytes(), (tmp_path / "blob").read_bytes()) == (
        b"new a",
        b"shared",
    )


def test_a_link_in_place_of_the_work_folder_is_not_emptied(tmp_path):
    write(tmp_path, {"precious/file": b"1", "folder/a": b"2"})
    (tmp_path / "folder" / atomic.WORK).symlink_to(tmp_path / "precious")
    with pytest.raises(TokexpError, match="is a link"):
        replace_files(tmp_path / "folder")
    assert contents_of(tmp_path / "precious") == {"file": b"1"}


@pytest.mark.parametrize(("current", "name"), [("old/a", "../planted"), ("../../outside", "file")])
def test_a_journal_that_came_with_the_folder_moves_nothing_in_or_out(tmp_path, current, name):
    work = tmp_path / "folder" / atomic.WORK
    write(tmp_path, {"outside/file": b"1"}), write(work, {"names": name.encode()})
    write(work, {"old/a/b": b"2", "old/planted": b"3"})
    (work / "current").symlink_to(current)
    replace_files(tmp_path / "folder")
    assert contents_of(tmp_path) == {"outside/file": b"1"} | {f"folder/{at}": NEW[at] for at in NEW}


def test_a_second_writer_is_refused_and_does_not_disturb_the_first(tmp_path):
    with atomic.staged_files(tmp_path) as staging:
        write(staging, OTHER)
        with pytest.raises(TokexpError, match="Another process is writing"):
            replace_files(tmp_path)
    assert contents_of(tmp_path) == OTHER


def test_one_file_stays_whole_on_a_full_disk(tmp_path, monkeypatch):
    atomic.write_file(tmp_path / "sub" / "a", b"old")
    fail_at(monkeypatch, "fsync", 1, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(TokexpError, match="No space left"):
        atomic.write_file(tmp_path / "sub" / "a", b"new")
    assert [path.read_bytes() for path in (tmp_path / "sub").iterdir()] == [b"old"]


def test_a_replaced_file_keeps_its_mode(tmp_path):
    (write(tmp_path, OLD) / "a").chmod(0o600)
    replace_files(tmp_path)
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600
    (tmp_path / "a").chmod(0o440)
    atomic.write_file(tmp_path / "a", b"again")
    assert ((tmp_path / "a").stat().st_mode & 0o777, (tmp_path / "a").read_bytes()) == (0o440, b"again")


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("failing", range(12))
def test_nothing_behind_a_linked_subfolder_changes(tmp_path, monkeypatch, windows, failing):
    outside = {"c.stale": b"c", "e": b"e"}
    folder = write(tmp_path / "folder", {"a": b"old a"})
    for name in "sub", "deep":
        (folder / name).symlink_to(write(tmp_path / "outside", outside))
    with monkeypatch.context() as patch, suppress(TokexpError):
        if windows:
            patch.setattr(os, "replace", windows_replace)
        fail_at(patch, "replace", failing, OSError(errno.ENOSPC, "No space left on device"))
        replace_files(folder)
    with atomic.staged_files(folder):  # the next write finishes what is left
        pass
    assert contents_of(tmp_path / "outside") == outside
    if failing and (folder / "a").read_bytes() == b"old a":
        assert [contents_of(folder / name) for name in ("sub", "deep")] == [outside, outside]
    else:
        assert contents_of(folder) == NEW and not (folder / "sub").exists()


def test_the_lock_holds_where_it_needs_a_writable_descriptor(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")

    def nfs_flock(descriptor, operation, flock=fcntl.flock):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", nfs_flock)
    with atomic.staged_files(tmp_path), pytest.raises(TokexpError, match="Another process is writing"):
        replace_files(tmp_path)


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(TokexpError, match="not a file"):
        atomic.write_file(tmp_path / "pipe", b"data")
    assert (tmp_path / "pipe").is_fifo()
