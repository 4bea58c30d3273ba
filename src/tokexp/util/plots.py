"""Plots of plain data. Each takes the axes to draw on, or makes them, and returns them.

No global matplotlib setting changes. Figures are opaque, so they read in a dark theme too. Series
differ in marker or dash as well as in colour. Every label is drawn as typed, never as mathtext.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import font_manager, pyplot, rcParams, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from tokexp.errors import TokexpError
from tokexp.util.report import number_text

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")  # Okabe and Ito's
_MARKERS = "osD^vP"
_DASHES = ("-", "--", "-.", ":")


def axes(ax: Axes | None = None, *, height: float = 3.4, xlabel: str = "", ylabel: str = "") -> Axes:
    """`ax`, or new axes, in tokexp's style."""
    if ax is None:
        _, ax = pyplot.subplots(figsize=(7.5, height), layout="constrained")
        ax.figure.set_facecolor(ax.get_facecolor())
    elif not isinstance(ax, Axes):
        raise TokexpError(f"ax must be one matplotlib Axes, as from pyplot.subplots(), not {ax!r:.60}.")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#99999944", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.set_xlabel(xlabel, **literal([xlabel]))
    ax.set_ylabel(ylabel, **literal([ylabel]))
    return ax


def literal(labels: Iterable[str]) -> dict[str, Any]:
    """Text properties that draw `labels` as typed, with installed fonts for what the default font lacks."""
    families = (_family_with(char) for char in sorted(set("".join(labels))) if not char.isascii())
    fallbacks = dict.fromkeys(filter(None, families))
    return {"parse_math": False, "usetex": False, "fontfamily": [*rcParams["font.family"], *fallbacks]}


@cache
def _family_with(char: str) -> str | None:
    regular = (font for font in font_manager.fontManager.ttflist if font.weight == 400)
    for font in sorted(regular, key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name)):
        if "Last Resort" not in font.name and font_manager.get_font(font.fname).get_char_index(ord(char)):
            return font.name
    return None


def _legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str]) -> None:
    # Named afterwards, because `legend` drops a label that starts with an underscore.
    legend = ax.legend(handles, ["?"] * len(handles), frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **literal([name]))


def _name_rows(ax: Axes, names: Sequence[str]) -> None:
    ax.set_yticks(range(len(names)), names, **literal(names))
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.grid(False, axis="y")


def _by_name(argument: str, given: Any, convert: Callable[[Any], Any], example: str) -> dict[Any, Any]:
    with suppress(AttributeError, TypeError, ValueError):
        if named := {name: convert(value) for name, value in given.items()}:  # a pandas Series will do
            return named
    raise TokexpError(f"{argument} must be a dict by name, such as {example}, not {given!r:.60}.")


def _x_and_y(pair: Any) -> tuple[list[Any], list[float]]:
    x, y = zip(*zip(*pair, strict=True), strict=True)
    return list(x), list(map(float, y))


def rule(ax: Axes, x: float) -> None:
    """A vertical line where there is no difference."""
    ax.axvline(x, color=rcParams["text.color"], alpha=0.6, linewidth=1)


def bars(
    values: Mapping[str, float],
    *,
    label: str = "",
    intervals: Mapping[str, tuple[float, float]] | None = None,
    number_format: str = "{:,.0f}",
    ax: Axes | None = None,
) -> Axes:
    """A horizontal bar for each name, with its value written beside it and a whisker for its interval."""
    values = _by_name("values", values, float, '{"base": 120, "extended": 70}')
    ax = axes(ax, height=0.9 + 0.36 * len(values), xlabel=label)
    ax.barh(range(len(values)), list(values.values()), height=0.62, color=COLOURS[5])
    for row, (name, value) in enumerate(values.items()):
        low, high = (intervals or {}).get(name, (np.nan, np.nan))
        ax.plot([low, high], [row, row], color=rcParams["text.color"], marker="|", linewidth=1)
        end = (float(np.nanmax([value, high, 0])), row)
        text = number_text(value, number_format)
        ax.annotate(text, end, (5, 0), textcoords="offset points", va="center", **literal([text]))
    _name_rows(ax, list(map(str, values)))
    ax.margins(x=0.14)
    if "%" in number_format:
        ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    return ax


def curves(
    series: Mapping[str, tuple[ArrayLike, ArrayLike]],
    *,
    xlabel: str = "",
    ylabel: str = "",
    percent: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """A line with markers for each name's (x, y)."""
    series = _by_name("series", series, _x_and_y, '{"saving": ([100, 200], [0.1, 0.15])}')
    ax = axes(ax, xlabel=xlabel, ylabel=ylabel)
    styles = zip(series.values(), cycle(COLOURS), cycle(_MARKERS))
    lines = [ax.plot(x, y, color=colour, marker=marker, ms=4)[0] for (x, y), colour, marker in styles]
    if names := list(dict.fromkeys(each for x, _ in series.values() for each in x if isinstance(each, str))):
        ax.set_xticks(names, names, **literal(names))
    if len(series) > 1:
        _legend(ax, lines, list(map(str, series)))
    if percent:
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    return ax


def budget_curves(tables: Mapping[str, pd.DataFrame], *, ax: Axes | None = None) -> Axes:
    """For each name's table, `saving` against `n_tokens`, in a band from `saving_low` to `saving_high`."""
    lines = {name: (table["n_tokens"], table["saving"]) for name, table in tables.items()}
    ax = curves(lines, xlabel="new tokens", ylabel="tokens saved", percent=True, ax=ax)
    for table, colour in zip(tables.values(), cycle(COLOURS)):
        band = table["n_tokens"], table["saving_low"], table["saving_high"]
        ax.fill_between(*band, color=colour, alpha=0.2, linewidth=0)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    return ax


def forest(
    series: Mapping[str, Mapping[str, Sequence[float]]], *, label: str = "", ax: Axes | None = None
) -> Axes:
    """Shares with intervals. `series[name][row]` is a value and its low and high ends, for that row."""
    rows = list(dict.fromkeys(row for estimates in series.values() for row in estimates))
    height = max(1 + len(rows) * (0.2 + 0.15 * len(series)), 0.6 + 0.25 * len(series))
    ax = axes(ax, height=height, xlabel=label)
    rule(ax, 0)
    for row in range(1, len(rows), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#99999922", linewidth=0)
    shifts = np.linspace(-0.5, 0.5, len(series) + 2)[1:-1]
    handles = []
    for estimates, shift, colour, marker in zip(series.values(), shifts, cycle(COLOURS), cycle(_MARKERS)):
        heights = np.array([rows.index(row) for row in estimates]) + shift
        value, low, high = np.array(list(estimates.values()), dtype=float).T
        ax.hlines(heights, low, high, color=colour, linewidth=1.6)
        ax.plot([*low, *high], [*heights, *heights], "|", color=colour, markersize=6)
        handles += ax.plot(value, heights, marker, color=colour, markersize=4.5)
    _name_rows(ax, list(map(str, rows)))
    _legend(ax, handles, list(map(str, series)))
    ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    return ax


def distributions(series: Mapping[str, ArrayLike], *, label: str = "", ax: Axes | None = None) -> Axes:
    """For each name, the share of documents at or under each value, which is itself a share."""
    ax = axes(ax, xlabel=label, ylabel="documents at or below")
    rule(ax, 0)
    levels = np.linspace(0, 1, 501)
    handles = []
    for values, colour, dash in zip(series.values(), cycle(COLOURS), cycle(_DASHES)):
        quantiles = np.quantile(np.asarray(values), levels, method="inverted_cdf")
        handles += ax.plot(quantiles, levels, color=colour, linestyle=dash, drawstyle="steps-post")
    _legend(ax, handles, list(map(str, series)))
    ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    return ax
