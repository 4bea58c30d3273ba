"""What a running Jupyter kernel can tell. Nothing here imports IPython, which only a notebook has."""

import sys
from typing import Any


def request() -> dict[str, Any] | None:
    """The message that started the running cell, or None outside a kernel."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    get_parent = getattr(getattr(shell, "kernel", None), "get_parent", None)
    return None if get_parent is None else get_parent()


def is_attended() -> bool:
    """Whether a person can answer the cell. papermill and nbconvert say in each request that nobody can."""
    return bool((request() or {}).get("content", {}).get("allow_stdin"))
