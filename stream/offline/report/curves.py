"""The charts of how well the scores did."""

import math
from itertools import pairwise

import numpy as np

from stream.offline.evaluation import Evaluation
from stream.offline.metrics import average_precision
from stream.offline.report.charts import Axis, Chart, Series
from stream.offline.summary import money
from stream.settings import DAY, HOUR

_WIDE = 1_000
_SQUARE = 320, 280
_CALIBRATION_EDGES = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9)
_LEAST_IN_BIN = 3  # Frauds, expected or seen. Fewer say nothing of calibration.
_FRAUDS_A_PERIOD, _MOST_PERIODS = 60, 60


def profit(result: Evaluation) -> Chart:
    sweep, used, best = result.sweep, result.settings.threshold, result.best_threshold
    net, plain = result.profit.net_profit, result.profit.net_profit_without_alerts
    x = Axis.probability("Alert above this probability", min(0.001, used or 1, best or 1))
    shown = sweep.thresholds >= x.low
    # The plunge at low thresholds may leave the chart, or it would flatten all that matters.
    top = result.best_net_profit
    floor = max(sweep.net_profit[shown].min(), plain - (top - plain) / 2) if top > plain else 0
    y = Axis.linear(f"Net profit {result.currency.code or ''}", [floor, plain, net, top])
    shown &= sweep.net_profit >= y.low
    curve = sweep.thresholds[shown], sweep.net_profit[shown]
    series = [
        Series("", "main", *curve),
        Series(f"No alerts: {money(plain)}", "muted dashed", [x.low, 1], [plain, plain]),
        Series(
            f"Best in hindsight: {best:.3g} nets {money(top)}", "good dots large", [best], [top]
        ),
        Series(f"In use: {used:.3g} nets {money(net)}", "accent dots", [used], [net]),
    ]
    return Chart("Net profit against threshold", x, y, series, _WIDE, 260)


def roc(result: Evaluation) -> Chart:
    sweep, counts = result.sweep, result.confusion
    series = [
        Series("", "main", sweep.false_alerts / counts.genuine, sweep.caught / counts.frauds),
        Series("Chance", "muted dashed", [0, 1], [0, 1]),
        Series("In use", "accent dots", [counts.false_positive_rate], [counts.recall]),
    ]
    return Chart("ROC", _shares("False positive rate"), _shares("Recall"), series, *_SQUARE)


def precision_recall(result: Evaluation) -> Chart:
    sweep, counts = result.sweep, result.confusion
    alerts = sweep.caught + sweep.false_alerts
    caught, alerts = sweep.caught[alerts > 0], alerts[alerts > 0]
    series = [
        Series("", "main", caught / counts.frauds, caught / alerts),
        Series("Chance", "muted dashed", [0, 1], [counts.fraud_rate] * 2),
        Series("In use", "accent dots", [counts.recall], [counts.precision]),
    ]
    axes = _shares("Recall"), _shares("Precision")
    return Chart("Precision and recall", *axes, series, *_SQUARE)


def calibration(result: Evaluation) -> Chart:
    rows = result.judged
    bins = np.searchsorted(_CALIBRATION_EDGES, rows.probability)
    size, expected, seen = (np.bincount(bins, w) for w in (None, rows.probability, rows.fraud))
    kept = np.maximum(expected, seen) >= _LEAST_IN_BIN
    points = expected[kept] / size[kept], seen[kept] / size[kept]
    least = points[0].min(initial=0.01)
    x, y = Axis.probability("Predicted", least), Axis.probability("Share that were frauds", least)
    series = [
        Series("Perfect", "muted dashed", [x.low, 1], [x.low, 1]),
        Series("", "main", *points),
        Series("A band of scores", "main dots", *points),
    ]
    return Chart("Calibration", x, y, series, *_SQUARE)


def over_time(result: Evaluation) -> list[Chart]:
    """The whole file, warm-up included, in periods that each hold enough frauds to judge."""
    x = Axis.time(result.history.start.timestamp(), result.history.end.timestamp())
    span, rows = x.high - x.low, result.known
    count = np.clip(rows.fraud.sum() // _FRAUDS_A_PERIOD, 4, _MOST_PERIODS)
    unit, name = (DAY, "day") if span > 4 * DAY else (HOUR, "hour")
    step = unit * math.ceil(span / count / unit)
    edges = np.append(np.arange(x.low, x.high - step / 2, step), x.high + 1)
    periods = [rows.between(*ends) for ends in pairwise(edges)]
    middles, counts = (edges[1:] + edges[:-1]) / 2, [period.confusion() for period in periods]
    ranking = [average_precision(period.fraud, period.probability) for period in periods]
    quality = [
        Series("Average precision", "main", middles, ranking),
        Series("Recall", "good", middles, [c.recall for c in counts]),
        Series("Precision", "accent", middles, [c.precision for c in counts]),
    ]
    for label, style, promoted in (
        ("Refit promoted", "ink", True),
        ("Refit refused", "bad", False),
    ):
        if times := [verdict.as_of for verdict in result.verdicts if verdict.promoted == promoted]:
            quality.append(Series(label, f"{style} ticks", times, np.zeros(len(times))))
    gains = np.cumsum([0, *(period.profit(result.settings).gain for period in periods)])

    def chart(title: str, y: Axis, series: list[Series], height: int) -> Chart:
        end = result.start.timestamp() if result.trained else x.high
        corners = [x.low, x.low, end, end], [y.low, y.high, y.high, y.low]
        warm_up = Series("Warm-up on the prior", "muted band", *corners)
        return Chart(title, x, y, [warm_up, *series], _WIDE, height)

    return [
        chart(f"Quality in {step / unit:.0f}-{name} periods", _shares(""), quality, 260),
        chart(
            "Gain over approving everything, added up",
            Axis.linear(result.currency.code or "", gains),
            [Series("", "main", edges, gains)],
            190,
        ),
    ]


def _shares(title: str) -> Axis:
    return Axis.linear(title, [0, 1], "{:.0%}".format)
