"""A source's cells, before they are given any meaning."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from stream.errors import InputError

PLACE = "#place"  # Where a person finds the row in the source, counted from 1.
HEADER_SEARCH_ROWS = 100
PLACES_SHOWN = 10


@dataclass(frozen=True)
class Table:
    rows: pl.LazyFrame
    columns: list[tuple[str, pl.Expr]]  # A list, since a header may repeat a name.
    format: str
    unit: str = "row"  # What PLACE counts.
    decimal_mark: str | None = None  # Where the format itself fixes it.


def simplified(name: str) -> str:
    """`Client ID`, `client-id` and `clientId` are one name."""
    return re.sub(r"[\W_]", "", name.casefold()) or name


def header_score(cells: Sequence[str], wanted: Collection[str]) -> int:
    """A header has more words than a title or a row of data, and the names that are wanted."""
    names = {simplified(cell) for cell in cells}
    return sum(name[:1].isalpha() + 3 * (name in wanted) for name in names)


def named_cells(header: Sequence[str]) -> list[tuple[str, pl.Expr]]:
    """Name the columns of a frame that has them numbered from 0."""
    return [(name, pl.col(str(index))) for index, name in enumerate(header) if name]


def refusal(unit: str, places: Sequence[int], total: int, problem: str) -> InputError:
    """The first row's problem, and where to find the others like it."""
    message = f"{unit} {places[0]}: {problem}"
    if others := places[1:PLACES_SHOWN]:
        message += f". Also {unit}{'s' * (len(others) > 1)} {', '.join(map(str, others))}"
    if total > PLACES_SHOWN:
        message += f" and {total - PLACES_SHOWN:,} more"
    return InputError(message)
