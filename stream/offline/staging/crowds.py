"""Honest traffic that looks like an attack: many clients at one merchant, or on one device."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl

from stream.offline.staging.event import Event, draw_minutes, draw_size, log_uniform, one_of
from stream.offline.staging.scene import MERCHANT_KINDS, Scene


@dataclass(frozen=True, kw_only=True)
class Sale(Event):
    """A sale brings `size` buyers to one merchant, most of them soon after it opens."""

    name = "sale"

    size: int = 1_000
    duration: timedelta | None = timedelta(hours=1)
    merchant: str = "busy"
    discount: float = 0.0  # The share taken off the merchant's usual prices.
    one_price: bool = False
    known_share: float = 0.0  # Of the buyers. The others have never been seen anywhere.

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.discount < 1:
            raise ValueError(f"discount: expected 0 or more and under 1, got {self.discount}")
        if not 0 <= self.known_share <= 1:
            raise ValueError(f"known_share: expected 0 to 1, got {self.known_share}")

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        size = draw_size(rng, 100, 5_000)
        # No more than 200 known buyers, so that a small simulation has enough of them.
        known_share = rng.uniform(0, min(0.5, 200 / size))
        return cls(
            size=size,
            duration=draw_minutes(rng, 10, 24 * 60),
            merchant=one_of(rng, MERCHANT_KINDS),
            discount=one_of(rng, (0.0, 0.0, 0.3, 0.5, 0.7, 0.9)),
            one_price=one_of(rng, (False, True)),
            known_share=known_share,
        )

    def describe(self) -> str:
        price = f"at {self.discount:.0%} off" if self.discount else "at full price"
        return f"{self.size:,} buyers come to one merchant, {price}"

    def payments(self, scene: Scene) -> pl.DataFrame:
        rng = scene.rng
        merchant = scene.merchant(self.merchant)
        known = round(self.size * self.known_share)
        buyers = pl.concat([scene.known_clients(known), scene.new_clients(self.size - known)])
        if self.one_price:
            prices = np.full(self.size, np.median(merchant.prices))
        else:
            prices = rng.choice(merchant.prices, self.size) * rng.lognormal(0, 0.1, self.size)
        return buyers.with_columns(
            *merchant.columns(),
            timestamp=scene.times(rng.beta(1, 2, self.size)),
            amount=prices * (1 - self.discount),
            channel=rng.choice(["web", "app"], self.size),
        )


@dataclass(frozen=True, kw_only=True)
class SharedTerminal(Event):
    """A shop reports its till as the device of about `size` payments a day."""

    name = "shared-terminal"

    size: int = 150
    merchant: str = "busy"

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        return cls(size=draw_size(rng, 20, 1_000), merchant=one_of(rng, MERCHANT_KINDS))

    def describe(self) -> str:
        return f"about {self.size:,} customers a day pay at one shop's terminal"

    def payments(self, scene: Scene) -> pl.DataFrame:
        merchant = scene.merchant(self.merchant)
        customers = _daily_customers(scene, self.size, new_share=0.2)
        prices = scene.rng.choice(merchant.prices, customers.height)
        return customers.with_columns(
            *merchant.columns(),
            amount=prices * scene.rng.lognormal(0, 0.1, customers.height),
            device_id=pl.lit(scene.new_id("d")),
            channel=pl.lit("store"),
        )


@dataclass(frozen=True, kw_only=True)
class TinySales(Event):
    """A merchant of songs, tips or game coins makes about `size` tiny sales a day."""

    name = "tiny-sales"

    size: int = 300
    prices: tuple[float, ...] = (0.99, 1.49, 1.99)
    new_share: float = 0.3  # Of the sales, made to clients never seen before.

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.prices or min(self.prices) <= 0:
            raise ValueError(f"prices: expected one or more above 0, got {self.prices}")
        if not 0 <= self.new_share <= 1:
            raise ValueError(f"new_share: expected 0 to 1, got {self.new_share}")

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        cheapest = log_uniform(rng, 0.2, 2)
        prices = cheapest * np.linspace(1, 3, draw_size(rng, 1, 10))
        return cls(
            size=draw_size(rng, 30, 3_000),
            prices=tuple(prices.round(2).tolist()),
            new_share=rng.uniform(0.05, 0.8),
        )

    def describe(self) -> str:
        return f"one merchant makes about {self.size:,} tiny sales a day"

    def payments(self, scene: Scene) -> pl.DataFrame:
        customers = _daily_customers(scene, self.size, self.new_share)
        return customers.with_columns(
            merchant_id=pl.lit(scene.new_id("m")),
            category=pl.lit("digital"),
            amount=scene.rng.choice(np.array(self.prices, float), customers.height),
            channel=scene.rng.choice(["web", "app"], customers.height),
        )


@dataclass(frozen=True, kw_only=True)
class FamilyTablet(Event):
    """`size` known clients each make about one usual purchase a day on the same tablet."""

    name = "family-tablet"

    size: int = 4

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        return cls(size=draw_size(rng, 2, 7))

    def describe(self) -> str:
        return f"a family of {self.size} shares one tablet"

    def payments(self, scene: Scene) -> pl.DataFrame:
        family = scene.known_clients(self.size).select("client_id")
        habits = scene.genuine.join(family, on="client_id", how="semi", maintain_order="left")
        times = scene.daily_times(self.size)
        return scene.purchases(len(times), habits).with_columns(
            timestamp=times,
            amount=pl.col("amount") * scene.rng.lognormal(0, 0.2, len(times)),
            device_id=pl.lit(scene.new_id("d")),
            channel=pl.lit("app"),
        )


@dataclass(frozen=True, kw_only=True)
class PlaceholderDevice(Event):
    """`size` in every 100 payments carry a placeholder for a device id, frauds among them."""

    name = "placeholder-device"

    size: int = 10
    device_id: str = "unknown"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size > 100:
            raise ValueError(f"size: expected a percentage of at most 100, got {self.size}")

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        placeholders = ("unknown", "N/A", "0", "web", "00000000-0000-0000-0000-000000000000")
        return cls(size=draw_size(rng, 1, 60), device_id=one_of(rng, placeholders))

    def describe(self) -> str:
        return f"{self.size}% of all payments give {self.device_id!r} as their device"

    def payments(self, scene: Scene) -> pl.DataFrame:
        return scene.traffic.clear()

    def changed_payments(self, scene: Scene) -> pl.DataFrame:
        start = scene.start.timestamp()
        seconds = pl.col("timestamp").dt.epoch("us") / 1e6
        during = seconds.is_between(start, start + scene.duration.total_seconds())
        candidates = scene.traffic.filter(during, pl.col("event").is_null())
        chosen = candidates.filter(scene.rng.random(candidates.height) < self.size / 100)
        return chosen.with_columns(device_id=pl.lit(self.device_id))


def _daily_customers(scene: Scene, per_day: int, new_share: float) -> pl.DataFrame:
    """Purchases on every day of the event, by known clients and by passers-by."""
    times = scene.daily_times(per_day)
    new = scene.rng.binomial(len(times), new_share)
    customers = pl.concat([scene.new_clients(new), scene.purchases(len(times) - new)])
    return customers.with_columns(timestamp=times.gather(scene.rng.permutation(len(times))))
