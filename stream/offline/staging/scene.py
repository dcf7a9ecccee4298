"""What an event takes from the traffic that it is staged in: clients, merchants and times."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.settings import DAY, MINUTE

MERCHANT_KINDS = ("quiet", "busy", "new")


@dataclass(frozen=True)
class Merchant:
    id: str
    category: str | None
    prices: NDArray[np.float64]  # What its customers usually pay.

    def columns(self) -> list[pl.Expr]:
        return [
            pl.lit(self.id).alias("merchant_id"),
            pl.lit(self.category, pl.String).alias("category"),
        ]


@dataclass(frozen=True)
class Scene:
    """One event's place in the traffic.

    A staged payment starts as a copy of a genuine one, and the event changes a few of its fields.
    """

    traffic: pl.DataFrame  # In time order. `event` names the rows that were staged earlier.
    start: datetime
    duration: timedelta
    rng: np.random.Generator

    @cached_property
    def genuine(self) -> pl.DataFrame:
        """The ordinary purchases before the start, or all of them if there are none before."""
        purchases = self.traffic.filter(
            ~pl.col("fraud"), pl.col("amount") > 0, pl.col("event").is_null()
        )
        if purchases.is_empty():
            raise ValueError("expected traffic with at least one genuine purchase")
        earlier = purchases.filter(pl.col("timestamp") < self.start)
        return purchases if earlier.is_empty() else earlier

    def purchases(self, count: int, among: pl.DataFrame | None = None) -> pl.DataFrame:
        """Random purchases, so that busy clients appear more often."""
        source = self.genuine if among is None else among
        return source[self.rng.integers(source.height, size=count)]

    def known_clients(self, count: int) -> pl.DataFrame:
        """One purchase each by `count` different clients who already have a history."""
        shuffled = self.genuine[self.rng.permutation(self.genuine.height)]
        one_each = shuffled.unique("client_id", keep="first", maintain_order=True)
        if one_each.height < count:
            raise ValueError(
                f"size: needs {count:,} known clients, but the traffic has {one_each.height:,}"
            )
        return one_each.head(count)

    def new_clients(self, count: int) -> pl.DataFrame:
        """One purchase each by `count` clients never seen before, on devices of their own."""
        return self.purchases(count).with_columns(
            client_id=self.new_ids("c", count), device_id=self.new_ids("d", count)
        )

    def new_ids(self, prefix: str, count: int) -> pl.Series:
        numbers = self.rng.integers(2**60, size=count)
        return pl.Series([f"{prefix}-{number:015x}" for number in numbers], dtype=pl.String)

    def new_id(self, prefix: str) -> str:
        return self.new_ids(prefix, 1).item()

    def merchant(self, which: str) -> Merchant:
        """One of the quietest fifth, one of the busiest fiftieth, a new one, or that of an id."""
        if which not in MERCHANT_KINDS:
            sales = self.traffic.filter(pl.col("merchant_id") == which, pl.col("amount") > 0)
            if sales.is_empty():
                kinds = ", ".join(MERCHANT_KINDS)
                raise ValueError(f"merchant: expected {kinds} or a known id, got {which!r}")
            return Merchant(which, sales["category"][0], sales["amount"].to_numpy())

        counts = self.genuine["merchant_id"].drop_nulls().value_counts()
        quietest_first = counts.sort("count", "merchant_id")["merchant_id"]
        if which == "quiet":
            candidates = quietest_first.head(1 + counts.height // 5)
        elif which == "busy":
            candidates = quietest_first.tail(1 + counts.height // 50)
        else:
            candidates = quietest_first  # A new merchant sells what one of these sells.
        chosen = candidates[int(self.rng.integers(len(candidates)))]
        sales = self.genuine.filter(pl.col("merchant_id") == chosen)
        merchant_id = self.new_id("m") if which == "new" else chosen
        return Merchant(merchant_id, sales["category"][0], sales["amount"].to_numpy())

    def times(self, fractions: NDArray[np.float64]) -> pl.Series:
        """The times at these fractions of the way from the event's start to its end."""
        micros = (self.start.timestamp() + fractions * self.duration.total_seconds()) * 1e6
        return pl.Series(micros.round().astype(np.int64)).cast(pl.Datetime("us", "UTC"))

    def random_times(self, count: int) -> pl.Series:
        return self.times(np.sort(self.rng.random(count)))

    def daily_times(self, per_day: int) -> pl.Series:
        """About `per_day` times on each day of the event, at the hours when people shop."""
        seconds = self.duration.total_seconds()
        days = int(np.ceil(seconds / DAY))
        count = self.rng.poisson(per_day * days)
        examples = self.purchases(count, self.traffic)["timestamp"].dt.epoch("s").to_numpy()
        jittered = examples + self.rng.normal(0, 20 * MINUTE, count)
        into_day = (jittered - self.start.timestamp()) % DAY
        offsets = self.rng.integers(days, size=count) * DAY + into_day
        return self.times(np.sort(offsets[offsets < seconds]) / seconds)
