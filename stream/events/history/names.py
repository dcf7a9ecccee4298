"""Ids and categories, which are text however much they look like numbers."""

import polars as pl

from stream.events.history.cells import Cells, Reading
from stream.records.text import MAX_TEXT_BYTES


def as_name(cells: pl.Expr, kind: pl.DataType) -> pl.Expr:
    """A spreadsheet's 7.0 is "7"."""
    text = cells.cast(pl.String)
    if kind.is_integer():
        return text
    return (
        pl.when(text.str.contains(r"^-?[0-9]+\.0$"))
        .then(text.str.strip_suffix(".0"))
        .otherwise(text)
    )


def read_name(cells: Cells) -> Reading:
    value, name = as_name(cells.raw, cells.kind), cells.parsed
    if cells.kind.is_integer():
        return Reading(value)
    faults = {
        f"is longer than {MAX_TEXT_BYTES} bytes; shorten it": name.str.len_bytes() > MAX_TEXT_BYTES,
        "holds a NUL character; remove it": name.str.contains("\0", literal=True),
    }
    if cells.field.endswith("_id"):
        rounded = name.str.contains(r"^[0-9]([.,][0-9]+)?[eE]\+[0-9]+$")
        if cells.kind.is_float():
            rounded |= cells.raw.abs() >= (2**24 if cells.kind == pl.Float32 else 2**53)
        faults["has lost digits to rounding; export the column as text"] = rounded
    return Reading(value, faults)
