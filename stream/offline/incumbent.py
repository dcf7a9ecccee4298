"""Our decisions compared with an existing score, when both flag as many transactions.

Here an alert is any review or decline, even a decline whose alert the daily cap dropped.
"""

from dataclasses import dataclass

import numpy as np

from stream.offline.measures import average_precision, roc_auc
from stream.offline.outcomes import Outcomes
from stream.offline.profit import net_profits, review_or_decline, stakes
from stream.records.decisions import APPROVE
from stream.settings import Settings


@dataclass(frozen=True)
class AlertPerformance:
    """What one score's alerts achieve. Counts are expected values, so ties make them fractions."""

    frauds_caught: float
    frauds_caught_alone: float  # Those that the other score missed.
    value_prevented: float
    value_prevented_alone: float
    net_profit: float
    best_net_profit: float  # With the number of alerts that is best for this score, in hindsight.
    roc_auc: float
    average_precision: float


@dataclass(frozen=True)
class IncumbentComparison:
    column: str
    transactions: int
    blank: int  # Rows with no incumbent score, which count for neither.
    distinct_scores: int
    alerts: int
    ours: AlertPerformance
    theirs: AlertPerformance

    @classmethod
    def of(
        cls, column: str, score: np.ndarray, rows: Outcomes, settings: Settings
    ) -> "IncumbentComparison":
        """Both raise as many alerts as we did, or, if `score` is a flag, as many as it flags."""
        has_score = ~np.isnan(score)
        score = score[has_score]
        rows = rows[has_score]
        distinct = np.unique(score)
        is_flag = distinct.size == 2
        approved = rows.decision == APPROVE
        if is_flag:
            flagged = int(np.count_nonzero(score == distinct.max()))
            our_alerts = chances_of_alert(rows.probability, flagged)
        else:
            our_alerts = (~approved).astype(float)
        alerts = round(our_alerts.sum())
        their_alerts = chances_of_alert(score, alerts)
        our_actions = np.where(approved, rows.review_or_decline(settings), rows.decision)
        # Their score is no probability, so the precision of their alerts stands in for one.
        their_precision = their_alerts @ rows.fraud / max(alerts, 1)
        their_actions = review_or_decline(
            np.full(score.size, their_precision), rows.value, settings
        )
        return cls(
            column=column,
            transactions=score.size,
            blank=has_score.size - score.size,
            distinct_scores=distinct.size,
            alerts=alerts,
            ours=_performance(
                rows, rows.probability, our_actions, our_alerts, their_alerts, settings
            ),
            theirs=_performance(rows, score, their_actions, their_alerts, our_alerts, settings),
        )

    @property
    def is_meaningful(self) -> bool:
        """An incumbent score that never varies ranks nothing."""
        return self.distinct_scores > 1

    @property
    def profit_difference(self) -> float:
        return self.ours.net_profit - self.theirs.net_profit


def chances_of_alert(score: np.ndarray, alerts: int) -> np.ndarray:
    """The highest scores alert. Those that tie at the cutoff share the remaining alerts equally."""
    chances = np.zeros(score.size)
    if not alerts:
        return chances
    cutoff = np.partition(score, -alerts)[-alerts]
    above = score > cutoff
    tied = score == cutoff
    chances[above] = 1
    chances[tied] = (alerts - above.sum()) / tied.sum()
    return chances


def _performance(
    rows: Outcomes,
    score: np.ndarray,
    actions: np.ndarray,
    alerts: np.ndarray,
    other_alerts: np.ndarray,
    settings: Settings,
) -> AlertPerformance:
    """`alerts` and `other_alerts` are each row's chance of an alert under the two scores.

    `actions` says whether an alert on that row is a review or a decline.
    """
    fraud = rows.fraud
    fraud_losses = stakes(fraud, rows.value, settings)[fraud]
    profits_if_alerted = net_profits(fraud, actions, rows.value, settings)
    profit_if_all_alert = profits_if_alerted.sum()
    gains_if_approved = net_profits(fraud, APPROVE, rows.value, settings) - profits_if_alerted
    net_profit = profit_if_all_alert + gains_if_approved @ (1 - alerts)
    caught = alerts[fraud]
    caught_alone = caught * (1 - other_alerts[fraud])
    score_rank = np.unique_inverse(score).inverse_indices
    gain_by_cutoff = np.bincount(score_rank, gains_if_approved).cumsum()
    profit_at_best_cutoff = profit_if_all_alert + gain_by_cutoff.max(initial=0)
    return AlertPerformance(
        frauds_caught=float(caught.sum()),
        frauds_caught_alone=float(caught_alone.sum()),
        value_prevented=float(caught @ fraud_losses),
        value_prevented_alone=float(caught_alone @ fraud_losses),
        net_profit=float(net_profit),
        best_net_profit=float(max(profit_at_best_cutoff, net_profit)),  # Rules can beat any cutoff.
        roc_auc=roc_auc(fraud, score),
        average_precision=average_precision(fraud, score),
    )
