"""Fetching a tokenizer's files, and no weights, from the Hugging Face Hub."""

import os
import re
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from tokexp.errors import TokexpError
from tokexp.formats.folder import TOKENIZER_FILES
from tokexp.formats.hf_config import ADDED, CONFIG, TEMPLATE

ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
# Without one of these files a tokenizer still loads, but as another one.
_ESSENTIAL = ("tokenizer.json", CONFIG, "special_tokens_map.json", ADDED, TEMPLATE, "config.json")


def short_name(path: Path) -> str:
    """A file's or folder's own name. In huggingface_hub's cache, that of its repository."""
    path = Path(os.path.abspath(path))
    cached = path.parent if path.is_file() else path
    if cached.parent.name == "snapshots" and cached.parent.parent.name.startswith("models--"):
        return cached.parent.parent.name.removeprefix("models--").replace("--", "/")
    return path.name or "tokenizer"


def download(repo: str, patterns: list[str], revision: str | None = None, subfolder: str = "") -> Path:
    """The folder in huggingface_hub's cache that holds the repository's files that match `patterns`."""
    from huggingface_hub import errors, snapshot_download
    from tqdm.auto import tqdm

    class Quiet(tqdm):  # these few files come in a moment, mostly from the cache
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            options["disable"] = True
            super().__init__(*arguments, **options)

    inside = PurePosixPath(subfolder)
    options: dict[str, Any] = {"revision": revision, "tqdm_class": Quiet}
    try:
        try:
            wanted = [str(inside / pattern) for pattern in patterns]
            snapshot = Path(snapshot_download(repo, allow_patterns=wanted, **options))
        except errors.LocalEntryNotFoundError as error:
            if _status(error) != 404 or not (found := _by_name(repo, patterns, inside, options)):
                raise
            return found[0].parent
        _complete(repo, snapshot, [str(inside / name) for name in _ESSENTIAL if name in patterns], options)
        return snapshot / inside
    except errors.HFValidationError:
        raise TokexpError(f"{repo!r} is not a file, a folder or a Hub id. Check the path.") from None
    except Exception as error:  # the HTTP client's own errors differ between versions of huggingface_hub
        raise TokexpError(_explain(repo, revision, error)) from error


def _complete(repo: str, snapshot: Path, names: list[str], options: dict[str, Any]) -> None:
    """If the Hub fails, `snapshot_download` gives what is cached. Only a cached listing proves it whole."""
    cache, commit = snapshot.parents[1], snapshot.name
    if not (cache / "trees" / f"{commit}.json").exists():
        for name in names:
            if not (snapshot / name).exists() and not (cache / ".no_exist" / commit / name).exists():
                _fetch_file(repo, name, options)


def _by_name(repo: str, patterns: list[str], inside: PurePosixPath, options: dict[str, Any]) -> list[Path]:
    """Some mirrors serve a repository's files but cannot list them. Ask for the usual names."""
    usual = [name for name in TOKENIZER_FILES if any(fnmatch(name, pattern) for pattern in patterns)]
    names = [name for name in dict.fromkeys([*patterns, *usual]) if "*" not in name]
    return [path for name in names if (path := _fetch_file(repo, str(inside / name), options))]


def _fetch_file(repo: str, name: str, options: dict[str, Any]) -> Path | None:
    """None if the Hub says that there is no such file. Any other failure is an error."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repo, name, **options))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.LocalEntryNotFoundError as error:
        if _status(error) != 404:  # a mirror may leave out the header that names the cause
            raise
        return None


def _cause(error: Exception) -> BaseException | None:
    from huggingface_hub import errors

    return error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error


def _status(error: Exception) -> int | None:
    return getattr(getattr(_cause(error), "response", None), "status_code", None)


def _explain(repo: str, revision: str | None, error: Exception) -> str:
    from huggingface_hub import errors

    cause, status = _cause(error), _status(error)
    is_missing = status == 404 and not isinstance(cause, errors.RepositoryNotFoundError)
    if revision is not None and is_missing:
        return (
            f"The Hugging Face Hub does not know {repo} at the revision {revision!r}. Give one of its "
            "branches, tags or commit hashes, or leave revision out."
        )
    if isinstance(cause, errors.GatedRepoError):
        return (
            f"{repo} is gated on the Hugging Face Hub. Accept its terms on its page and run `hf auth login`, "
            "or load a folder that holds its tokenizer."
        )
    if status in (401, 403, 404):
        return (
            f"{repo!r} is not a file or folder here, and the Hugging Face Hub does not know it or denies "
            f"access (HTTP {status}). Check the spelling and any subfolder; for a private or gated "
            "model, run `hf auth login`."
        )
    return (
        f"{repo!r} is not a file or folder here, is not whole in the Hugging Face cache, and could not be "
        f"fetched from the Hub ({type(cause or error).__name__}). Check the network and HF_HUB_OFFLINE, "
        "or load a folder that holds the tokenizer."
    )
