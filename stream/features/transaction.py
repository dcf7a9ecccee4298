"""What the transaction says by itself."""

import numpy as np

from stream.features.family import TREES_AND_MIXED, Context, Family, Feature, kernel
from stream.settings import DAY, HOUR

FEATURES = (
    Feature(
        "amount",
        "an amount of {:,.2f}",
        "an amount of zero, or in a currency with no rate",
        TREES_AND_MIXED,
    ),
    Feature("hour", "made {:.1f} hours into the day (UTC)", "made at midnight (UTC)"),
    Feature("weekday", "made on day {:.0f} of the week, counting Monday as 1"),
    Feature("currency", "in the currency {}", "no currency given", TREES_AND_MIXED),
    Feature("channel", "through the channel {}", "no channel given", TREES_AND_MIXED),
    Feature("type", "of the type {}", "no type given", TREES_AND_MIXED),
    Feature("country", "from the country {}", "no country given", TREES_AND_MIXED),
    Feature("category", "in the category {}", "no category given", TREES_AND_MIXED),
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
