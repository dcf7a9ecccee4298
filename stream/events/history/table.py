"""A source's cells, before they are given any meaning."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from stream.errors import InputError

PLACE = "#place"  # Where a person finds the row in the source, counted from 1.
HEADER_SEARCH_ROWS = 100
PLACES_SHOWN = 10


@dataclass(frozen=True)
class SourceTable:
    rows: pl.LazyFrame
    columns: list[tuple[str, pl.Expr]]  # A list, since a header may repeat a name.
    format: str
    unit: str = "row"  # What PLACE counts.
    texts: Collection[str] = ()  # The columns that the format itself declares to be text.
    plain_numbers: bool = False  # Whether the format fixes what 1.234 means.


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


def without_blank_rows(rows: pl.LazyFrame) -> pl.LazyFrame:
    text = pl.selectors.string()
    others = ~text - pl.selectors.by_name(PLACE)
    return rows.filter(pl.any_horizontal(text.str.contains(r"\S"), others.is_not_null()))


def spill(parts: Iterable[pl.LazyFrame], folder: Path) -> pl.LazyFrame:
    """Write `parts` to disk, one at a time, and scan them as one frame."""
    paths = []
    for number, part in enumerate(parts):
        paths.append(folder / f"{number}.parquet")
        part.sink_parquet(paths[-1], compression="lz4", mkdir=True)
    return pl.scan_parquet(paths, glob=False)


def refusal(unit: str, places: Sequence[int], total: int, problem: str) -> InputError:
    """The first row's problem, and where to find the others like it."""
    message = f"{unit} {places[0]}: {problem}"
    if others := places[1:PLACES_SHOWN]:
        message += f". Also {unit}{'s' * (len(others) > 1)} {', '.join(map(str, others))}"
    if total > PLACES_SHOWN:
        message += f" and {total - PLACES_SHOWN:,} more"
    return InputError(message)
