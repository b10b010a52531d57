"""Excel workbooks as rows of text, which are then read as those of a CSV file are."""

from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from ingest.text.delimited import TITLE_LINES, has_columns
from ingest.text.options import ReadingOptions
from store.errors import UserError, unknown

Rows = Iterator[tuple[int, list[str]]]


def sheet_rows(path: Path, options: ReadingOptions) -> Rows:
    """Each row from the header on, with its number. A formula gives the value that Excel saved."""
    from openpyxl import load_workbook

    with path.open("rb") as file:
        try:
            workbook = load_workbook(file, read_only=True, data_only=True)
        except (BadZipFile, KeyError, ValueError) as error:
            raise UserError(f"{path} is no .xlsx workbook ({error}). Save it again.") from error
        with closing(workbook):
            sheet = _chosen_sheet(path, {s.title: s for s in workbook.worksheets}, options)
            header = _header_row(sheet, options) or options.skip_lines + 1
            width = 0
            for number, row in islice(_rows(sheet), header - 1, None):
                width = width or len(row)
                if row:
                    yield number, row + [""] * (width - len(row))


def _chosen_sheet(path: Path, sheets: dict[str, Any], options: ReadingOptions) -> Any:
    """The one that is named, or the only one that has the named columns, or any rows at all."""
    if options.sheet:
        if options.sheet not in sheets:
            raise unknown("sheet", options.sheet, sheets)
        return sheets[options.sheet]
    filled = [name for name, sheet in sheets.items() if any(row for _, row in _rows(sheet))]
    fitting = [name for name in filled if _header_row(sheets[name], options)] or filled
    if len(fitting) > 1:
        raise UserError(f"{path} has several sheets. Choose --sheet {' or '.join(fitting)}.")
    return sheets[(fitting or [*sheets])[0]]


def _header_row(sheet: Any, options: ReadingOptions) -> int | None:
    top = islice(_rows(sheet), options.skip_lines, options.skip_lines + TITLE_LINES)
    return next((number for number, row in top if has_columns(row, options)), None)


def _rows(sheet: Any) -> Rows:
    """Without the empty cells at their ends."""
    sheet.reset_dimensions()  # some programs save wrong ones, and rows would be lost
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        row = [*map(_text, values)]
        while row and not row[-1]:
            row.pop()
        yield number, row


def _text(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # a workbook has one type of number, and shows this one without .0
    return "" if value is None else str(value)
