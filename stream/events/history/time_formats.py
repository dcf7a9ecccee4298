"""The ways in which a time is written, and the instant that each then means."""

import re
from datetime import UTC, datetime, timedelta
from itertools import product

import polars as pl

from stream.events.values import EARLIEST_MILLISECONDS, EARLIEST_TIME, LATEST_MILLISECONDS

INSTANT = pl.Datetime("us", "UTC")
PLAUSIBLE = (
    datetime.fromtimestamp(EARLIEST_TIME, UTC),
    datetime.fromtimestamp(EARLIEST_MILLISECONDS, UTC),
)

EPOCH = "epoch"
COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?$"
COMPACT_LAYOUTS = ("%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
CLEAR_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"),
    *("%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%B %d, %Y", "%B %d %Y", "%a, %d %b %Y"),
)
ORDERS = {
    "day first": ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"),
    "month first": ("%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y"),
}
CLOCKS = ("%H:%M:%S%.f", "%H:%M:%S,%3f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
COMPACT_CLOCKS = ("T%H%M%S%.f", "T%H%M%S%.f%#z", "%H%M%S", "%H%M")
TIMES_OF_DAY = ("", *map("".join, product(("T", " ", ", "), CLOCKS, ("", "%#z"))), *COMPACT_CLOCKS)


def find_layout(value: str, stated: str | None, order: str) -> str | None:
    """The first layout that reads `value`: the stated one, epoch time, or a usual one."""
    usual = ([date + time for time in TIMES_OF_DAY] for date in (*CLEAR_DATES, *ORDERS[order]))
    example = pl.DataFrame({"text": [value]})
    for layouts in ([stated] if stated else [], [EPOCH], *usual):
        attempts = example.select(parse(pl.col("text"), [one], "UTC").alias(one) for one in layouts)
        if found := next((times.name for times in attempts if times.count()), None):
            return found
    return None


def parse(text: pl.Expr, layouts: list[str], zone: str) -> pl.Expr:
    """Each value by the first of `layouts` that gives a plausible time, or null."""
    attempts = []
    for layout in layouts:
        if layout == EPOCH:
            number = pl.when(~text.str.contains(COMPACT_DATE)).then(text)
            times = _from_epoch(number.cast(pl.Float64, strict=False))
        else:
            times = text.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
            if not re.search(r"%[#:]*z|%\+", layout):
                times = localized(times, "UTC" if layout == "%s" else zone)
            if layout in COMPACT_LAYOUTS:  # Otherwise the count 2026031 is a day in March.
                times = pl.when(text.str.contains(COMPACT_DATE)).then(times)
        # Without this, %Y would take the 03 of 03/04/26 for a year.
        attempts.append(pl.when(times.is_between(*PLAUSIBLE)).then(times))
    return pl.coalesce(attempts or pl.lit(None, INSTANT))


def localized(times: pl.Expr, zone: str) -> pl.Expr:
    """An hour that the clocks repeat or skip has the offset from before the change."""

    def in_utc(times: pl.Expr) -> pl.Expr:
        local = times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        return local.dt.convert_time_zone("UTC")

    if zone == "UTC":
        return times.dt.replace_time_zone("UTC")
    return in_utc(times).fill_null(in_utc(times - timedelta(1)) + timedelta(1))


def from_microseconds(count: pl.Expr) -> pl.Expr:
    dated = pl.when(count.abs() < LATEST_MILLISECONDS * 1e3).then(count.round())
    return dated.cast(pl.Int64, strict=False).cast(INSTANT)


def _from_epoch(number: pl.Expr) -> pl.Expr:
    return from_microseconds(
        number * pl.when(number < EARLIEST_MILLISECONDS).then(1e6).otherwise(1e3)
    )
