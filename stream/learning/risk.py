"""What confirmed frauds say of clients and entities.

Each value is worked out afresh from the frauds that stand, so a reversal leaves no trace.
"""

import numpy as np
from numba import njit

from stream.events.messages import BLOCKED, FRAUD
from stream.learning.volume import DAYS, Volumes, maturity_by_day
from stream.models import intensity
from stream.models.late_labels import Delay
from stream.records.risk import RISK
from stream.records.rows import Column, RowType
from stream.records.schema import CLIENT, Entity
from stream.settings import DAY, Settings

# A fraud rate is shrunk towards the usual one, as if so many more transactions had been seen.
_USUAL_RATE = 0.005
_LONG_SHRINKAGE = 5.0
_SHORT_SHRINKAGE = 2.0

# The columns of a case that the kernels read, so that a new entity needs no compiling.
_FRAUD = RowType(
    Column("time", "f8"),
    Column("reported", "f8"),
    Column("client_since", "f8"),
    Column("ordinary", "?"),
    Column("card_test", "?"),
)


def assess_risk(
    entity: Entity,
    keys: np.ndarray,
    cases: np.ndarray,
    volumes: Volumes,
    delay: Delay,
    now: float,
    settings: Settings,
) -> np.ndarray:
    """A `RISK` row for each of these ids of one entity, or of clients."""
    keys = np.unique(keys[keys > 0])
    rows = RISK.blank(keys.size)
    if not keys.size:
        return rows
    rows["key"] = entity.salted(keys)
    rows["as_of"] = now
    rows["overall_rate"] = _overall_rate(cases, volumes, now, settings.long_window)

    short_window, long_window = float(settings.short_window), float(settings.long_window)
    frauds, bounds = _group_frauds(cases, entity, keys, now - settings.retention)
    if entity == CLIENT:  # A card that was tested is in a thief's hands.
        frauds["card_test"] = False
    _count_frauds(frauds, bounds, short_window, long_window, delay.quantile(0.5), rows)
    if entity == CLIENT:
        degree = intensity.DEGREES.get(settings.intensity, intensity.DEGREES["linear"])
        _fit_intensities(frauds, bounds, now, float(settings.intensity_window), degree, rows)
    if entity.has_fraud_rate:
        # Nobody knows whether a blocked payment was clean.
        counts = volumes.of(entity, keys, without=cases.compress(cases["outcome"] == BLOCKED))
        _fill_rates(counts, maturity_by_day(delay, now), now, short_window, long_window, rows)
    return rows


def _overall_rate(cases: np.ndarray, volumes: Volumes, now: float, window: float) -> float:
    """Confirmed frauds over all transactions, both faded over the window."""
    ages = now - cases["time"][cases["outcome"] == FRAUD]
    frauds = np.exp(-ages.clip(0) / window).sum()
    transactions = volumes.totals(now)["transactions"] @ np.exp(-np.arange(DAYS) * DAY / window)
    return (frauds + 1) / (transactions + 1 / _USUAL_RATE)


def _group_frauds(
    cases: np.ndarray, entity: Entity, sorted_keys: np.ndarray, since: float
) -> tuple[np.ndarray, np.ndarray]:
    """The frauds of these keys, by key and then by time, and where each key's begin and end."""
    owners = np.searchsorted(sorted_keys, cases[entity.field]).clip(max=sorted_keys.size - 1)
    is_owned = sorted_keys[owners] == cases[entity.field]
    indices = np.flatnonzero(is_owned & (cases["outcome"] == FRAUD) & (cases["time"] >= since))
    order = np.lexsort((cases["transaction"][indices], cases["time"][indices], owners[indices]))
    indices = indices[order]
    bounds = np.searchsorted(owners[indices], np.arange(sorted_keys.size + 1))
    return _FRAUD.select(cases.take(indices)), bounds


@njit(cache=True, nogil=True)
def _count_frauds(
    frauds: np.ndarray,
    bounds: np.ndarray,
    short_window: float,
    long_window: float,
    delay: float,
    rows: np.ndarray,
) -> None:
    """Faded counts, and the ends of the current episode, which two quiet short windows close."""
    for i, row in enumerate(rows):
        previous = -np.inf
        for fraud in frauds[bounds[i] : bounds[i + 1]]:
            time = fraud["time"]
            if time - previous > 2 * short_window:
                row["confirmed"], row["confirmed_since"] = 0, time
            row["confirmed"] += 1
            previous = time
            if fraud["card_test"]:
                row["card_tests"] *= np.exp((row["last_test"] - time) / long_window)
                row["card_tests"] += 1
                row["last_test"] = time
                continue

            if np.isnan(row["last"]) or time - row["last"] > 2 * short_window:
                row["first"] = time
            if row["frauds"]:
                row["frauds"] *= np.exp((row["last"] - time) / long_window)
                row["recent_frauds"] *= np.exp((row["last"] - time) / short_window)
                row["recent_ordinary"] *= np.exp((row["last"] - time) / short_window)
            row["frauds"] += 1
            row["recent_frauds"] += 1
            row["last"] = time
            row["delay"] = delay
            if fraud["ordinary"]:
                if np.isnan(row["ordinary_last"]) or time - row["ordinary_last"] > 2 * short_window:
                    row["ordinary_first"] = time
                row["recent_ordinary"] += 1
                row["ordinary_last"] = time


@njit(cache=True, nogil=True)
def _fit_intensities(
    frauds: np.ndarray, bounds: np.ndarray, now: float, window: float, degree: int, rows: np.ndarray
) -> None:
    """A rolling window ends now. A static one runs from the client's start to its last report."""
    for i, row in enumerate(rows):
        own = frauds[bounds[i] : bounds[i + 1]]
        if not own.size:
            continue
        # A day early, so that a fraud on a client's first transaction has a waiting time.
        origin = own["client_since"].min() - DAY
        if window:
            end = max(now, row["last"])
            origin = max(origin, end - window)
        else:
            end = own["reported"].max()
        days = (own["time"][own["time"] > origin] - origin) / DAY
        row["origin"] = origin
        row["a"], row["b"], row["c"] = intensity.fit(days, (end - origin) / DAY, degree)


@njit(cache=True, nogil=True)
def _fill_rates(
    volumes: np.ndarray,
    maturity: np.ndarray,
    now: float,
    short_window: float,
    long_window: float,
    rows: np.ndarray,
) -> None:
    """Frauds over the transactions that could have been reported by now, both faded alike."""
    today = int(now // DAY)
    ages = now % DAY + DAY * (np.arange(DAYS) - 0.5)
    lag = ages[np.argmax(maturity >= maturity.max() / 2)]  # The weights are about 1 at this age.
    long_weights = np.exp((lag - ages) / long_window) * maturity
    short_weights = np.exp((lag - ages) / short_window) * maturity
    for i, row in enumerate(rows):
        volume = recent_volume = clean = 0.0
        counts = volumes[i]["counts"]
        newest_age = today - volumes[i]["newest_day"]
        for age in range(max(newest_age, 0), min(newest_age + DAYS, DAYS)):
            count = counts[(today - age) % DAYS]
            volume += count * long_weights[age]
            recent_volume += count * short_weights[age]
            if (today - age) * DAY > row["last"]:
                clean += count * maturity[age]
        since_last = max(now - row["last"], 0.0) - lag if row["frauds"] else 0.0
        frauds = row["frauds"] * np.exp(-since_last / long_window)
        recent_frauds = row["recent_frauds"] * np.exp(-since_last / short_window)
        row["volume"] = volume
        row["clean"] = clean
        row["rate"] = _shrunk_rate(frauds, volume, _LONG_SHRINKAGE)
        row["recent_rate"] = _shrunk_rate(recent_frauds, recent_volume, _SHORT_SHRINKAGE)


@njit(cache=True)
def _shrunk_rate(frauds: float, volume: float, shrinkage: float) -> float:
    return (frauds + shrinkage * _USUAL_RATE) / (max(volume, frauds) + shrinkage)
