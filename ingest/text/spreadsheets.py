"""Excel workbooks as rows of text, which are then read as those of a CSV file are."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from ingest.text.delimited import TITLE_LINES, has_columns
from ingest.text.options import ReadingOptions
from store.errors import UserError, unknown
from store.progress import say_once

Rows = list[list[str]]
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_UNCALCULATED = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")


def sheet_rows(path: Path, options: ReadingOptions) -> Iterator[tuple[int, list[str]]]:
    """Read each row from the header on, with its number, as a spreadsheet program shows it."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        with closing(_workbook(file, has_values=True)) as workbook:
            sheet = _chosen_sheet(path, {s.title: s for s in workbook.worksheets}, options)
            found = _header_row(sheet, options)
            header, rows = found or options.skip_lines + 1, [*_rows(sheet)]
            with sheet._get_source() as source:  # openpyxl reads merges only in its slow mode
                xml = source.read()
            if re.search(rb"<(\w+:)?f[ >/]", xml):
                _require_saved_values(file, sheet, header)
        if errors := len(re.findall(rb"""<(?:\w+:)?c [^>]*t=["']e["']""", xml)):
            say_once(f"{errors:,} cells of {path} hold an error such as #N/A, and count as empty.")
    _fill_merged(rows, [merged.decode() for merged in _MERGED.findall(xml)], header)
    table = [(number, row) for number, row in enumerate(rows[header - 1 :], header) if row]
    width = len(table[0][1]) if table else 0
    if found or options.no_header or width > 1:  # otherwise, the first row may be a title
        width = max((len(row) for _, row in table), default=0)
    return ((number, row + [""] * (width - len(row))) for number, row in table)


def _workbook(file: IO[bytes], has_values: bool) -> Any:
    """Open it with the saved values of its formulas, or with the formulas themselves."""
    from openpyxl import load_workbook

    try:
        return load_workbook(file, read_only=True, data_only=has_values)
    except (BadZipFile, KeyError, ValueError) as error:
        raise UserError(f"{file.name} is no .xlsx workbook ({error}). Save it again.") from error


def _chosen_sheet(path: Path, sheets: dict[str, Any], options: ReadingOptions) -> Any:
    """The one that is named, or the only one that has the named columns, or any rows at all."""
    if options.sheet:
        if options.sheet not in sheets:
            raise unknown("sheet", options.sheet, sheets)
        return sheets[options.sheet]
    filled = [name for name, sheet in sheets.items() if any(_rows(sheet))]
    fitting = [name for name in filled if _header_row(sheets[name], options)] or filled
    if len(fitting) > 1:
        raise UserError(f"{path} has several sheets. Choose --sheet {' or '.join(fitting)}.")
    return sheets[(fitting or [*sheets])[0]]


def _header_row(sheet: Any, options: ReadingOptions) -> int | None:
    rows = enumerate(_rows(sheet), 1)
    top = islice(rows, options.skip_lines, options.skip_lines + TITLE_LINES)
    return next((number for number, row in top if has_columns(row, options)), None)


def _cells(sheet: Any, first_row: int = 1) -> Iterator[tuple]:
    sheet.reset_dimensions()  # some programs save wrong ones, and rows would be lost
    return sheet.iter_rows(min_row=first_row)


def _rows(sheet: Any) -> Iterator[list[str]]:
    """Without the empty cells at their ends. An error such as #N/A is empty."""
    for cells in _cells(sheet):
        row = ["" if cell.data_type == "e" else _text(cell.value) for cell in cells]
        while row and not row[-1]:
            row.pop()
        yield row


def _require_saved_values(file: IO[bytes], sheet: Any, header: int) -> None:
    """Refuse formulas that no program has worked out. Libraries save nothing for them, or 0."""
    with ZipFile(file) as archive:
        books = [name for name in archive.namelist() if name.endswith("workbook.xml")]
        unsaved = [None, 0] if any(_UNCALCULATED.search(archive.read(n)) for n in books) else [None]
    with closing(_workbook(file, has_values=False)) as workbook:
        for pair in zip(_cells(sheet, header), _cells(workbook[sheet.title], header), strict=True):
            for cell, written in zip(*pair, strict=True):
                if written.data_type == "f" and cell.data_type == "n" and cell.value in unsaved:
                    raise UserError(
                        f"{file.name}, cell {written.coordinate}: its formula has no saved value. "
                        "Open the workbook in a spreadsheet program, and save it again."
                    )


def _fill_merged(rows: Rows, ranges: list[str], header: int) -> None:
    """Give each cell of a merged range its value, unless that is a heading or a note."""
    from openpyxl.utils import range_boundaries

    for left, top, right, bottom in map(range_boundaries, ranges):
        if not header < top <= len(rows) or left > len(first := rows[top - 1]):
            continue
        is_note = sum(map(bool, first)) == 1 and top == bottom
        for row in () if is_note else rows[top - 1 : bottom]:
            if row:
                row += [""] * (right - len(row))
                row[left - 1 : right] = [first[left - 1]] * (right - left + 1)


def _text(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # a workbook has one type of number, and shows this one without .0
    return "" if value is None else str(value)
