"""The analysis of Gómez-Restrepo and Cogollo-Flórez (2012), doi:10.17230/ingciencia.8.16.8.

It fits the paper's own covariates, where the `mixed` decider reads the streaming features.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import polars as pl
from scipy.special import expit, ndtr

from stream.events.frames import seconds, transactions_of
from stream.events.history import History
from stream.events.money import comparable
from stream.learning.refit import MIN_FRAUDS
from stream.models import mixed
from stream.offline.comparison.client_sampling import (
    first_clients,
    shuffled_clients,
    transactions_of_clients,
)
from stream.offline.comparison.deciders import TRAINING_SHARE
from stream.offline.comparison.findings import Findings, Row
from stream.offline.comparison.periods import time_after
from stream.offline.measures import Confusion
from stream.settings import Settings

_MAX_ROWS = 300_000
_CATEGORY_FIELDS = ("type", "channel", "device_id")
# A category's levels beyond these limits are pooled with its commonest level.
_MAX_LEVELS = 6
_MIN_LEVEL_SHARE = 0.02
_MAX_CORRELATION = 0.9
_MAX_SIGMA = 10.0
_MIN_AMOUNTS_EACH_SIDE = 10  # Of the mean. The runs test's normal approximation needs them.
_SIGNIFICANCE = 0.05


def mixed_analysis(history: History) -> Findings:
    all_clients = shuffled_clients(history)
    clients = first_clients(all_clients, _MAX_ROWS)
    rows = transactions_of_clients(history, clients)
    earlier = seconds(rows["timestamp"]) < time_after(history, TRAINING_SHARE)
    fraud = rows["fraud"].to_numpy()
    frauds = (fraud & earlier).sum()
    genuine = (~fraud & earlier).sum()
    if min(frauds, genuine) < MIN_FRAUDS:
        reason = (
            f"The model needs {MIN_FRAUDS} frauds and as many genuine transactions in the first "
            f"{TRAINING_SHARE:.0%} of the file. The {clients.height:,} clients drawn have "
            f"{frauds:,} and {genuine:,}."
        )
        return Findings([reason])

    rows = rows.with_columns(amount=_comparable_amounts(rows, history.settings))
    candidates = _covariates(rows, earlier)
    covariates = _without_redundant(candidates, earlier)
    if not covariates.width:
        return Findings(["None of the paper's covariates varies, so there is nothing to fit."])
    x = covariates.to_numpy()
    groups = rows["client_id"].rank("dense").to_numpy() - 1
    fit = mixed.fit(x[earlier], fraud[earlier], groups[earlier], max_sigma=_MAX_SIGMA)
    # A client with no earlier transaction has an intercept of 0.
    intercepts = np.pad(fit.intercepts, (0, clients.height - fit.intercepts.size))[groups]
    probability = expit(fit.coefficients[0] + x @ fit.coefficients[1:] + intercepts)

    notes = [
        f"Fitted on the {earlier.sum():,} earlier transactions of {clients.height:,} of the "
        f"{all_clients.height:,} clients, with {frauds:,} frauds. Labels are known at once, as in "
        "the paper. A category's levels are set against its commonest and its rare ones together."
    ]
    dropped = [name for name in candidates.columns if name not in covariates]
    if dropped:
        notes.append(f"Left out, as constant or nearly a copy of another: {', '.join(dropped)}.")
    absent = [field for field in _CATEGORY_FIELDS if not _indicator_levels(rows[field], earlier)]
    if absent:
        notes.append(f"Left out, for want of two common levels: {', '.join(absent)}.")
    if not fit.converged:
        notes.append("The fit did not converge, so its figures are rough.")
    if rows.height < 2 * clients.height or fit.sigma >= _MAX_SIGMA:
        notes.append("Too few clients have both outcomes: trust neither σ nor the coefficients.")
    per_client = runs_tests(rows).join(
        _client_estimates(rows, probability, intercepts), "client_id"
    )
    tables = {
        "coefficients": list(_coefficients(fit, covariates.columns)),
        "random_intercept": [{"sigma": fit.sigma, "log_likelihood": fit.log_likelihood}],
        "correlations": _correlations(covariates.with_columns(rows["fraud"]).filter(earlier)),
        "classification": list(_classification(fraud, probability, earlier, history.settings)),
        "clients": per_client.sort("probability", "client_id", descending=True).to_dicts(),
    }
    return Findings([*notes, _runs_summary(per_client["runs_p_value"].drop_nulls())], tables)


def runs_tests(rows: pl.DataFrame) -> pl.DataFrame:
    """Wald and Wolfowitz's test of whether each client's amounts cross their mean at random."""
    amount = pl.col("amount").drop_nulls()
    above = amount.filter(amount != amount.mean()) > amount.mean()
    counts = rows.group_by("client_id").agg(
        runs=above.rle_id().n_unique(), high=above.sum(), low=(~above).sum()
    )
    runs, high, low = counts["runs", "high", "low"].to_numpy().astype(float).T
    high[np.minimum(high, low) < _MIN_AMOUNTS_EACH_SIDE] = np.nan
    expected = 1 + 2 * high * low / (high + low)
    z = (runs - expected) / np.sqrt((expected - 1) * (expected - 2) / (high + low - 1))
    return counts.select("client_id", runs_z=z, runs_p_value=_two_sided_p_value(z)).fill_nan(None)


def _two_sided_p_value(z: np.ndarray | float) -> np.ndarray:
    return 2 * ndtr(-np.abs(z))


def _runs_summary(p_values: pl.Series) -> str:
    if p_values.is_empty():
        return (
            f"The runs test needs a client with {_MIN_AMOUNTS_EACH_SIDE} amounts on each side of "
            "its mean, and there is none."
        )
    rejected = (p_values < _SIGNIFICANCE).sum()
    return (
        f"The runs test rejects a random order of amounts for {rejected:,} of the "
        f"{len(p_values):,} clients with enough of them ({rejected / len(p_values):.1%}). "
        f"Chance alone would reject {_SIGNIFICANCE:.0%}."
    )


def _comparable_amounts(rows: pl.DataFrame, settings: Settings) -> pl.Series:
    """The amounts in the commonest currency, or null where there is no rate to it."""
    money = transactions_of(rows, settings).rows
    units, counts = np.unique(money["unit"], return_counts=True)
    known = comparable(money["unit"], units[counts.argmax()])
    return pl.Series(np.where(known, money["value"], np.nan), nan_to_null=True)


def _indicator_levels(column: pl.Series, earlier: np.ndarray) -> list[str]:
    """The levels that get an indicator: the common ones, but for the commonest."""
    counts = column.filter(earlier).drop_nulls().value_counts(normalize=True, name="share")
    common = counts.filter(pl.col("share") >= _MIN_LEVEL_SHARE)
    levels = common.sort("share", column.name, descending=True)[column.name].to_list()
    return levels[1:_MAX_LEVELS]


def _covariates(rows: pl.DataFrame, earlier: np.ndarray) -> pl.DataFrame:
    time = pl.col("timestamp").dt
    log_amount = pl.col("amount").abs().log1p()
    indicators = {}
    for field in _CATEGORY_FIELDS:
        for level in _indicator_levels(rows[field], earlier):
            indicators[f"{field}={level}"] = pl.col(field).eq_missing(level)
    return rows.select(
        log_amount=log_amount.fill_null(log_amount.median()),
        month=time.month(),
        day=time.day(),
        hour=time.hour(),
        **indicators,
    ).cast(pl.Float64)


def _without_redundant(candidates: pl.DataFrame, earlier: np.ndarray) -> pl.DataFrame:
    """The covariates that vary, and are not nearly a copy of one before them."""
    kept: dict[str, np.ndarray] = {}
    for column in candidates.filter(earlier):
        if column.n_unique() <= 1:
            continue
        values = column.to_numpy()
        correlations = (np.corrcoef(values, other)[0, 1] for other in kept.values())
        if all(abs(correlation) <= _MAX_CORRELATION for correlation in correlations):
            kept[column.name] = values
    return candidates.select(list(kept))


def _coefficients(fit: mixed.MixedFit, names: list[str]) -> Iterator[Row]:
    estimates = zip(fit.coefficients.tolist(), fit.standard_errors.tolist(), strict=True)
    for name, (estimate, error) in zip(["intercept", *names], estimates, strict=True):
        z = estimate / error
        figures = {"estimate": estimate, "standard_error": error, "z": z}
        yield {"term": name, **figures, "p_value": float(_two_sided_p_value(z))}


def _correlations(columns: pl.DataFrame) -> list[Row]:
    """Every pair, those with the outcome first, and then the strongest first."""
    names = columns.columns
    matrix = np.corrcoef(columns.to_numpy().T)
    pairs = [
        {"variable": names[i], "with": names[j], "correlation": float(matrix[i, j])}
        for i, j in combinations(range(len(names)), 2)
    ]
    return sorted(pairs, key=lambda pair: (pair["with"] != "fraud", -abs(pair["correlation"])))


def _classification(
    fraud: np.ndarray, probability: np.ndarray, earlier: np.ndarray, settings: Settings
) -> Iterator[Row]:
    """A threshold of 1 flags nothing. It shows how high accuracy is anyway when fraud is rare."""
    for name, rows in (("fitted", earlier), ("later", ~earlier)):
        for threshold in sorted({settings.threshold, 0.5, 1.0}):
            confusion = Confusion.of(fraud[rows], probability[rows] > threshold)
            yield {
                "rows": name,
                "threshold": threshold,
                "good_rate": confusion.accuracy,
                "bad_rate": 1 - confusion.accuracy,
                "sensitivity": confusion.recall,
                "specificity": confusion.specificity,
            }


def _client_estimates(
    rows: pl.DataFrame, probability: np.ndarray, intercepts: np.ndarray
) -> pl.DataFrame:
    fitted = rows.select("client_id", intercept=intercepts, probability=probability)
    return fitted.group_by("client_id").agg(pl.first("intercept"), pl.mean("probability"))
