"""The charts of how well the scores did."""

import math
from itertools import pairwise

import numpy as np

from stream.offline.evaluation import Evaluation
from stream.offline.formatting import money
from stream.offline.measures import average_precision
from stream.offline.report.charts import Axis, Chart, ChartSeries
from stream.settings import DAY, HOUR

_FULL_WIDTH = 1_000
_CALIBRATION_EDGES = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9)
_MIN_FRAUDS_PER_BIN = 3  # Expected or observed. A bin with fewer is too noisy to show.
_FRAUDS_PER_PERIOD = 60
_MAX_PERIODS = 60


def profit(result: Evaluation) -> Chart:
    sweep = result.sweep
    threshold = result.threshold
    net_profit = result.profit.net_profit
    best_threshold = result.best_threshold
    best_profit = result.best_net_profit
    no_alerts_profit = result.profit.net_profit_without_alerts

    # A threshold of 0 has no place on a logarithmic axis.
    smallest = min(0.001, threshold or 1, best_threshold or 1)
    x = Axis.probability("Alert above this probability", smallest)
    shown = sweep.thresholds >= x.low
    lowest = 0.0
    if best_profit > no_alerts_profit:
        # Profit falls steeply at low thresholds. That is cut off, or the rest would look flat.
        cutoff = no_alerts_profit - (best_profit - no_alerts_profit) / 2
        lowest = max(sweep.net_profit[shown].min(), cutoff)
    y_title = f"Net profit {result.currency.code or ''}"
    y = Axis.linear(y_title, [lowest, no_alerts_profit, net_profit, best_profit])
    shown &= sweep.net_profit >= y.low

    no_alerts_label = f"No alerts: {money(no_alerts_profit)}"
    best_label = f"Best in hindsight: {best_threshold:.3g} nets {money(best_profit)}"
    if threshold is None:
        in_use_label = f"In use: a threshold for each amount nets {money(net_profit)}"
        in_use = ChartSeries(in_use_label, "accent dashed", [x.low, 1], [net_profit] * 2)
    else:
        in_use_label = f"In use: {threshold:.3g} nets {money(net_profit)}"
        in_use = ChartSeries(in_use_label, "accent dots", [threshold], [net_profit])
    series = [
        ChartSeries("", "main", sweep.thresholds[shown], sweep.net_profit[shown]),
        ChartSeries(no_alerts_label, "muted dashed", [x.low, 1], [no_alerts_profit] * 2),
        ChartSeries(best_label, "good dots large", [best_threshold], [best_profit]),
        in_use,
    ]
    return Chart("Net profit against threshold", x, y, series, _FULL_WIDTH, 260)


def roc(result: Evaluation) -> Chart:
    sweep = result.sweep
    counts = result.confusion
    series = [
        ChartSeries("", "main", sweep.false_alerts / counts.genuine, sweep.caught / counts.frauds),
        ChartSeries("Chance", "muted dashed", [0, 1], [0, 1]),
        ChartSeries("In use", "accent dots", [counts.false_positive_rate], [counts.recall]),
    ]
    return _small_chart(
        "ROC", _percent_axis("False positive rate"), _percent_axis("Recall"), series
    )


def precision_recall(result: Evaluation) -> Chart:
    sweep = result.sweep
    counts = result.confusion
    alerts = sweep.caught + sweep.false_alerts
    caught = sweep.caught[alerts > 0]
    alerts = alerts[alerts > 0]
    series = [
        ChartSeries("", "main", caught / counts.frauds, caught / alerts),
        ChartSeries("Chance", "muted dashed", [0, 1], [counts.fraud_rate] * 2),
        ChartSeries("In use", "accent dots", [counts.recall], [counts.precision]),
    ]
    return _small_chart(
        "Precision and recall", _percent_axis("Recall"), _percent_axis("Precision"), series
    )


def calibration(result: Evaluation) -> Chart:
    rows = result.judged
    bins = np.searchsorted(_CALIBRATION_EDGES, rows.probability)
    transactions = np.bincount(bins)
    expected_frauds = np.bincount(bins, rows.probability)
    observed_frauds = np.bincount(bins, rows.fraud)
    kept = np.maximum(expected_frauds, observed_frauds) >= _MIN_FRAUDS_PER_BIN
    predicted = expected_frauds[kept] / transactions[kept]
    observed = observed_frauds[kept] / transactions[kept]
    smallest = predicted.min(initial=0.01)
    x = Axis.probability("Predicted", smallest)
    y = Axis.probability("Share that were frauds", smallest)
    series = [
        ChartSeries("Perfect", "muted dashed", [x.low, 1], [x.low, 1]),
        ChartSeries("", "main", predicted, observed),
        ChartSeries("A band of scores", "main dots", predicted, observed),
    ]
    return _small_chart("Calibration", x, y, series)


def over_time(result: Evaluation) -> list[Chart]:
    """The whole file, warm-up included, in periods that each hold enough frauds to judge."""
    x = Axis.time(result.history.start.timestamp(), result.history.end.timestamp())
    span = x.high - x.low
    rows = result.known
    count = np.clip(rows.fraud.sum() // _FRAUDS_PER_PERIOD, 4, _MAX_PERIODS)
    unit, unit_name = (DAY, "day") if span > 4 * DAY else (HOUR, "hour")
    step = unit * math.ceil(span / count / unit)
    edges = np.append(np.arange(x.low, x.high - step / 2, step), x.high + 1)
    periods = [rows.between(start, end) for start, end in pairwise(edges)]
    middles = (edges[1:] + edges[:-1]) / 2
    confusions = [period.confusion() for period in periods]
    average_precisions = [average_precision(period.fraud, period.probability) for period in periods]
    quality = [
        ChartSeries("Average precision", "main", middles, average_precisions),
        ChartSeries("Recall", "good", middles, [confusion.recall for confusion in confusions]),
        ChartSeries(
            "Precision", "accent", middles, [confusion.precision for confusion in confusions]
        ),
    ]
    for label, style, promoted in (
        ("Refit promoted", "ink", True),
        ("Refit refused", "bad", False),
    ):
        times = [verdict.as_of for verdict in result.verdicts if verdict.promoted == promoted]
        if times:
            quality.append(ChartSeries(label, f"{style} ticks", times, np.zeros(len(times))))
    gains = np.cumsum([0, *(period.profit(result.settings).gain for period in periods)])

    def chart(title: str, y: Axis, series: list[ChartSeries], height: int) -> Chart:
        end = result.start.timestamp() if result.trained else x.high
        warm_up = ChartSeries(
            "Warm-up on the prior",
            "muted band",
            x=[x.low, x.low, end, end],
            y=[y.low, y.high, y.high, y.low],
        )
        return Chart(title, x, y, [warm_up, *series], _FULL_WIDTH, height)

    return [
        chart(f"Quality in {step / unit:.0f}-{unit_name} periods", _percent_axis(""), quality, 260),
        chart(
            "Gain over approving everything, added up",
            Axis.linear(result.currency.code or "", gains),
            [ChartSeries("", "main", edges, gains)],
            190,
        ),
    ]


def _small_chart(title: str, x: Axis, y: Axis, series: list[ChartSeries]) -> Chart:
    return Chart(title, x, y, series, width=320, height=280)


def _percent_axis(title: str) -> Axis:
    return Axis.linear(title, [0, 1], "{:.0%}".format)
