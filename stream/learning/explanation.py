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
from stream.scoring.reasons import FeatureReader, reasons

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
        if (number := archive.find(key))[0] < 0:
            raise InputError(
                f"no transaction {transaction_id!r} is among the {archive.end - archive.start:,} "
                f"in {directory}; a new one takes a few seconds to get there"
            )
        row, labels = archive.rows(number)[0], ledger.labels(key)
        packed = ledger.model(int(row["model"]))
    if row["model"] and not packed:
        raise InputError("the learner has not yet read the model that scored it; try again")
    model, (names, text) = load_model(packed), archive.text(int(number[0]))
    features, reader = archive.features(number, names), FeatureReader(names)
    return Explanation(
        text[0],
        text[1],
        text[2] or None,
        datetime.fromtimestamp(row["time"], UTC),
        float(row["fraud_probability"]),
        float(row["intensity_probability"]),
        round(float(row["threshold"]), 7),
        bool(row["alert"]),
        model.name,
        reasons(model, names, features, [text], _REASONS)[0],
        {name: reader.value(name, features[:, 0], text) for name in names},
        [
            PastLabel(OUTCOMES[outcome], datetime.fromtimestamp(time, UTC))
            for _, time, outcome in labels
        ],
    )
