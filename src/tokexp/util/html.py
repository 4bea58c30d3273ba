"""Tokens as readable text, and escaped HTML for notebooks.

JupyterLab strips style sheets, CSS variables and SVG from a notebook that is not yet trusted, so all styles
are inline. Text keeps the theme's colour on translucent fills, which reads on light and dark pages alike.
"""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from html import escape
from itertools import accumulate
from typing import TYPE_CHECKING

import regex

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 40
MAX_TOKENS = 2_000

# Okabe and Ito's sky blue and orange, and a grey. New tokens are underlined too, so no cue is colour alone.
_OLD = ("background-color:#56b4e955", "background-color:#99999940")
_NEW = tuple(f"background-color:#e69f00{alpha};border-bottom:2px solid #d55e00" for alpha in ("70", "45"))
_LATEST = "outline:2px solid #009e73;font-weight:bold"
_CHIP = "white-space:pre;padding:1px 2px;margin:0 1px;border-radius:3px"
_STACK = "display:inline-flex;flex-direction:column;text-align:center"
_LINE = "1px solid #888"
_ROW_CHARS = 120  # about what fits across a laptop's notebook

_NUMBER = re.compile(r"(?:[-+0-9.,%×()* ]|to|of|e)*")  # also "3 of 4" and "1.0% (0.5% to 1.5%)"
_OUTER_SPACES = re.compile(r"^ +|(?<! ) +$")
# A docstring or comment; a string, which may hold a # or a keyword; a word; or any other character.
_PYTHON = re.compile(r'("""[\s\S]*?"""|#.*)|"(?:\\.|[^"\\\n])*"|\w+|[\s\S]')
# A grapheme cluster, or several that a cursive script such as Arabic writes in one stroke.
_UNIT = regex.compile(r"(?:(?=\p{Joining_Type=D})\X(?=[\p{Joining_Type=D}\p{Joining_Type=R}]))*\X")
# Characters that show nothing, or that would break the line or reorder the tokens around them.
_HIDDEN = regex.compile(r"[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}\xad\u200b\ufeff]|^\p{Cf}+$")
_SIGNS = {"\n": "↵", "\t": "⇥"}


def readable(token: bytes) -> str:
    """A token's text, with escapes such as `\\xe0` for parts of characters and for invisible characters."""
    text = token.decode(errors="backslashreplace")
    return _HIDDEN.sub(lambda found: _SIGNS.get(found[0]) or ascii(found[0])[1:-1], text)


def groups(tokens: Sequence[bytes]) -> Iterator[slice]:
    """The shortest runs of tokens that begin and end where the text can be cut without changing its look."""
    units = _UNIT.findall(b"".join(tokens).decode(errors="surrogateescape"))
    cuts = {0, *accumulate(len(unit.encode(errors="surrogateescape")) for unit in units)}
    start = 0
    for stop, offset in enumerate(accumulate(map(len, tokens)), 1):
        if offset in cuts:
            yield slice(start, stop)
            start = stop


def is_right_to_left(text: str) -> bool:
    """Whether the first letter that has a direction runs from right to left."""
    classes = map(unicodedata.bidirectional, text)
    return next((kind for kind in classes if kind in ("L", "R", "AL")), "L") != "L"


def block(content: str) -> str:
    """Wrap markup so that MathJax leaves `$x$` and `\\(x\\)` in it alone."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def paragraph(text: str) -> str:
    return f'<p style="white-space:pre-wrap;margin:0.4em 0;max-width:60em">{escape(text)}</p>'


def aside(text: str, colour: str) -> str:
    """A paragraph with a coloured bar beside it."""
    return block(f'<div style="border-left:3px solid {colour};padding-left:0.8em">{paragraph(text)}</div>')


def code(text: str) -> str:
    """Python with bold keywords and grey comments, in the size of a notebook's own cells."""

    def styled(found: re.Match[str]) -> str:
        if not found[1] and not keyword.iskeyword(found[0]):
            return escape(found[0])
        style = "color:#888" if found[1] else "color:#009e73;font-weight:bold"
        return f'<span style="{style}">{escape(found[0])}</span>'

    style = "white-space:pre;overflow-x:auto;font-size:13px;line-height:1.35;margin:0;padding:0.4em"
    return block(f'<pre style="{style}">{_PYTHON.sub(styled, text)}</pre>')


def report(headline: str, notes: Iterable[str] = (), table: pd.DataFrame | None = None) -> str:
    """A bold headline, a paragraph for each note and the top of a table."""
    parts = [f'<p style="margin:0.4em 0"><b>{escape(headline)}</b></p>', *map(paragraph, notes)]
    return block("".join(parts) + ("" if table is None else frame(table)))


def frame(table: pd.DataFrame) -> str:
    """The first MAX_ROWS rows of a table, without its index. On a narrow page it wraps, then scrolls."""
    # Not DataFrame.to_html: it strips the spaces around a cell, and " the" is another token than "the".
    rows = [list(map(cell_text, row)) for row in table.head(MAX_ROWS).astype(object).to_numpy()]
    numeric = [all(_NUMBER.fullmatch(row[at]) for row in rows) for at in range(table.shape[1])]
    sides = ["right" if is_number else "left" for is_number in numeric]
    fits = min(32, _ROW_CHARS // max(table.shape[1], 1))  # a cell up to this long stays on one line

    def cell(tag: str, text: str, side: str) -> str:
        wrap = "pre" if tag == "td" and len(text) <= fits else "pre-wrap"
        return f'<{tag} style="text-align:{side};white-space:{wrap}"><bdi>{escape(text)}</bdi></{tag}>'

    head = "".join(map(partial(cell, "th"), map(str, table.columns), sides))
    body = "".join(f"<tr>{''.join(map(partial(cell, 'td'), row, sides))}</tr>" for row in rows)
    more = paragraph(f"The first {MAX_ROWS} of {len(table):,} rows.") if len(table) > MAX_ROWS else ""
    markup = f'<table style="margin-left:0"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return f'<div style="max-width:100%;overflow-x:auto">{markup}</div>{more}'


def cell_text(value: object) -> str:
    """A value as a table shows it: nothing for a missing one, and signs for the spaces around a text."""
    import pandas as pd

    if pd.isna(value) is True:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    text = readable(value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace"))
    return _OUTER_SPACES.sub(lambda spaces: "␣" * len(spaces[0]), text)


def chip(
    token: bytes, token_id: int | None = None, new: bool = False, shade: int = 0, latest: bool = False
) -> str:
    """One token, with its id on hover. Neighbours should differ in `shade`, and the `latest` is outlined."""
    text = readable(token)
    title = "" if token_id is None else f' title="id {token_id}{" (new)" if new else ""}"'
    direction = ' dir="ltr"' if "\\x" in text else ""  # or right-to-left text would turn the escapes round
    if text and unicodedata.category(text[0]).startswith("M"):
        text = "◌" + text
    style = f"{_CHIP};{(_NEW if new else _OLD)[shade % 2]}" + f";{_LATEST}" * latest
    return f'<span{title}{direction} style="{style}">{escape(text)}</span>'


def token_spans(
    tokens: Sequence[bytes], ids: Sequence[int | None], new: Container[int | None] = (), latest: int = -1
) -> str:
    """A line of coloured tokens, with ids on hover, the ids in `new` marked and the index `latest` outlined.

    Tokens that cut a character, a cluster such as `न्दी` or a joined Arabic word stand under the whole of it.
    """
    shown = tokens[:MAX_TOKENS]
    chips = [chip(token, ids[at], ids[at] in new, at, at == latest) for at, token in enumerate(shown)]
    parts = []
    for group in groups(shown):
        whole = b"".join(shown[group])
        parts.append(chips[group.start] if len(chips[group]) == 1 else _stack(whole, chips[group]))
        parts.append("<br>" if whole.endswith(b"\n") else "<wbr>")
    if len(tokens) > len(shown):
        parts.append(f" and {len(tokens) - len(shown):,} more")
    return block(f'<div dir="auto" style="line-height:2;font-size:1.1em">{"".join(parts)}</div>')


def _stack(whole: bytes, chips: Sequence[str]) -> str:
    text = readable(whole)
    # A box has no direction of its own; marks on both sides give it that of its text.
    direction, mark = ("rtl", "&rlm;") if is_right_to_left(text) else ("ltr", "&lrm;")
    return (
        f'{mark}<span dir="{direction}" style="{_STACK};margin:0 2px">'
        f'<span style="white-space:pre;line-height:1.5;border-bottom:{_LINE}">{escape(text)}</span>'
        f'<span style="font-size:0.8em">{"<wbr>".join(chips)}</span></span>{mark}'
    )


def labelled_rows(rows: Mapping[str, tuple[str, str]]) -> str:
    """A row for each name and its (small print, markup), with the markup lined up on the right."""
    top = f"border-top:{_LINE};padding:0.4em"
    cells = "".join(
        f'<div style="display:flex;{top}"><div style="width:11em;flex-shrink:0;overflow-wrap:break-word">'
        f"<b><bdi>{escape(name)}</bdi></b><br><small>{escape(detail)}</small></div>"
        f'<div style="flex-grow:1;min-width:0">{markup}</div></div>'
        for name, (detail, markup) in rows.items()
    )
    return block(cells)


def branch(parent: str, caption: str, children: Sequence[str]) -> str:
    """A node of a tree: the markup of a parent, over a caption and the markup of its children."""
    return (
        f'<div style="{_STACK};margin:0 3px"><div>{parent}</div>'
        f'<small style="line-height:1.3">{escape(caption)}</small>'
        f'<div style="border-top:{_LINE};padding-top:3px">{forest(children)}</div></div>'
    )


def forest(trees: Sequence[str]) -> str:
    """Chips and branches in a row, with their tops level."""
    items = "".join(f"<div>{tree}</div>" for tree in trees)
    return f'<div style="display:flex;justify-content:space-around;line-height:1.8">{items}</div>'


def scrolling(content: str, text: str) -> str:
    """Content at its own width and in the direction of `text`, with a scroll bar if the page is narrower."""
    direction = "rtl" if is_right_to_left(text) else "ltr"
    return f'<div dir="{direction}" style="display:flex;overflow-x:auto;padding:0.4em 0">{content}</div>'
