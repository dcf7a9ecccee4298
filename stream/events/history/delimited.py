"""CSV and its relatives: find the separator, the quotes and the header, and split the lines."""

import csv
import gzip
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import TextIO

import polars as pl

from stream.errors import InputError
from stream.events.history.table import (
    HEADER_SEARCH_ROWS,
    PLACE,
    PLACES_SHOWN,
    SourceTable,
    header_score,
    named_cells,
    refusal,
    spill,
)

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
SAMPLE_LINES = 2_000
BATCH_CELLS = 500_000
WIDEST_PATTERN = 1_000  # Columns, past which a row's regular expression is too large.


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str
    header: list[str]
    header_line: int
    width: int  # Above the header's length where every row ends with a separator.

    @property
    def schema(self) -> dict[str, type[pl.String]]:
        return {str(index): pl.String for index in range(self.width)}


def open_text(path: Path) -> TextIO:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", newline="")


def scan_delimited(path: Path, wanted: Collection[str], folder: Path) -> SourceTable:
    with open_text(path) as file:
        sample = list(islice(file, SAMPLE_LINES))
    dialect = _dialect(sample, wanted)
    if not any(line.endswith("\r") for line in sample) and _is_regular(path, dialect):
        rows = pl.scan_csv(
            path,
            has_header=False,
            separator=dialect.separator,
            quote_char=dialect.quote,
            skip_lines=dialect.header_line,
            schema=dialect.schema,
            missing_columns="insert",  # For an empty first line.
            glob=False,
        ).with_row_index(PLACE, dialect.header_line + 1)
    else:
        rows = spill((batch.lazy() for batch in _split(path, dialect)), folder)
    format = f"text separated by {SEPARATORS[dialect.separator]}"
    return SourceTable(rows, named_cells(dialect.header), format, "line")


def _dialect(lines: list[str], wanted: Collection[str]) -> Dialect:
    if not "".join(lines).strip():
        raise InputError("the file is empty")
    candidates = (
        (_cells(line, separator), separator, number)
        for number, line in enumerate(lines[:HEADER_SEARCH_ROWS], 1)
        for separator in SEPARATORS
    )
    cells, separator, number = max(candidates, key=lambda found: header_score(found[0], wanted))
    header = [cell.strip().strip("'") for cell in cells]
    while header and not header[-1]:
        header.pop()

    body, edge = lines[number:], re.escape(separator)
    quoted = re.findall(
        rf"""(?m)(?:^|{edge}) *(["'])(?:(?!\1).)*\1(?={edge}|\r?$)""", "".join(body)
    )
    quote = max("\"'", key=quoted.count)
    rows = (_cells(line, separator, quote) for line in body)
    widths = [len(row) for row in rows if _fits(row, len(header))]
    return Dialect(separator, quote, header, number, mode(widths or [len(header)]))


def _cells(line: str, separator: str, quote: str = '"') -> list[str]:
    return next(csv.reader([line], delimiter=separator, quotechar=quote, skipinitialspace=True))


def _fits(row: list[str], columns: int) -> bool:
    return len(row) >= columns and not "".join(row[columns:]).strip()


def _is_regular(path: Path, dialect: Dialect) -> bool:
    """Whether each line is empty or one whole row. Polars pads a short row without a word."""
    edge, quote = f"\\x{ord(dialect.separator):02x}", dialect.quote
    cell = f"(?: *(?:[^{edge}{quote} ][^{edge}{quote}]*)?|(?:{quote}[^{quote}]*{quote})+)"
    columns = len(dialect.header)
    if not 1 < columns <= WIDEST_PATTERN:
        return False
    row = f"^(?:{cell}{edge}){{{columns - 1}}}{cell}{edge * (dialect.width - columns)}$|^$"
    lines = pl.scan_lines(path, glob=False).slice(dialect.header_line)
    try:
        return bool(lines.select(pl.col("line").str.contains(row).all()).collect().item())
    except pl.exceptions.ComputeError:
        return False


def _split(path: Path, dialect: Dialect) -> Iterator[pl.DataFrame]:
    """The slow way, which follows line breaks in quotes and knows the line of every row."""
    schema = dialect.schema | {PLACE: pl.Int64}
    batch: list[list[str | int]] = []
    shifted: list[int] = []
    total, problem, line = 0, "", dialect.header_line + 1
    with open_text(path) as file:
        rows = csv.reader(
            islice(file, dialect.header_line, None),
            delimiter=dialect.separator,
            quotechar=dialect.quote,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for row in rows:
                if len(row) == dialect.width and _fits(row, len(dialect.header)):
                    batch.append([*row, line])
                elif "".join(row).strip():
                    total += 1
                    shifted = [*shifted, line][:PLACES_SHOWN]
                    problem = problem or f"expected {len(dialect.header)} values, got {len(row)}"
                line = dialect.header_line + rows.line_num + 1
                if len(batch) * dialect.width >= BATCH_CELLS:
                    yield pl.DataFrame(batch, schema, orient="row")
                    batch = []
        except csv.Error as error:
            raise InputError(
                f"line {line}: a quote is out of place ({error}); "
                "close it, and double any quote inside a quoted value"
            ) from None
    if shifted:
        advice = f"mend or remove the row, and quote values that hold {dialect.separator!r}"
        raise refusal("line", shifted, total, f"{problem}; {advice}")
    yield pl.DataFrame(batch, schema, orient="row")
