"""The amount, against what all clients pay in the same currency."""

import numpy as np

from stream.features.amounts import CARD_CHECK_AMOUNT
from stream.features.family import NO_MODEL, Context, Family, Feature, kernel
from stream.features.transaction import amount_reason
from stream.records.rows import Column, RowType

FEATURES = (
    Feature(
        "overall_amount_z",
        "How far the amount's logarithm is above the mean of all clients' in its currency.",
        amount_reason,
        NO_MODEL,
        "standard deviations",
    ),
    Feature(
        "tiny",
        f"1 if the amount is at most {CARD_CHECK_AMOUNT}, or under 15% of their geometric mean.",
        amount_reason,
        NO_MODEL,
    ),
)

# The logarithms of a currency's amounts, card checks aside.
CURRENCY_ROW = RowType(Column("count", "f8"), Column("mean", "f8"), Column("variance", "f8", 1.0))

_MEMORY = 20_000  # Transactions
_PRIOR_COUNT = 10  # The first variance counts for so many.
_YOUNG_COUNT = 100
_TINY_WEIGHT = 0.05
_WINSOR_DEVIATIONS = 3.0
_TINY_SHARE = 0.15  # Of the geometric mean.


def compute(context: Context, features: np.ndarray) -> None:
    features["overall_amount_z"] = context.overview.amount_z
    features["tiny"] = context.overview.is_tiny


@kernel
def observe(
    sightings: np.ndarray, indices: np.ndarray, currencies: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each amount's z-score, and whether it is tiny. An index of -1 is a currency with no row."""
    z_scores = np.full(indices.size, np.nan, np.float32)
    is_tiny = np.empty(indices.size, np.bool_)
    for i, index in enumerate(indices):
        value = sightings[i]["value"]
        is_tiny[i] = 0 <= value <= CARD_CHECK_AMOUNT
        if value <= CARD_CHECK_AMOUNT or index < 0:
            continue
        currency = currencies[index]
        step = np.log(value) - currency["mean"]
        if currency["count"]:
            deviation = np.sqrt(currency["variance"])
            z_scores[i] = step / deviation
            is_tiny[i] = step < np.log(_TINY_SHARE)
            if is_tiny[i] and currency["count"] > _YOUNG_COUNT:
                # An attack must not make its amounts ordinary, yet too high a mean must fall.
                currency["mean"] += _TINY_WEIGHT * step / currency["count"]
                continue
            step = min(max(step, -_WINSOR_DEVIATIONS * deviation), _WINSOR_DEVIATIONS * deviation)
            variance = max(step * step, 0.1)  # One price for all must not make any other extreme.
            currency["variance"] += (variance - currency["variance"]) / (
                currency["count"] + _PRIOR_COUNT
            )
        currency["count"] = min(currency["count"] + 1, _MEMORY)
        currency["mean"] += step / currency["count"]
    return z_scores, is_tiny


FAMILY = Family(FEATURES, compute)
