"""A backtest judged: which rows count, and every headline figure."""

import math
from dataclasses import asdict
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from stream.events.history import History
from stream.offline.backtest import Backtest
from stream.offline.incumbent import Contest
from stream.offline.metrics import average_precision, log_loss, roc_auc
from stream.offline.outcomes import KNOWN, Outcomes, currencies
from stream.scoring.model import PRIOR
from stream.settings import DAY

YEAR = 365.25  # Days


class Evaluation:
    """Judges the rows of known outcome from the first trained model on, or all if there is none.

    A deployment pays for the warm-up once, or never if it is bootstrapped.
    """

    def __init__(self, history: History, backtest: Backtest) -> None:
        self.history, self.settings = history, history.settings
        self.verdicts = [refit.verdict for refit in backtest.replay.refits]
        trained = pl.col("timestamp").filter(pl.col("model") != PRIOR.name).min()
        scored, since = backtest.scored.select(pl.len(), trained).collect(engine="streaming").row(0)
        self.scored: int = scored
        self.trained = since is not None
        self.start: datetime = since or history.start
        self.days = (history.end - self.start).total_seconds() / DAY

        period = backtest.scored.filter(pl.col("timestamp") >= self.start)
        self.currency, *self.uncounted = currencies(period, self.settings)
        self.known = Outcomes.of(backtest.scored, self.currency.unit)
        self.judged = rows = self.known.between(self.start.timestamp())
        totals = period.select(pl.len(), pl.sum("alert")).collect(engine="streaming")
        in_period, self.alerts = totals.row(0)
        self.warm_up, self.unknown = scored - in_period, in_period - rows.fraud.size

        self.confusion, self.profit = rows.confusion(), rows.profit(self.settings)
        self.roc_auc = roc_auc(rows.fraud, rows.probability)
        self.average_precision = average_precision(rows.fraud, rows.probability)
        self.log_loss = log_loss(rows.fraud, rows.probability)
        self.sweep = rows.sweep(self.settings)
        best = np.flatnonzero(self.sweep.net_profit == self.sweep.net_profit.max())
        best = best[np.argmin(abs(self.sweep.thresholds[best] - self.settings.threshold))]
        self.best_threshold = float(self.sweep.thresholds[best])
        self.best_net_profit = float(self.sweep.net_profit[best])

        self.contest = None
        if (column := history.used.get("incumbent")) and self.measured:
            score = period.filter(KNOWN).select("incumbent").collect(engine="streaming").to_series()
            self.contest = Contest.of(column, score.to_numpy(), rows, self.settings)

    @property
    def measured(self) -> bool:
        return self.confusion.transactions > 0

    @property
    def promoted(self) -> int:
        return sum(verdict.promoted for verdict in self.verdicts)

    def yearly(self, amount: float) -> float:
        """Less than a day says nothing of a year."""
        return amount * YEAR / self.days if self.days >= 1 else math.nan

    def figures(self) -> dict[str, Any]:
        """Plain values, ready for JSON. What is undefined is None."""
        figures = {
            "transactions": self.history.rows,
            "scored": self.scored,
            "repeated": self.history.rows - self.scored,
            "refits": len(self.verdicts),
            "promoted": self.promoted,
            "threshold": self.settings.threshold,
            "judged": {
                "from": self.start.isoformat(),
                "to": self.history.end.isoformat(),
                "days": self.days,
                "trained": self.trained,
                "transactions": self.confusion.transactions,
                "frauds": self.confusion.frauds,
                "warm_up_left_out": self.warm_up,
                "unknown_left_out": self.unknown,
            },
            "quality": self._quality() if self.measured else None,
            "money": self._money() if self.measured else None,
            "incumbent": asdict(self.contest) if self.contest else None,
        }
        return _without_nan(figures)

    def _quality(self) -> dict[str, float]:
        rates = (
            "alerts precision recall f1 accuracy specificity false_positive_rate "
            "false_negative_rate approval_rate fraud_rate approved_fraud_rate"
        )
        return {
            "roc_auc": self.roc_auc,
            "average_precision": self.average_precision,
            "log_loss": self.log_loss,
            **asdict(self.confusion),
            **{name: getattr(self.confusion, name) for name in rates.split()},
        }

    def _money(self) -> dict[str, Any]:
        profit = self.profit
        return {
            "currency": self.currency.code,
            "other_currencies_left_out": sum(currency.rows for currency in self.uncounted),
            **asdict(profit),
            "net_profit": profit.net_profit,
            "net_profit_without_alerts": profit.net_profit_without_alerts,
            "gain": profit.gain,
            "monthly_net_profit": self.yearly(profit.net_profit) / 12,
            "yearly_net_profit": self.yearly(profit.net_profit),
            "monthly_gain": self.yearly(profit.gain) / 12,
            "yearly_gain": self.yearly(profit.gain),
            "best_threshold": self.best_threshold,
            "best_net_profit": self.best_net_profit,
        }


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nan(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
