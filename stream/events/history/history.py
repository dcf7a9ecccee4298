"""A history that has been read, and the account of how."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from stream.display import printable
from stream.events.history.columns import map_flag
from stream.events.history.ordering import count_distinct
from stream.settings import ATTRIBUTE_PREFIX, DAY, Settings

CURRENCIES_SHOWN = 8


@dataclass(frozen=True)
class History:
    """Checked transactions in order of time. `frame` can be read until `read_history` exits."""

    frame: pl.LazyFrame
    rows: int
    clients: int
    frauds: int
    unknown: int
    start: datetime
    end: datetime
    settings: Settings
    origin: str
    used: dict[str, str]  # Each field's column.
    ignored: list[str]
    notes: list[str]

    @property
    def labelled(self) -> bool:
        return "fraud" in self.used

    def chunks(self, rows: int = 50_000) -> Iterator[pl.DataFrame]:
        for first in range(0, self.rows, rows):
            yield self.frame.slice(first, rows).collect().rechunk()

    def describe(self) -> list[str]:
        """How the file was read, and what its gaps cost. The lines are plain text, not markup."""
        used = (f if f == column else f"{f} from {column}" for f, column in self.used.items())
        lines = [
            f"Read {self.origin}.",
            f"Columns used: {', '.join(used)}.",
            f"Columns ignored: {', '.join(self.ignored) or 'none'}.",
            f"Transactions: {self.rows:,}, from {self.start:%Y-%m-%d %H:%M} to "
            f"{self.end:%Y-%m-%d %H:%M} UTC ({self._days:,.1f} days). Clients: {self.clients:,}.",
            *self._labels(),
            *self._attributes(),
            *self.notes,
            *self._hours(),
            *self._ids(),
            *self._currencies(),
        ]
        return list(map(printable, lines))

    @property
    def _days(self) -> float:
        return (self.end - self.start).total_seconds() / DAY

    def _labels(self) -> Iterator[str]:
        if not self.labelled:
            yield (
                "No fraud column: nothing can be learned or measured, and scores come from the "
                f"prior alone. Name one with {map_flag('fraud', self.ignored)}."
            )
            return
        share = self.frauds / self.rows
        yield f"Frauds: {self.frauds:,} ({share:.2%}). Unknown outcomes: {self.unknown:,}."
        if not self.frauds:
            yield "With no fraud, no model can be trained. Check the column, and --fraud-value."
            return
        if self.frauds + self.unknown == self.rows:
            yield "No row is marked genuine, and blank means unknown. Write 0 in the genuine rows."
        dated, delay = "label_timestamp" in self.used, self.settings.label_delay
        yield (
            f"Labels arrive at {self.used['label_timestamp']}, or {delay} late where that is blank."
            if dated
            else f"Labels arrive {delay} late (--label-delay)."
        )
        label = pl.col("label_timestamp")
        arrived, early = (
            self.frame.select(
                arrived=(label <= self.end).sum(), early=(label < pl.col("timestamp")).sum()
            )
            .collect()
            .row(0)
        )
        if early:
            yield f"Labels dated before their transaction: {early:,}. They flatter the results."
        if arrived < self.frauds / 2 or (
            not dated and self._days * DAY < sum(self.settings.label_delay_range)
        ):
            yield (
                f"The file is short for its label delay: {arrived:,} of {self.frauds:,} frauds are "
                "known before it ends, so most scores come from the prior alone. "
                "Export a longer span, or shorten --label-delay."
            )

    def _attributes(self) -> Iterator[str]:
        schema = self.frame.collect_schema()
        kinds = []
        for name in self.settings.attribute_kinds:
            is_number = schema[ATTRIBUTE_PREFIX + name] == pl.Float64
            kinds.append(f"{name} is a {'number' if is_number else 'category'}")
        if kinds:
            yield f"Attributes: {', '.join(kinds)} (--attribute NAME:number or NAME:category)."

    def _hours(self) -> Iterator[str]:
        clock = pl.col("timestamp").dt.convert_time_zone(self.settings.timezone).dt.time()
        if self.rows > 1 and self.frame.select(clock.min() == clock.max()).collect().item():
            yield (
                "The times are whole days, so rapid repeat charges cannot be told from others. "
                "If another column has the time of day, join it: --map timestamp=DATE+TIME."
            )

    def _ids(self) -> Iterator[str]:
        if "transaction_id" not in self.used:
            yield "No transaction_id column: the ids are row numbers, from 0."
        elif repeats := self.rows - count_distinct(self.frame, "transaction_id", self.rows):
            yield (
                f"Rows that repeat a transaction_id: {repeats:,}. They are kept, though scoring "
                "may count them as duplicates. If they are not, use --map transaction_id=A+B."
            )
        if "merchant_id" not in self.used:
            yield (
                "No merchant column: frauds that cluster at a merchant or a terminal will mostly "
                f"be missed. Name one with {map_flag('merchant_id', self.ignored)}."
            )

    def _currencies(self) -> Iterator[str]:
        if "currency" not in self.used:
            return
        codes = self.frame.select(pl.col("currency").str.to_uppercase().drop_nulls().unique())
        found = set(codes.collect()["currency"])
        priced = {code.upper() for code in (*self.settings.rates, self.settings.currency or "")}
        if (unpriced := sorted(found - priced)) and (len(found) > 1 or self.settings.currency):
            yield (
                f"Currencies without a rate: {', '.join(unpriced[:CURRENCIES_SHOWN])}. Their "
                "amounts cannot be compared with others or added to them. "
                "Set --currency CODE, and --rate CODE=RATE for each of the rest."
            )
