"""A client's state, one fixed-size row, and the features that a transaction takes from it.

Counts fade exponentially, so they need no list of past transactions. A late transaction adds its
faded weight and moves no clock.
"""

from typing import Any

import numpy as np
from numba import njit

from stream.models.intensity import compensator
from stream.settings import DAY, HOUR, MINUTE

CLIENT = np.dtype(
    [
        ("first", "f8"),
        ("last", "f8"),
        ("device_since", "f8"),
        ("expected_at", "f8"),
        ("transactions", "u4"),
        ("expected_frauds", "f4"),
        ("minutes_count", "f4"),
        ("hour_count", "f4"),
        ("day_count", "f4"),
        ("long_count", "f4"),
        ("bursts", "f4"),
        ("day_spend", "f4"),
        ("suspicion", "f4"),
        ("probes", "f4"),
        ("hour_sin", "f4"),  # The mean direction of the client's hours on a clock face.
        ("hour_cos", "f4"),
        ("unit", "f4"),  # The currency of the amount profile, which is the next four.
        ("amounts", "f4"),
        ("mean", "f4"),
        ("variance", "f4"),
        ("previous", "f4"),
        ("repeats", "u2"),
        ("abroad", "u2"),  # Transactions in a row in another currency.
        ("merchants", "u2", 12),  # Short keys of those used lately, latest first.
        ("categories", "u2", 6),
        ("devices", "u2", 3),
        ("countries", "u2", 3),
    ]
)

_MEMORY = 100.0  # Transactions over which a habit changes.
_WINSOR = 3.0  # Deviations at which an amount is cut before it enters the profile.
_MOVED = 8  # Transactions in another currency, after which the profile starts again in it.
_SECOND = 1 / DAY

kernel = njit(error_model="numpy")  # Compiled into the two kernels that call it.


@njit(cache=True, nogil=True, error_model="numpy")
def observe(
    transactions: np.ndarray,
    clients: np.ndarray,
    risks: np.ndarray,
    found: np.ndarray,
    windows: tuple[float, float, float],
    features: np.ndarray,
    scored: np.ndarray,
) -> None:
    """Take each transaction's features from its client's row, then add it to that row.

    `found` holds, for each transaction, its row in `clients` and the rows of its client, merchant
    and device in `risks`.
    """
    short, long, ttl = windows
    blank = np.zeros(1, CLIENT)
    for i, transaction in enumerate(transactions):
        time, f = transaction["time"], features[i]
        client = clients[found[0, i]]
        if time - client["last"] > ttl:
            # `expect` has yet to see this batch's earlier rows, and what it keeps fades by itself.
            blank[0]["expected_at"] = client["expected_at"]
            blank[0]["expected_frauds"] = client["expected_frauds"]
            clients[found[0, i]] = blank[0]
        if client["transactions"] == 0:
            client["first"] = client["last"] = time
        previous = min(client["last"], time) if client["transactions"] else time - DAY
        _describe(transaction, f)
        _pace(client, time, short, long, f)
        _amount(client, transaction, short, f)
        _habits(client, transaction, f)
        _client_risk(risks[found[1, i]], client, previous, time, short, long, f)
        _merchant_risk(risks[found[2, i]], time, short, long, f)
        device = risks[found[3, i]]
        f["device_frauds"] = _faded(device["frauds"], device, time, long)
        client["transactions"] += 1
        _record(transaction, client, f, scored[i])


@njit(cache=True, nogil=True)
def expect(
    clients: np.ndarray,
    rows: np.ndarray,
    scored: np.ndarray,
    margins: np.ndarray,
    long: float,
    expected: np.ndarray,
) -> None:
    """Keep the frauds that the mixed model expected of a client, to set against the confirmed."""
    for i, row in enumerate(rows):
        client, time = clients[row], scored[i]["time"]
        client["expected_frauds"] *= _fade(max(time - client["expected_at"], 0.0), long)
        client["expected_at"] = max(time, client["expected_at"])
        expected[i] *= client["expected_frauds"]
        client["expected_frauds"] += 1 / (1 + np.exp(-margins[i]))


@kernel
def _fade(elapsed: float, window: float) -> Any:
    """Exactly zero once it is too small to matter, which spares the exponential."""
    return np.exp(np.float32(-elapsed / window)) if elapsed < 12 * window else np.float32(0)


@kernel
def _describe(transaction: Any, f: Any) -> None:
    day = np.floor(transaction["time"] / DAY)
    f["amount"] = transaction["value"]
    f["hour"] = (transaction["time"] - day * DAY) / HOUR
    f["weekday"] = (int(day) + 3) % 7 + 1
    f["currency"], f["channel"] = transaction["currency"], transaction["channel"]
    f["type"], f["country"] = transaction["type"], transaction["country"]
    f["category"] = transaction["category"]


@kernel
def _pace(client: Any, time: float, short: float, long: float, f: Any) -> None:
    elapsed, late = max(time - client["last"], 0.0), max(client["last"] - time, 0.0)
    hour, day, month = _fade(elapsed, HOUR), _fade(elapsed, DAY), _fade(elapsed, long)
    client["minutes_count"] *= _fade(elapsed, 5 * MINUTE)
    client["hour_count"] *= hour
    client["probes"] *= hour
    client["day_count"] *= day
    client["day_spend"] *= day
    client["long_count"] *= month
    client["bursts"] *= month
    if client["suspicion"]:
        client["suspicion"] *= _fade(elapsed, short)
    client["first"], client["last"] = min(time, client["first"]), max(time, client["last"])

    # A late transaction is judged by its distance from the newest, in either direction.
    minutes, hour, day, month = _weights(late, long)
    f["gap"] = max((elapsed + late) / DAY, _SECOND) if client["transactions"] else np.nan
    f["wait"] = min(f["gap"], long / DAY) if client["transactions"] else 1.0
    f["minutes_count"] = client["minutes_count"] * minutes
    f["hour_count"] = client["hour_count"] * hour
    f["day_count"] = client["day_count"] * day
    f["long_count"] = client["long_count"] * month
    client["bursts"] += month * min(f["hour_count"], 1)
    f["bursts"] = client["bursts"] * month
    client["minutes_count"] += minutes
    client["hour_count"] += hour
    client["day_count"] += day
    client["long_count"] += month


@kernel
def _weights(late: float, long: float) -> tuple[float, float, float, float]:
    if late == 0:
        return np.float32(1), np.float32(1), np.float32(1), np.float32(1)  # type: ignore[return-value]
    return _fade(late, 5 * MINUTE), _fade(late, HOUR), _fade(late, DAY), _fade(late, long)


@kernel
def _amount(client: Any, transaction: Any, short: float, f: Any) -> None:
    value, unit = transaction["value"], transaction["unit"]
    comparable = unit == client["unit"] or unit == 0 or client["unit"] == 0
    client["abroad"] = 0 if comparable else client["abroad"] + 1
    if client["abroad"] == _MOVED:
        client["amounts"] = client["previous"] = client["day_spend"] = client["abroad"] = 0
        comparable = True
    f["suspicion"], f["probes"], f["repeats"] = client["suspicion"], client["probes"], 0
    f["usual_amount"] = f["amount_ratio"] = f["amount_z"] = np.nan
    f["amount_change"] = f["day_spend"] = np.nan
    if not comparable or value < 0:
        return

    late = client["last"] - transaction["time"]
    client["unit"] = unit or client["unit"]
    client["day_spend"] += value * (_fade(late, DAY) if late else 1)
    repeated = client["transactions"] > 0 and np.float32(value) == client["previous"]
    client["repeats"] = min(client["repeats"] + 1, 1_000) if repeated else 0
    f["day_spend"], f["repeats"] = client["day_spend"], client["repeats"]
    if client["previous"] > 0:
        f["amount_change"] = min(value / client["previous"], 1e6)
    client["previous"] = value
    if value == 0 or (client["amounts"] and value < 0.1 * client["mean"]):
        client["probes"] += _fade(late, HOUR) if late else 1
    if value > 0:
        client["suspicion"] += _profile(client, value, f) * (_fade(late, short) if late else 1)


@kernel
def _profile(client: Any, value: float, f: Any) -> float:
    """Compare an amount with the winsorised profile, then add it. Returns its suspicion, 0 to 1."""
    count, mean = client["amounts"], client["mean"]
    client["amounts"] = min(count + 1, _MEMORY)
    if count == 0:
        client["mean"], client["variance"] = max(value, 1e-6), 0
        return 0.0
    # Until there is history, the deviation is taken to be about as large as the mean.
    deviation = np.sqrt((count * client["variance"] + 2.0 * mean * mean) / (count + 2))
    z = min((value - mean) / deviation, 1e6)
    f["usual_amount"], f["amount_ratio"], f["amount_z"] = mean, min(value / mean, 1e6), z
    step, share = min(z, _WINSOR) * deviation, 1 / client["amounts"]
    client["mean"] = max(mean + share * step, 1e-6)
    client["variance"] = (1 - share) * (client["variance"] + share * step * step)
    return min(max(z - 2, 0.0) / 2, 1.0)


@kernel
def _habits(client: Any, transaction: Any, f: Any) -> None:
    angle = np.float32(2 * np.pi / 24) * f["hour"]
    sin, cos, seen = np.sin(angle), np.cos(angle), client["transactions"]
    agreement = sin * client["hour_sin"] + cos * client["hour_cos"]
    f["odd_hour"] = (1 - agreement) / 2 if seen else np.nan
    share = 1 / min(seen + 3, _MEMORY)
    client["hour_sin"] += share * (sin - client["hour_sin"])
    client["hour_cos"] += share * (cos - client["hour_cos"])

    device, time = _short(transaction["device"]), transaction["time"]
    if device and device != client["devices"][0]:
        client["device_since"] = time
    f["device_age"] = max(time - client["device_since"], 0.0) / DAY if device else np.nan
    f["new_device"] = _is_new(client["devices"], device)
    f["new_merchant"] = _is_new(client["merchants"], _short(transaction["merchant"]))
    f["new_country"] = _is_new(client["countries"], _short_category(transaction["country"]))
    f["new_category"] = _is_new(client["categories"], _short_category(transaction["category"]))


@kernel
def _short(key: np.uint64) -> np.uint16:
    return np.uint16(key % np.uint64(65_535) + np.uint64(key > 0))


@kernel
def _short_category(category: float) -> np.uint16:
    return _short(np.uint64(0 if np.isnan(category) else np.float32(category).view(np.uint32)))


@kernel
def _is_new(recent: np.ndarray, key: np.uint16) -> float:
    """Move the key to the front of the list. NaN if either is empty."""
    if key == 0:
        return np.nan
    new, moving = 1.0 if recent[0] else np.nan, key
    for at in range(recent.size):
        recent[at], moving = moving, recent[at]
        if moving == key:
            return 0.0
    return new


@kernel
def _faded(count: float, risk: Any, time: float, window: float) -> float:
    return count * _fade(max(time - risk["last"], 0.0), window) if count else 0.0


@kernel
def _days_since(then: float, time: float) -> float:
    return np.nan if np.isnan(then) else max((time - then) / DAY, _SECOND)


@kernel
def _client_risk(
    risk: Any, client: Any, previous: float, time: float, short: float, long: float, f: Any
) -> None:
    f["client_frauds"] = _faded(risk["frauds"], risk, time, long)
    f["client_recent_frauds"] = _faded(risk["recent_frauds"], risk, time, short)
    f["client_odd_frauds"] = f["client_recent_frauds"] - _faded(
        risk["recent_ordinary"], risk, time, short
    )
    f["client_last_fraud"] = _days_since(risk["last"], time)
    f["client_first_fraud"] = _days_since(risk["first"], time)

    # Only the part of the client's past that labels have had time to reach counts as exposure.
    forgotten = _fade(time - client["first"], long)
    reached = max((_fade(risk["delay"], long) if risk["delay"] else 1.0) - forgotten, 0.0)
    matured = reached / (1 - forgotten) if reached else 0.0
    f["exposure"] = reached * long / DAY
    f["expected_frauds"] = matured  # Only the share, until `expect` multiplies it.
    f["client_rate"] = f["client_frauds"] / (max(f["long_count"] * matured, f["client_frauds"]) + 2)

    f["fitted_intensity"] = 0
    if risk["frauds"]:
        start, end = (previous - risk["origin"]) / DAY, (time - risk["origin"]) / DAY
        f["fitted_intensity"] = -np.expm1(-compensator(risk["a"], risk["b"], risk["c"], start, end))


@kernel
def _merchant_risk(risk: Any, time: float, short: float, long: float, f: Any) -> None:
    f["merchant_frauds"] = _faded(risk["frauds"], risk, time, long)
    f["merchant_recent_frauds"] = _faded(risk["recent_frauds"], risk, time, short)
    f["merchant_ordinary_frauds"] = _faded(risk["recent_ordinary"], risk, time, short)
    f["merchant_rate"], f["merchant_recent_rate"] = risk["rate"], risk["recent_rate"]
    f["merchant_volume"], f["merchant_clean"] = risk["volume"], risk["clean"]
    f["merchant_last_fraud"] = _days_since(risk["last"], time)
    f["merchant_first_fraud"] = _days_since(risk["first"], time)
    f["merchant_last_ordinary"] = _days_since(risk["ordinary_last"], time)
    f["merchant_first_ordinary"] = _days_since(risk["ordinary_first"], time)


@kernel
def _record(transaction: Any, client: Any, f: Any, scored: Any) -> None:
    scored["transaction"], scored["client"] = transaction["transaction"], transaction["client"]
    scored["merchant"], scored["device"] = transaction["merchant"], transaction["device"]
    scored["time"], scored["client_since"] = transaction["time"], client["first"]
    scored["value"], scored["unit"] = transaction["value"], transaction["unit"]
    scored["ordinary"] = not (f["amount_z"] > 2.5 or f["suspicion"] > 0.9)
