"""Open any kind of source as a table."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import fastexcel
import msgspec
import polars as pl

from stream.errors import InputError
from stream.events.history.delimited import open_text, scan_delimited
from stream.events.history.table import (
    HEADER_SEARCH_ROWS,
    ROW_NUMBER,
    SourceColumn,
    SourceTable,
    bad_rows_error,
    columns_from_header,
    header_score,
)
from stream.events.json_text import to_strict_json
from stream.events.values import PLACEHOLDERS

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")


class _Leaf(NamedTuple):
    """A field of a source that has a schema."""

    path: tuple[str, ...]
    values: pl.Expr
    dtype: Any

    @property
    def name(self) -> str:
        return ".".join(self.path)


class _HeaderCandidate(NamedTuple):
    sheet: str
    row_number: int
    cells: list[str]


def open_table(source: Path | pl.DataFrame, wanted: Collection[str], folder: Path) -> SourceTable:
    """`wanted` holds the normalized names that help to tell a header from a title."""
    if isinstance(source, pl.DataFrame):
        return _open_typed(source.lazy(), source.schema, "a data frame")
    if not source.is_file():
        raise InputError("not a regular file" if source.exists() else "no such file")
    with source.open("rb") as file:
        magic = file.read(4)
    if not magic:
        raise InputError("the file is empty")
    suffix = Path(source.name.lower().removesuffix(".gz")).suffix
    if magic == b"PAR1" or suffix == ".parquet":
        rows = pl.scan_parquet(source, glob=False)
        return _open_typed(rows, rows.collect_schema(), "Parquet")
    if suffix in WORKBOOK_SUFFIXES:
        return _open_workbook(source, wanted)
    if suffix in JSON_LINES_SUFFIXES:
        return _open_json_lines(source, folder)
    return scan_delimited(source, wanted, folder)


def _open_typed(rows: pl.LazyFrame, schema: pl.Schema, format: str) -> SourceTable:
    """A source that has a schema. A nested field becomes a column named by its dotted path."""
    leaves = _leaves_of(schema)
    numbered = rows.with_row_index(ROW_NUMBER, 1)

    def is_meant_as_text(name: str, has_stray_words: bool) -> bool:
        """A column has one type, so a single word or placeholder makes its numbers text."""
        leaf = _leaf_named(name, leaves)
        if leaf is None or leaf.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return False
        is_placeholder = leaf.values.cast(pl.String).str.strip_chars().is_in(PLACEHOLDERS)
        return not has_stray_words and not numbered.select(is_placeholder.any()).collect().item()

    columns = [SourceColumn(leaf.name, leaf.values) for leaf in leaves]
    return SourceTable(numbered, columns, format, is_meant_as_text=is_meant_as_text)


def _leaves_of(schema: pl.Schema) -> list[_Leaf]:
    leaves: list[_Leaf] = []
    for index, (name, dtype) in enumerate(schema.items(), 1):  # The row number comes first.
        leaves += _flatten(_Leaf((name,), pl.nth(index), dtype))
    return leaves


def _leaf_named(name: str, leaves: list[_Leaf]) -> _Leaf | None:
    """None for columns that are joined, as in A+B."""
    return next((leaf for leaf in leaves if leaf.name == name), None)


def _flatten(parent: _Leaf) -> Iterator[_Leaf]:
    if not isinstance(parent.dtype, pl.Struct):
        yield parent
        return
    for index, field in enumerate(parent.dtype.fields):
        path = (*parent.path, field.name)
        yield from _flatten(_Leaf(path, parent.values.struct[index], field.dtype))


def _open_json_lines(path: Path, folder: Path) -> SourceTable:
    # Polars rejects a byte-order mark and NaN, and skips empty lines, which would shift the line
    # numbers. So it reads a copy that has none of these.
    folder.mkdir(parents=True)
    copy = folder / "lines.jsonl"
    with open_text(path) as lines, copy.open("wb") as file:
        file.writelines(map(_as_json_line, lines))
    try:
        schema = pl.scan_ndjson(copy, infer_schema_length=None).collect_schema()
    except pl.exceptions.PolarsError:
        _refuse_broken_json(copy)
        raise
    leaves = _leaves_of(schema)

    def is_meant_as_text(name: str, _: bool) -> bool:
        leaf = _leaf_named(name, leaves)
        return leaf is not None and leaf.dtype == pl.String and _is_mostly_strings(copy, leaf.path)

    # As text, no id loses digits to a float, and a field may be a number here and a string there.
    text_schema = {name: _with_text_leaves(dtype) for name, dtype in schema.items()}
    table = _open_typed(pl.scan_ndjson(copy, schema=text_schema), schema, "JSON Lines")
    return replace(
        table, row_noun="line", has_decimal_points=True, is_meant_as_text=is_meant_as_text
    )


def _as_json_line(line: str) -> bytes:
    text = (line.rstrip() or "{}").encode()
    may_need_repair = "NaN" in line or "Infinity" in line or "\\u" in line
    return (to_strict_json(text) if may_need_repair else text) + b"\n"


def _is_mostly_strings(json_lines: Path, keys: tuple[str, ...]) -> bool:
    """As on the topic, each value's own type counts, and placeholders do not."""
    strings = 0
    numbers = 0
    with json_lines.open("rb") as file:
        for line in file:
            value = msgspec.json.decode(line)
            for key in keys:
                value = value.get(key) if isinstance(value, dict) else None
            strings += isinstance(value, str) and value not in PLACEHOLDERS
            numbers += isinstance(value, int | float)
    return strings >= numbers


def _with_text_leaves(dtype: Any) -> Any:
    if isinstance(dtype, pl.Struct) and dtype.fields:
        return pl.Struct({field.name: _with_text_leaves(field.dtype) for field in dtype.fields})
    return pl.String


def _refuse_broken_json(path: Path) -> None:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            try:
                msgspec.json.decode(line, type=dict)
            except (msgspec.DecodeError, RecursionError) as error:
                raise InputError(f"line {number}: {error}; write one JSON object a line") from None


def _open_workbook(path: Path, wanted: Collection[str]) -> SourceTable:
    book = fastexcel.read_excel(path)
    sheet, header_row, header = _find_header(book, wanted)
    cells = book.load_sheet(sheet, header_row=None, skip_rows=header_row, schema_sample_rows=None)
    rows = cells.to_polars()
    rows.columns = [str(index) for index in range(rows.width)]
    rows = rows.with_row_index(ROW_NUMBER, header_row + 1)

    last_named = max((index for index, name in enumerate(header) if name), default=0)
    overflows = [pl.col(str(index)).is_not_null() for index in range(last_named + 1, len(header))]
    bad_rows = rows.filter(pl.any_horizontal(False, *overflows))[ROW_NUMBER].to_list()
    if bad_rows:
        problem = "a value lies beyond the last column; mend the row, or give that column a name"
        raise bad_rows_error("row", bad_rows, len(bad_rows), problem)
    format = f"the sheet {sheet!r}"
    if len(book.sheet_names) > 1:
        format += f" alone, of {len(book.sheet_names)}"
    return SourceTable(rows.lazy(), columns_from_header(header), format, has_decimal_points=True)


def _find_header(book: fastexcel.ExcelReader, wanted: Collection[str]) -> _HeaderCandidate:
    candidates = []
    for sheet in book.sheet_names:
        for row_number, row in enumerate(_top_rows(book, sheet), 1):
            cells = [(cell or "").strip() for cell in row]
            candidates.append(_HeaderCandidate(sheet, row_number, cells))
    if not candidates:
        raise InputError("the workbook is empty")
    return max(candidates, key=lambda candidate: header_score(candidate.cells, wanted))


def _top_rows(book: fastexcel.ExcelReader, sheet: str) -> list[tuple[str | None, ...]]:
    top = book.load_sheet(
        sheet, header_row=None, skip_rows=0, n_rows=HEADER_SEARCH_ROWS, dtypes="string"
    )
    return top.to_polars().rows()
