"""Keeping an earlier run's results, outside the folder that a user would publish."""

import filecmp
import os
import shutil
import tempfile
import warnings
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from tokexp.errors import TokexpWarning, library_errors, warn
from tokexp.formats.folder import tokenizer_files
from tokexp.tokenizer import Tokenizer, TokenizerLike, load
from tokexp.util import atomic

_SUMMARIES = ("summary.txt", "summary.json")


def keep_earlier(folder: str | os.PathLike[str], new: "TokenizerLike | Mapping[str, object]") -> None:
    """Before `new` is saved in `folder`, keep what it would replace in `<folder>.earlier-1`, `-2` and so on.

    `new` is a tokenizer, or a dict of results by the name of their file or subfolder, such as
    `{"tokenizer": tok, "model": result}`. An earlier tokenizer is copied, and the files and subfolders that
    a dict names are moved. The run's summary goes with them, other files stay, and a warning says where
    they went. Nothing is kept if only tokenizers would be replaced, by the same files.
    """
    path = atomic.as_path(folder, "folder")
    moved, copied = [name for name in _SUMMARIES if (path / name).exists()], []
    if isinstance(new, Mapping):
        replaced = [name for name in new if (path / name).exists()]
        if all(_holds(path / name, new[name]) for name in replaced):
            return
        moved = list(dict.fromkeys(replaced + moved))
    elif not (copied := tokenizer_files(path)) or _holds(path, load(new)):
        return
    stem = os.path.abspath(path) if path.name in ("", "..") else path
    aside = next(each for number in count(1) if not (each := Path(f"{stem}.earlier-{number}")).exists())
    with library_errors(f"Cannot keep the earlier results of {path} in {aside}. Choose another folder"):
        for name in copied + moved:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            # A model in `folder` needs its tokenizer until the new one is saved, which may be refused.
            (shutil.copy2 if name in copied else shutil.move)(path / name, aside / name)
    warn(f"{path} held the results of an earlier run. They are now in {aside}.")


def _holds(folder: Path, new: object) -> bool:
    """Whether `new` is a tokenizer, and `folder` already has the files that it saves."""
    if not isinstance(new, Tokenizer):
        return False
    quiet = warnings.catch_warnings(action="ignore", category=TokexpWarning)  # The real save will warn.
    with tempfile.TemporaryDirectory() as trial, quiet:
        names = tokenizer_files(new.save(trial))
        return filecmp.cmpfiles(trial, folder, names, shallow=False)[0] == names
