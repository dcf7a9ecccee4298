"""A refit: train a challenger on all but the latest frauds, and let those judge it."""

from dataclasses import dataclass

import numpy as np

from stream.learning.drift import reference_of
from stream.learning.sample import Sample, Sampler
from stream.learning.training import identified, train
from stream.records.control import Verdict
from stream.records.envelope import MAX_RECORD_BYTES, pack
from stream.scoring.model import Model
from stream.settings import DAY, Settings

LEAST_FRAUDS = 20
_JUDGING_SPAN = 2 * DAY
_MOST_ALERT_GROWTH, _MOST_FRAUD_GROWTH = 3.0, 2.0  # Over a fresh champion's.
_LIMITS_DOUBLE = 21 * DAY
_NOISE = 0.001  # A rate below this cannot be measured on the recent rows.


@dataclass(frozen=True)
class RefitJob:
    """Shares nothing that changes with the learner, so it can run on another thread."""

    sampler: Sampler
    frauds: np.ndarray  # In order of time.
    recent: np.ndarray  # The numbers of some of the latest rows.
    champion: Model
    settings: Settings

    def run(self) -> tuple[Verdict, bytes | None]:
        """The verdict, and the packed challenger if it is promoted."""
        sampler, champion, times = self.sampler, self.champion, self.frauds["time"]
        cut = judging_starts(times, champion)
        sample = sampler.draw(self.frauds, sampler.as_of - self.settings.training_window, cut)
        later = sampler.draw(self.frauds, cut, np.inf)
        fraud = sample.evidence.fraud
        figures = {"training_frauds": float(fraud.sum()), "training_rows": float(fraud.size)}
        if min(fraud.sum(), (~fraud).sum()) < LEAST_FRAUDS / 2 or not later.evidence.fraud.any():
            reason = "too few frauds, or too few other transactions, to learn from and be judged on"
            return Verdict("", False, reason, champion.name, sampler.as_of, figures), None

        figures["training_fraud_rate"] = float(np.average(fraud, weights=sample.evidence.weight))
        challenger = train(sample, sampler.names, self.settings, sampler.as_of)
        recent = sampler.archive.features(self.recent, sampler.names)
        challenger.reference = reference_of(challenger, sampler.names, recent, self._threshold)
        challenger = identified(challenger)
        packed = pack(challenger, compress=True)
        figures |= self._measure(challenger, later, recent)
        objection = self._objection(figures)
        if len(packed) > MAX_RECORD_BYTES - 4_096:
            objection = "too large for one record"
        reason = objection or (
            "the decider was changed" if self._chosen else "no worse on later data"
        )
        verdict = Verdict(
            challenger.name, not objection, reason, champion.name, sampler.as_of, figures
        )
        return verdict, None if objection else packed

    @property
    def _chosen(self) -> bool:
        """The team has asked for another decider, so it need not beat the champion."""
        return bool(self.champion.id) and self.champion.decider != self.settings.decider

    @property
    def _threshold(self) -> float:
        """Where an alert pays. The team's own threshold may pass everything, or nothing."""
        return self.settings.replace(alert_threshold=None).threshold

    def _measure(self, challenger: Model, later: Sample, recent: np.ndarray) -> dict[str, float]:
        names, evidence = self.sampler.names, later.evidence
        figures, losses, rows = {"judging_frauds": evidence.fraud.sum()}, [], evidence.weight.sum()
        for role, model in (("challenger", challenger), ("champion", self.champion)):
            losses.append(evidence.losses(model.predict(names, later.features)))
            probability = model.predict(names, recent)
            figures[f"{role}_log_loss"] = losses[-1].sum() / rows
            figures[f"{role}_fraud_rate"] = probability.mean()
            figures[f"{role}_alert_rate"] = (probability > self._threshold).mean()
        figures["log_loss_error"] = np.std(losses[0] - losses[1]) * losses[0].size ** 0.5 / rows
        return {name: float(value) for name, value in figures.items()}

    def _objection(self, figures: dict[str, float]) -> str:
        """Wrong labels fool the judging rows too. What gives them away is the jump in volume."""
        champion = self.champion
        worse_by = figures["challenger_log_loss"] - figures["champion_log_loss"]
        if not self._chosen and not worse_by <= figures["log_loss_error"]:
            return "worse on later data, by more than one standard error"
        if not (then := champion.reference):  # The prior is no measure of the usual volume.
            return (
                "it takes most transactions for frauds"
                if figures["challenger_fraud_rate"] > 0.5
                else ""
            )
        # The limits ease as the champion ages, so that a lasting change gets through, and sooner
        # if it has seen only a few days.
        doubling = min(max(champion.seen_until - champion.seen_from, DAY), _LIMITS_DOUBLE)
        easing = 2 ** min((self.sampler.as_of - champion.as_of) / doubling, 20)
        # Wrong labels raise the champion's scores too, through risk, so first set the labels
        # themselves against what it expected when it was made.
        usual = max(then.fraud_rate, _NOISE)
        if figures["training_fraud_rate"] > _MOST_FRAUD_GROWTH * easing * usual:
            return "it would multiply the fraud rate learned from; check the latest labels"
        frauds = max(figures["champion_fraud_rate"], usual)
        alerts = max(figures["champion_alert_rate"], then.alert_rate, frauds)
        if figures["challenger_alert_rate"] > _MOST_ALERT_GROWTH * easing * alerts:
            return "it would multiply the alerts; check the latest labels"
        if figures["challenger_fraud_rate"] > _MOST_FRAUD_GROWTH * easing * frauds:
            return "it would multiply the expected frauds; check the latest labels"
        return ""


def judging_starts(fraud_times: np.ndarray, champion: Model) -> float:
    """The last two days of known frauds judge: at least 40 of them, but at most a sixth."""
    recent = int((fraud_times > fraud_times[-1] - _JUDGING_SPAN).sum())
    judges = min(max(recent, 40), fraud_times.size // 6)
    return max(float(fraud_times[-judges]), np.nextafter(champion.seen_until, np.inf))
