"""What a shard made of some transactions, and the public messages that say so."""

from dataclasses import dataclass
from datetime import datetime
from itertools import repeat

import msgspec
import numpy as np

from stream.events.messages import Alert, Score
from stream.records.log import ScoringConfig
from stream.records.scored import Scored
from stream.records.transactions import TEXT_FIELDS, Transactions
from stream.scoring.model import Model
from stream.scoring.reasons import reasons

_MERCHANT, _CURRENCY = TEXT_FIELDS.index("merchant_id"), TEXT_FIELDS.index("currency")
_encoder = msgspec.json.Encoder()


@dataclass(slots=True)
class Outputs:
    transactions: Transactions
    scored: Scored
    model: Model
    config: ScoringConfig
    duplicates: int

    def scores(self) -> list[Score]:
        text, rows = self.scored.text, self.scored.rows
        times = self.transactions.rows["timestamp"].tolist()
        return list(
            map(
                Score,
                text.column(0).decode().split("\0"),
                text.column(1).decode().split("\0"),
                msgspec.convert(times, list[datetime], strict=False),
                rows["fraud_probability"].tolist(),
                rows["intensity_probability"].tolist(),
                rows["alert"].tolist(),
                repeat(self.model.name),
            )
        )

    def keys(self) -> list[bytes]:
        """Each score's key, which is its client."""
        return self.scored.text.column(1).split(b"\0")

    def alerts(self, scores: list[Score]) -> list[Alert]:
        rows = np.flatnonzero(self.scored.rows["alert"])
        if not rows.size:
            return []
        texts = self.scored.text.take(rows).rows()
        why = reasons(self.model, self.scored.names, self.scored.features.take(rows, 1), texts)
        amounts = self.transactions.rows["amount"].take(rows).tolist()
        return [
            Alert(
                *msgspec.structs.astuple(scores[row]),
                amount,
                text[_CURRENCY] or None,
                text[_MERCHANT] or None,
                round(scores[row].fraud_probability * max(amount, 0) * self.config.loss, 2),
                row_reasons,
            )  # type: ignore[call-arg]
            for row, amount, text, row_reasons in zip(
                rows.tolist(), amounts, texts, why, strict=True
            )
        ]


def to_json(messages: list) -> list[bytes]:
    return list(map(_encoder.encode, messages))
