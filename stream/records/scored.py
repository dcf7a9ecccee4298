"""The records of the features topic, from which the learner builds its archive."""

from collections.abc import Sequence

import msgspec
import numpy as np

from stream.records.envelope import Record
from stream.records.text import Text
from stream.records.transactions import joined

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


FeatureRecord = Scored | Labels
