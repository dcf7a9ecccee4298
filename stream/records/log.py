"""The records of a shard's log."""

import msgspec

from stream.records.control import Pin, Refit
from stream.records.envelope import Record
from stream.records.risk import Risk
from stream.records.transactions import Transactions
from stream.settings import Settings


class ScoringConfig(msgspec.Struct, frozen=True, array_like=True):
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
    def of(cls, settings: Settings) -> "ScoringConfig":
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

    config: ScoringConfig
    transactions: Transactions
    sources: tuple[str, ...] = ()  # What each row's `source` stands for. A file has none.


class Seeded(Record):
    """The first record of a bootstrapped shard's log: what came before is only in a snapshot."""


LogRecord = Arrivals | Risk | Refit | Pin
