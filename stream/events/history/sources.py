"""Open any kind of source as a table."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import fastexcel
import msgspec
import polars as pl

from stream.errors import InputError
from stream.events.history.delimited import open_text, scan_delimited
from stream.events.history.table import (
    HEADER_SEARCH_ROWS,
    PLACE,
    SourceTable,
    header_score,
    named_cells,
    refusal,
)

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_LINES = (".jsonl", ".ndjson", ".json")


def open_table(source: Path | pl.DataFrame, wanted: Collection[str], folder: Path) -> SourceTable:
    """`wanted` holds the simplified names that help to tell a header from a title."""
    if isinstance(source, pl.DataFrame):
        return _typed(source.lazy(), source.schema, "a data frame")
    if not source.is_file():
        raise InputError("not a regular file" if source.exists() else "no such file")
    with source.open("rb") as file:
        if not (magic := file.read(4)):
            raise InputError("the file is empty")
    suffix = Path(source.name.lower().removesuffix(".gz")).suffix
    if magic == b"PAR1" or suffix == ".parquet":
        rows = pl.scan_parquet(source, glob=False)
        return _typed(rows, rows.collect_schema(), "Parquet")
    if suffix in WORKBOOKS:
        return _workbook(source, wanted)
    if suffix in JSON_LINES:
        return _json_lines(source, folder)
    return scan_delimited(source, wanted, folder)


def _typed(rows: pl.LazyFrame, schema: pl.Schema, format: str) -> SourceTable:
    leaves = [
        leaf
        for index, (name, kind) in enumerate(schema.items())
        for leaf in _leaves(name, pl.nth(index + 1), kind)
    ]
    columns = [(path, cells) for path, cells, _ in leaves]
    texts = {path for path, _, kind in leaves if kind in (pl.String, pl.Categorical, pl.Enum)}
    return SourceTable(rows.with_row_index(PLACE, 1), columns, format, texts=texts)


def _leaves(path: str, cells: pl.Expr, kind: Any) -> Iterator[tuple[str, pl.Expr, Any]]:
    if isinstance(kind, pl.Struct):
        for index, field in enumerate(kind.fields):
            yield from _leaves(f"{path}.{field.name}", cells.struct[index], field.dtype)
    else:
        yield path, cells, kind


def _json_lines(path: Path, folder: Path) -> SourceTable:
    # Polars takes no byte-order mark, and would leave empty lines out of its count.
    folder.mkdir(parents=True)
    copy = folder / "lines.jsonl"
    with open_text(path) as lines, copy.open("w", encoding="utf-8") as file:
        file.writelines((line.rstrip() or "{}") + "\n" for line in lines)
    try:
        schema = pl.scan_ndjson(copy, infer_schema_length=None).collect_schema()
    except pl.exceptions.PolarsError:
        _find_broken_json(copy)
        raise
    # As text, no id loses digits to a float, and a field may be a number here and a string there.
    texts = {name: _as_text(kind) for name, kind in schema.items()}
    rows = pl.scan_ndjson(copy, schema=texts)
    return replace(_typed(rows, schema, "JSON Lines"), unit="line", plain_numbers=True)


def _as_text(kind: Any) -> Any:
    if isinstance(kind, pl.Struct) and kind.fields:
        return pl.Struct({field.name: _as_text(field.dtype) for field in kind.fields})
    return pl.String


def _find_broken_json(path: Path) -> None:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            try:
                msgspec.json.decode(line, type=dict)
            except (msgspec.DecodeError, RecursionError) as error:
                raise InputError(f"line {number}: {error}; write one JSON object a line") from None


def _workbook(path: Path, wanted: Collection[str]) -> SourceTable:
    book = fastexcel.read_excel(path)
    candidates = [
        (sheet, number, [(cell or "").strip() for cell in row])
        for sheet in book.sheet_names
        for number, row in enumerate(_top_rows(book, sheet), 1)
    ]
    if not candidates:
        raise InputError("the workbook is empty")
    sheet, number, header = max(candidates, key=lambda found: header_score(found[2], wanted))
    cells = book.load_sheet(sheet, header_row=None, skip_rows=number, schema_sample_rows=None)
    rows = cells.to_polars()
    rows.columns = [str(index) for index in range(rows.width)]
    rows = rows.with_row_index(PLACE, number + 1)

    last = max((index for index, name in enumerate(header) if name), default=0)
    overflow = (pl.col(str(index)).is_not_null() for index in range(last + 1, len(header)))
    if shifted := rows.filter(pl.any_horizontal(False, *overflow))[PLACE].to_list():
        problem = "a value lies beyond the last column; mend the row, or give that column a name"
        raise refusal("row", shifted, len(shifted), problem)
    sheets = len(book.sheet_names)
    format = f"the sheet {sheet!r}" + (f" alone, of {sheets}" if sheets > 1 else "")
    return SourceTable(rows.lazy(), named_cells(header), format, plain_numbers=True)


def _top_rows(book: fastexcel.ExcelReader, sheet: str) -> list[tuple[str | None, ...]]:
    top = book.load_sheet(
        sheet, header_row=None, skip_rows=0, n_rows=HEADER_SEARCH_ROWS, dtypes="string"
    )
    return top.to_polars().rows()
