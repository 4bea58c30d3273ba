"""CSV and TSV as spreadsheets save them: any usual separator, empty rows, a title above the header.

The parser is the csv module in strict mode, because pandas and pyarrow both read the ill-quoted cell
`"No" he said` as `No he said`, without a word.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from statistics import mode
from typing import Any

from tokexp.corpus import layout, totals
from tokexp.corpus.layout import Layout, is_text, trimmed
from tokexp.errors import TokexpError, warn

MAX_CELL_CHARS = 100_000_000
_HEAD_LINES = 1_000
_LINE_END = re.compile(r"\r\n?|\n")


def read(
    open_lines: Callable[[], Iterator[str]], tabs: bool, column: str | None, where: str
) -> Iterator[str]:
    """The text column's cells. `open_lines` gives the file's lines, with their ends."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))  # the module has no limit per reader
    # Many TSV files quote nothing, so that a quotation mark is text like any other. Any row may show it.
    quoting: Any = csv.QUOTE_NONE if tabs and not _quotes_cells(open_lines()) else csv.QUOTE_MINIMAL
    lines = open_lines()
    head = list(islice(lines, _HEAD_LINES))
    try:
        found = layout.find(head, "\t,;|" if tabs else ",;\t|", quoting, column, where)
    except csv.Error as error:
        raise TokexpError(f"{where}: {error}. Split its longest cell, or close its open quote.") from None
    if found is not None:
        index = layout.text_column(found, column, where)
        rows = _rows(chain(head, lines), found, index, quoting, tabs, where)
        yield from totals.without_totals(rows, index, found.number_columns(), where)


def _quotes_cells(lines: Iterable[str]) -> bool:
    """Whether a TSV file follows CSV's rules for quotation marks, up to its end."""
    end = iter([""])
    try:
        deque(csv.reader(chain(lines, end), delimiter="\t", strict=True), maxlen=0)
    except csv.Error:
        # A parser that ran out of lines was inside a quoted cell, so the file may be cut off.
        return not list(end)
    return True


def _rows(
    lines: Iterable[str], found: Layout, text_index: int, quoting: Any, tabs: bool, where: str
) -> Iterator[tuple[int, list[str]]]:
    """The rows under the header, each with the line that it starts on. An empty row has no cells."""
    reader = csv.reader(
        lines, delimiter=found.delimiter, quoting=quoting, skipinitialspace=found.spaced, strict=True
    )
    width, numbers = len(found.header), found.number_columns()
    longest = max(len(found.rows[found.start]), mode([len(row) for row in found.body if row] or [0]))
    line, warned = 1, False
    try:
        for index, row in enumerate(reader):
            if index > found.start:
                filled = len(trimmed(row))
                # Under the header `name,note`, the row `1,3-butadiene,` has spilled into its empty note.
                spilled = len(row) > longest and text_index < width - 1 and is_text(row[width - 1])
                if filled and (spilled or not filled <= width <= len(row)):
                    raise csv.Error(f"the header has {width} cells and this row has {len(row)}")
                if reader.line_num > line and not warned and _may_be_rows(row, found, numbers, tabs):
                    _report_merged_rows(found, tabs, f"{where}, line {line}", reader.line_num)
                    warned = True
                yield line, row if filled else []
            line = reader.line_num + 1
    except csv.Error as error:
        raise TokexpError(
            f"{where}, line {line}: {error}. A cell that holds a separator, a line break or a quotation "
            'mark must be in "quotes", with its own doubled. Mend the row, or pass a DataFrame.'
        ) from None


def _may_be_rows(row: list[str], found: Layout, numbers: list[int], tabs: bool) -> bool:
    """Whether each line of a row that runs over several would pass for a row of its own."""
    if not (tabs or numbers or found.delimiter == "\t"):
        return False  # lines of prose with a comma in each are no evidence
    lines = [line.split(found.delimiter) for line in _LINE_END.split(found.delimiter.join(row)) if line]
    return len(lines) > 1 and all(
        len(cells) == len(row)
        and not any(is_text(cells[index]) for index in numbers)
        and any(cells[index].strip() for index in numbers or [0])
        for cells in lines
    )


def _report_merged_rows(found: Layout, tabs: bool, where: str, last_line: int) -> None:
    """Only a file of tabs has two usual readings. In the others, quotes are the rule and get the benefit."""
    separator = "\t" if tabs and found.delimiter == layout.ONE_COLUMN else found.delimiter
    skipped = f", skiprows={found.start}" if found.start else ""
    message = (
        f"{where}: a quotation mark opens a cell that ends on line {last_line}, but each of these lines "
        f"could be a row. To read them as rows, pass pandas.read_csv(path, sep={separator!r}{skipped}, "
        "keep_default_na=False, quoting=3); to read them as one cell, leave out quoting=3."
    )
    if found.delimiter == "\t":
        raise TokexpError(message)
    warn(f"{message} They were read as one cell.")
