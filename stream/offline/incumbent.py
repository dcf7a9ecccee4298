"""Our alerts against an existing score's, when both may raise the same number."""

from dataclasses import dataclass

import numpy as np

from stream.offline.metrics import average_precision, roc_auc, stakes
from stream.offline.outcomes import Outcomes
from stream.settings import Settings


@dataclass(frozen=True)
class Side:
    """Counts are expected values, so they are fractions where scores tie at the cut."""

    frauds_caught: float
    frauds_caught_alone: float
    value_prevented: float
    value_prevented_alone: float
    net_profit: float
    best_net_profit: float  # At whichever volume suits this side, in hindsight.
    roc_auc: float
    average_precision: float


@dataclass(frozen=True)
class Contest:
    column: str
    transactions: int
    blank: int  # Left out of both sides.
    distinct_scores: int
    alerts: int
    ours: Side
    theirs: Side

    @classmethod
    def of(cls, column: str, score: np.ndarray, rows: Outcomes, settings: Settings) -> "Contest":
        """The volume is that of our alerts, unless `score` is a flag, which has one of its own."""
        given = ~np.isnan(score)
        score, fraud, probability = score[given], rows.fraud[given], rows.probability[given]
        stake = stakes(fraud, rows.value[given], settings.margin, settings.loss)
        earnings = np.where(fraud, -stake, stake)
        distinct, ours = np.unique(score), rows.alert[given].astype(float)
        if distinct.size == 2:
            ours = chances_of_alert(probability, int(np.sum(score == distinct[1])))
        alerts = round(ours.sum())
        theirs = chances_of_alert(score, alerts)

        def side(alert: np.ndarray, rival: np.ndarray, ranking: np.ndarray) -> Side:
            caught, alone = alert[fraud], alert[fraud] * (1 - rival[fraud])
            by_score = np.bincount(np.unique_inverse(ranking).inverse_indices, earnings)
            return Side(
                frauds_caught=float(caught.sum()),
                frauds_caught_alone=float(alone.sum()),
                value_prevented=float(caught @ stake[fraud]),
                value_prevented_alone=float(alone @ stake[fraud]),
                net_profit=float(earnings @ (1 - alert)),
                best_net_profit=float(by_score.cumsum().max(initial=0)),
                roc_auc=roc_auc(fraud, ranking),
                average_precision=average_precision(fraud, ranking),
            )

        sides = side(ours, theirs, probability), side(theirs, ours, score)
        return cls(column, score.size, given.size - score.size, distinct.size, alerts, *sides)

    @property
    def lead(self) -> float:
        return self.ours.net_profit - self.theirs.net_profit


def chances_of_alert(score: np.ndarray, alerts: int) -> np.ndarray:
    """The highest scores alert. Those that tie at the cut share the remaining alerts equally."""
    if not alerts:
        return np.zeros(score.size)
    cut = np.partition(score, -alerts)[-alerts]
    above, tied = score > cut, score == cut
    return above + tied * ((alerts - above.sum()) / tied.sum())
