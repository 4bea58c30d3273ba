"""How a CSV or TSV file is laid out: its separator, its header and the column that holds the text."""

import csv
import re
from statistics import mode
from typing import Any, NamedTuple

from tokexp.corpus import columns, fields
from tokexp.errors import TokexpError, warn

ONE_COLUMN = "\uffff"  # a separator that is no character: in one column, a comma is part of the text

_TITLE_ROWS = 10
_COMMENTS = ("#", "sep=")
_PLAIN_NAME = re.compile(r"[^\W\d][\w ()/%.]+")
_NOT_TEXT = re.compile(
    r"""[\W\d_]*
    | \s* ( [-+.,\d]+ e [-+]? \d+ | true | false
          | [-\d]+ T [-+:.\d]+ Z?             # 2024-01-31T10:00Z
          | \d\d? [-\ ] [a-z]{3} [-\ ] \d+    # 31 Jan 2024
          ) \s*""",
    re.IGNORECASE | re.VERBOSE,
)
_STRAY_SHARE = 0.25  # up to this share of a column of numbers may be words, such as "n/a" or "Total"


class Layout(NamedTuple):
    """One way to read the top of a file."""

    delimiter: str
    rows: list[list[str]]
    start: int  # the header's index in `rows`

    @property
    def header(self) -> list[str]:
        return trimmed(self.rows[self.start])

    @property
    def body(self) -> list[list[str]]:
        return self.rows[self.start + 1 :]

    @property
    def spaced(self) -> bool:
        """Whether a space follows each separator, as in `id, text`."""
        return len(self.header) > 1 and all(name.startswith(" ") for name in self.header[1:])

    def cells(self, index: int) -> list[str]:
        """The cells of a column that are not empty."""
        return [row[index] for row in self.body if index < len(row) and row[index].strip()]

    def holds_text(self, index: int) -> bool:
        cells = self.cells(index)
        return sum(map(is_text, cells)) > _STRAY_SHARE * len(cells)

    def number_columns(self) -> list[int]:
        """The indexes of the columns of numbers, dates or truth values."""
        return [at for at in range(len(self.header)) if self.cells(at) and not self.holds_text(at)]


def trimmed(row: list[str]) -> list[str]:
    """A row without the empty cells at its end."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]


def is_text(cell: str) -> bool:
    """Not empty, a number, a date or a truth value."""
    return not _NOT_TEXT.fullmatch(cell[:100])


def find(head: list[str], delimiters: str, quoting: Any, column: str | None, where: str) -> Layout | None:
    """The reading whose header names the wanted column, else the one that skips the fewest rows."""
    if not (layouts := _layouts(head, delimiters, quoting)):
        return None
    if named := [layout for layout in layouts if columns.matches(layout.header, column)]:
        return named[0]
    for layout in layouts:  # a title can be as wide as the header below it
        for start, row in enumerate(layout.rows[: layout.start + _TITLE_ROWS]):
            if columns.matches(row, column) and all(is_text(cell) for cell in row if cell):
                above = trimmed(layout.rows[start - 1]) if start > layout.start else []
                if column is None and above and not above[0].startswith(_COMMENTS):
                    raise _two_headers(layout, layout.start, start, where)
                return layout._replace(start=start)
    layout = min(layouts, key=lambda layout: (layout.delimiter == ONE_COLUMN, layout.start))
    if column is None:
        _check_title(layout, where)
    return layout


def _layouts(head: list[str], delimiters: str, quoting: Any) -> list[Layout]:
    """For each separator that makes columns, the reading whose header is the first row of the usual width."""
    layouts = []
    for delimiter in delimiters + ONE_COLUMN:
        rows = list(csv.reader(head, delimiter=delimiter, quoting=quoting))
        widths = [len(trimmed(row)) for row in rows]
        usual = mode([width for width in widths if width] or [1])
        start = next((index for index, width in enumerate(widths) if width >= usual), None)
        if start is not None and (len(rows[start]) > 1 or delimiter == ONE_COLUMN):
            layouts.append(Layout(delimiter, rows, start))
    return layouts


def _check_title(layout: Layout, where: str) -> None:
    """Stop if what looks like a title may be the header, over cells that hold an unquoted separator.

    Under the line `name`, the line `1,3-butadiene` is one cell. Under `Survey`, `id,answer` is the header.
    """
    header = layout.header
    # A spreadsheet pads a title with separators to the table's width, so only a shorter row is in doubt.
    short = [
        index
        for index, row in enumerate(layout.rows[: layout.start])
        if trimmed(row) and len(row) < len(header) and not row[0].startswith(_COMMENTS)
    ]
    if not short:
        return
    if trimmed(layout.rows[layout.start - 1]) and short[-1] == layout.start - 1:
        plain = all(_PLAIN_NAME.fullmatch(name.strip()) for name in header if name)
        is_header = plain and bool(layout.number_columns())
    else:  # an empty row sets the title apart
        is_header = all(is_text(name) for name in header if name)
    if not is_header:
        first = short[-1]
        while first - 1 in short:
            first -= 1
        raise _two_headers(layout, first, layout.start, where)


def _two_headers(layout: Layout, first: int, second: int, where: str) -> TokexpError:
    upper, lower = (trimmed(layout.rows[index]) for index in (first, second))
    return TokexpError(
        f"{where}: the header could be row {first + 1} or row {second + 1}. Say which by naming the text "
        f"column, as in tokexp.Corpus(path, column={upper[-1][:60]!r}), from {_shown(upper)} or else from "
        f"{_shown(lower)}."
    )


def _shown(row: list[str]) -> list[str]:
    return [cell[:60] for cell in row[:10]]


def text_column(layout: Layout, column: str | None, where: str) -> int:
    """The index of the column that holds the documents."""
    header, body = layout.header, layout.body
    samples = [layout.cells(index) if layout.holds_text(index) else [] for index in range(len(header))]
    field = columns.choose(fields.survey(zip(header, samples, strict=True)), column, where)
    index = columns.in_one_column(field, where).index
    if columns.matches(header, column):
        return index
    # Nothing but a name tells a header from a document, and neither may pass for the other unnoticed.
    if len(header) == 1 or not all(is_text(name) for name in header if name):
        warn(
            f"{where}: {header[index][:60]!r} was taken as the header. If it is one, say so with "
            "tokexp.Corpus(path, column=...); if it is a document, add a header that calls its column 'text'."
        )
    elif len(body[0]) >= len(header) and all(map(is_text, body[0][: len(header)])):
        warn(
            f"{where}: the row under the header has words where the rest have numbers, and "
            f"{body[0][index][:60]!r} was taken as a document. If that row is the real header, name its "
            "column with tokexp.Corpus(path, column=...)."
        )
    return index
