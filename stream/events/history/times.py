"""Parse time columns to UTC. Neither an origin nor the order of day and month is ever guessed."""

import re
from datetime import UTC, datetime

import polars as pl

from stream.errors import InputError
from stream.events.history.cells import Cells, ParsedField
from stream.events.history.time_formats import (
    DATES_BY_ORDER,
    PLAUSIBLE_RANGE,
    UTC_DATETIME,
    find_layout,
    from_microseconds,
    local_to_utc,
    parse_times,
)
from stream.events.values import EARLIEST_MILLISECONDS, EARLIEST_TIME
from stream.settings import DAY, HOUR, MINUTE, Settings

ORIGIN = datetime(2000, 1, 3, tzinfo=UTC)  # A Monday, for times that count from an unknown day.
UNITS = {
    "ms": ("milliseconds", 0.001),
    "s": ("seconds", 1.0),
    "m": ("minutes", MINUTE),
    "h": ("hours", HOUR),
    "d": ("days", DAY),
}
EARLIEST_EPOCH = {"s": EARLIEST_TIME, "ms": EARLIEST_MILLISECONDS}


def join_date_and_time(parts: list[pl.Expr]) -> pl.Expr:
    """Drops the midnight that a workbook adds to a date, and the 1899 date it adds to a time."""
    date = parts[0].cast(pl.String).str.replace(r"[ T]00:00:00(\.0+)?$", "")
    clock = [part.cast(pl.String).str.replace(r"^1899-12-3[01] ", "") for part in parts[1:]]
    return pl.concat_str(date, *clock, separator=" ")


class TimeParser:
    """Parses a file's time columns, `timestamp` first.

    What that column shows of the origin, and of the order of day and month, holds for the others.
    """

    def __init__(self, settings: Settings) -> None:
        self.zone = settings.timezone
        self.unit = settings.time_unit
        self.given_layout = settings.time_format
        if "%Z" in (self.given_layout or ""):
            raise InputError(
                "--time-format: a zone's name (%Z) does not fix an offset; "
                "write the name itself in the layout, and set --timezone"
            )
        self.counts_from_origin = False
        self.possible_orders = list(DATES_BY_ORDER)
        day_and_month = re.match(r"%-?(?P<first>[dm])\W+%-?[dm]", self.given_layout or "")
        if day_and_month:
            self.possible_orders = ["day first" if day_and_month["first"] == "d" else "month first"]

    def parse(self, cells: Cells) -> ParsedField:
        if cells.dtype.is_temporal():
            return self._parse_typed(cells)
        number = cells.text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if self.unit and cells.field == "timestamp":
            lowest = cells.aggregate(number.min())
            earliest_epoch = EARLIEST_EPOCH.get(self.unit, float("inf"))
            self.counts_from_origin = lowest is not None and lowest < earliest_epoch
        if self.unit and self.counts_from_origin:
            unit_name, unit_seconds = UNITS[self.unit]
            return self._parse_counts(cells, number, unit_name, unit_seconds)
        return self._parse_text(cells)

    def _parse_typed(self, cells: Cells) -> ParsedField:
        if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
            times = cells.raw.dt.convert_time_zone("UTC").cast(UTC_DATETIME)
        else:
            times = local_to_utc(cells.raw.cast(pl.Datetime("us")), self.zone)
        problem = "is not a plausible time, from 1973 on; mend it"
        return ParsedField(times, {problem: ~cells.parsed.is_between(*PLAUSIBLE_RANGE)})

    def _parse_counts(
        self, cells: Cells, number: pl.Expr, unit: str, seconds: float
    ) -> ParsedField:
        times = from_microseconds(number * (seconds * 1e6) + ORIGIN.timestamp() * 1e6)
        problem = f"is not a plausible number of {unit}; mend it, or change --time-unit"
        note = (
            f"{cells.column} counts {unit} from an unknown origin, taken as "
            f"{ORIGIN:%Y-%m-%d %H:%M} UTC, so the dates shown are not the real ones."
        )
        is_bad = cells.failed_to_parse | ~cells.parsed.is_between(*PLAUSIBLE_RANGE)
        return ParsedField(times, {problem: is_bad}, note)

    def _parse_text(self, cells: Cells) -> ParsedField:
        text = cells.text.str.strip_suffix(".0") if cells.dtype.is_float() else cells.text
        if not self.given_layout:
            text = text.str.to_uppercase().str.replace(r" ?(?:UTC|GMT)$", "Z")
        layouts_by_order: dict[str, list[str]] = {}
        failures: list[pl.Expr] = []
        for order in self.possible_orders:
            layouts, complete = self._find_layouts(cells, text, order)
            times = parse_times(text, layouts, self.zone)
            if not complete:
                failures.append(text.is_not_null() & times.is_null())
            elif any(layout.startswith(DATES_BY_ORDER[order]) for layout in layouts):
                layouts_by_order[order] = layouts
            else:  # No date in this column depends on the order of day and month.
                return ParsedField(times)
        if not layouts_by_order:
            raise _unreadable_error(cells, failures)
        if len(layouts_by_order) > 1:
            self._refuse_ambiguity(cells, text, layouts_by_order)
        order, layouts = layouts_by_order.popitem()
        self.possible_orders = [order]
        return ParsedField(
            parse_times(text, layouts, self.zone), note=f"{cells.column} has the {order}."
        )

    def _find_layouts(self, cells: Cells, text: pl.Expr, order: str) -> tuple[list[str], bool]:
        """The layouts that the column uses, and whether they read all of it.

        Each round adds a layout for the first value that is still unread.
        """
        layouts: list[str] = []
        values = cells.rows.select(text=text).drop_nulls()
        while True:
            unread = values.filter(parse_times(pl.col("text"), layouts, self.zone).is_null())
            example = unread.head(1).collect()
            if example.is_empty():
                return layouts, True
            try:
                layout = find_layout(example.item(), self.given_layout, order)
            except pl.exceptions.PolarsError as error:
                cause = str(error).partition("\n")[0]
                raise InputError(f"--time-format {self.given_layout!r}: {cause}") from None
            if not layout or layout in layouts:
                return layouts, False
            if layout == self.given_layout:
                layouts.insert(0, layout)  # It wins where a common layout would also fit.
            else:
                layouts.append(layout)

    def _refuse_ambiguity(
        self, cells: Cells, text: pl.Expr, layouts_by_order: dict[str, list[str]]
    ) -> None:
        day_first = parse_times(text, layouts_by_order["day first"], self.zone)
        month_first = parse_times(text, layouts_by_order["month first"], self.zone)
        is_ambiguous = day_first != month_first
        if not cells.aggregate(is_ambiguous.any()):
            return

        def example(order: str) -> str:
            dates = DATES_BY_ORDER[order]
            layout = next(layout for layout in layouts_by_order[order] if layout.startswith(dates))
            return layout.replace("%.f", "")

        flag = f"--time-format '{example('day first')}' or '{example('month first')}'"
        raise cells.error(
            is_ambiguous, f"may have the day or the month first; say which with {flag}"
        )


def _unreadable_error(cells: Cells, failures: list[pl.Expr]) -> InputError:
    """Blame the rows that fail under whichever order of day and month reads the most."""
    counts = cells.aggregate_many(*(failed.sum() for failed in failures))
    failed = failures[counts.index(min(counts))]
    is_number = cells.text.filter(failed).str.contains(r"^-?[0-9]+([.,][0-9]+)?$")
    if cells.aggregate(is_number.all()):
        problem = (
            "is not in epoch seconds or milliseconds; export dates, or if it counts from an "
            f"unknown origin, give its unit with --time-unit ({', '.join(UNITS)})"
        )
    else:
        problem = (
            "is not a time from 1973 on, in a known layout that agrees with the other rows; "
            "mend it, or give the layout, as in --time-format '%d/%m/%y %H:%M'"
        )
    return cells.error(failed, problem)
