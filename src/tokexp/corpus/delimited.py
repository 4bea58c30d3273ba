"""CSV and TSV as spreadsheets save them: any usual separator, empty rows, a title above the header.

The parser is the csv module in strict mode, because pandas and pyarrow both silently read the badly quoted
cell `"No" he said` as `No he said`.
"""

import importlib.util
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from statistics import mode
from typing import TYPE_CHECKING, NamedTuple

from tokexp.corpus import columns
from tokexp.errors import TokexpError, warn

if TYPE_CHECKING:
    import _csv as csv
else:  # a private instance of the parser, because the shared one's size limit holds for the whole process
    csv = importlib.util.module_from_spec(importlib.util.find_spec("_csv"))
    csv.__loader__.exec_module(csv)

MAX_CELL_CHARS = 100_000_000
csv.field_size_limit(MAX_CELL_CHARS)

_ONE_COLUMN = "\uffff"  # a separator that is no character: in one column, a comma is part of the text
_HEAD_LINES, _TITLE_ROWS = 1_000, 10
_COMMENTS = ("#", "sep=")
_PLAIN_NAME = re.compile(r"[^\W\d][\w ()/%.]+")
_USUAL_HEADER = re.compile(r"\s*(term|word|sentence)s?\s*", re.IGNORECASE)
_NO_VALUE = re.compile(r"\s*(n/?a|nan|null|none|-?inf(inity)?|#.*)\s*", re.IGNORECASE)
_NOT_TEXT = re.compile(
    r"""[\W\d_]*
    | \s* ( [-+.,\d]+ e [-+]? \d+ | true | false
          | [-\d]+ T [-+:.\d]+ Z?             # 2024-01-31T10:00Z
          | \d\d? [-\ ] [a-z]{3} [-\ ] \d+    # 31 Jan 2024
          ) \s*""",
    re.IGNORECASE | re.VERBOSE,
)
_STRAY_SHARE = 0.25  # up to this share of a column of numbers may be words, such as "n/a" or "Total"


class _Layout(NamedTuple):
    """One way to read the top of a file."""

    delimiter: str
    quoted: bool
    rows: list[list[str]]
    start: int  # the header's index in `rows`

    @property
    def header(self) -> list[str]:
        return _trimmed(self.rows[self.start])

    @property
    def body(self) -> list[list[str]]:
        return self.rows[self.start + 1 :]

    def cells(self, index: int) -> list[str]:
        """The cells of a column that are not empty."""
        return [row[index] for row in self.body if index < len(row) and row[index].strip()]

    def number_columns(self) -> list[int]:
        """The indexes of the columns of numbers, dates or truth values."""
        filled = {index: cells for index in range(len(self.header)) if (cells := self.cells(index))}
        return [at for at, cells in filled.items() if sum(map(_is_text, cells)) <= _STRAY_SHARE * len(cells)]


def read(
    open_lines: Callable[[], Iterator[str]], tabs: bool, column: str | None, where: str
) -> Iterator[str]:
    """The text column's cells. `open_lines` gives the file's lines, with their ends."""
    # Many TSV files quote nothing, so that a quotation mark is text like any other. Any row may show it.
    quoted = not tabs or _quotes_cells(open_lines())
    lines = open_lines()
    head = list(islice(lines, _HEAD_LINES))
    try:
        layouts = list(_layouts(head, "\t,;|" if tabs else ",;\t|", quoted))
    except csv.Error as error:
        raise TokexpError(f"{where}: {error}. Split its longest cell, or close its open quote.") from None
    if layouts:
        layout = _best(layouts, column, where)
        yield from _cells(chain(head, lines), layout, _text_column(layout, column, where), tabs, where)


def is_table(lines: Iterable[str], column: str) -> bool:
    """Whether lines of text name the `column`, or most of the first ones have the same separators."""
    head = list(islice(filter(str.strip, lines), _TITLE_ROWS))
    if any(columns.matches(re.split('[\t,;|"]', line), column) for line in head):
        return True
    # In prose, a space follows a comma.
    shapes = [tuple(re.findall(r"\t|[,;|](?! )", line.strip(" \r\n").rstrip(",;"))) for line in head]
    return any(shape and 2 * shapes.count(shape) > len(head) for shape in shapes)


def _trimmed(row: list[str]) -> list[str]:
    """A row without the empty cells at its end."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]


def _is_text(cell: str) -> bool:
    """Not empty, a number, a date or a truth value."""
    return not _NOT_TEXT.fullmatch(cell[:100])


def _all_text(row: list[str]) -> bool:
    return all(_is_text(cell) for cell in row if cell)


def _is_usual_header(row: list[str]) -> bool:
    return len(row) == 1 and bool(_USUAL_HEADER.fullmatch(row[0]))


def _quotes_cells(lines: Iterable[str]) -> bool:
    """Whether a TSV file follows CSV's rules for quotation marks, up to its end."""
    end = iter([""])
    try:
        deque(csv.reader(chain(lines, end), delimiter="\t", strict=True), maxlen=0)
    except csv.Error:
        # A parser that ran out of lines was inside a quoted cell, so the file may be cut off.
        return not list(end)
    return True


def _layouts(head: list[str], delimiters: str, quoted: bool) -> Iterator[_Layout]:
    """For each separator that makes columns, the layout whose header is the first row of the usual width."""
    for delimiter in delimiters + _ONE_COLUMN:
        rows = list(csv.reader(head, delimiter=delimiter, quotechar='"' if quoted else None))
        widths = [len(_trimmed(row)) for row in rows]
        usual = mode([width for width in widths if width] or [1])
        start = next((index for index, width in enumerate(widths) if width >= usual), None)
        if start is not None and (len(rows[start]) > 1 or delimiter == _ONE_COLUMN):
            yield _Layout(delimiter, quoted, rows, start)


def _best(layouts: list[_Layout], column: str | None, where: str) -> _Layout:
    """The layout whose header names the wanted column, else the one that skips the fewest rows."""
    if named := [layout for layout in layouts if columns.matches(layout.header, column)]:
        return named[0]
    for layout in layouts:  # a title can be as wide as the header below it
        lacks_header = column is None and len(layout.header) == 1 and not _is_usual_header(layout.header)
        for start, row in enumerate(layout.rows[: layout.start + _TITLE_ROWS]):
            if (columns.matches(row, column) and _all_text(row)) or (lacks_header and _is_usual_header(row)):
                above = _trimmed(layout.rows[start - 1]) if start > layout.start else []
                if column is None and above and not above[0].startswith(_COMMENTS):
                    raise _two_headers(layout, layout.start, start, where)
                return layout._replace(start=start)
    layout = min(layouts, key=lambda layout: (layout.delimiter == _ONE_COLUMN, layout.start))
    if column is None:
        _check_title(layout, where)
    return layout


def _check_title(layout: _Layout, where: str) -> None:
    """Stop if what looks like a title may be the header, over cells that hold an unquoted separator.

    Under the line `name`, the line `1,3-butadiene` is one cell. Under `Survey`, `id,answer` is the header.
    """
    header = layout.header
    # A spreadsheet pads a title with separators to the table's width, so only a shorter row is in doubt.
    short = [
        index
        for index, row in enumerate(layout.rows[: layout.start])
        if _trimmed(row) and len(row) < len(header) and not row[0].startswith(_COMMENTS)
    ]
    if layout.start - 1 in short:
        plain = all(_PLAIN_NAME.fullmatch(name.strip()) for name in header if name)
        is_header = plain and bool(layout.number_columns())
    else:  # an empty row sets any title apart
        is_header = not short or _all_text(header)
    if not is_header:
        first = max(index for index in short if index - 1 not in short)
        raise _two_headers(layout, first, layout.start, where)


def _two_headers(layout: _Layout, first: int, second: int, where: str) -> TokexpError:
    upper, lower = ([cell[:60] for cell in _trimmed(layout.rows[index])[:10]] for index in (first, second))
    return TokexpError(
        f"{where}: the header could be row {first + 1} or row {second + 1}. Say which by naming the text "
        f"column, as in tokexp.Corpus(path, column={upper[-1]!r}), from {upper} or else from {lower}."
    )


def _text_column(layout: _Layout, column: str | None, where: str) -> int:
    """The index of the column that holds the documents."""
    header, numbers = layout.header, layout.number_columns()
    samples = [(name, [] if at in numbers else layout.cells(at)) for at, name in enumerate(header)]
    # Only its name, or a word above a column of numbers, tells a header from a row of data.
    if column is None and len(header) == 1 and not columns.matches(header, None):
        index, is_header = 0, _is_usual_header(header)
    else:
        index = columns.choose_in_one_column(columns.find_fields(samples), column, where).index
        if columns.matches(header, column):
            return index
        is_header = _all_text(header)
    if not is_header:
        raise TokexpError(
            f"{where}: {header[index][:60]!r} in row {layout.start + 1} could be a header or a document. If "
            f"it is a header, pass tokexp.Corpus(path, column={header[index][:200]!r}). If not, add a "
            "header row that calls this column 'text'"
            + (", or pass tokexp.Corpus(path, documents='lines')." if len(header) == 1 else ".")
        )
    below = layout.body[0][: len(header)] if numbers else []
    if sum(_is_text(cell) and not _NO_VALUE.fullmatch(cell) for cell in below) == len(header):
        raise _two_headers(layout, layout.start, layout.start + 1, where)
    return index


def _cells(lines: Iterable[str], layout: _Layout, text_index: int, tabs: bool, where: str) -> Iterator[str]:
    """One cell of each row under the header. An empty row gives an empty one."""
    header, numbers = layout.header, layout.number_columns()
    width = len(header)
    longest = max(len(layout.rows[layout.start]), mode([len(row) for row in layout.body if row] or [0]))
    reader = csv.reader(
        lines,
        delimiter=layout.delimiter,
        quotechar='"' if layout.quoted else None,
        skipinitialspace=width > 1 and all(name.startswith(" ") for name in header[1:]),  # as in `id, text`
        strict=True,
    )
    line, warned = 1, False
    try:
        for index, row in enumerate(reader):
            if index > layout.start:
                filled = len(_trimmed(row))
                # Under the header `name,note`, the row `1,3-butadiene,` has spilled into its empty note.
                spilled = len(row) > longest and text_index < width - 1 and _is_text(row[width - 1])
                if filled and (spilled or not filled <= width <= len(row)):
                    raise csv.Error(f"the header has {width} cells and this row has {len(row)}")
                if reader.line_num > line and not warned and _may_be_rows(row, layout, numbers, tabs):
                    _report_merged_rows(layout, tabs, f"{where}, line {line}", reader.line_num)
                    warned = True
                yield row[text_index] if filled else ""
            line = reader.line_num + 1
    except csv.Error as error:
        raise TokexpError(
            f"{where}, line {line}: {error}. A cell that holds a separator, a line break or a quotation "
            'mark must be in "quotes", with its own doubled. Fix the row, or pass a DataFrame.'
        ) from None


def _may_be_rows(row: list[str], layout: _Layout, numbers: list[int], tabs: bool) -> bool:
    """Whether each line of a row that runs over several would pass for a row of its own."""
    if not (tabs or numbers or layout.delimiter == "\t"):
        return False  # lines of prose with a comma in each are no evidence
    lines = [line.split(layout.delimiter) for line in re.findall("[^\r\n]+", layout.delimiter.join(row))]
    return len(lines) > 1 and all(
        len(cells) == len(row)
        and not any(_is_text(cells[index]) for index in numbers)
        and any(cells[index].strip() for index in numbers or [0])
        for cells in lines
    )


def _report_merged_rows(layout: _Layout, tabs: bool, where: str, last_line: int) -> None:
    """Only a file of tabs has two usual readings. In the others quoting is the rule, so it only warns."""
    separator = "\t" if tabs and layout.delimiter == _ONE_COLUMN else layout.delimiter
    skipped = f", skiprows={layout.start}" if layout.start else ""
    message = (
        f"{where}: a quotation mark opens a cell that ends on line {last_line}, but each of these lines "
        f"could be a row. To read them as rows, pass pandas.read_csv(path, sep={separator!r}{skipped}, "
        "keep_default_na=False, quoting=3); to read them as one cell, leave out quoting=3."
    )
    if layout.delimiter == "\t":
        raise TokexpError(message)
    warn(f"{message} They were read as one cell.")
