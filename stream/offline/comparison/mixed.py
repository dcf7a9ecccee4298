"""The analysis of Gómez-Restrepo and Cogollo-Flórez (2012), doi:10.17230/ingciencia.8.16.8.

It fits the paper's own covariates, where the `mixed` decider reads the streaming features.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.special import expit, ndtr

from stream.events.frames import seconds, transactions_of
from stream.events.history import History
from stream.events.money import comparable
from stream.learning.refit import MIN_FRAUDS
from stream.models import mixed
from stream.offline.comparison.clients import about_rows, census, transactions_of_clients
from stream.offline.comparison.deciders import TRAINING_SHARE
from stream.offline.comparison.findings import Findings, Row
from stream.offline.comparison.periods import time_after
from stream.offline.metrics import Confusion
from stream.settings import Settings

_MOST_ROWS = 300_000
_MOST_LEVELS, _RAREST_LEVEL = 6, 0.02  # Of a category. The rest are pooled with its commonest.
_MOST_CORRELATION = 0.9
_MOST_SIGMA = 10.0
_LEAST_ON_A_SIDE = 10  # Amounts above and below the mean, for the runs test's normal approximation.
_SIGNIFICANCE = 0.05


def mixed_analysis(history: History) -> Findings:
    everyone = census(history)
    clients = about_rows(everyone, _MOST_ROWS)
    rows = transactions_of_clients(history, clients)
    earlier = seconds(rows["timestamp"]) < time_after(history, TRAINING_SHARE)
    fraud = rows["fraud"].to_numpy()
    frauds, genuine = (fraud & earlier).sum(), (~fraud & earlier).sum()
    if min(frauds, genuine) < MIN_FRAUDS:
        reason = (
            f"The model needs {MIN_FRAUDS} frauds and as many genuine transactions in the first "
            f"{TRAINING_SHARE:.0%} of the file. The {clients.height:,} clients drawn have "
            f"{frauds:,} and {genuine:,}."
        )
        return Findings([reason])

    rows = rows.with_columns(amount=_comparable_amounts(rows, history.settings))
    candidates = _covariates(rows, earlier)
    covariates = _screened(candidates, earlier)
    if not covariates.width:
        return Findings(["None of the paper's covariates varies, so there is nothing to fit."])
    x = covariates.to_numpy()
    groups = rows["client_id"].rank("dense").to_numpy() - 1
    fit = mixed.fit(x[earlier], fraud[earlier], groups[earlier], max_sigma=_MOST_SIGMA)
    intercepts = np.pad(fit.intercepts, (0, clients.height - fit.intercepts.size))[groups]
    probability = expit(fit.coefficients[0] + x @ fit.coefficients[1:] + intercepts)

    notes = [
        f"Fitted on the {earlier.sum():,} earlier transactions of {clients.height:,} of the "
        f"{everyone.height:,} clients, with {frauds:,} frauds. Labels are known at once, as in the "
        "paper. A category's levels are set against its commonest and its rare ones together."
    ]
    if dropped := [name for name in candidates.columns if name not in covariates]:
        notes.append(f"Left out, as constant or nearly a copy of another: {', '.join(dropped)}.")
    if absent := [f for f in ("type", "channel", "device_id") if not _levels(rows[f], earlier)]:
        notes.append(f"Left out, for want of two common levels: {', '.join(absent)}.")
    if not fit.converged:
        notes.append("The fit did not converge, so its figures are rough.")
    if rows.height < 2 * clients.height or fit.sigma >= _MOST_SIGMA:
        notes.append("Too few clients have both outcomes: trust neither σ nor the coefficients.")
    per_client = runs_tests(rows).join(_probabilities(rows, probability, intercepts), "client_id")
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
    high[np.minimum(high, low) < _LEAST_ON_A_SIDE] = np.nan
    expected = 1 + 2 * high * low / (high + low)
    z = (runs - expected) / np.sqrt((expected - 1) * (expected - 2) / (high + low - 1))
    return counts.select("client_id", runs_z=z, runs_p_value=2 * ndtr(-abs(z))).fill_nan(None)


def _runs_summary(p_values: pl.Series) -> str:
    if p_values.is_empty():
        return (
            f"The runs test needs a client with {_LEAST_ON_A_SIDE} amounts on each side of its "
            "mean, and there is none."
        )
    rejected = (p_values < _SIGNIFICANCE).sum()
    return (
        f"The runs test rejects a random order of amounts for {rejected:,} of the "
        f"{len(p_values):,} clients with enough of them ({rejected / len(p_values):.1%}). "
        f"Chance alone would reject {_SIGNIFICANCE:.0%}."
    )


def _comparable_amounts(rows: pl.DataFrame, settings: Settings) -> pl.Series:
    """Missing in a currency that has no rate to the commonest."""
    money = transactions_of(rows, settings).rows
    units, counts = np.unique(money["unit"], return_counts=True)
    known = comparable(money["unit"], units[counts.argmax()])
    return pl.Series(np.where(known, money["value"], np.nan), nan_to_null=True)


def _levels(column: pl.Series, earlier: np.ndarray) -> list[str]:
    counts = column.filter(earlier).drop_nulls().value_counts(normalize=True, name="share")
    common = counts.filter(pl.col("share") >= _RAREST_LEVEL)
    return common.sort("share", column.name, descending=True)[column.name][1:_MOST_LEVELS].to_list()


def _covariates(rows: pl.DataFrame, earlier: np.ndarray) -> pl.DataFrame:
    time, size = pl.col("timestamp").dt, pl.col("amount").abs().log1p()
    indicators = {
        f"{field}={level}": pl.col(field).eq_missing(level)
        for field in ("type", "channel", "device_id")
        for level in _levels(rows[field], earlier)
    }
    return rows.select(
        log_amount=size.fill_null(size.median()),
        month=time.month(),
        day=time.day(),
        hour=time.hour(),
        **indicators,
    ).cast(pl.Float64)


def _screened(candidates: pl.DataFrame, earlier: np.ndarray) -> pl.DataFrame:
    """Those that vary, and are not nearly a copy of one before them."""
    kept: dict[str, np.ndarray] = {}
    for column in candidates.filter(earlier):
        values = column.to_numpy()
        if column.n_unique() > 1 and all(
            abs(np.corrcoef(values, other)[0, 1]) <= _MOST_CORRELATION for other in kept.values()
        ):
            kept[column.name] = values
    return candidates.select(list(kept))


def _coefficients(fit: mixed.MixedFit, names: list[str]) -> Iterator[Row]:
    estimates = zip(fit.coefficients.tolist(), fit.standard_errors.tolist(), strict=True)
    for name, (estimate, error) in zip(["intercept", *names], estimates, strict=True):
        z = estimate / error
        figures = {"estimate": estimate, "standard_error": error, "z": z}
        yield {"term": name, **figures, "p_value": float(2 * ndtr(-abs(z)))}


def _correlations(columns: pl.DataFrame) -> list[Row]:
    """Every pair, those with the outcome first, and then the strongest first."""
    names, matrix = columns.columns, np.corrcoef(columns.to_numpy().T)
    pairs = [
        {"variable": names[i], "with": names[j], "correlation": float(matrix[i, j])}
        for i, j in zip(*np.triu_indices(len(names), 1), strict=True)
    ]
    return sorted(pairs, key=lambda pair: (pair["with"] != "fraud", -abs(pair["correlation"])))


def _classification(
    fraud: np.ndarray, probability: np.ndarray, earlier: np.ndarray, settings: Settings
) -> Iterator[Row]:
    """A threshold of 1 flags nothing, which shows what a good rate is worth where fraud is rare."""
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


def _probabilities(
    rows: pl.DataFrame, probability: np.ndarray, intercepts: np.ndarray
) -> pl.DataFrame:
    fitted = rows.select("client_id", intercept=intercepts, probability=probability)
    return fitted.group_by("client_id").agg(pl.first("intercept"), pl.mean("probability"))
