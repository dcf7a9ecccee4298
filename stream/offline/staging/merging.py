"""Finding an event by its name, and merging its payments into the traffic."""

import zlib
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from stream.offline.staging.attacks import AccountRun, CardTesting, HugeAmount
from stream.offline.staging.crowds import (
    FamilyTablet,
    PlaceholderDevice,
    Sale,
    SharedTerminal,
    TinySales,
)
from stream.offline.staging.event import Event, check_choice
from stream.offline.staging.payroll import Payroll
from stream.offline.staging.scene import Scene
from stream.settings import DAY

_ALL = (
    CardTesting,
    AccountRun,
    HugeAmount,
    Sale,
    SharedTerminal,
    PlaceholderDevice,
    Payroll,
    TinySales,
    FamilyTablet,
)
_BY_NAME = {kind.name: kind for kind in _ALL}
ATTACKS = tuple(kind.name for kind in _ALL if kind.is_attack)
CROWDS = tuple(kind.name for kind in _ALL if not kind.is_attack)

_COLUMNS = (
    *("transaction_id", "client_id", "timestamp", "amount", "merchant_id", "device_id"),
    *("channel", "type", "country", "category", "fraud", "label_timestamp"),
)


def draw(name: str, seed: int) -> Event:
    """The named event, with its size, duration and other options drawn at random."""
    check_choice("event", name, ATTACKS + CROWDS)
    event = _BY_NAME[name].draw(_generator(seed, f"options of {name}"))
    return replace(event, seed=seed)


def stage(
    traffic: pl.DataFrame,
    *events: Event | str,
    label_delay_days: tuple[float, float] = (1.0, 7.0),
) -> pl.DataFrame:
    """The simulator's `traffic` with the events in it, in time order. A name means its defaults.

    The added column `event` holds the name of the event that a row belongs to, or null. A second
    event of the same kind is called `NAME-2`, and so on. The result can be staged into again.

    >>> from stream.offline.simulator import Scenario, simulate
    >>> staged = stage(simulate(Scenario(clients=200), days=7), "card-testing", Sale(size=80))
    >>> staged["event"].drop_nulls().value_counts(sort=True).rows()
    [('card-testing', 500), ('sale', 80)]
    """
    missing = [column for column in _COLUMNS if column not in traffic.columns]
    if missing:
        raise ValueError(f"expected the simulator's columns, but there is no {', '.join(missing)}")
    if traffic.is_empty():
        raise ValueError("expected traffic with at least one genuine purchase")
    if "event" not in traffic.columns:
        traffic = traffic.with_columns(event=pl.lit(None, pl.String))
    traffic = traffic.sort("timestamp", maintain_order=True)
    # Taken once, so that an event which runs past the end does not move those after it.
    first = traffic["timestamp"][0]
    last = traffic["timestamp"][-1]

    for given in events:
        event = _with_defaults(given) if isinstance(given, str) else given
        name = _unused_name(event.name, traffic)
        rng = _generator(event.seed, name)
        start, duration = _start_and_duration(event, first, last, rng)
        scene = Scene(traffic, start, duration, rng)
        changed = event.changed_payments(scene)
        added = _with_ids_and_labels(event.payments(scene), event, scene, label_delay_days)
        staged = pl.concat([changed, added.cast(traffic.schema)]).with_columns(event=pl.lit(name))
        unchanged = traffic.join(changed, on="transaction_id", how="anti", maintain_order="left")
        traffic = pl.concat([unchanged, staged]).sort("timestamp", maintain_order=True)
    return traffic


def _with_defaults(name: str) -> Event:
    check_choice("event", name, ATTACKS + CROWDS)
    return _BY_NAME[name]()


def _generator(seed: int, purpose: str) -> np.random.Generator:
    """Events with the same seed must not invent the same ids."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def _unused_name(name: str, traffic: pl.DataFrame) -> str:
    taken = set(traffic["event"].unique())
    candidate = name
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{name}-{number}"
    return candidate


def _start_and_duration(
    event: Event, first: datetime, last: datetime, rng: np.random.Generator
) -> tuple[datetime, timedelta]:
    if event.duration is None:
        start = event.start or first
        if start >= last:
            raise ValueError(f"start: expected a time before the traffic's end, got {start}")
        return start, last - start
    if event.start is not None:
        return event.start, event.duration
    earliest = first + 0.75 * (last - first)
    latest = max(earliest, last - event.duration)
    return earliest + rng.random() * (latest - earliest), event.duration


def _with_ids_and_labels(
    payments: pl.DataFrame, event: Event, scene: Scene, label_delay_days: tuple[float, float]
) -> pl.DataFrame:
    delay_micros = scene.rng.uniform(*label_delay_days, payments.height) * DAY * 1e6
    delays = pl.Series(delay_micros.astype(np.int64)).cast(pl.Duration("us"))
    amounts = payments["amount"].to_numpy()
    cents = np.maximum(1, np.round(abs(amounts) * 100))
    return payments.with_columns(
        transaction_id=scene.new_ids("t", payments.height),
        amount=np.copysign(cents / 100, amounts),
        fraud=event.is_attack,
        label_timestamp=payments["timestamp"] + delays if event.is_attack else None,
    )
