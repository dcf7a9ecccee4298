"""Times as instants in UTC. Neither an origin nor the order of day and month is ever guessed."""

import re
from datetime import UTC, datetime, timedelta
from itertools import product

import polars as pl

from stream.errors import InputError
from stream.events.history.cells import Cells, Reading
from stream.settings import Settings

INSTANT = pl.Datetime("us", "UTC")
ORIGIN = datetime(2000, 1, 3, tzinfo=UTC)  # A Monday, for times that count from an unknown day.
UNITS = {
    "ms": ("milliseconds", 10**3),
    "s": ("seconds", 10**6),
    "m": ("minutes", 60 * 10**6),
    "h": ("hours", 3_600 * 10**6),
    "d": ("days", 86_400 * 10**6),
}
EPOCH_SECONDS, EPOCH_MILLISECONDS, EPOCH_END = 1e8, 1e11, 1e14
PLAUSIBLE = (datetime(1970, 1, 1, tzinfo=UTC), datetime.fromtimestamp(EPOCH_MILLISECONDS, UTC))

COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?$"
CLEAR_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"),
    *("%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%B %d, %Y", "%B %d %Y", "%a, %d %b %Y"),
)
ORDERS = {
    "day first": ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"),
    "month first": ("%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y"),
}
CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
ZONES = ("", "%#z", " %#z")
COMPACT_CLOCKS = ("T%H%M%S%.f", "T%H%M%S%.f%#z", "%H%M%S", "%H%M")
TIMES_OF_DAY = ("", *map("".join, product(("T", " ", ", "), CLOCKS, ZONES)), *COMPACT_CLOCKS)


def join_date_and_time(parts: list[pl.Expr]) -> pl.Expr:
    """A workbook gives a date a midnight, and a time of day a date in 1899."""
    date, *rest = (part.cast(pl.String) for part in parts)
    clock = (part.str.replace(r"^1899-12-3[01] ", "") for part in rest)
    return pl.concat_str(date.str.replace(r"[ T]00:00:00(\.0+)?$", ""), *clock, separator=" ")


class TimeReader:
    """Reads a file's time columns. What the first settles also holds for the next."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.counts_from_origin = False
        self.orders = list(ORDERS)
        if found := re.match(r"%-?([dm])\W+%-?[dm]", settings.time_format or ""):
            self.orders = ["day first" if found[1] == "d" else "month first"]

    def read(self, cells: Cells) -> Reading:
        if isinstance(cells.kind, pl.Datetime) and cells.kind.time_zone:
            reading = Reading(cells.raw.dt.convert_time_zone("UTC").cast(INSTANT))
        elif cells.kind.is_temporal():
            reading = Reading(self._localized(cells.raw.cast(pl.Datetime("us"))))
        elif self._holds_counts(cells):
            reading = self._read_counts(cells)
        else:
            reading = self._read_text(cells)
        faults = reading.faults | {
            "is not a plausible time; mend it": ~cells.parsed.is_between(*PLAUSIBLE)
        }
        return Reading(reading.value, faults, reading.note)

    def _localized(self, times: pl.Expr) -> pl.Expr:
        """An hour that the clocks repeat or skip has the offset from before the change."""

        def localize(times: pl.Expr) -> pl.Expr:
            zone = self.settings.timezone
            local = times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
            return local.dt.convert_time_zone("UTC")

        if self.settings.timezone == "UTC":
            return times.dt.replace_time_zone("UTC")
        return localize(times).fill_null(localize(times - timedelta(1)) + timedelta(1))

    def _holds_counts(self, cells: Cells) -> bool:
        text = cells.text.str.strip_suffix(".0")
        sample = cells.rows.select(text.alias("text")).drop_nulls().head(1_000).collect()["text"]
        if sample.str.replace(",", ".").cast(pl.Float64, strict=False).count() * 2 <= len(sample):
            return False
        if self.settings.time_unit:
            return True
        if (layout := self.settings.time_format) and self._first_fit(sample[0], [layout]):
            return False
        return not sample.str.contains(COMPACT_DATE).all()

    def _read_counts(self, cells: Cells) -> Reading:
        unit = self.settings.time_unit
        number = cells.raw if cells.kind.is_numeric() else cells.text.str.replace(",", ".")
        number = number.cast(pl.Float64, strict=False)
        if unit and cells.field == "timestamp":
            (lowest,) = cells.measure(number.min())
            epoch = {"s": EPOCH_SECONDS, "ms": EPOCH_MILLISECONDS}.get(unit, EPOCH_END)
            self.counts_from_origin = lowest < epoch
        if unit and self.counts_from_origin:
            name, microseconds = UNITS[unit]
            count = number * microseconds
            start = int(ORIGIN.timestamp()) * 10**6
            problem = f"is not a number of {name}; mend it, or change --time-unit"
            note = (
                f"{cells.column} counts {name} from an unknown origin, taken as "
                f"{ORIGIN:%Y-%m-%d %H:%M} UTC, so the dates shown are not the real ones."
            )
        else:
            scale = pl.when(number < EPOCH_MILLISECONDS).then(1e6).otherwise(1e3)
            count = pl.when(number.is_between(EPOCH_SECONDS, EPOCH_END, "left")).then(
                number * scale
            )
            start, note = 0, None
            problem = (
                "is not in epoch seconds or milliseconds; if it counts from an unknown origin, "
                f"give its unit with --time-unit ({', '.join(UNITS)})"
            )
        whole = pl.when(count.abs() < 1e17).then(count.round()).cast(pl.Int64, strict=False)
        unread = cells.parsed.is_null() & cells.text.is_not_null()
        return Reading((whole + start).cast(INSTANT), {problem: unread}, note)

    def _read_text(self, cells: Cells) -> Reading:
        text = cells.text.str.replace(r"^(\d+)\.0$", "$1") if cells.kind.is_float() else cells.text
        if "%Z" not in (self.settings.time_format or ""):
            text = text.str.replace(r" ?(UTC|GMT)$", "Z")
        fits: dict[str, list[str]] = {}
        failures: list[pl.Expr] = []
        for order in self.orders:
            layouts, complete = self._find_layouts(cells, text, ORDERS[order])
            if not complete:
                failures.append(text.is_not_null() & self._parse(text, layouts).is_null())
            elif not any(layout.startswith(ORDERS[order]) for layout in layouts):
                return Reading(self._parse(text, layouts))
            else:
                fits[order] = layouts
        if not fits:
            counts = cells.measure(*(failed.sum() for failed in failures))
            raise cells.refusal(
                failures[counts.index(min(counts))],
                "is not a time like the others, or in a known layout; mend it, "
                "or give the layout, as in --time-format '%d/%m/%y %H:%M'",
            )
        if len(fits) > 1:
            day, month = (next(x for x in fits[o] if x.startswith(ORDERS[o])) for o in fits)
            flags = f"--time-format '{day}' or '{month}'".replace("%.f", "")
            problem = f"may have the day or the month first; say which with {flags}"
            raise cells.refusal(
                text.is_not_null()
                & (text == text.filter(self._parse(text, [day]).is_not_null()).first()),
                problem,
            )
        ((order, layouts),) = fits.items()
        self.orders = [order]
        return Reading(self._parse(text, layouts), note=f"{cells.column} has the {order}.")

    def _find_layouts(
        self, cells: Cells, text: pl.Expr, dates: tuple[str, ...]
    ) -> tuple[list[str], bool]:
        """Add a layout for the first value not yet read, until all are read or one fits none."""
        layouts: list[str] = []
        stated = [self.settings.time_format] if self.settings.time_format else []
        while True:
            unread = cells.rows.filter(self._parse(text, layouts).is_null()).select(
                text.alias("text")
            )
            example = unread.drop_nulls().head(1).collect()["text"]
            if example.is_empty():
                return layouts, True
            candidates = (
                [date + time for time in TIMES_OF_DAY]
                for date in (*CLEAR_DATES[:1], *dates, *CLEAR_DATES[1:])
            )
            fits = (self._first_fit(example[0], group) for group in (stated, *candidates))
            if not (layout := next(filter(None, fits), None)):
                return layouts, False
            layouts.append(layout)

    def _first_fit(self, value: str, layouts: list[str]) -> str | None:
        attempts = (self._parse(pl.col("text"), [layout]).alias(layout) for layout in layouts)
        try:
            times = pl.DataFrame({"text": [value]}).select(attempts)
        except pl.exceptions.PolarsError as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"--time-format {self.settings.time_format!r}: {cause}") from None
        return next((column.name for column in times if column.count()), None)

    def _parse(self, text: pl.Expr, layouts: list[str]) -> pl.Expr:
        attempts = [pl.lit(None, INSTANT)]
        for layout in layouts:
            times = text.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
            if not re.search(r"%[#:]*z|%\+", layout):
                times = self._localized(times)
            # %Y would take the 03 of 03/04/26 for a year.
            attempts.append(pl.when(times.is_between(*PLAUSIBLE)).then(times))
        return pl.coalesce(reversed(attempts[:1]) if not layouts else attempts[1:])
