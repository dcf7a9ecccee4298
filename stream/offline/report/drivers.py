"""What moves the scores, read from the features that the learner's archive still holds."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from stream.offline.backtest import Backtest
from stream.offline.report.charts import Axis, Chart, Series

_LATE_ROWS, _SAMPLE = 200_000, 1_000
_FEATURES_SHOWN, _CLIENTS_SHOWN = 12, 4


class Importance(NamedTuple):
    """Mean absolute SHAP values, in log odds."""

    name: str
    meaning: str
    overall: float
    among_frauds: float


def importances(backtest: Backtest) -> list[Importance]:
    """For the last model, on an even sample of late rows and another of late frauds."""
    learner = backtest.replay.learner
    archive, model = learner.archive, learner.active_model.model
    first = max(archive.manifest[0].start, archive.end - _LATE_ROWS)
    frauds = _numbered(backtest, first).filter("fraud").select("number").collect().to_series()
    means = []
    for numbers in (np.arange(first, archive.end), frauds.to_numpy().astype(int)):
        features = archive.features(_thinned(numbers), learner.names)
        values = model.contributions(learner.names, features)
        means.append(abs(values).sum(1) / max(values.shape[1], 1))
    found = [
        Importance(
            name, re.sub(r"\{.*?\}", "…", learner.catalogue[name].sentence), overall, among_frauds
        )
        for name, overall, among_frauds in zip(learner.names, *means, strict=True)
        if overall or among_frauds
    ]
    return sorted(found, key=lambda row: -row.overall - row.among_frauds)[:_FEATURES_SHOWN]


def intensities(backtest: Backtest) -> list[Chart]:
    """The most defrauded clients' adaptive intensity, as each of their transactions met it."""
    archive = backtest.replay.learner.archive
    rows = _numbered(backtest, archive.manifest[0].start)
    victims = rows.filter("fraud").group_by("client_id").len()
    victims = victims.sort("len", "client_id", descending=[True, False]).head(_CLIENTS_SHOWN)
    clients = victims.collect(engine="streaming")["client_id"].to_list()
    times = (pl.col("timestamp", "label_timestamp").dt.epoch("us") / 1e6).name.keep()
    chosen = rows.filter(pl.col("client_id").is_in(clients))
    theirs = chosen.select("client_id", "number", "fraud", times).collect(engine="streaming")
    charts = []
    for client in clients:
        own = theirs.filter(client_id=client)
        shown, frauds = own[_thinned(np.arange(own.height))], own.filter("fraud")
        (rate,) = archive.features(shown["number"].to_numpy().astype(int), ("intensity",))
        x = Axis.time(own["timestamp"][0], own["timestamp"][-1])
        y = Axis.linear("Frauds a day", np.append(1.15 * rate, 0))
        reports = frauds.filter(pl.col("label_timestamp") <= x.high)["label_timestamp"]
        series = [
            Series("Intensity", "main", shown["timestamp"], rate),
            Series("Fraud", "bad ticks", frauds["timestamp"], np.zeros(frauds.height)),
            Series("Its label arrives", "ink ticks", reports, np.full(len(reports), 0.92 * y.high)),
        ]
        charts.append(Chart(f"Client {client}", x, y, series, height=190))
    return charts


def _numbered(backtest: Backtest, first: int) -> pl.LazyFrame:
    return backtest.scored.with_row_index("number").filter(pl.col("number") >= first)


def _thinned(numbers: np.ndarray) -> np.ndarray:
    return numbers[:: numbers.size // _SAMPLE + 1]
