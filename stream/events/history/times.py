"""Times as instants in UTC. Neither an origin nor the order of day and month is ever guessed."""

import re
from datetime import UTC, datetime

import polars as pl

from stream.errors import InputError
from stream.events.history.cells import Cells, Reading
from stream.events.history.time_formats import (
    INSTANT,
    ORDERS,
    PLAUSIBLE,
    find_layout,
    from_microseconds,
    localized,
    parse,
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
    """A workbook gives a date a midnight, and a time of day a date in 1899."""
    date, *rest = (part.cast(pl.String) for part in parts)
    clock = (part.str.replace(r"^1899-12-3[01] ", "") for part in rest)
    return pl.concat_str(date.str.replace(r"[ T]00:00:00(\.0+)?$", ""), *clock, separator=" ")


class TimeReader:
    """Reads a file's time columns. What `timestamp` settles also holds for those after it."""

    def __init__(self, settings: Settings) -> None:
        self.zone, self.unit = settings.timezone, settings.time_unit
        self.stated = settings.time_format
        if "%Z" in (self.stated or ""):
            raise InputError(
                "--time-format: a zone's name (%Z) does not fix an offset; "
                "write the name itself in the layout, and set --timezone"
            )
        self.from_origin = False
        self.orders = list(ORDERS)
        if found := re.match(r"%-?([dm])\W+%-?[dm]", self.stated or ""):
            self.orders = ["day first" if found[1] == "d" else "month first"]

    def read(self, cells: Cells) -> Reading:
        if cells.kind.is_temporal():
            return self._read_native(cells)
        number = cells.text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if self.unit and cells.field == "timestamp":
            (lowest,) = cells.measure(number.min())
            epoch = EARLIEST_EPOCH.get(self.unit, float("inf"))
            self.from_origin = lowest is not None and lowest < epoch
        if self.unit and self.from_origin:
            return self._read_counts(cells, number, *UNITS[self.unit])
        return self._read_text(cells)

    def _read_native(self, cells: Cells) -> Reading:
        if isinstance(cells.kind, pl.Datetime) and cells.kind.time_zone:
            times = cells.raw.dt.convert_time_zone("UTC").cast(INSTANT)
        else:
            times = localized(cells.raw.cast(pl.Datetime("us")), self.zone)
        problem = "is not a plausible time, from 1973 on; mend it"
        return Reading(times, {problem: ~cells.parsed.is_between(*PLAUSIBLE)})

    def _read_counts(self, cells: Cells, number: pl.Expr, unit: str, seconds: float) -> Reading:
        times = from_microseconds(number * (seconds * 1e6) + ORIGIN.timestamp() * 1e6)
        problem = f"is not a plausible number of {unit}; mend it, or change --time-unit"
        note = (
            f"{cells.column} counts {unit} from an unknown origin, taken as "
            f"{ORIGIN:%Y-%m-%d %H:%M} UTC, so the dates shown are not the real ones."
        )
        return Reading(times, {problem: cells.unread | ~cells.parsed.is_between(*PLAUSIBLE)}, note)

    def _read_text(self, cells: Cells) -> Reading:
        text = cells.text.str.strip_suffix(".0") if cells.kind.is_float() else cells.text
        if not self.stated:
            text = text.str.to_uppercase().str.replace(r" ?(?:UTC|GMT)$", "Z")
        fits: dict[str, list[str]] = {}
        failures: list[pl.Expr] = []
        for order in self.orders:
            layouts, complete = self._find_layouts(cells, text, order)
            times = parse(text, layouts, self.zone)
            if not complete:
                failures.append(text.is_not_null() & times.is_null())
            elif any(layout.startswith(ORDERS[order]) for layout in layouts):
                fits[order] = layouts
            else:
                return Reading(times)
        if not fits:
            raise _unreadable(cells, failures)
        if len(fits) > 1:
            self._refuse_ambiguity(cells, text, fits)
        order, layouts = fits.popitem()
        self.orders = [order]
        return Reading(parse(text, layouts, self.zone), note=f"{cells.column} has the {order}.")

    def _find_layouts(self, cells: Cells, text: pl.Expr, order: str) -> tuple[list[str], bool]:
        """Add a layout for the first value not yet read, until all are read or one fits none."""
        layouts: list[str] = []
        values = cells.rows.select(text=text).drop_nulls()
        while True:
            unread = values.filter(parse(pl.col("text"), layouts, self.zone).is_null())
            if (example := unread.head(1).collect()).is_empty():
                return layouts, True
            try:
                layout = find_layout(example.item(), self.stated, order)
            except pl.exceptions.PolarsError as error:
                cause = str(error).partition("\n")[0]
                raise InputError(f"--time-format {self.stated!r}: {cause}") from None
            if not layout or layout in layouts:
                return layouts, False
            # The stated layout comes first, where a usual one would also fit.
            layouts.insert(0 if layout == self.stated else len(layouts), layout)

    def _refuse_ambiguity(self, cells: Cells, text: pl.Expr, fits: dict[str, list[str]]) -> None:
        day_first, month_first = (parse(text, layouts, self.zone) for layouts in fits.values())
        if cells.measure((day_first != month_first).any())[0]:
            day, month = (next(x for x in fits[o] if x.startswith(ORDERS[o])) for o in ORDERS)
            flag = f"--time-format '{day}' or '{month}'".replace("%.f", "")
            problem = f"may have the day or the month first; say which with {flag}"
            raise cells.refusal(day_first != month_first, problem)


def _unreadable(cells: Cells, failures: list[pl.Expr]) -> InputError:
    """Blame the rows that fail under whichever order of day and month reads the most."""
    counts = cells.measure(*(failed.sum() for failed in failures))
    failed = failures[counts.index(min(counts))]
    if cells.measure(cells.text.filter(failed).str.contains(r"^-?[0-9]+([.,][0-9]+)?$").all())[0]:
        problem = (
            "is not in epoch seconds or milliseconds; export dates, or if it counts from an "
            f"unknown origin, give its unit with --time-unit ({', '.join(UNITS)})"
        )
    else:
        problem = (
            "is not a time from 1973 on, in a known layout that agrees with the other rows; "
            "mend it, or give the layout, as in --time-format '%d/%m/%y %H:%M'"
        )
    return cells.refusal(failed, problem)
