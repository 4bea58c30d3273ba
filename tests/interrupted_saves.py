"""Save SOURCE over a copy of BEFORE again and again, in child processes that meet a kill or a full disk.

Usage: interrupted_saves.py SOURCE OUT BEFORE... Where a BEFORE does not exist, each save makes a new folder.
From a BEFORE named "windows" on, renames follow that system's rules.
"""

import itertools
import os
import resource
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import tokexp
from tokexp import saving
from tokexp.formats import hf_config
from tokexp.runtimes import classes

_CHANGES = ("os.rename", "os.symlink", "os.link", "os.remove", "os.rmdir", "os.mkdir")


def windows_replace(source, target, replace=os.replace):
    """Windows refuses to rename onto a folder, and a link to one counts as one."""
    if os.path.isdir(target):
        raise PermissionError(5, "Access is denied")
    replace(source, target)


def kill_at(step):
    steps = itertools.count()

    def hook(event, arguments):
        writes = event in _CHANGES or (event == "open" and arguments[2] & os.O_CREAT)
        if writes and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def fill_disk_at(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def save_in_child(tok, before, folder, hazard):
    """The child's exit code: 0 if it saved, 3 after a TokexpError, -9 if it was killed."""
    if before.exists():
        shutil.copytree(before, folder)
    if (child := os.fork()) == 0:
        code = 1
        try:
            hazard()
            tok.save(folder, overwrite=True)
            code = 0
        except tokexp.TokexpError:
            code = 3
        finally:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main(source, befores, out):
    tok = tokexp.load(source)
    saving.check_folder = lambda *arguments: []  # touches only staged files, and is most of the time
    # The choice of a class only reads, and would import transformers in every child.
    classes.choose = lambda spec, *arguments: classes.Choice(hf_config.settings(spec))
    for before in befores:
        if before.name == "windows":
            os.replace = windows_replace
        for step in itertools.count():
            code = save_in_child(tok, before, out / before.name / f"kill-{step}", partial(kill_at, step))
            if code != -signal.SIGKILL:
                assert code == 0
                break
        for size in (0, 100, 3_000):
            assert (
                save_in_child(tok, before, out / before.name / f"full-{size}", partial(fill_disk_at, size))
                == 3
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(Path, sys.argv[3:])), Path(sys.argv[2]))
