"""From a source to a history: open it, pick the columns, read each field, check, and sort."""

import csv
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import fastexcel
import polars as pl

from stream.errors import InputError
from stream.events.history.cells import Cells, Reading, raw_name, trimmed
from stream.events.history.columns import Sources, find_sources, unused, wanted_names
from stream.events.history.history import History
from stream.events.history.labels import label_time, read_fraud
from stream.events.history.names import as_name, read_name
from stream.events.history.numbers import is_numeric, read_number
from stream.events.history.ordering import count_distinct, sorted_shares
from stream.events.history.sources import open_table
from stream.events.history.table import PLACE, SourceTable, spill, without_blank_rows
from stream.events.history.time_formats import INSTANT
from stream.events.history.times import TimeReader, join_date_and_time
from stream.settings import (
    ATTRIBUTE_PREFIX,
    ID_SEPARATOR,
    OPTIONAL_FIELDS,
    REQUIRED_FIELDS,
    Settings,
)

TIME_FIELDS = ("timestamp", "label_timestamp")
FAULT = "#fault"
BLANK = "has no value; fill it in or remove the row"
UNREADABLE = (
    OSError,
    EOFError,
    zlib.error,
    csv.Error,
    fastexcel.FastExcelError,
    pl.exceptions.PolarsError,
)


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
        except UNREADABLE as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{name}: cannot be read: {cause}") from error
        yield history


def _read(
    source: Path | pl.DataFrame, settings: Settings, incumbent: str | None, folder: Path
) -> History:
    table = open_table(source, wanted_names(settings), folder / "raw" / "cells")
    sources = find_sources(table, settings, incumbent)
    used = {field: "+".join(name for name, _ in parts) for field, parts in sources.items()}
    raw = spill([_pick(table, sources)], folder / "raw")
    if not (rows := raw.select(pl.len()).collect().item()):
        raise InputError("there are no transactions under the header")

    cells = {field: Cells(raw, field, column, table.unit) for field, column in used.items()}
    readings = dict(_read_fields(cells, table, settings))
    checked = _checked(raw, cells, readings, folder / "checked")
    has_ids = "transaction_id" in used
    frame = _complete(spill(sorted_shares(checked, has_ids), folder / "sorted"), settings, has_ids)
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
        ignored=unused(table, sources),
        notes=[reading.note for reading in readings.values() if reading.note],
    )


def _pick(table: SourceTable, sources: Sources) -> pl.LazyFrame:
    """One column of cells for each field."""
    fields = {}
    for field, columns in sources.items():
        parts = []
        for name, cells in columns:
            (kind,) = table.rows.select(cells).collect_schema().dtypes()
            if kind.is_nested() or kind in (pl.Object, pl.Duration):
                raise InputError(f"{name} holds {kind}, where {field} needs a number or text")
            parts.append((trimmed(cells, kind), kind))
        if len(parts) == 1:
            fields[raw_name(field)] = parts[0][0]
        elif field in TIME_FIELDS:
            fields[raw_name(field)] = join_date_and_time([cells for cells, _ in parts])
        else:
            fields[raw_name(field)] = pl.concat_str(
                (as_name(*part) for part in parts), separator=ID_SEPARATOR
            )
    return without_blank_rows(table.rows).select(PLACE, **fields)


def _read_fields(
    fields: dict[str, Cells], table: SourceTable, settings: Settings
) -> Iterator[tuple[str, Reading]]:
    times = TimeReader(settings)
    for field, cells in fields.items():
        number = field in ("amount", "incumbent")
        if field.startswith(ATTRIBUTE_PREFIX):
            kind = settings.attribute_kinds[field.removeprefix(ATTRIBUTE_PREFIX)]
            open_to_doubt = not kind and cells.column not in table.texts
            number = is_numeric(cells) if open_to_doubt else kind == "number"
        if field in TIME_FIELDS:
            yield field, times.read(cells)
        elif field == "fraud":
            yield field, read_fraud(cells, settings.fraud_values)
        elif number:
            yield field, read_number(cells, settings.decimal_mark, table.plain_numbers)
        else:
            yield field, read_name(cells)


def _checked(
    raw: pl.LazyFrame, cells: dict[str, Cells], readings: dict[str, Reading], folder: Path
) -> pl.LazyFrame:
    """Every field's values, found in the same pass as their faults."""
    parsed = raw.with_columns(**{field: reading.value for field, reading in readings.items()})
    faults = [
        (field, *fault) for field, reading in readings.items() for fault in reading.faults.items()
    ]
    faults += [
        (field, BLANK, pl.col(field).is_null()) for field in REQUIRED_FIELDS if field in cells
    ]
    first = pl.coalesce(pl.when(where).then(index) for index, (*_, where) in enumerate(faults))
    values = parsed.select(*readings, first.alias(FAULT))
    if "transaction_id" not in cells:
        values = values.with_row_index("transaction_id").cast({"transaction_id": pl.String})
    checked = spill([values], folder)
    if (index := checked.select(pl.min(FAULT)).collect().item()) is not None:
        field, problem, where = faults[index]
        raise replace(cells[field], rows=parsed).refusal(where, problem)
    return checked.drop(FAULT)


def _complete(rows: pl.LazyFrame, settings: Settings, has_ids: bool) -> pl.LazyFrame:
    """Every column that a history promises, in its place."""
    present = rows.collect_schema()
    optional: dict[str, pl.DataType] = dict.fromkeys(OPTIONAL_FIELDS, pl.String()) | {
        "fraud": pl.Boolean(),
        "label_timestamp": INSTANT,
    }
    rows = rows.with_columns(
        pl.lit(None, kind).alias(name) for name, kind in optional.items() if name not in present
    )
    # A row number depends on the other rows, so there the content stands in for the id.
    identity = (
        pl.col("transaction_id")
        if has_ids
        else pl.format("{} {} {}", "client_id", pl.col("timestamp").dt.epoch(), "amount")
    )
    return rows.select(
        *REQUIRED_FIELDS,
        *OPTIONAL_FIELDS,
        *(ATTRIBUTE_PREFIX + name for name in settings.attribute_kinds),
        "fraud",
        label_time(identity, settings.label_delay_range).alias("label_timestamp"),
        *({"incumbent"} & set(present)),
    )
