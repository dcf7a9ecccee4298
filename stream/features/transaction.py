"""What the transaction says by itself."""

from datetime import UTC, datetime

import numpy as np

from stream.features.facts import Facts
from stream.features.family import (
    MONEY,
    TREES_AND_MIXED,
    Context,
    Family,
    Feature,
    kernel,
)
from stream.settings import DAY, HOUR


def amount_reason(facts: Facts) -> str:
    return f"an amount of {facts.own_amount}"


def hour_reason(facts: Facts) -> str:
    return f"made at {datetime.fromtimestamp(facts.time, UTC):%H:%M} UTC"


def _weekday_reason(facts: Facts) -> str:
    return f"made on a {datetime.fromtimestamp(facts.time, UTC):%A} (UTC)"


def _category(field: str, words: str) -> Feature:
    def reason(facts: Facts) -> str | None:
        return f"{words} {facts.text[field]}" if facts.text[field] else None

    return Feature(field, f"The {field}.", reason, TREES_AND_MIXED, is_background=True)


FEATURES = (
    Feature(
        "amount",
        "The amount. Missing for a model if its currency has no rate.",
        amount_reason,
        TREES_AND_MIXED,
        MONEY,
    ),
    Feature("hour", "The time of day in UTC.", hour_reason, unit="hours", is_background=True),
    Feature("weekday", "1 for Monday to 7, in UTC.", _weekday_reason, is_background=True),
    _category("currency", "in the currency"),
    _category("channel", "through the channel"),
    _category("type", "of the type"),
    _category("country", "from the country"),
    _category("category", "in the category"),
)


def compute(context: Context, features: np.ndarray) -> None:
    _describe(context.transactions, features)


@kernel
def _describe(transactions: np.ndarray, features: np.ndarray) -> None:
    for transaction, row in zip(transactions, features):
        day = np.floor(transaction["time"] / DAY)
        row["amount"] = transaction["value"]
        row["hour"] = (transaction["time"] - day * DAY) / HOUR
        row["weekday"] = (int(day) + 3) % 7 + 1  # Day 0 was a Thursday.
        row["currency"] = transaction["currency"]
        row["channel"] = transaction["channel"]
        row["type"] = transaction["type"]
        row["country"] = transaction["country"]
        row["category"] = transaction["category"]


FAMILY = Family(FEATURES, compute)
