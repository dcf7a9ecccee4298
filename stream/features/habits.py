"""When, where and with what this client usually pays."""

from typing import Any

import numpy as np

from stream.features.family import TREES_AND_MIXED, Context, Family, Feature, kernel
from stream.records.rows import Column
from stream.settings import DAY

FEATURES = (
    Feature(
        "odd_hour",
        "an hour of the day that is {:.0%} of the way to this client's least usual",
        "no usual hour to compare with",
        TREES_AND_MIXED,
        only_raises_risk=True,
    ),
    Feature(
        "new_merchant",
        "a merchant that this client has not used lately",
        "no sign of a new merchant",
        TREES_AND_MIXED,
    ),
    Feature(
        "new_device",
        "a device that this client has not used lately",
        "no sign of a new device",
        TREES_AND_MIXED,
    ),
    Feature(
        "new_country",
        "a country that this client has not been in lately",
        "no sign of a new country",
        TREES_AND_MIXED,
    ),
    Feature(
        "new_category",
        "a category that this client has not bought in lately",
        "no sign of a new category",
        TREES_AND_MIXED,
    ),
    Feature(
        "device_age", "this client has been on this device for {span}", "no history on this device"
    ),
)

CLIENT_COLUMNS = (
    Column("device_since", "f8"),
    Column("hour_sin", "f4"),  # The mean direction of the client's hours on a clock face.
    Column("hour_cos", "f4"),
    Column("recent_merchants", "12u2"),  # Short keys of those used lately, latest first.
    Column("recent_categories", "6u2"),
    Column("recent_devices", "3u2"),
    Column("recent_countries", "3u2"),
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
