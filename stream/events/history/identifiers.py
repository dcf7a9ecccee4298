"""Ids and categories, which are text however much they look like numbers."""

import polars as pl

from stream.events.history.cells import Cells, ParsedField
from stream.records.text import MAX_TEXT_BYTES

SCIENTIFIC_NOTATION = r"^[0-9]([.,][0-9]+)?[eE]\+[0-9]+$"


def as_identifier(cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The cells as text. A whole number loses the ".0" that a spreadsheet adds to it."""
    text = cells.cast(pl.String)
    if dtype.is_integer():
        return text
    return (
        pl.when(text.str.contains(r"^-?[0-9]+\.0$"))
        .then(text.str.strip_suffix(".0"))
        .otherwise(text)
    )


def parse_identifiers(cells: Cells) -> ParsedField:
    value = as_identifier(cells.raw, cells.dtype)
    if cells.dtype.is_integer():
        return ParsedField(value)
    too_long = cells.parsed.str.len_bytes() > MAX_TEXT_BYTES
    problems = {
        f"is longer than {MAX_TEXT_BYTES} bytes; shorten it": too_long,
        "holds a NUL character; remove it": cells.parsed.str.contains("\0", literal=True),
    }
    if cells.field.endswith("_id"):
        rounded = cells.parsed.str.contains(SCIENTIFIC_NOTATION)
        if cells.dtype.is_float():
            exact_below = 2**24 if cells.dtype == pl.Float32 else 2**53
            rounded |= cells.raw.abs() >= exact_below
        problems["has lost digits to rounding; export the column as text"] = rounded
    return ParsedField(value, problems)
