"""The internal records. `packing` turns them into bytes."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec
import numpy as np

from stream.events.packing import MAX_RECORD_BYTES
from stream.events.text import Text
from stream.events.transactions import Transactions, joined
from stream.settings import Settings

Stamp = tuple[int, int]  # The learner's epoch, then its count. A lower stamp is superseded.

SCORED = np.dtype(
    [
        *((key, "u8") for key in ("transaction", "client", "merchant", "device")),
        ("time", "f8"),
        ("client_since", "f8"),
        ("value", "f8"),
        ("fraud_probability", "f8"),
        ("intensity_probability", "f8"),
        ("unit", "f4"),
        ("threshold", "f4"),
        ("model", "u4"),
        ("ordinary", "?"),  # Neither the amount nor the client's recent ones were a surprise.
        ("alert", "?"),
    ]
)

LABEL = np.dtype([("transaction", "u8"), ("time", "f8"), ("outcome", "i8")])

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


class Record(msgspec.Struct, tag=True, array_like=True):
    pass


class Rules(msgspec.Struct, frozen=True, array_like=True):
    """The settings that affect a score. They travel in the log, so that a replay sees the same."""

    attributes: tuple[str, ...]
    shards: int
    threshold: float
    loss: float
    alerts_per_day: int | None
    adaptive: bool
    short_window: float
    long_window: float
    client_ttl: float
    max_clients: int

    @classmethod
    def of(cls, settings: Settings) -> "Rules":
        return cls(
            tuple(settings.attribute_kinds),
            settings.shards,
            settings.threshold,
            settings.loss,
            settings.alerts_per_day,
            settings.intensity == "adaptive",
            float(settings.short_window),
            float(settings.long_window),
            float(settings.client_ttl),
            settings.max_clients,
        )


class Arrivals(Record):
    """Transactions on their way to one shard."""

    rules: Rules
    transactions: Transactions
    sources: tuple[str, ...] = ()  # What each row's `source` stands for. A file has none.


class Risk(Record):
    """Absolute values, each of which replaces what was known."""

    stamp: Stamp
    rows: np.ndarray


class Verdict(msgspec.Struct):
    """How a challenger fared against the champion on later data that neither had seen."""

    model: str
    promoted: bool
    reason: str
    champion: str
    as_of: float
    figures: dict[str, float]


class Refit(Record):
    stamp: Stamp
    verdict: Verdict
    model: bytes | None  # Packed, if it was promoted.


class Pin(Record):
    stamp: int
    model: bytes | None  # None removes the pin.


class Claim(Record):
    """A learner taking over. The record's offset becomes its epoch."""


class Deployment(Record):
    """What is fixed when the topics are created."""

    created: float
    shards: int
    start: float
    attributes: tuple[str, ...]  # For a worker that is given none, lest its model go blind.


class Seeded(Record):
    """The first record of a bootstrapped shard's log: what came before is only in a snapshot."""


class Scored(Record):
    """Transactions as they were scored, on their way to the learner."""

    shard: int
    sequence: int  # How many the shard had scored before these. It exposes a repeat.
    names: tuple[str, ...]
    rows: np.ndarray
    features: np.ndarray  # One row a feature, which compresses best.
    text: Text

    @classmethod
    def concatenate(cls, parts: Sequence["Scored"]) -> "Scored":
        """The parts must be consecutive."""
        if len(parts) == 1:
            return parts[0]
        return msgspec.structs.replace(
            parts[0],
            rows=joined([part.rows for part in parts], SCORED),
            features=np.hstack([part.features for part in parts]),
            text=Text.concatenate([part.text for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.features.nbytes + self.text.buffer.size + 4 * len(self)

    def take(self, rows: np.ndarray) -> "Scored":
        """`rows` must be consecutive."""
        parts = self.rows.take(rows), self.features.take(rows, 1), self.text.take(rows)
        return Scored(self.shard, self.sequence + int(rows[0]), self.names, *parts)


class Labels(Record):
    """Labels as arrays. `bootstrap` also sends history's labels to the learner this way."""

    rows: np.ndarray


LogRecord = Arrivals | Risk | Refit | Pin
ModelRecord = Refit | Pin | Claim | Deployment
FeatureRecord = Scored | Labels

Batch = TypeVar("Batch", Transactions, Scored)
_ROOM = MAX_RECORD_BYTES - 64 * 1024  # The rest is for names and rules.


def pieces(batch: Batch) -> Iterator[Batch]:
    """The batch in order, cut so that each piece fits in a record."""
    if batch.nbytes <= _ROOM:
        yield batch
    else:
        for rows in np.array_split(np.arange(len(batch)), batch.nbytes // _ROOM + 1):
            yield from pieces(batch.take(rows))
