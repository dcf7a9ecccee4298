"""Whether a challenger may replace the champion.

Wrong labels fool the judging rows too. What gives them away is the jump in volume.
"""

from stream.scoring.model import Model
from stream.settings import DAY

_MAX_ALERT_GROWTH = 3.0  # Over a fresh champion's.
_MAX_FRAUD_GROWTH = 2.0
_LIMITS_DOUBLE_AFTER = 21 * DAY
_MIN_MEASURABLE_RATE = 0.001  # On the recent rows.


def objection_to(
    figures: dict[str, float], champion: Model, as_of: float, *, may_be_worse: bool
) -> str:
    """Why the challenger with these figures is rejected. Empty if it is not."""
    worse_by = figures["challenger_log_loss"] - figures["champion_log_loss"]
    if not (may_be_worse or worse_by <= figures["log_loss_error"]):
        return "worse on later data, by more than one standard error"
    if champion.reference is None:  # The prior is no measure of the usual volume.
        takes_most = figures["challenger_fraud_rate"] > 0.5
        return "it takes most transactions for frauds" if takes_most else ""

    easing = _easing(champion, as_of)
    # Wrong labels raise the champion's scores too, through risk, so first set the labels
    # themselves against what it expected when it was made, or what it learned from if a past
    # attack made that higher.
    usual_fraud_rate = max(champion.reference.fraud_rate, _MIN_MEASURABLE_RATE)
    learned_from = max(usual_fraud_rate, champion.training_fraud_rate)
    if figures["training_fraud_rate"] > _MAX_FRAUD_GROWTH * easing * learned_from:
        return "it would multiply the fraud rate learned from; check the latest labels"
    fraud_rate = max(figures["champion_fraud_rate"], usual_fraud_rate)
    alert_rate = max(figures["champion_alert_rate"], champion.reference.alert_rate, fraud_rate)
    if figures["challenger_alert_rate"] > _MAX_ALERT_GROWTH * easing * alert_rate:
        return "it would multiply the alerts; check the latest labels"
    if figures["challenger_fraud_rate"] > _MAX_FRAUD_GROWTH * easing * fraud_rate:
        return "it would multiply the expected frauds; check the latest labels"
    return ""


def _easing(champion: Model, as_of: float) -> float:
    """The limits ease as the champion ages, so that a lasting change gets through. They ease sooner
    if it has seen only a few days."""
    doubling_time = min(max(champion.seen_until - champion.seen_from, DAY), _LIMITS_DOUBLE_AFTER)
    return 2 ** min((as_of - champion.as_of) / doubling_time, 20)
