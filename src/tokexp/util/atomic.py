"""All-or-nothing writes: after a kill or a full disk, readers find the old files or the new ones.

A new folder appears by one rename. In a folder that exists, several names have to change at once while the
other files stay where they are. So each name first becomes a link through `current`, a link to copies of
the old files. One rename points `current` at the new files, and then the names become plain files again.
A kill leaves links that all lead to one side, and the next write finishes the job.

Where the system has no links or cannot replace one, the names change one at a time. A file named `undo` marks
that period, so that an error, or the next write after a kill, puts the old files back.
"""

import json
import os
import shutil
import stat
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from tokexp.errors import TokexpError, true_or_false

WORK = ".tokexp-save"
_LOCK = "lock"


def as_path(target: object, what: str) -> Path:
    text = os.fspath(target) if isinstance(target, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise TokexpError(f"{what} must be a path, not {target!r:.80}.")
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise TokexpError(
            f"{what} {text!a:.300} holds {text[error.start]!a}, a lone surrogate or another character that "
            "this system's file names cannot hold. Choose another name."
        ) from None
    return Path(os.path.expanduser(text))


def output_file(path: object, overwrite: object, example: str) -> Path:
    """Check the `path` and `overwrite` arguments of a call that writes one file, named like `example`."""
    target, overwrite = as_path(path, "path"), true_or_false("overwrite", overwrite)
    if os.path.isdir(target):
        raise TokexpError(f"{target} is a folder. Name a file, such as {target / example}.")
    if os.path.lexists(target) and not overwrite:
        raise TokexpError(f"{target} exists. Choose another name, or pass overwrite=True to replace it.")
    return target


def write_file(path: Path, data: bytes) -> None:
    """Replace one file, making its folder if need be. It keeps the permissions of the file before it."""
    with _reported(path):
        _require_replaceable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(f"{WORK}-{uuid.uuid4().hex}")
        try:
            with staged.open("wb") as file:
                _inherit_access(path, staged)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(staged, path)
        finally:
            staged.unlink(missing_ok=True)


@contextmanager
def staged_files(folder: Path, stale: Iterable[str] | Callable[[], Iterable[Path]] = ()) -> Iterator[Path]:
    """An empty folder whose files move into `folder` together, if the block ends without an error.

    The files of `folder` in `stale` go in the same step, and all others stay untouched. `stale` is glob
    patterns, or a function that gives names relative to `folder` once the block has ended. A link is replaced
    or removed itself: what it leads to is never changed.
    """
    with _reported(folder):
        folder = folder.resolve()
        exists = folder.exists()
        if exists and not folder.is_dir():
            raise TokexpError(f"{folder} is a file, not a folder. Choose another name.")
        work = folder / WORK if exists else folder.with_name(f".{folder.name}{WORK}")
        if work.is_symlink():  # it gets emptied
            raise TokexpError(f"{work} is a link, where tokexp keeps its unfinished files. Remove it.")
        with _locked(work, folder):
            _clean_up(folder, work)
            try:
                (staging := work / "new").mkdir()
                yield staging
                names = _names(staging)
                for name in names:
                    _require_replaceable(folder / name)
                    _flush(staging / name)
                    _inherit_access(folder / name, staging / name)
                _flush(staging)
                if exists:
                    names += stale() if callable(stale) else _names(folder, stale)
                    _swap(folder, work, sorted({_inside(folder, name) for name in names}))
                else:
                    os.replace(staging, folder)
                    _flush(folder.parent)
            finally:
                _clean_up(folder, work)


@contextmanager
def _reported(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TokexpError(
            f"Cannot write {target}: {error.strerror or error}. Nothing there is half written. Free some "
            "space or choose a place that you may write to, and try again."
        ) from error


@contextmanager
def _locked(work: Path, folder: Path) -> Iterator[None]:
    """Make the work folder, keep other writers out, and remove it afterwards. A kill releases the lock."""
    from filelock import FileLock, Timeout  # slow to import

    work.mkdir(parents=True, exist_ok=True)
    lock = FileLock(work / _LOCK, blocking=False)
    with suppress(OSError):  # some network file systems have no locks
        try:
            lock.acquire()
        except Timeout:
            raise TokexpError(f"Another process is writing {folder}. Wait, or choose another.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove an open file; there, releasing the lock does
            (work / _LOCK).unlink()
        lock.release()
        with suppress(OSError):  # it is not empty while another writer uses it, or files wait to be restored
            work.rmdir()


def _require_replaceable(path: Path) -> None:
    if path.exists() and not (path.is_file() or path.is_symlink()):
        raise TokexpError(
            f"Cannot write {path}: it is a folder or a device, not a file. Choose another name."
        )


def _inherit_access(old: Path, new: Path) -> None:
    """Give a file the owner, group and mode of the one that it replaces, as far as the system lets us."""
    if not old.is_file():
        return
    before = old.stat()
    if sys.platform != "win32":
        for owner in (-1, before.st_uid):  # anyone may keep a group of their own; only root the owner
            with suppress(OSError):
                os.chown(new, owner, before.st_gid)
    with suppress(OSError):  # some file systems have no modes
        new.chmod(stat.S_IMODE(before.st_mode))


def _names(folder: Path, patterns: Iterable[str] = ("**/*",)) -> list[Path]:
    found = (path for pattern in patterns for path in folder.glob(pattern))
    return sorted(path.relative_to(folder) for path in found if not path.is_dir())


def _inside(folder: Path, name: Path) -> Path:
    """`name`, or the linked subfolder that it lies behind: files there are not this folder's own."""
    return next((parent for parent in name.parents[-2::-1] if (folder / parent).is_symlink()), name)


def _stays_inside(folder: Path, name: Path) -> bool:
    return bool(name.name) and not name.anchor and ".." not in name.parts and _inside(folder, name) == name


def _flush(path: Path) -> None:
    """Wait for the disk, which may only now turn out to be full."""
    # Windows and some network file systems cannot flush a folder.
    with suppress(OSError) if path.is_dir() else nullcontext():
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _swap(folder: Path, work: Path, names: list[Path]) -> None:
    existed = {str(name): os.path.lexists(folder / name) for name in names}
    for name in names:
        for parent in (work / "old" / name).parent, (folder / name).parent:
            parent.mkdir(parents=True, exist_ok=True)
        if existed[str(name)]:
            _keep_copy(folder / name, work / "old" / name)
    if not _can_replace_links(work):
        (work / "journal").write_text(json.dumps(existed), encoding="ascii")
        _flush(work / "journal")
        os.replace(work / "journal", work / "undo")
        for name in names:
            _move_or_remove(work / "new" / name, folder / name)
        _flush(folder)
        (work / "undo").unlink()
        return
    (work / "names").write_bytes(b"\0".join(map(os.fsencode, names)))
    _flush(work / "names")
    os.symlink("old", work / "current", target_is_directory=True)
    for name in names:
        _point(folder / name, os.path.relpath(work / "current" / name, (folder / name).parent), work)
    _flush(folder)
    _point(work / "current", "new", work)
    _flush(work)


def _can_replace_links(work: Path) -> bool:
    """Some file systems have no links, and Windows refuses to rename onto a link to a folder."""
    try:
        os.symlink("old", work / "trial", target_is_directory=True)
        _point(work / "trial", "new", work)
    except OSError:
        return False
    return True


def _keep_copy(path: Path, copy: Path) -> None:
    try:
        if path.is_symlink():
            os.symlink(os.path.realpath(path), copy, target_is_directory=path.is_dir())
        else:
            os.link(path, copy)  # takes no space
    except OSError:
        shutil.copy2(path, copy)


def _point(link: Path, target: str, work: Path) -> None:
    os.symlink(target, work / "link", target_is_directory=(link.parent / target).is_dir())
    os.replace(work / "link", link)


def _move_or_remove(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        target.unlink(missing_ok=True)
        return
    if source.is_dir() and (source.is_symlink() or target.is_symlink()):
        _remove(target)  # a rename cannot put a folder in the place of a link, or the reverse
    os.replace(source, target)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _clean_up(folder: Path, work: Path) -> None:
    """Finish or undo a swap, and empty the work folder. After a kill, it can be called again."""

    def restore(side: str, name: str) -> None:
        # A folder can come from anyone, with a journal or links that lead outside it.
        if _stays_inside(folder, Path(name)) and _stays_inside(work, Path(side, name)):
            _move_or_remove(work / side / name, folder / name)

    if (work / "undo").is_file():
        for name, existed in json.loads((work / "undo").read_bytes()).items():
            if not existed or os.path.lexists(work / "old" / name):
                restore("old", name)
        _flush(folder)
        (work / "undo").unlink()
    if (work / "current").is_symlink():
        for name in map(os.fsdecode, filter(None, (work / "names").read_bytes().split(b"\0"))):
            path = folder / name
            if not os.path.lexists(path) or (path.is_symlink() and WORK in os.readlink(path)):
                restore(os.readlink(work / "current"), name)
        _flush(folder)
        (work / "current").unlink()
    for path in list(work.iterdir()):
        if path.name != _LOCK:
            _remove(path)
