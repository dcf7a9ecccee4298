"""An entity's confirmed frauds, as the learner has reported them."""

from collections.abc import Iterator

import numpy as np

from stream.features.client_risk import faded_frauds
from stream.features.family import TREES_AND_MIXED, Context, Family, Feature, kernel
from stream.features.visits import in_days
from stream.records.schema import Entity


def families_of(entity: Entity) -> Iterator[Family]:
    def count_frauds(context: Context, features: np.ndarray) -> None:
        _count_frauds(context.visits, context.risks[entity], context.config.long_window, features)

    def describe_rate(context: Context, features: np.ndarray) -> None:
        _describe_rate(context.visits, context.risks[entity], context.config.short_window, features)

    prefix = f"{entity.name}_"
    yield Family(_fraud_features(entity.name), count_frauds, prefix=prefix)
    if entity.has_fraud_rate:
        yield Family(_rate_features(entity.name), describe_rate, prefix=prefix)


def _fraud_features(entity: str) -> tuple[Feature, ...]:
    return (
        Feature(
            "frauds",
            f"this {entity}'s confirmed frauds weigh {{:.2f}}, older ones counting less",
            f"no confirmed fraud for this {entity}",
            TREES_AND_MIXED,
            only_raises_risk=True,
        ),
    )


def _rate_features(entity: str) -> tuple[Feature, ...]:
    no_fraud = f"no confirmed fraud for this {entity}"
    no_history = f"this {entity} has no history"
    return (
        Feature(
            "recent_frauds",
            f"this {entity}'s latest confirmed frauds weigh {{:.2f}}",
            no_fraud,
            only_raises_risk=True,
        ),
        Feature(
            "ordinary_frauds",
            f"this {entity}'s latest confirmed frauds of ordinary amounts weigh {{:.2f}}",
            f"no confirmed fraud of an ordinary amount for this {entity}",
            TREES_AND_MIXED,
            only_raises_risk=True,
        ),
        Feature(
            "rate",
            f"{{:.1%}} of this {entity}'s transactions were confirmed frauds",
            no_history,
            TREES_AND_MIXED,
            only_raises_risk=True,
        ),
        Feature(
            "recent_rate",
            f"{{:.1%}} of this {entity}'s latest settled transactions were frauds",
            no_history,
            TREES_AND_MIXED,
            only_raises_risk=True,
        ),
        Feature(
            "volume",
            f"this {entity} has about {{:.0f}} recent transactions old enough to judge",
            no_history,
        ),
        Feature(
            "clean",
            f"about {{:.0f}} of this {entity}'s transactions are clean since its last fraud",
            f"none of this {entity}'s transactions has proved clean since a fraud",
        ),
        Feature("last_fraud", f"this {entity}'s last confirmed fraud was {{span}} ago", no_fraud),
        Feature(
            "first_fraud", f"this {entity}'s current run of frauds began {{span}} ago", no_fraud
        ),
        Feature(
            "last_ordinary",
            f"this {entity}'s last fraud of an ordinary amount was {{span}} ago",
            no_fraud,
        ),
        Feature(
            "first_ordinary",
            f"this {entity}'s run of frauds of ordinary amounts began {{span}} ago",
            no_fraud,
        ),
    )


@kernel
def _count_frauds(
    visits: np.ndarray, risks: np.ndarray, long_window: float, features: np.ndarray
) -> None:
    for visit, risk, row in zip(visits, risks, features):
        row["frauds"] = faded_frauds(risk["frauds"], risk, visit["time"], long_window)


@kernel
def _describe_rate(
    visits: np.ndarray, risks: np.ndarray, short_window: float, features: np.ndarray
) -> None:
    for visit, risk, row in zip(visits, risks, features):
        time = visit["time"]
        row["recent_frauds"] = faded_frauds(risk["recent_frauds"], risk, time, short_window)
        row["ordinary_frauds"] = faded_frauds(risk["recent_ordinary"], risk, time, short_window)
        row["rate"] = risk["rate"]
        row["recent_rate"] = risk["recent_rate"]
        row["volume"] = risk["volume"]
        row["clean"] = risk["clean"]
        row["last_fraud"] = in_days(time - risk["last"])
        row["first_fraud"] = in_days(time - risk["first"])
        row["last_ordinary"] = in_days(time - risk["ordinary_last"])
        row["first_ordinary"] = in_days(time - risk["ordinary_first"])
