"""Tables, such as CSV and TSV files, as records, with no row merged into another unnoticed."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

from ingest.text.options import ReadingOptions
from store.errors import UserError

TITLE_LINES = 50
"""How far down the header is looked for."""
_TOTAL = re.compile(r"(Totals?|TOTALS?|Grand [Tt]otal|Subtotal|Sum|SUM|Average|Summe|Gesamt):?")


def read_table(
    rows: Iterator[tuple[int, list[str]]], options: ReadingOptions
) -> Iterator[tuple[str, dict[str, str] | str]]:
    """Each row's line, and the row by column name or else what is wrong with it."""
    waiting: list[tuple[str, dict[str, str] | str]] = []
    for place, record in _records(rows, options):
        if isinstance(record, str) or any(record.values()) or len(waiting) > 1000:
            yield from waiting
            waiting = []
        if waiting or (isinstance(record, dict) and _is_total(record)):
            waiting.append((place, record))
        else:
            yield place, record
    if waiting:
        yield waiting[0][0], "it is the last row, and looks like a row of totals"
        yield from waiting[1:]


def has_spaced_delimiters(line: str) -> bool:
    """Whether a first line is like `id, text, label`. The spaces then belong to no field."""
    return bool(
        re.fullmatch(r"[^,;\t]*(, [^,;\t]*)+|[^,;\t]*(; [^,;\t]*)+", re.sub(r'"[^"]*"', "", line))
    )


def _is_total(record: dict[str, str]) -> bool:
    cells = [cell.strip() for cell in record.values() if cell.strip()]
    words = [*{cell for cell in cells if not re.fullmatch(r"[-−+\d.,%\s]+", cell)}]
    return len(record) > 1 and len(words) == 1 and bool(_TOTAL.fullmatch(words[0]))


def has_columns(row: list[str], options: ReadingOptions) -> bool:
    """Whether a row has the columns that flags name, if they name any."""
    needed = {name.strip().lower() for name in options.needed_columns}
    return (
        bool(needed) and not options.no_header and needed <= {cell.strip().lower() for cell in row}
    )


def _title_lines(top: list[str], options: ReadingOptions) -> int:
    """How many of a file's first lines lie above the one that has the named columns."""
    for number, line in enumerate(top):
        cells = (cell.strip(' "\n') for cell in re.split("[,;\t|]", line.lstrip("\ufeff")))
        if has_columns([*cells], options):
            return number - (number > 0 and top[number - 1].startswith("sep="))
    return 0


def _records(
    rows: Iterator[tuple[int, list[str]]], options: ReadingOptions
) -> Iterator[tuple[str, dict[str, str] | str]]:
    header = None
    for line, row in rows:
        empty = not any(cell.strip() for cell in row)
        if header is None and empty:
            continue
        if header is None:
            header = _names([str(n + 1) for n in range(len(row))] if options.no_header else row)
            top, fitted = line, False
            if not options.no_header:
                continue
        if empty or (not options.no_header and _names(row) == header):  # joined files repeat it
            yield f"line {line}", {n: "" for n in header if not n.startswith("(column")}
        elif len(row) >= len(header) and not any(row[len(header) :]):
            fitted, cells = True, zip(header, row, strict=False)
            yield f"line {line}", {n: c for n, c in cells if c or not n.startswith("(column")}
        else:
            problem = f"it has {len(row)} fields, and the header on line {top} has {len(header)}"
            title = "" if fitted else " (if that is a title, see --skip-lines)"
            yield f"line {line}", problem + title


def _names(row: list[str]) -> list[str]:
    """No column hides another: a repeated name gets a number, as text.1, and a missing one its
    place. The first may stay empty, as pandas leaves it for its index."""
    seen: Counter[str] = Counter()
    names = []
    for place, cell in enumerate(row, 1):
        name = cell.lstrip("\ufeff") if cell.strip() or place == 1 else f"(column {place})"
        names.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return names


def delimited_rows(
    file: IO[str], delimiter: str, options: ReadingOptions, longest: int
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line that it starts on."""
    csv.field_size_limit(longest + 1)
    rest = islice(iter(lambda: file.readline(longest + 1), ""), options.skip_lines, None)
    top = [*islice(rest, TITLE_LINES if options.needed_columns else 0)]
    lines, title = chain(top, rest), _title_lines(top, options)
    skipped, first = next(
        ((n, x) for n, x in enumerate(lines) if n >= title and x.strip()), (0, "")
    )
    skipped += options.skip_lines
    if stated := re.fullmatch(r"sep=(.)\n", first):  # Excel's way to name the delimiter
        delimiter, skipped, first = stated[1], skipped + 1, next(lines, "")
    elif delimiter == ",":  # spreadsheets in many countries write semicolons
        outside_quotes = re.sub(r'"[^"]*"', "", first)
        delimiter = max(",;\t", key=outside_quotes.count)

    read: list[str] = []
    quoting: Any = csv.QUOTE_NONE if options.quotes == "text" else csv.QUOTE_MINIMAL
    start, size = skipped + 1, 0

    def source() -> Iterator[str]:
        nonlocal size
        for line in chain([first], lines):
            size = size + len(line) if read else len(line)
            if size > longest:
                raise UserError(
                    f"{file.name}, line {start}: over {longest:,} characters. Split it."
                )
            read.append(line)
            yield line

    spaced = delimiter != "\t" and has_spaced_delimiters(first)
    reader = csv.reader(
        source(), delimiter=delimiter, quoting=quoting, skipinitialspace=spaced, strict=True
    )
    try:
        for row in reader:
            whole_rows = sum(line.count("\t") >= len(row) - 1 for line in read)
            if delimiter == "\t" and options.quotes is None and whole_rows > 1:
                raise UserError(
                    f"{file.name}, line {start}: a quote mark would join {len(read)} lines that "
                    "each look like a row. Pass --quotes text if quote marks are part of the text, "
                    "or --quotes csv if they enclose it."
                )
            if any(line.strip(" \r\n") for line in read):
                yield start, row
            start += len(read)
            read.clear()
    except csv.Error as error:
        raise UserError(
            f"{file.name}, line {start}: its quote marks do not enclose a field ({error}). "
            "If they are part of the text, pass --quotes text. Otherwise the file is cut short."
        ) from error
