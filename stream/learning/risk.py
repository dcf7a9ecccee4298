"""What confirmed frauds say of clients, merchants and devices.

Each value is worked out afresh from the frauds that stand, so a reversal leaves no trace.
"""

import numpy as np
from numba import njit

from stream.events.messages import FRAUD
from stream.learning.volume import DAYS, Volumes, maturity_by_day
from stream.models import intensity
from stream.models.late_labels import Delay
from stream.records.keyed_table import KeyedTable
from stream.records.risk import ENTITIES, RISK, no_risk, risk_keys
from stream.records.transactions import joined
from stream.settings import DAY, Settings

_USUAL_RATE = 0.005  # What a merchant's rate is shrunk towards,
_SHRINKAGE = (5.0, 2.0)  # by this many transactions over the long window and the short one.


def assess(
    subjects: dict[str, np.ndarray],
    cases: np.ndarray,
    volumes: Volumes,
    delay: Delay,
    now: float,
    settings: Settings,
) -> np.ndarray:
    """A `RISK` row for each of the subjects, which are keys by entity."""
    short, long = float(settings.short_window), float(settings.long_window)
    standing = (cases["outcome"] == FRAUD) & (cases["time"] >= now - settings.retention)
    parts = []
    for entity in ENTITIES:
        if not (keys := np.unique(subjects[entity][subjects[entity] > 0])).size:
            continue
        table = KeyedTable(np.dtype(bool), 4 * keys.size)
        table.place(keys)
        owners = table.find(cases[entity])
        chosen = np.flatnonzero((owners >= 0) & standing)
        order = cases["transaction"][chosen], cases["time"][chosen], owners[chosen]
        chosen = chosen[np.lexsort(order)]
        frauds = cases.take(chosen)
        bounds = np.searchsorted(owners[chosen], np.arange(keys.size + 1))

        rows = no_risk(keys.size)
        rows["key"], rows["as_of"] = risk_keys(entity, keys), now
        _weigh(frauds, bounds, short, long, delay.quantile(0.5), rows)
        if entity == "client":
            degree = intensity.DEGREES.get(settings.intensity, intensity.DEGREES["linear"])
            _fit_intensities(frauds, bounds, now, float(settings.intensity_window), degree, rows)
        elif entity == "merchant":
            merchants, maturity = volumes.merchants, maturity_by_day(delay, now)
            _rates(merchants.rows, merchants.find(keys), maturity, now, short, long, rows)
        parts.append(rows)
    return joined(parts, RISK)


@njit(cache=True, nogil=True)
def _weigh(
    frauds: np.ndarray,
    bounds: np.ndarray,
    short: float,
    long: float,
    delay: float,
    rows: np.ndarray,
) -> None:
    """Faded counts, and the ends of the current episode, which two quiet short windows close."""
    for i, row in enumerate(rows):
        for fraud in frauds[bounds[i] : bounds[i + 1]]:
            time = fraud["time"]
            if not time - row["last"] <= 2 * short:
                row["first"] = time
            if row["frauds"]:
                row["frauds"] *= np.exp((row["last"] - time) / long)
                row["recent_frauds"] *= np.exp((row["last"] - time) / short)
                row["recent_ordinary"] *= np.exp((row["last"] - time) / short)
            row["frauds"] += 1
            row["recent_frauds"] += 1
            row["last"], row["delay"] = time, delay
            if fraud["ordinary"]:
                if not time - row["ordinary_last"] <= 2 * short:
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
        end = max(now, row["last"]) if window else own["reported"].max()
        row["origin"] = origin = max(origin, end - window) if window else origin
        days = (own["time"][own["time"] > origin] - origin) / DAY
        row["a"], row["b"], row["c"] = intensity.fit(days, (end - origin) / DAY, degree)


@njit(cache=True, nogil=True)
def _rates(
    volumes: np.ndarray,
    found: np.ndarray,
    maturity: np.ndarray,
    now: float,
    short: float,
    long: float,
    rows: np.ndarray,
) -> None:
    """Frauds over the transactions that could have been reported by now, both faded alike."""
    today, ages = int(now // DAY), now % DAY + DAY * (np.arange(DAYS) - 0.5)
    lag = ages[np.argmax(maturity >= maturity.max() / 2)]  # The weights are about 1 at this age.
    slow, fast = np.exp((lag - ages) / long) * maturity, np.exp((lag - ages) / short) * maturity
    for i, row in enumerate(rows):
        volume = recent_volume = clean = 0.0
        if found[i] >= 0:
            newest, counts = volumes[found[i]]["day"], volumes[found[i]]["counts"]
            for age in range(max(today - newest, 0), min(DAYS - (newest - today), DAYS)):
                count = counts[(today - age) % DAYS]
                volume += count * slow[age]
                recent_volume += count * fast[age]
                if (today - age) * DAY > row["last"]:
                    clean += count * maturity[age]
        since = max(now - row["last"], 0.0) - lag if row["frauds"] else 0.0
        row["volume"], row["clean"] = volume, clean
        row["rate"] = _shrunk(row["frauds"] * np.exp(-since / long), volume, _SHRINKAGE[0])
        recent = row["recent_frauds"] * np.exp(-since / short)
        row["recent_rate"] = _shrunk(recent, recent_volume, _SHRINKAGE[1])


@njit(cache=True)
def _shrunk(frauds: float, volume: float, shrinkage: float) -> float:
    return (frauds + shrinkage * _USUAL_RATE) / (max(volume, frauds) + shrinkage)
