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
from stream.offline.comparison.clients import about_rows, census, transactions_of_clients
from stream.offline.comparison.findings import Findings, Row
from stream.offline.metrics import average_precision, roc_auc
from stream.settings import DAY, Settings

FORMS = ("Homo", "Linear", "Quadratic")  # By degree.
GROUPS = {"≤1%": 0.01, "1–5%": 0.05, "5–10%": 0.10, "10–20%": 0.20}  # By the highest fraud share.
GROUP_SIZE = 500
_PRIOR_ROWS = 200_000
_TRAINING = pl.int_range(pl.len()) < pl.len() * 4 // 5  # Within one client.


def intensity_protocol(history: History) -> Findings:
    clients, share = census(history), pl.col("frauds") / pl.col("transactions")
    group = pl.coalesce(pl.when(share <= top).then(pl.lit(name)) for name, top in GROUPS.items())
    grouped = clients.filter(share > 0).with_columns(group=group).drop_nulls("group")
    if grouped.is_empty():
        return Findings(["The protocol needs clients with some fraud, but at most 20%; none has."])
    tested = pl.col("fraud").filter(~_TRAINING)
    outcomes = transactions_of_clients(history, grouped).group_by("client_id")
    testable = outcomes.agg(both=tested.any() & ~tested.all()).filter("both")
    drawn = grouped.join(testable, "client_id", maintain_order="left").filter(
        pl.int_range(pl.len()).over("group") < GROUP_SIZE
    )
    note = (
        f"Of {clients.height:,} clients, {grouped.height:,} have some fraud and at most 20%. "
        f"Of those, {testable.height:,} have both outcomes in their last fifth, as an AUC needs."
    )
    if drawn.is_empty():
        return Findings([note])

    prior = _fit_prior(history, about_rows(clients, _PRIOR_ROWS))
    results = pl.DataFrame(_results(history, drawn, prior))
    tables = {"roc_auc": _summary(results, "roc_auc")}
    tables["average_precision"] = _summary(results, "average_precision")
    tables["gain_over_naive"] = _gains(tables["average_precision"])
    method = (
        f"{drawn.height:,} are drawn, at most {GROUP_SIZE} for each group of fraud share. Labels "
        "are known at once, as in the paper. A gain is relative, in mean average precision."
    )
    return Findings([note, method], tables)


def paper_scores(days: np.ndarray, fraud: np.ndarray, trained: int) -> dict[str, np.ndarray]:
    """Each of the paper's Poisson models' probabilities, for one client's rows after `trained`."""
    scores = {}
    for degree, form in enumerate(FORMS):
        scores[f"{form}Static"] = _probabilities(days, fraud, trained, degree, False)
        scores[f"{form}Dynamic"] = _probabilities(days, fraud, trained, degree, True)
    return scores


@njit(cache=True)
def _probabilities(
    days: np.ndarray, fraud: np.ndarray, trained: int, degree: int, dynamic: bool
) -> np.ndarray:
    """Time counts from the first transaction of the window, which slides on if `dynamic`."""
    probabilities, frauds = np.empty(days.size - trained), np.flatnonzero(fraud)
    for step in range(probabilities.size):
        first = step if dynamic else 0
        origin, end, row = days[first], first + trained, trained + step
        seen = frauds[np.searchsorted(frauds, first) : np.searchsorted(frauds, end)]
        a, b, c = fit(days[seen] - origin, days[end - 1] - origin, degree)
        expected = compensator(a, b, c, days[row - 1] - origin, days[row] - origin)
        probabilities[step] = -math.expm1(-expected)
    return probabilities


@njit(cache=True)
def _faded_frauds(waits: np.ndarray, fraud: np.ndarray, window: float) -> np.ndarray:
    """Before each row. Clients follow one another, and each one's first wait is NaN."""
    counts = np.zeros(waits.size)
    for row in np.flatnonzero(~np.isnan(waits)):
        counts[row] = (counts[row - 1] + fraud[row - 1]) * math.exp(-waits[row] / window)
    return counts


def _with_adaptive_inputs(rows: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    long, short = settings.long_window / DAY, settings.short_window / DAY
    rows = rows.sort("client_id", maintain_order=True).select(
        "client_id",
        "days",
        "fraud",
        training=_TRAINING.over("client_id"),
        wait=pl.col("days").diff().over("client_id"),
        exposure=long * (1 - (-pl.col("days") / long).exp()),
    )
    waits, fraud = rows["wait"].to_numpy(), rows["fraud"].to_numpy()
    return rows.with_columns(
        pl.col("wait").clip(1 / DAY, long).fill_null(1.0),
        frauds=_faded_frauds(waits, fraud, long),
        recent=_faded_frauds(waits, fraud, short),
    )


def _fit_prior(history: History, clients: pl.DataFrame) -> adaptive.Adaptive:
    """On the training parts of clients with and without fraud."""
    rows = _with_adaptive_inputs(transactions_of_clients(history, clients), history.settings)
    rows = rows.filter("training")
    frauds, recent, exposure, wait = rows["frauds", "recent", "exposure", "wait"].to_numpy().T
    evidence = Evidence(rows["fraud"].to_numpy(), np.ones(rows.height), np.ones(rows.height))
    return adaptive.Adaptive.fit(frauds, recent, exposure, wait, evidence)


def _results(history: History, clients: pl.DataFrame, prior: adaptive.Adaptive) -> Iterator[Row]:
    rng, groups = np.random.default_rng(0), dict(clients["client_id", "group"].iter_rows())
    rows = _with_adaptive_inputs(transactions_of_clients(history, clients), history.settings)
    for own in rows.partition_by("client_id"):
        fraud, trained = own["fraud"].to_numpy(), int(own["training"].sum())
        frauds, recent, exposure, wait = own["frauds", "recent", "exposure", "wait"].to_numpy().T
        rate, outcomes = adaptive.intensity(prior, frauds, recent, exposure), fraud[trained:]
        scores = paper_scores(own["days"].to_numpy(), fraud, trained) | {
            "Adaptive": -np.expm1(-rate * wait)[trained:],
            "Naive": np.full(outcomes.size, fraud[:trained].mean()),
            "Random": rng.random(outcomes.size),
        }
        for model, score in scores.items():
            yield {
                "group": groups[own["client_id"][0]],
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


def _gains(precisions: list[Row]) -> list[Row]:
    naive = {row["group"]: row["mean"] for row in precisions if row["model"] == "Naive"}
    gains: dict[str, Row] = {}
    for row in precisions:
        gain = gains.setdefault(row["model"], {"model": row["model"]})
        gain[row["group"]] = row["mean"] / naive[row["group"]] - 1
    return [gain for model, gain in gains.items() if model != "Naive"]
