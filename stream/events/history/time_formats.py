"""The layouts in which a time may be written, and how text in each is converted to UTC."""

import re
from datetime import UTC, datetime, timedelta
from itertools import product

import polars as pl

from stream.events.values import EARLIEST_MILLISECONDS, EARLIEST_TIME, LATEST_MILLISECONDS

UTC_DATETIME = pl.Datetime("us", "UTC")
PLAUSIBLE_RANGE = (
    datetime.fromtimestamp(EARLIEST_TIME, UTC),
    datetime.fromtimestamp(EARLIEST_MILLISECONDS, UTC),
)

EPOCH = "epoch"  # Stands in for a layout: seconds or milliseconds since 1970.
COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?$"
COMPACT_LAYOUTS = ("%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
UNAMBIGUOUS_DATES = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%B %d, %Y",
    "%B %d %Y",
    "%a, %d %b %Y",
)
DATES_BY_ORDER = {
    "day first": ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"),
    "month first": ("%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y"),
}
CLOCKS = ("%H:%M:%S%.f", "%H:%M:%S,%3f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
COMPACT_CLOCKS = ("T%H%M%S%.f", "T%H%M%S%.f%#z", "%H%M%S", "%H%M")
SEPARATED_CLOCKS = tuple(
    separator + clock + offset
    for separator, clock, offset in product(("T", " ", ", "), CLOCKS, ("", "%#z"))
)
TIMES_OF_DAY = ("", *SEPARATED_CLOCKS, *COMPACT_CLOCKS)  # What may follow a date.


def find_layout(value: str, given_layout: str | None, order: str) -> str | None:
    """The first layout that reads `value`: the user's own, epoch time, or a common one."""
    groups = [[given_layout]] if given_layout else []
    groups.append([EPOCH])
    for date in (*UNAMBIGUOUS_DATES, *DATES_BY_ORDER[order]):
        groups.append([date + time for time in TIMES_OF_DAY])
    example = pl.DataFrame({"text": [value]})
    for layouts in groups:  # One query tries a whole group.
        attempts = example.select(
            parse_times(pl.col("text"), [layout], "UTC").alias(layout) for layout in layouts
        )
        for layout in layouts:
            if attempts[layout].is_not_null().any():
                return layout
    return None


def parse_times(text: pl.Expr, layouts: list[str], zone: str) -> pl.Expr:
    """Each value by the first of `layouts` that gives a plausible time, or null."""
    attempts = []
    for layout in layouts:
        if layout == EPOCH:
            number = pl.when(~text.str.contains(COMPACT_DATE)).then(text)
            times = _from_epoch(number.cast(pl.Float64, strict=False))
        else:
            times = text.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
            has_offset = re.search(r"%[#:]*z|%\+", layout)
            if not has_offset:
                times = local_to_utc(times, "UTC" if layout == "%s" else zone)
            if layout in COMPACT_LAYOUTS:  # Otherwise the number 2026031 would be read as a date.
                times = pl.when(text.str.contains(COMPACT_DATE)).then(times)
        # Without this, %Y would take the 03 of 03/04/26 for a year.
        attempts.append(pl.when(times.is_between(*PLAUSIBLE_RANGE)).then(times))
    return pl.coalesce(attempts or pl.lit(None, UTC_DATETIME))


def local_to_utc(times: pl.Expr, zone: str) -> pl.Expr:
    """An hour that daylight saving repeats or skips gets the offset from before the change."""

    def in_utc(times: pl.Expr) -> pl.Expr:
        local = times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        return local.dt.convert_time_zone("UTC")

    if zone == "UTC":
        return times.dt.replace_time_zone("UTC")
    day = timedelta(days=1)
    with_previous_days_offset = in_utc(times - day) + day
    return in_utc(times).fill_null(with_previous_days_offset)


def from_microseconds(count: pl.Expr) -> pl.Expr:
    in_range = pl.when(count.abs() < LATEST_MILLISECONDS * 1e3).then(count.round())
    return in_range.cast(pl.Int64, strict=False).cast(UTC_DATETIME)


def _from_epoch(number: pl.Expr) -> pl.Expr:
    microseconds_per_unit = pl.when(number < EARLIEST_MILLISECONDS).then(1e6).otherwise(1e3)
    return from_microseconds(number * microseconds_per_unit)
