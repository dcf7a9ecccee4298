"""One field's cells as the source has them, and the result of parsing them."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from stream.errors import InputError
from stream.events.history.table import BAD_ROWS_SHOWN, ROW_NUMBER, bad_rows_error
from stream.events.values import AMBIGUOUS_NULL_WORDS, NULL_WORDS


@dataclass(frozen=True)
class ParsedField:
    value: pl.Expr
    # Each possible problem, worded to follow the cell's text, and the rows that have it.
    problems: dict[str, pl.Expr] = field(default_factory=dict)
    note: str | None = None  # Tells the user how the field was interpreted.


@dataclass(frozen=True)
class Cells:
    rows: pl.LazyFrame
    field: str
    column: str  # The field's name in the source.
    row_noun: str
    ignored: pl.Expr | None = None  # The cells that `text` leaves out.

    @property
    def raw(self) -> pl.Expr:
        return pl.col(raw_column(self.field))

    @property
    def dtype(self) -> pl.DataType:
        return self.rows.collect_schema()[raw_column(self.field)]

    @property
    def text(self) -> pl.Expr:
        """The cells as text, with the ambiguous null words as null. Not for ids or categories."""
        text = self.raw.cast(pl.String)
        is_missing = text.is_in(AMBIGUOUS_NULL_WORDS)
        if self.ignored is not None:
            is_missing |= self.ignored
        return pl.when(~is_missing).then(text)

    @property
    def parsed(self) -> pl.Expr:
        """The parsed value. Only the expressions in `ParsedField.problems` can refer to it."""
        return pl.col(self.field)

    @property
    def failed_to_parse(self) -> pl.Expr:
        return self.text.is_not_null() & self.parsed.is_null()

    def aggregate(self, expression: pl.Expr) -> Any:
        return self.aggregate_many(expression)[0]

    def aggregate_many(self, *expressions: pl.Expr) -> tuple[Any, ...]:
        """One value for each expression, from a single pass over the rows."""
        named = (expression.alias(str(index)) for index, expression in enumerate(expressions))
        return self.rows.select(named).collect().row(0)

    def error(self, is_bad: pl.Expr, problem: str) -> InputError:
        """An error that quotes the first bad cell, and says where the others are."""
        bad_rows = self.rows.filter(is_bad).select(ROW_NUMBER, self.raw.cast(pl.String))
        numbers, values = bad_rows.head(BAD_ROWS_SHOWN).collect().get_columns()
        total = bad_rows.select(pl.len()).collect().item()
        subject = self.column if values[0] is None else f"{self.column} {values[0][:60]!r}"
        return bad_rows_error(self.row_noun, numbers.to_list(), total, f"{subject} {problem}")


def raw_column(field: str) -> str:
    return f"#raw {field}"


def clean_cells(cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Keep numbers and times, turn all else into trimmed text, and make every blank null."""
    if dtype.is_float():
        return cells.fill_nan(None)
    if dtype.is_numeric() or dtype in (pl.Datetime, pl.Date):
        return cells
    text = cells.cast(pl.String).str.strip_chars()
    return pl.when(~text.is_in(NULL_WORDS)).then(text)
