"""CSV and TSV files as records, with no row merged into another unnoticed."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import IO

from ingest.text.options import ReadingOptions
from store.errors import UserError


def read_delimited(
    file: IO[str], delimiter: str, options: ReadingOptions, longest: int
) -> Iterator[tuple[str, dict[str, str] | str]]:
    """Each row's line, and the row by column name or else what is wrong with it."""
    header = None
    for line, row in _rows(file, delimiter, options, longest):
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


def _rows(
    file: IO[str], delimiter: str, options: ReadingOptions, longest: int
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line that it starts on."""
    csv.field_size_limit(longest + 1)
    lines = iter(lambda: file.readline(4 * longest), "")
    skipped, first = next(
        ((n, line) for n, line in enumerate(lines) if n >= options.skip_lines and line.strip()),
        (0, ""),
    )
    if stated := re.fullmatch(r"sep=(.)\n", first):  # Excel's way to name the delimiter
        delimiter, skipped, first = stated[1], skipped + 1, next(lines, "")
    elif delimiter == ",":  # spreadsheets in many countries write semicolons
        outside_quotes = re.sub(r'"[^"]*"', "", first)
        delimiter = max(",;\t", key=outside_quotes.count)

    read: list[str] = []
    quoting = csv.QUOTE_NONE if options.quotes == "text" else csv.QUOTE_MINIMAL
    source = (read.append(line) or line for line in chain([first], lines))  # type: ignore[func-returns-value]
    reader = csv.reader(source, delimiter=delimiter, quoting=quoting, strict=True)  # type: ignore[arg-type]
    start = skipped + 1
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
        if "field limit" in str(error):
            raise UserError(
                f"{file.name}, line {start}: over {longest:,} characters. Split it."
            ) from error
        raise UserError(
            f"{file.name}, line {start}: its quote marks do not enclose a field ({error}). "
            "If they are part of the text, pass --quotes text. Otherwise the file is cut short."
        ) from error
