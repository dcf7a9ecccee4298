"""The records of the models topic: what a deployment is, and which model decides."""

import msgspec

from stream.records.decisions import Rulebook
from stream.records.envelope import Record
from stream.records.risk import Stamp
from stream.records.schema import Schema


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
    author: str = ""
    time: float = 0.0


class Claim(Record):
    """A learner taking over. The record's offset becomes its epoch."""


class Deployment(Record):
    """What the deployment was created with."""

    created: float
    shards: int
    start: float
    schema: Schema


class SchemaChange(Record):
    """Additions to the deployment's schema. Where two disagree, the earlier one stands."""

    schema: Schema


ModelRecord = Refit | Pin | Claim | Deployment | SchemaChange | Rulebook
