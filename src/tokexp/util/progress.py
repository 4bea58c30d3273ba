"""Progress bars that appear only for slow work, and what a running Jupyter kernel can tell."""

import io
import os
import sys
from collections.abc import Iterable
from functools import lru_cache
from html import escape
from typing import Any

from tqdm import tqdm

from tokexp.util import html

_DELAY = 0.5  # seconds


def running_cell() -> dict[str, Any] | None:
    """The message that started the running cell, or None outside a kernel. It never imports IPython."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    get_parent = getattr(getattr(shell, "kernel", None), "get_parent", None)
    return None if get_parent is None else get_parent()


def is_attended() -> bool:
    """Whether a person can answer the cell. papermill and nbconvert say in each request that nobody can."""
    return bool((running_cell() or {}).get("content", {}).get("allow_stdin"))


def progress(title: str, unit: str, items: Iterable[object] | None = None, **options: Any) -> Any:
    """A tqdm bar over `items`, or one to update by hand. In a `with`, an interrupt closes it."""
    disable = bool(os.environ.get("TQDM_DISABLE"))
    bar = _Bar if running_cell() is None else _NotebookBar
    return bar(items, desc=title, unit=unit, leave=False, delay=_DELAY, disable=disable, **options)


class _Bar(tqdm):
    @property
    def format_dict(self) -> Any:
        # Some totals are estimates, and tqdm would drop the bar of one that is passed.
        state = super().format_dict
        return {**state, "n": min(state["n"], state["total"] or state["n"])}


class _Area:
    """The one output in which all the bars of a cell are drawn."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._lines: dict[int, str] = {}

    def draw(self, bar: int, markup: str) -> None:
        """An empty `markup` removes the bar."""
        from IPython.display import display

        if self._lines.get(bar, "") == markup:
            return
        self._lines[bar] = markup
        bundle = {"text/html": shown} if (shown := "".join(self._lines.values())) else {}
        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)


@lru_cache(maxsize=1)
def _area_of(cell: str | None) -> _Area:
    return _Area()


class _NotebookBar(_Bar):
    """Plain HTML. tqdm's own widget turns red if the work ends early, and is an error once it is saved."""

    def __init__(self, items: Any, **options: Any) -> None:
        self._area = _area_of((running_cell() or {}).get("msg_id"))
        super().__init__(items, file=io.StringIO(), **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if self.disable:
            return
        state = self.format_dict
        amount = f' value="{state["n"]}" max="{state["total"]}"' if state["total"] else ""
        form = "{n_fmt}/{total_fmt}{unit} [{elapsed}<{remaining}]" if amount else "{n_fmt}{unit} [{elapsed}]"
        text = escape(self.format_meter(**{**state, "bar_format": form}))
        self._area.draw(id(self), html.block(f"{escape(self.desc)} <progress{amount}></progress> {text}"))

    def close(self) -> None:
        super().close()
        self._area.draw(id(self), "")
