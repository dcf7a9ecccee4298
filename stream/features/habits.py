"""When, where and with what this client usually pays."""

from typing import Any

import numpy as np

from stream.features.facts import Facts, span
from stream.features.family import (
    DAYS,
    TREES_AND_MIXED,
    Context,
    Family,
    Feature,
    kernel,
)
from stream.features.transaction import hour_reason
from stream.records.rows import Column
from stream.settings import DAY

_MERCHANTS, _CATEGORIES, _DEVICES, _COUNTRIES = 12, 6, 3, 3  # How many of each are remembered.


def _novelty(noun: str, nouns: str, remembered: int) -> Feature:
    name, among = f"new_{noun}", f"not among this client's last {remembered} {nouns}"

    def reason(facts: Facts) -> str | None:
        return f"a {noun} that is {among}" if facts[name] == 1 else None

    return Feature(name, f"1 if the {noun} is {among}.", reason, TREES_AND_MIXED)


def _device_age_reason(facts: Facts) -> str | None:
    if facts["lateness"] > 0 or not facts["device_age"] * DAY >= 1:
        return None
    return f"this client has used no other device for {span(facts['device_age'])}"


FEATURES = (
    Feature(
        "odd_hour",
        "How far the time of day is from the client's usual one, from 0 to 1.",
        hour_reason,
        TREES_AND_MIXED,
        only_raises_risk=True,
        is_background=True,
    ),
    _novelty("merchant", "merchants", _MERCHANTS),
    _novelty("device", "devices", _DEVICES),
    _novelty("country", "countries", _COUNTRIES),
    _novelty("category", "categories", _CATEGORIES),
    Feature(
        "device_age",
        "The time since the client changed to this device.",
        _device_age_reason,
        unit=DAYS,
        is_background=True,
    ),
)

CLIENT_COLUMNS = (
    Column("device_since", "f8"),
    Column("hour_sin", "f4"),  # The mean direction of the client's hours on a clock face.
    Column("hour_cos", "f4"),
    Column("recent_merchants", f"{_MERCHANTS}u2"),  # Short keys of those used lately, latest first.
    Column("recent_categories", f"{_CATEGORIES}u2"),
    Column("recent_devices", f"{_DEVICES}u2"),
    Column("recent_countries", f"{_COUNTRIES}u2"),
)

_HOUR_MEMORY = 100.0  # The number of transactions over which the usual hour changes.


def compute(context: Context, features: np.ndarray) -> None:
    _observe(
        context.transactions,
        context.visits,
        context.features["hour"],
        context.keys["merchant_id"],
        context.keys["device_id"],
        context.clients,
        features,
    )


@kernel
def _observe(
    transactions: np.ndarray,
    visits: np.ndarray,
    hours: np.ndarray,
    merchants: np.ndarray,
    devices: np.ndarray,
    clients: np.ndarray,
    features: np.ndarray,
) -> None:
    for i, visit in enumerate(visits):
        client, row = clients[visit["client"]], features[i]
        row["odd_hour"] = _observe_hour(client, visit["earlier"], hours[i])

        device = _short_key(devices[i])
        if device and device != client["recent_devices"][0]:
            client["device_since"] = visit["time"]
        days_on_device = max(visit["time"] - client["device_since"], 0.0) / DAY
        row["device_age"] = days_on_device if device else np.nan

        country = _short_key_of_category(transactions[i]["country"])
        category = _short_key_of_category(transactions[i]["category"])
        row["new_device"] = _move_to_front(client["recent_devices"], device)
        row["new_merchant"] = _move_to_front(client["recent_merchants"], _short_key(merchants[i]))
        row["new_country"] = _move_to_front(client["recent_countries"], country)
        row["new_category"] = _move_to_front(client["recent_categories"], category)


@kernel
def _observe_hour(client: Any, earlier: int, hour: np.float32) -> float:
    """How unusual the hour is, from 0 to 1. It then joins the client's habit."""
    angle = np.float32(2 * np.pi / 24) * hour
    sin, cos = np.sin(angle), np.cos(angle)
    agreement = sin * client["hour_sin"] + cos * client["hour_cos"]
    share = 1 / min(earlier + 3, _HOUR_MEMORY)
    client["hour_sin"] += share * (sin - client["hour_sin"])
    client["hour_cos"] += share * (cos - client["hour_cos"])
    return (1 - agreement) / 2 if earlier else np.nan


@kernel
def _short_key(key: np.uint64) -> np.uint16:
    """16 bits of a key. It is 0 only for a missing id."""
    return np.uint16(key % np.uint64(65_535) + np.uint64(1) if key else 0)


@kernel
def _short_key_of_category(category: float) -> np.uint16:
    bits = 0 if np.isnan(category) else np.float32(category).view(np.uint32)
    return _short_key(np.uint64(bits))


@kernel
def _move_to_front(recent: np.ndarray, key: np.uint16) -> float:
    """Returns 1 if the key is new to the list, and 0 if not. NaN if either is empty."""
    if key == 0:
        return np.nan
    was_empty = recent[0] == 0
    displaced = key
    for position in range(recent.size):
        recent[position], displaced = displaced, recent[position]
        if displaced == key:
            return 0.0
    return np.nan if was_empty else 1.0


FAMILY = Family(FEATURES, compute, CLIENT_COLUMNS)
