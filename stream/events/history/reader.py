"""From a source to a history: open it, pick the columns, read each field, check, and sort."""

import csv
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import fastexcel
import msgspec
import polars as pl

from stream.errors import InputError
from stream.events.history.attributes import parse_attribute
from stream.events.history.cells import Cells, ParsedField, clean_cells, raw_column
from stream.events.history.history import History
from stream.events.history.identifiers import as_identifier, parse_identifiers
from stream.events.history.labels import label_time, parse_fraud
from stream.events.history.mapping import ColumnsByField, map_columns, unused_columns, wanted_names
from stream.events.history.numbers import parse_numbers
from stream.events.history.ordering import count_distinct, sorted_parts
from stream.events.history.sources import open_table
from stream.events.history.table import (
    ROW_NUMBER,
    SourceColumn,
    SourceTable,
    cache_on_disk,
    without_blank_rows,
)
from stream.events.history.time_formats import UTC_DATETIME
from stream.events.history.times import TimeParser, join_date_and_time
from stream.settings import (
    ATTRIBUTE_PREFIX,
    ID_SEPARATOR,
    OPTIONAL_FIELDS,
    REQUIRED_FIELDS,
    AttributeKind,
    Settings,
)

TIME_FIELDS = ("timestamp", "label_timestamp")
PROBLEM_INDEX = "#problem"
MISSING_VALUE = "has no value; fill it in or remove the row"
READ_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    csv.Error,
    msgspec.DecodeError,
    fastexcel.FastExcelError,
    pl.exceptions.PolarsError,
)


class _Check(NamedTuple):
    field: str
    problem: str
    is_bad: pl.Expr


@contextmanager
def read_history(
    source: Path | pl.DataFrame, settings: Settings, incumbent: str | None = None
) -> Iterator[History]:
    """Read and check all of `source`, keeping a sorted copy in a temporary folder meanwhile.

    `incumbent` names a column of existing scores. Raises `InputError` for any bad input.
    """
    name = "data frame" if isinstance(source, pl.DataFrame) else str(source)
    with TemporaryDirectory(prefix="fraud-stream-") as folder:
        try:
            history = _read(source, settings, incumbent, Path(folder))
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        except UnicodeDecodeError:
            raise InputError(f"{name}: the text is not UTF-8; save it as UTF-8") from None
        except READ_ERRORS as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{name}: cannot be read: {cause}") from error
        yield history


def _read(
    source: Path | pl.DataFrame, settings: Settings, incumbent: str | None, folder: Path
) -> History:
    table = open_table(source, wanted_names(settings), folder / "raw" / "cells")
    mapping = map_columns(table, settings, incumbent)
    used = {field: _joined_name(columns) for field, columns in mapping.items()}
    raw = cache_on_disk([_select_fields(table, mapping)], folder / "raw")
    rows = raw.select(pl.len()).collect().item()
    if not rows:
        raise InputError("there are no transactions under the header")

    cells = {field: Cells(raw, field, column, table.row_noun) for field, column in used.items()}
    times = TimeParser(settings)
    parsed = {field: _parse_field(cells[field], table, settings, times) for field in cells}
    checked = _validate(raw, cells, parsed, folder / "checked")
    has_ids = "transaction_id" in used
    ordered = cache_on_disk(sorted_parts(checked, has_ids), folder / "sorted")
    frame = _with_all_columns(ordered, settings, has_ids)
    for stage in ("raw", "checked"):
        shutil.rmtree(folder / stage)

    name = "" if isinstance(source, pl.DataFrame) else f"{source.name} as "
    totals = frame.select(
        frauds=pl.col("fraud").sum(),
        unknown=pl.col("fraud").null_count(),
        start=pl.min("timestamp"),
        end=pl.max("timestamp"),
    )
    return History(
        frame,
        rows=rows,
        clients=count_distinct(frame, "client_id", rows),
        **totals.collect().row(0, named=True),
        settings=settings,
        origin=name + table.format,
        used=used,
        ignored=unused_columns(table, mapping),
        notes=[field.note for field in parsed.values() if field.note],
    )


def _joined_name(columns: list[SourceColumn]) -> str:
    return "+".join(column.name for column in columns)


def _select_fields(table: SourceTable, mapping: ColumnsByField) -> pl.LazyFrame:
    """The row numbers, and one column of raw cells for each field."""
    fields = {
        raw_column(field): _join_columns(table, field, columns)
        for field, columns in mapping.items()
    }
    return without_blank_rows(table.rows).select(ROW_NUMBER, **fields)


def _join_columns(table: SourceTable, field: str, columns: list[SourceColumn]) -> pl.Expr:
    parts = []
    dtypes = []
    for column in columns:
        dtype = table.rows.select(column.values).collect_schema().dtypes()[0]
        if dtype.is_nested() or dtype in (pl.Object, pl.Duration):
            raise InputError(f"{column.name} holds {dtype}, where {field} needs a number or text")
        parts.append(clean_cells(column.values, dtype))
        dtypes.append(dtype)
    if len(parts) == 1:
        return parts[0]
    if field in TIME_FIELDS:
        return join_date_and_time(parts)
    return pl.concat_str(map(as_identifier, parts, dtypes), separator=ID_SEPARATOR)


def _parse_field(
    cells: Cells, table: SourceTable, settings: Settings, times: TimeParser
) -> ParsedField:
    if cells.field in TIME_FIELDS:
        return times.parse(cells)
    if cells.field == "fraud":
        return parse_fraud(cells, settings.fraud_values)
    kind = _kind_of(cells.field, settings)
    if kind is None:
        return parse_attribute(cells, table, settings.decimal_mark)
    if kind == "number":
        return parse_numbers(cells, settings.decimal_mark, table.has_decimal_points)
    return parse_identifiers(cells)


def _kind_of(field: str, settings: Settings) -> AttributeKind | None:
    if field.startswith(ATTRIBUTE_PREFIX):
        return settings.extra_fields[field.removeprefix(ATTRIBUTE_PREFIX)]
    return "number" if field in ("amount", "incumbent") else "category"


def _validate(
    raw: pl.LazyFrame, cells: dict[str, Cells], parsed: dict[str, ParsedField], folder: Path
) -> pl.LazyFrame:
    """Every field's parsed values, computed and checked in one pass. Raises `InputError`."""
    checks = []
    for field in parsed:
        for problem, is_bad in parsed[field].problems.items():
            checks.append(_Check(field, problem, is_bad))
    for field in REQUIRED_FIELDS:
        if field in cells:
            checks.append(_Check(field, MISSING_VALUE, pl.col(field).is_null()))

    rows = raw.with_columns(**{field: parsed[field].value for field in parsed})
    failures = [pl.when(check.is_bad).then(index) for index, check in enumerate(checks)]
    values = rows.select(*parsed, pl.coalesce(failures).alias(PROBLEM_INDEX))
    if "transaction_id" not in cells:
        values = values.with_row_index("transaction_id").cast({"transaction_id": pl.String})
    checked = cache_on_disk([values], folder)
    first_failure = checked.select(pl.min(PROBLEM_INDEX)).collect().item()
    if first_failure is not None:
        check = checks[first_failure]
        raise replace(cells[check.field], rows=rows).error(check.is_bad, check.problem)
    return checked.drop(PROBLEM_INDEX)


def _with_all_columns(rows: pl.LazyFrame, settings: Settings, has_ids: bool) -> pl.LazyFrame:
    """The columns of `History.frame` in their order, with nulls for those the source lacks."""
    present = rows.collect_schema()
    optional: dict[str, pl.DataType] = dict.fromkeys(OPTIONAL_FIELDS, pl.String()) | {
        "fraud": pl.Boolean(),
        "label_timestamp": UTC_DATETIME,
    }
    rows = rows.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in optional.items() if name not in present
    )
    # Without ids, a transaction is known by its content: its row number depends on other rows.
    identity = (
        pl.col("transaction_id")
        if has_ids
        else pl.format("{} {} {}", "client_id", pl.col("timestamp").dt.epoch(), "amount")
    )
    incumbent = ["incumbent"] if "incumbent" in present else []
    return rows.select(
        *REQUIRED_FIELDS,
        *OPTIONAL_FIELDS,
        *(ATTRIBUTE_PREFIX + name for name in settings.extra_fields),
        "fraud",
        label_time(identity, settings.label_delay_range).alias("label_timestamp"),
        *incumbent,
    )
