"""One field's cells, and what a reading of them consists of."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from stream.errors import InputError
from stream.events.history.table import PLACE, PLACES_SHOWN, refusal

# What databases and data frames write for no value. NA is absent because it is also Namibia.
NO_TEXT = ["", "NULL", "null", "\\N", "NaN", "nan", "N/A", "n/a", "#N/A", "<NA>"]
NO_VALUE = ["NA", "None", "none", "NaT", "-", "?"]


@dataclass(frozen=True)
class Reading:
    value: pl.Expr
    # What is wrong, in words that follow the cell's text, and the rows where it is.
    faults: dict[str, pl.Expr] = field(default_factory=dict)
    note: str | None = None


@dataclass(frozen=True)
class Cells:
    rows: pl.LazyFrame
    field: str
    column: str  # As the source calls it.
    unit: str

    @property
    def raw(self) -> pl.Expr:
        return pl.col(raw_name(self.field))

    @property
    def parsed(self) -> pl.Expr:
        """The reading's value, for use in its faults."""
        return pl.col(self.field)

    @property
    def unread(self) -> pl.Expr:
        return self.text.is_not_null() & self.parsed.is_null()

    @property
    def kind(self) -> pl.DataType:
        return self.rows.collect_schema()[raw_name(self.field)]

    @property
    def text(self) -> pl.Expr:
        """The cells of a field that is never a name, where more words can mean no value."""
        text = self.raw.cast(pl.String)
        return pl.when(~text.is_in(NO_VALUE)).then(text)

    def measure(self, *measures: pl.Expr) -> tuple[Any, ...]:
        named = (measure.alias(str(index)) for index, measure in enumerate(measures))
        return self.rows.select(named).collect().row(0)

    def refusal(self, where: pl.Expr, problem: str) -> InputError:
        found = self.rows.filter(where).select(PLACE, self.raw.cast(pl.String))
        places, values = found.head(PLACES_SHOWN).collect()
        total = found.select(pl.len()).collect().item()
        shown = "" if values[0] is None else f" {values[0][:60]!r}"
        return refusal(self.unit, places.to_list(), total, f"{self.column}{shown} {problem}")


def raw_name(field: str) -> str:
    return f"#raw {field}"


def trimmed(cells: pl.Expr, kind: pl.DataType) -> pl.Expr:
    """Numbers and times as they are, all else as text, and null for every kind of blank."""
    if kind.is_float():
        return cells.fill_nan(None)
    if kind.is_numeric() or kind in (pl.Datetime, pl.Date):
        return cells
    text = cells.cast(pl.String).str.strip_chars()
    return pl.when(~text.is_in(NO_TEXT)).then(text)
