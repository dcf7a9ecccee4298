"""The decision that is worth most, given a probability p and an amount A.

approve    (1 − p)·margin·A − p·(loss·A + chargeback_fee)
review     (1 − p)·margin·A − review_cost
decline    0
"""

import numpy as np
from numba import njit

from stream.records.decisions import APPROVE, DECLINE, REVIEW, Policy


def decide_by_value(
    probabilities: np.ndarray, amounts: np.ndarray, policy: Policy
) -> tuple[np.ndarray, np.ndarray]:
    """Each one's decision, and the probability above which it is not approved."""
    return _decide(
        probabilities,
        amounts,
        float(policy.margin),
        float(policy.loss),
        float(policy.chargeback_fee),
        np.inf if policy.review_cost is None else float(policy.review_cost),
        np.nan if policy.alert_threshold is None else float(policy.alert_threshold),
    )


@njit(cache=True, nogil=True)
def _decide(
    probabilities: np.ndarray,
    amounts: np.ndarray,
    margin: float,
    loss: float,
    fee: float,
    review_cost: float,
    fixed_threshold: float,
) -> tuple:
    decisions = np.empty(amounts.size, np.uint8)
    thresholds = np.empty(amounts.size)
    for i, amount in enumerate(amounts):
        if not np.isnan(fixed_threshold):
            thresholds[i] = fixed_threshold
        elif amount <= 0:  # A refund or a card check earns nothing, but is not declined for that.
            thresholds[i] = margin / (margin + loss)
        else:
            decline_above = margin / (margin + loss + fee / amount)
            review_above = review_cost / (loss * amount + fee)
            thresholds[i] = min(decline_above, review_above)

        if probabilities[i] <= thresholds[i]:
            decisions[i] = APPROVE
        elif (1 - probabilities[i]) * margin * amount > review_cost:
            decisions[i] = REVIEW
        else:
            decisions[i] = DECLINE
    return decisions, thresholds
