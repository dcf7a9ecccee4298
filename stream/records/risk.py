"""What labels say of clients and entities, on its way from the learner to the scorers."""

import numpy as np

from stream.records.envelope import Record

Stamp = tuple[int, int]  # The learner's epoch, then its count. A lower stamp is superseded.


# What labels say of a client, a merchant or a device. Decayed counts are as of `last`, so that
# they stay right until the next label.
RISK = np.dtype(
    [
        ("key", "u8"),  # From `risk_keys`.
        ("as_of", "f8"),
        ("first", "f8"),  # The first fraud of the current episode, or NaN.
        ("last", "f8"),
        ("ordinary_first", "f8"),  # The same, among frauds of ordinary amounts.
        ("ordinary_last", "f8"),
        ("origin", "f8"),  # A client's λ(t) = a + bt + ct², in days from here.
        *((coefficient, "f8") for coefficient in "abc"),
        ("frauds", "f4"),  # Over the long window.
        ("recent_frauds", "f4"),  # Over the short window.
        ("recent_ordinary", "f4"),
        ("delay", "f4"),  # The median label delay, in seconds.
        ("volume", "f4"),  # A merchant's transactions that are old enough to have been reported.
        ("rate", "f4"),
        ("recent_rate", "f4"),
        ("clean", "f4"),  # The part of the volume that came after the last fraud.
    ]
)

ENTITIES = ("client", "merchant", "device")


def risk_keys(entity: str, keys: np.ndarray) -> np.ndarray:
    """Keys that tell merchant 7 from client 7. The key of a missing id stays 0."""
    return keys * np.uint64(2 * ENTITIES.index(entity) + 1)


def no_risk(count: int) -> np.ndarray:
    rows = np.zeros(count, RISK)
    for unknown in ("first", "last", "ordinary_first", "ordinary_last", "rate", "recent_rate"):
        rows[unknown] = np.nan
    return rows


class Risk(Record):
    """Absolute values, each of which replaces what was known."""

    stamp: Stamp
    rows: np.ndarray
