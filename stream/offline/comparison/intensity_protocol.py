"""The per-client protocol of Houssou, Bovay and Robert (2019), doi:10.4236/jfrm.2019.84020.

Each client's first 80% of transactions train and the rest test. As in the paper, a label is known
as soon as its transaction has been scored.
"""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl
from numba import njit

from stream.events.history import History
from stream.models import adaptive
from stream.models.intensity import compensator, fit
from stream.models.late_labels import Evidence
from stream.offline.comparison.client_sampling import (
    first_clients,
    shuffled_clients,
    transactions_of_clients,
)
from stream.offline.comparison.findings import Findings, Row
from stream.offline.measures import average_precision, roc_auc
from stream.settings import DAY, Settings

FORMS = ("Homo", "Linear", "Quadratic")  # By degree.
# Clients are grouped by their fraud rate. Each group's name, and its highest rate:
GROUPS = {"≤1%": 0.01, "1–5%": 0.05, "5–10%": 0.10, "10–20%": 0.20}
GROUP_SIZE = 500
_PRIOR_ROWS = 200_000
_IS_TRAINING = pl.int_range(pl.len()) < pl.len() * 4 // 5  # Within one client.


def intensity_protocol(history: History) -> Findings:
    clients = shuffled_clients(history)
    rate = pl.col("frauds") / pl.col("transactions")
    group = pl.coalesce(pl.when(rate <= top).then(pl.lit(name)) for name, top in GROUPS.items())
    grouped = clients.filter(rate > 0).with_columns(group=group).drop_nulls("group")
    if grouped.is_empty():
        return Findings(["The protocol needs clients with some fraud, but at most 20%; none has."])
    test_outcomes = pl.col("fraud").filter(~_IS_TRAINING)
    by_client = transactions_of_clients(history, grouped).group_by("client_id")
    testable = by_client.agg(both=test_outcomes.any() & ~test_outcomes.all()).filter("both")
    drawn = grouped.join(testable, "client_id", maintain_order="left").filter(
        pl.int_range(pl.len()).over("group") < GROUP_SIZE
    )
    note = (
        f"Of {clients.height:,} clients, {grouped.height:,} have some fraud and at most 20%. "
        f"Of those, {testable.height:,} have both outcomes in their last fifth, as an AUC needs."
    )
    if drawn.is_empty():
        return Findings([note])

    prior = _fit_prior(history, first_clients(clients, _PRIOR_ROWS))
    results = pl.DataFrame(_client_metrics(history, drawn, prior))
    tables = {"roc_auc": _summary(results, "roc_auc")}
    tables["average_precision"] = _summary(results, "average_precision")
    tables["gain_over_naive"] = _gains_over_naive(tables["average_precision"])
    method = (
        f"{drawn.height:,} are drawn, at most {GROUP_SIZE} for each group of fraud share. Labels "
        "are known at once, as in the paper. A gain is relative, in mean average precision."
    )
    return Findings([note, method], tables)


def paper_scores(days: np.ndarray, fraud: np.ndarray, trained: int) -> dict[str, np.ndarray]:
    """Each of the paper's Poisson models' probabilities, for one client's rows after `trained`."""
    scores = {}
    for degree, form in enumerate(FORMS):
        scores[f"{form}Static"] = _probabilities(days, fraud, trained, degree, dynamic=False)
        scores[f"{form}Dynamic"] = _probabilities(days, fraud, trained, degree, dynamic=True)
    return scores


@njit(cache=True)
def _probabilities(
    days: np.ndarray, fraud: np.ndarray, trained: int, degree: int, dynamic: bool
) -> np.ndarray:
    """Time counts from the first transaction of the window, which slides on if `dynamic`."""
    probabilities = np.empty(days.size - trained)
    frauds = np.flatnonzero(fraud)
    for step in range(probabilities.size):
        first = step if dynamic else 0
        end = first + trained
        origin = days[first]
        row = trained + step
        seen = frauds[np.searchsorted(frauds, first) : np.searchsorted(frauds, end)]
        a, b, c = fit(days[seen] - origin, days[end - 1] - origin, degree)
        expected = compensator(a, b, c, days[row - 1] - origin, days[row] - origin)
        probabilities[step] = -math.expm1(-expected)
    return probabilities


@njit(cache=True)
def _decayed_fraud_counts(waits: np.ndarray, fraud: np.ndarray, window: float) -> np.ndarray:
    """The client's frauds before each row, decaying exponentially with their age.

    The rows are grouped by client, and each client's first wait is NaN.
    """
    counts = np.zeros(waits.size)
    for row in np.flatnonzero(~np.isnan(waits)):
        counts[row] = (counts[row - 1] + fraud[row - 1]) * math.exp(-waits[row] / window)
    return counts


def _with_adaptive_inputs(rows: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    long = settings.long_window / DAY
    short = settings.short_window / DAY
    rows = rows.sort("client_id", maintain_order=True).select(
        "client_id",
        "days",
        "fraud",
        training=_IS_TRAINING.over("client_id"),
        wait=pl.col("days").diff().over("client_id"),
        exposure=long * (1 - (-pl.col("days") / long).exp()),
    )
    waits = rows["wait"].to_numpy()
    fraud = rows["fraud"].to_numpy()
    return rows.with_columns(
        pl.col("wait").clip(1 / DAY, long).fill_null(1.0),
        frauds=_decayed_fraud_counts(waits, fraud, long),
        recent=_decayed_fraud_counts(waits, fraud, short),
    )


def _fit_prior(history: History, clients: pl.DataFrame) -> adaptive.Adaptive:
    """Fitted on the training parts of clients with and without fraud."""
    rows = _with_adaptive_inputs(transactions_of_clients(history, clients), history.settings)
    rows = rows.filter("training")
    frauds, recent, exposure, wait = rows["frauds", "recent", "exposure", "wait"].to_numpy().T
    evidence = Evidence(
        rows["fraud"].to_numpy(), maturity=np.ones(rows.height), weight=np.ones(rows.height)
    )
    return adaptive.Adaptive.fit(frauds, recent, exposure, wait, evidence)


def _client_metrics(
    history: History, clients: pl.DataFrame, prior: adaptive.Adaptive
) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    groups = dict(clients["client_id", "group"].iter_rows())
    rows = _with_adaptive_inputs(transactions_of_clients(history, clients), history.settings)
    for client_rows in rows.partition_by("client_id"):
        fraud = client_rows["fraud"].to_numpy()
        trained = int(client_rows["training"].sum())
        frauds, recent, exposure, wait = (
            client_rows["frauds", "recent", "exposure", "wait"].to_numpy().T
        )
        rate = adaptive.intensity(prior, frauds, recent, exposure)
        outcomes = fraud[trained:]
        scores = paper_scores(client_rows["days"].to_numpy(), fraud, trained) | {
            "Adaptive": -np.expm1(-rate * wait)[trained:],
            "Naive": np.full(outcomes.size, fraud[:trained].mean()),
            "Random": rng.random(outcomes.size),
        }
        for model, score in scores.items():
            yield {
                "group": groups[client_rows["client_id"][0]],
                "model": model,
                "roc_auc": roc_auc(outcomes, score),
                "average_precision": average_precision(outcomes, score),
            }


def _summary(results: pl.DataFrame, metric: str) -> list[Row]:
    value = pl.col(metric)
    ordered = results.sort(pl.col("group").cast(pl.Enum(list(GROUPS))), maintain_order=True)
    return (
        ordered.group_by("group", "model", maintain_order=True)
        .agg(clients=pl.len(), mean=value.mean(), sd=value.std(), min=value.min(), max=value.max())
        .to_dicts()
    )


def _gains_over_naive(precisions: list[Row]) -> list[Row]:
    naive = {row["group"]: row["mean"] for row in precisions if row["model"] == "Naive"}
    gains: dict[str, Row] = {}
    for row in precisions:
        gain = gains.setdefault(row["model"], {"model": row["model"]})
        gain[row["group"]] = row["mean"] / naive[row["group"]] - 1
    return [gain for model, gain in gains.items() if model != "Naive"]
