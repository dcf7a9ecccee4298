"""Everything that the archive knows of one transaction. It can be read while the learner runs."""

from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from stream.errors import InputError
from stream.events.messages import OUTCOMES, Reason
from stream.events.values import Refusal, read_id
from stream.learning.archive import Archive
from stream.learning.ledger import Ledger
from stream.records.text import keys_of
from stream.scoring.model import load_model
from stream.scoring.reasons import FeatureReader

_REASONS = 6


class PastLabel(msgspec.Struct):
    outcome: str
    timestamp: datetime


class Explanation(msgspec.Struct):
    transaction_id: str
    client_id: str
    merchant_id: str | None
    timestamp: datetime
    fraud_probability: float
    intensity_probability: float
    threshold: float
    alert: bool
    model: str
    reasons: list[Reason]
    features: dict[str, float | str | None]
    labels: list[PastLabel]  # The last one stands.


def explain_transaction(directory: Path, transaction_id: str) -> Explanation:
    try:
        key = keys_of([read_id(transaction_id)])
    except Refusal as refusal:
        raise InputError(f"transaction id: {refusal.detail}") from None
    with closing(Ledger(directory, create=False)) as ledger:
        archive = Archive(directory / "archive", ledger.progress().manifest)
        numbers = archive.find(key)
        if numbers[0] < 0:
            raise InputError(
                f"no transaction {transaction_id!r} is among the {archive.end - archive.start:,} "
                f"in {directory}; a new one takes a few seconds to get there"
            )
        (row,) = archive.rows(numbers)
        labels = ledger.labels(key)
        packed_model = ledger.model(int(row["model"]))
    if row["model"] and not packed_model:
        raise InputError("the learner has not yet read the model that scored it; try again")

    model = load_model(packed_model)
    extent, text = archive.text(int(numbers[0]))
    fields = dict(zip(extent.schema.text_fields, text, strict=True))
    features = archive.features(numbers, extent.names)
    reader = FeatureReader(extent.schema, extent.names)
    return Explanation(
        transaction_id=fields["transaction_id"],
        client_id=fields["client_id"],
        merchant_id=fields["merchant_id"] or None,
        timestamp=datetime.fromtimestamp(row["time"], UTC),
        fraud_probability=float(row["fraud_probability"]),
        intensity_probability=float(row["intensity_probability"]),
        threshold=round(float(row["threshold"]), 7),
        alert=bool(row["alert"]),
        model=model.name,
        reasons=reader.reasons(model, features, [text], _REASONS)[0],
        features={
            name: reader.value(index, features[:, 0], text)
            for index, name in enumerate(extent.names)
        },
        labels=[
            PastLabel(OUTCOMES[outcome], datetime.fromtimestamp(time, UTC))
            for _, time, outcome in labels
        ],
    )
