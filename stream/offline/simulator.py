"""Seeded card traffic: clients with habits, several kinds of fraud, and late labels.

Every fraud starts as a purchase that its victim might have made, and its kind changes a few fields.
Genuine clients also make large or rapid purchases, change devices and travel, so that no single
field gives fraud away.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count, islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream.settings import DAY, HOUR, MINUTE

# Each category's share of the merchants, and its typical amount against a client's usual one.
CATEGORIES = {
    "groceries": (0.26, 0.8),
    "restaurants": (0.20, 0.6),
    "fuel": (0.12, 1.0),
    "clothing": (0.12, 1.4),
    "pharmacy": (0.08, 0.7),
    "digital": (0.09, 0.15),
    "electronics": (0.08, 2.5),
    "travel": (0.05, 3.5),
}
COUNTRIES = {"CH": 0.5, "DE": 0.17, "FR": 0.13, "IT": 0.09, "GB": 0.05, "US": 0.04, "BR": 0.02}
CHANNELS = {"store": 0.45, "web": 0.28, "app": 0.22, "phone": 0.05}
WEB = list(CHANNELS).index("web")
PHONE = list(CHANNELS).index("phone")

FAVOURITES = 6  # Merchants that get most of a client's purchases.
BREACH_DAYS = 14  # How long a merchant stays compromised.
DRIFT_DAYS = 60  # The period over which an exposed client's fraud rate rises and falls.

Indices = NDArray[np.int64]
Rows = NDArray[np.void]
ROW = np.dtype(
    [
        ("time", "f8"),  # Seconds since the scenario's start.
        ("amount", "f8"),
        ("client", "i8"),
        ("merchant", "i8"),
        ("device", "i8"),
        ("channel", "u1"),
        ("country", "u1"),
        ("fraud", "?"),
    ],
    align=True,
)


@dataclass(frozen=True)
class FraudMix:
    """Each kind's frauds, as a share of all traffic."""

    stolen_cards: float = 0.004
    compromised_merchants: float = 0.003
    card_testing: float = 0.0015
    drifting_clients: float = 0.0015


@dataclass(frozen=True, kw_only=True)
class Scenario:
    seed: int = 0
    clients: int = 5_000
    merchants: int = 500
    daily_rate: float = 2.0  # Transactions for each client and day.
    start: datetime = datetime(2026, 1, 1, tzinfo=UTC)
    fraud_mix: FraudMix = FraudMix()
    label_delay_days: tuple[float, float] = (1.0, 7.0)
    # From this day on, counted from 0, all fraud is ordinary amounts by phone at pharmacies.
    shift_day: int | None = None

    def __post_init__(self) -> None:
        if self.start.utcoffset() is None:
            raise ValueError(f"start: expected a time with a zone, got {self.start}")
        if self.clients < 1 or self.merchants < len(CATEGORIES):
            raise ValueError(f"expected at least 1 client and {len(CATEGORIES)} merchants")


def traffic(scenario: Scenario) -> Iterator[pl.DataFrame]:
    """One frame for each simulated day, in time order and without end."""
    population = _Population(scenario)
    carried_over = np.empty(0, ROW)  # The rows of bursts that ran past midnight.
    sent = 0
    for day in count():
        rows = np.concatenate(
            [carried_over, *population.genuine(day), *population.frauds(day)], dtype=ROW
        )
        rows = rows.take(np.argsort(rows["time"]))
        midnight = np.searchsorted(rows["time"], (day + 1) * DAY)
        carried_over = rows[midnight:]
        rows = rows[:midnight]
        yield population.frame(rows, first_id=sent)
        sent += len(rows)


def simulate(scenario: Scenario, days: int) -> pl.DataFrame:
    """The first `days` of the scenario's traffic."""
    return pl.concat(islice(traffic(scenario), days))


class _Population:
    """The clients and merchants, and their transactions.

    All draws come from one generator, so changing their order changes every seed's traffic.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        rng = np.random.default_rng(scenario.seed)
        self.rng = rng
        self.daily_transactions = scenario.clients * scenario.daily_rate

        shares = [share for share, _ in CATEGORIES.values()]
        self.price_factors = np.array([factor for _, factor in CATEGORIES.values()])
        self.category = rng.choice(len(shares), scenario.merchants, p=shares)
        self.category[: len(shares)] = np.arange(len(shares))  # No category is left empty.
        self.breach_order = rng.permutation(scenario.merchants)

        clients = scenario.clients
        activity = rng.gamma(2.0, size=clients).cumsum()
        self.cumulative_activity = activity / activity[-1]
        self.usual_amount = rng.lognormal(3.6, 0.55, clients).astype(np.float32)
        self.usual_hour = rng.normal(14.5, 2.5, clients).astype(np.float32)
        self.usual_channel = self._draw_codes(CHANNELS, clients)
        self.home = self._draw_codes(COUNTRIES, clients)
        self.favourites = rng.integers(scenario.merchants, size=(clients, FAVOURITES), dtype="i4")

    def genuine(self, day: int) -> list[Rows]:
        rng = self.rng
        weekend = (self.scenario.start.weekday() + day) % 7 >= 5
        weekday_factor = 1.15 if weekend else 0.94
        # Sprees and frauds make up the rest of the day's traffic.
        rows = self._purchases(day, self._draw_clients(0.955 * weekday_factor))
        large = self._random_rows(rows, 0.01)
        rows["amount"][large] *= 6
        refunds = self._random_rows(rows, 0.01)
        rows["amount"][refunds] *= -1
        borrowed = self._random_rows(rows, 0.03)
        rows["device"][borrowed] = self._new_devices(len(borrowed))
        # Clients take turns to spend five days abroad.
        away = np.flatnonzero((rows["client"] * 7 + day) % 150 < 5)
        country_offset = 1 + rows["client"][away] % (len(COUNTRIES) - 1)
        rows["country"][away] = (rows["country"][away] + country_offset) % len(COUNTRIES)

        sprees = self._bursts(rows[self._random_rows(rows, 0.015)], size=3, gap=12 * MINUTE)
        sprees["merchant"] = rng.integers(self.scenario.merchants, size=len(sprees))
        sprees["amount"] = self._draw_amounts(sprees)
        return [rows, sprees]

    def frauds(self, day: int) -> list[Rows]:
        mix = self.scenario.fraud_mix
        shift_day = self.scenario.shift_day
        if shift_day is not None and day >= shift_day:
            kinds = [self._phone_orders(day, sum(vars(mix).values()))]
        else:
            kinds = [
                self._stolen_cards(day, mix.stolen_cards),
                self._compromised_merchants(day, mix.compromised_merchants),
                self._card_testing(day, mix.card_testing),
                self._drifting_clients(day, mix.drifting_clients),
            ]
        for rows in kinds:
            rows["fraud"] = True
        return kinds

    def frame(self, rows: Rows, first_id: int) -> pl.DataFrame:
        start_micros = round(self.scenario.start.timestamp() * 1e6)
        time_micros = start_micros + (rows["time"] * 1e6).astype(np.int64)
        shortest_delay, longest_delay = self.scenario.label_delay_days
        delay_micros = self.rng.uniform(shortest_delay, longest_delay, len(rows)) * DAY * 1e6
        columns = {name: np.ascontiguousarray(rows[name]) for name in ROW.names or ()}
        columns["time"] = time_micros
        columns["reported"] = time_micros + delay_micros.astype(np.int64)
        columns["category"] = self.category[rows["merchant"]]
        cents = np.copysign(np.ceil(abs(rows["amount"]) * 100), rows["amount"])  # Never zero.
        utc_datetime = pl.Datetime("us", "UTC")
        return pl.DataFrame(columns).select(
            transaction_id=pl.format("t-{}", pl.int_range(pl.len()) + first_id),
            client_id=pl.format("c-{}", "client"),
            timestamp=pl.col("time").cast(utc_datetime),
            amount=pl.Series(cents / 100),
            merchant_id=pl.format("m-{}", "merchant"),
            device_id=pl.format("d-{}", "device"),
            channel=pl.lit(pl.Series(list(CHANNELS))).gather("channel"),
            type=pl.when(pl.col("amount") < 0).then(pl.lit("refund")).otherwise(pl.lit("payment")),
            country=pl.lit(pl.Series(list(COUNTRIES))).gather("country"),
            category=pl.lit(pl.Series(list(CATEGORIES))).gather("category"),
            fraud="fraud",
            label_timestamp=pl.when("fraud").then("reported").cast(utc_datetime),
        )

    def _stolen_cards(self, day: int, share: float) -> Rows:
        """A thief buys what resells well, quickly, until the card is stopped."""
        rows = self._bursts(self._takeovers(day, share / 5), size=5, gap=20 * MINUTE)
        rows["merchant"] = self._merchants_in(len(rows), "electronics", "clothing", "travel")
        rows["amount"] = 1.8 * self._draw_amounts(rows)
        return rows

    def _card_testing(self, day: int, share: float) -> Rows:
        """A script tries tiny charges at one merchant, seconds apart."""
        attempts = self._takeovers(day, share / 6)
        attempts["merchant"] = self._merchants_in(len(attempts), "digital")
        attempts["channel"] = WEB
        rows = self._bursts(attempts, size=6, gap=40)
        rows["amount"] = self.rng.lognormal(0.5, 0.6, len(rows))
        return rows

    def _compromised_merchants(self, day: int, share: float) -> Rows:
        """Charges that look ordinary, at a few merchants which are replaced one by one."""
        rows = self._purchases(day, self._draw_clients(share))
        breached = max(1, self.scenario.merchants // 250)
        positions = day * breached // BREACH_DAYS + self.rng.integers(breached, size=len(rows))
        rows["merchant"] = self.breach_order.take(positions, mode="wrap")
        rows["amount"] = self._draw_amounts(rows)
        return rows

    def _drifting_clients(self, day: int, share: float) -> Rows:
        """One client in 200 is defrauded again and again, at a rate that rises and falls."""
        exposed = np.arange(0, self.scenario.clients, 200)
        relative_rate = 1 + np.sin(2 * np.pi * day / DRIFT_DAYS + exposed)
        frauds = self.rng.poisson(share * self.daily_transactions / len(exposed) * relative_rate)
        rows = self._purchases(day, exposed.repeat(frauds))
        rows["amount"] *= 2
        return rows

    def _phone_orders(self, day: int, share: float) -> Rows:
        """Ordinary purchases, which only their channel and category together mark as fraud."""
        rows = self._purchases(day, self._draw_clients(share))
        rows["merchant"] = self._merchants_in(len(rows), "pharmacy")
        rows["channel"] = PHONE
        rows["amount"] = self._draw_amounts(rows)
        return rows

    def _takeovers(self, day: int, share: float) -> Rows:
        """Someone else has the card: at any hour, and mostly online, on a device of their own."""
        rows = self._purchases(day, self._draw_clients(share))
        rows["time"] = (day + self.rng.random(len(rows))) * DAY
        remote = self._random_rows(rows, 0.8)
        abroad = self._random_rows(rows, 0.5)
        rows["device"][remote] = self._new_devices(len(remote))
        rows["channel"][remote] = WEB
        rows["country"][abroad] = self.rng.integers(len(COUNTRIES), size=len(abroad))
        return rows

    def _purchases(self, day: int, clients: Indices) -> Rows:
        """A purchase by each of these clients, true to their habits."""
        rng = self.rng
        rows = np.zeros(len(clients), ROW)
        start = self.scenario.start
        hour = rng.normal(self.usual_hour[clients], 3.0) - start.hour - start.minute / 60
        rows["time"] = day * DAY + hour % 24 * HOUR
        rows["client"] = clients
        rows["device"] = clients  # A client's own device has the client's number.
        rows["country"] = self.home[clients]
        rows["channel"] = self.usual_channel[clients]
        rows["merchant"] = self.favourites[clients, rng.integers(FAVOURITES, size=len(clients))]
        exploring = self._random_rows(rows, 0.2)
        switching = self._random_rows(rows, 0.3)
        rows["merchant"][exploring] = rng.integers(self.scenario.merchants, size=len(exploring))
        rows["channel"][switching] = self._draw_codes(CHANNELS, len(switching))
        rows["amount"] = self._draw_amounts(rows)
        return rows

    def _bursts(self, first_rows: Rows, size: int, gap: float) -> Rows:
        """Each row becomes `size` transactions, `gap` seconds apart, on average."""
        sizes = 1 + self.rng.poisson(size - 1, len(first_rows))
        rows = first_rows.repeat(sizes)
        rows["time"] += self.rng.uniform(0, gap * sizes.repeat(sizes))
        return rows

    def _draw_clients(self, share: float) -> Indices:
        """The clients behind this share of a day's traffic, the busy ones more often."""
        draws = np.sort(self.rng.random(self.rng.poisson(share * self.daily_transactions)))
        return np.searchsorted(self.cumulative_activity, draws)

    def _draw_amounts(self, rows: Rows) -> NDArray[np.float64]:
        typical = (
            self.usual_amount[rows["client"]] * self.price_factors[self.category[rows["merchant"]]]
        )
        return typical * self.rng.lognormal(0, 0.45, len(rows))

    def _merchants_in(self, n: int, *categories: str) -> Indices:
        wanted = np.isin(list(CATEGORIES), categories)
        return self.rng.choice(np.flatnonzero(wanted[self.category]), n)

    def _new_devices(self, n: int) -> Indices:
        return self.scenario.clients + self.rng.integers(10**9, size=n)

    def _random_rows(self, rows: Rows, share: float) -> Indices:
        """The indices of about this share of the rows."""
        return np.flatnonzero(self.rng.random(len(rows)) < share)

    def _draw_codes(self, shares: dict[str, float], n: int) -> NDArray[np.uint8]:
        return self.rng.choice(len(shares), n, p=list(shares.values())).astype(np.uint8)
