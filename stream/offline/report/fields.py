"""The fraud rate by each field, over every row of known outcome."""

import calendar
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from stream.offline.backtest import Backtest
from stream.offline.evaluation import Evaluation
from stream.offline.outcomes import KNOWN
from stream.settings import ATTRIBUTE_PREFIX, OPTIONAL_FIELDS

_VALUES_SHOWN = 7
_SAMPLE = 50_000
_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.99)

Grouping = tuple[pl.Expr, list[str]]  # Each row's group, and the groups' names.


class Group(NamedTuple):
    name: str
    transactions: int
    rate: float


def fraud_rates(result: Evaluation, backtest: Backtest) -> Iterator[tuple[str, list[Group]]]:
    known = backtest.scored.filter(KNOWN)
    for title, (group, names) in _groupings(result, known):
        counts = known.group_by(group.alias("group")).agg(pl.len(), pl.mean("fraud"))
        rows = counts.sort("group", nulls_last=True).collect(engine="streaming").iter_rows()
        groups = [Group("(blank)" if at is None else names[at], *rest) for at, *rest in rows]
        if len(groups) > 1:
            yield title, groups


def _groupings(result: Evaluation, known: pl.LazyFrame) -> Iterator[tuple[str, Grouping]]:
    attributes = [ATTRIBUTE_PREFIX + name for name in result.settings.attribute_kinds]
    columns = [field for field in OPTIONAL_FIELDS if field in result.history.used] + attributes
    spaced = pl.col("number") % (result.scored // _SAMPLE + 1) == 0
    sampled = known.with_row_index("number").filter(spaced).select("value", "unit", *columns)
    sample = sampled.collect(engine="streaming")

    counted = pl.col("unit") == result.currency.unit
    bands, names = _bands(pl.col("value"), sample.filter(counted)["value"])
    yield (
        "amount",
        (pl.when(counted).then(bands).otherwise(len(names)), [*names, "(other currencies)"]),
    )
    time = pl.col("timestamp").dt.convert_time_zone(result.settings.timezone).dt
    hours = [f"{hour:02}:00 to {hour + 3:02}:00" for hour in range(0, 24, 3)]
    yield f"hour ({result.settings.timezone})", (time.hour() // 3, hours)
    yield "weekday", (time.weekday() - 1, list(calendar.day_name))
    for column in columns:
        cells, values = pl.col(column), sample[column]
        grouping = _bands(cells, values) if values.dtype.is_numeric() else _top(known, values)
        yield column.removeprefix(ATTRIBUTE_PREFIX), grouping


def _bands(cells: pl.Expr, sample: pl.Series) -> Grouping:
    quantiles = (sample.quantile(share) for share in _QUANTILES)
    edges = sorted({float(f"{edge:.2g}") for edge in quantiles if edge is not None}) or [0]
    if 0 < sample.n_unique() <= _VALUES_SHOWN:
        edges = sample.drop_nulls().unique().sort().to_list() or edges
    shown = [f"{edge:,.12g}" for edge in edges]
    between = (f"{low} to under {high}" for low, high in pairwise(shown))
    band = pl.sum_horizontal((cells >= edge for edge in edges), ignore_nulls=False)
    return band, [f"under {shown[0]}", *between, f"{shown[-1]} or more"]


def _top(known: pl.LazyFrame, sample: pl.Series) -> Grouping:
    """The values with most frauds, then the commonest. No table of all values is ever built."""
    cells, values = pl.col(sample.name).alias("value"), []
    for rows in (known.filter("fraud"), sample.to_frame().lazy()):
        counts = rows.select(cells).drop_nulls().group_by("value").len()
        top = counts.sort("len", "value", descending=[True, False]).head(_VALUES_SHOWN)
        values += top.collect(engine="streaming")["value"].to_list()
    names = list(dict.fromkeys(values))[:_VALUES_SHOWN]
    place = cells.replace_strict(names, range(len(names)), default=len(names), return_dtype=pl.Int8)
    return pl.when(cells.is_not_null()).then(place), [*names, "(all others)"]
