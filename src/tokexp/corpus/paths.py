"""Which files a path, folder or glob stands for, and what their names say about them."""

import glob
import os
import re
import reprlib
from collections.abc import Iterator
from pathlib import Path

from tokexp.errors import TokexpError, plural, warn

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".xz": "xz"}
FORMATS = {
    **dict.fromkeys([".txt", ".text"], "text"),
    **dict.fromkeys([".jsonl", ".jl", ".jsonlines", ".ndjson", ".json"], "jsonl"),
    ".csv": "csv",
    **dict.fromkeys([".tsv", ".tab"], "tsv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}
_NOTES = {"readme", "license", "licence", "_success"}  # what accompanies data without being data
_BACKUP = r"\.(bak|backup|old|orig)|~"
# Log rotation, wget and split make names such as crawl.jsonl.1, and Beam crawl.csv-00000-of-00002.
_COPY_ENDINGS = re.compile(rf"(\.\d+|-\d+-of-\d+|{_BACKUP})+$", re.IGNORECASE)
_SOURCE_CODE = re.compile(
    r"\.(py|[jt]sx?|java|kt|scala|go|rs|[ch](pp)?|cc|cs|rb|php|swift|lua|r|sh|sql|hs|html|css|ya?ml)"
)
# The other suffixes of FORMATS also end terms and code, as in response.text and package.json.
_CORPUS_NAME = re.compile(
    r"(example:|hf://|~/)\S+|\S+\.(txt|jsonl|csv|tsv|parquet)(\.\w{1,4})?", re.IGNORECASE
)
_MAX_PATH_CHARS = 1_000
WHOLE_FILES = "To read each file whole, as source code needs, use tokexp.Corpus(path, documents='files')."


def _plain_name(name: str) -> Path:
    return Path(_COPY_ENDINGS.sub("", name))


def compression_of(path: Path) -> str | None:
    return COMPRESSIONS.get(_plain_name(path.name).suffix.lower())


def suffix_of(path: Path) -> str:
    """The suffix that tells the format: ".csv" for a.CSV.gz, and for a.csv.1.gz."""
    name = _plain_name(path.name)
    return (_plain_name(name.stem) if compression_of(path) else name).suffix.lower()


def _is_backup(path: Path) -> bool:
    """Only what follows the format counts: a.csv.bak.gz is a backup, and english.old.txt is none."""
    endings = path.name.lower().rpartition(suffix_of(path))[2]
    return bool(re.search(_BACKUP, endings))


def is_source_code(path: Path) -> bool:
    return bool(_SOURCE_CODE.fullmatch(suffix_of(path)))


def looks_like_path(text: str) -> bool:
    """Whether a text is named as a corpus is, or leads to files. A plain word never counts."""
    if len(text) > _MAX_PATH_CHARS:
        return False
    start = text.partition("*")[0]
    is_specific = re.search(r"\w", start) and re.search(r"[./\\]", start)
    return bool(_CORPUS_NAME.fullmatch(text) or (is_specific and os.path.exists(start)))


def find(source: str | os.PathLike[str], name: str, any_name: bool = False) -> list[Path]:
    """The files of a path, folder or glob, each once and in sorted order.

    Of a folder's files, only those with the name of a data file count, unless `any_name` is set.
    """
    given = os.fspath(source)
    path = os.path.expanduser(given) if "\0" not in given else ""
    if os.path.isfile(path):
        return [Path(path)]
    if os.path.isdir(path):
        return _each_once(_in_folder(path, name, any_name))
    if os.path.exists(path):
        raise TokexpError(f"{name}: {given} is a pipe or a device. Pass a file, or an iterable of its lines.")
    if found := _matching_files(path, name):
        return _each_once(found)
    if any(map(os.path.isdir, _glob(path))):
        raise TokexpError(f"{name}: {given} matches only folders. End it in /* to take their files.")
    shown = repr(given) if len(given) < 300 else reprlib.repr(given)
    advice = " If it is the text itself, put it in a list: [text]." if isinstance(source, str) else ""
    for parent in Path.cwd().parents if path and not os.path.isabs(path) else ():
        # JupyterLab copies a path from its own folder, but a notebook runs in the folder that holds it.
        from_parent = os.path.join(glob.escape(str(parent)), path)
        if os.path.exists(parent / path.split("/")[0]) and any(_glob(from_parent)):
            advice = f" It starts from {parent}, so write {os.path.relpath(parent / path)!r} instead."
            break
    raise TokexpError(f"{name}: no file or folder matches {shown} (looked from {Path.cwd()}).{advice}")


def _glob(pattern: str) -> Iterator[str]:
    """As a recursive `glob.glob`, whose own `**` would go round a loop of links until the system stops it."""
    parts = pattern.replace(os.sep, "/").split("/")
    if "**" not in parts:
        yield from glob.glob(pattern)
        return
    index = parts.index("**")
    rest = "/".join(parts[index + 1 :] or ["*"])
    for top in glob.glob("/".join([*parts[:index], ""])) if index else [""]:
        for folder in _folders(top):
            yield from _glob(os.path.join(glob.escape(folder), rest))


def _folders(top: str) -> Iterator[str]:
    """A folder and those below it, each once. Hidden ones, such as .git, are left out."""
    seen: set[str] = set()
    waiting = [top]
    links: list[str] = []
    # Links wait until last, so that a folder is found under its own name where it can be.
    while waiting or links:
        folder = (waiting or links).pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        yield folder
        try:
            names = sorted(os.listdir(real), reverse=True)
        except OSError as error:
            raise TokexpError(f"{folder} cannot be read: {error.strerror}. Check its permissions.") from error
        for inner in (os.path.join(folder, name) for name in names if not name.startswith(".")):
            if not os.path.isdir(inner):
                continue
            if not os.path.islink(inner):
                waiting.append(inner)
            elif not Path(real).is_relative_to(os.path.realpath(inner)):  # a link upwards is a loop
                links.append(inner)


def _matching_files(pattern: str, name: str) -> list[Path]:
    matches = list(map(Path, sorted(_glob(pattern))))
    if broken := [match for match in matches if not os.path.exists(match)]:
        warn(f"{name}: left out {plural(len(broken), 'broken link')}, such as {broken[0]}. Fix or remove it.")
    return [match for match in matches if os.path.isfile(match)]


def _each_once(found: list[Path]) -> list[Path]:
    """One name for each file that links give several: its own name if that is among them, else the first."""
    names: dict[str, Path] = {}
    for path in found:
        real = os.path.realpath(path)
        if real not in names or real == os.path.abspath(path):
            names[real] = path
    return sorted(names.values(), key=str)


def _in_folder(folder: str, name: str, any_name: bool) -> list[Path]:
    pattern = os.path.join(glob.escape(folder), "**", "*")
    if not (listed := _matching_files(pattern, name)):
        raise TokexpError(f"{name}: {folder} holds no files, or only hidden ones. Give another folder.")
    if any_name:
        return listed
    found: list[Path] = []
    others: list[Path] = []
    for path in listed:
        if path.stem.lower() not in _NOTES:
            # A plain .json beside data nearly always describes it, and a backup would repeat it.
            is_data = suffix_of(path) in FORMATS and path.suffix.lower() != ".json"
            (found if is_data and not _is_backup(path) else others).append(path)
    advice = f"To read files with other names, give a glob such as '{pattern}'. {WHOLE_FILES}"
    if not found:
        raise TokexpError(f"{name}: {folder} holds no .txt, .jsonl, .csv, .tsv or .parquet file. {advice}")
    if others:
        warn(f"{name}: left out {len(others):,} of the files in {folder}, such as {others[0].name}. {advice}")
    return found
