"""Attacks that show across clients, or against everything known, before any label arrives."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, Self

import numpy as np
import polars as pl

from stream.offline.staging.event import (
    Event,
    check_choice,
    draw_minutes,
    draw_size,
    log_uniform,
    one_of,
)
from stream.offline.staging.scene import MERCHANT_KINDS, Scene

PACES = ("random", "steady", "waves")


@dataclass(frozen=True, kw_only=True)
class CardTesting(Event):
    """A script tries `size` stolen cards, all new to us, with a small charge at one merchant."""

    name = "card-testing"
    is_attack = True

    size: int = 500
    duration: timedelta | None = timedelta(minutes=10)
    amounts: tuple[float, float] = (0.5, 1.5)  # The lowest and the highest.
    merchant: str = "quiet"
    devices: int | Literal["each"] | None = 5  # None sends no device ids.
    pace: str = "random"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("pace", self.pace, PACES)
        if not 0 < self.amounts[0] <= self.amounts[1]:
            raise ValueError(f"amounts: expected 0 < lowest <= highest, got {self.amounts}")
        is_count = isinstance(self.devices, int) and self.devices >= 1
        if not is_count and self.devices not in ("each", None):
            raise ValueError(f"devices: expected a count, 'each' or None, got {self.devices!r}")

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        lowest = round(log_uniform(rng, 0.1, 5), 2)
        spread = one_of(rng, (1, 1.5, 3, 5))
        devices: list[int | Literal["each"] | None] = [draw_size(rng, 1, 20), "each", None]
        return cls(
            size=draw_size(rng, 50, 5_000),
            duration=draw_minutes(rng, 3, 12 * 60),
            amounts=(lowest, round(lowest * spread, 2)),
            merchant=one_of(rng, MERCHANT_KINDS),
            devices=one_of(rng, devices),
            pace=one_of(rng, PACES),
        )

    def describe(self) -> str:
        if self.devices is None:
            devices = "with no device ids"
        elif self.devices == "each":
            devices = "from a device each"
        elif self.devices == 1:
            devices = "from one device"
        else:
            devices = f"from {self.devices} devices"
        return f"{self.size:,} stolen cards tried at one merchant, {devices}"

    def payments(self, scene: Scene) -> pl.DataFrame:
        cards = scene.new_clients(self.size).with_columns(
            *scene.merchant(self.merchant).columns(),
            timestamp=_paced_times(scene, self.size, self.pace),
            amount=scene.rng.uniform(*self.amounts, self.size),
            channel=pl.lit("web"),
        )
        if self.devices == "each":
            return cards
        if self.devices is None:
            return cards.with_columns(device_id=pl.lit(None, pl.String))
        turns = scene.rng.integers(self.devices, size=self.size)
        return cards.with_columns(device_id=scene.new_ids("d", self.devices).gather(turns))


@dataclass(frozen=True, kw_only=True)
class AccountRun(Event):
    """One device goes through `size` accounts, and makes ordinary purchases from each."""

    name = "account-run"
    is_attack = True

    size: int = 30
    duration: timedelta | None = timedelta(minutes=30)
    new_accounts: bool = False
    payments_each: int = 1
    pace: str = "random"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("pace", self.pace, PACES)
        if self.payments_each < 1:
            raise ValueError(f"payments_each: expected at least 1, got {self.payments_each}")

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        return cls(
            size=draw_size(rng, 10, 200),
            duration=draw_minutes(rng, 3, 8 * 60),
            new_accounts=one_of(rng, (False, True)),
            payments_each=one_of(rng, (1, 1, 2, 3)),
            pace=one_of(rng, PACES),
        )

    def describe(self) -> str:
        age = "new" if self.new_accounts else "existing"
        return f"one device goes through {self.size:,} {age} accounts"

    def payments(self, scene: Scene) -> pl.DataFrame:
        pick = scene.new_clients if self.new_accounts else scene.known_clients
        rows = pick(self.size)[np.arange(self.size).repeat(self.payments_each)]
        return rows.with_columns(
            timestamp=_paced_times(scene, rows.height, self.pace),
            amount=rows["amount"] * scene.rng.lognormal(0, 0.2, rows.height),
            device_id=pl.lit(scene.new_id("d")),
            channel=pl.lit(one_of(scene.rng, ("web", "app"))),
        )


@dataclass(frozen=True, kw_only=True)
class HugeAmount(Event):
    """`size` clients each pay far more than anyone has. All else about it is usual for them."""

    name = "huge-amount"
    is_attack = True

    size: int = 1
    duration: timedelta | None = timedelta(hours=1)
    times_largest: float = 50  # Against the largest genuine purchase so far.

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.times_largest > 1:
            raise ValueError(f"times_largest: expected more than 1, got {self.times_largest}")

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        return cls(
            size=draw_size(rng, 1, 10),
            duration=draw_minutes(rng, 5, 24 * 60),
            times_largest=draw_size(rng, 5, 1_000),
        )

    def describe(self) -> str:
        who = "one client pays" if self.size == 1 else f"{self.size:,} clients pay"
        return f"{who} {self.times_largest:g} times the largest purchase so far"

    def payments(self, scene: Scene) -> pl.DataFrame:
        least = self.times_largest * scene.genuine["amount"].to_numpy().max()
        return scene.known_clients(self.size).with_columns(
            timestamp=scene.random_times(self.size),
            amount=least * scene.rng.uniform(1, 1.2, self.size),
        )


def _paced_times(scene: Scene, count: int, pace: str) -> pl.Series:
    """Times at random, at a script's even beat, or in a few waves with pauses between."""
    rng = scene.rng
    if pace == "random":
        return scene.random_times(count)
    if pace == "steady":
        return scene.times((np.arange(count) + rng.uniform(0, 0.3, count)) / count)
    waves = rng.integers(2, 7)
    # Each wave fills the first quarter of its share of the time.
    fractions = (rng.integers(waves, size=count) + rng.uniform(0, 0.25, count)) / waves
    return scene.times(np.sort(fractions))
