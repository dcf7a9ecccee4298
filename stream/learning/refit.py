"""A refit: train a challenger on all but the latest frauds, and let those judge it."""

from dataclasses import dataclass

import numpy as np

from stream.errors import FormatError
from stream.learning.drift import reference_of
from stream.learning.gate import objection_to
from stream.learning.sample import Sample, Sampler
from stream.learning.training import NothingToLearnError, train, with_id
from stream.records.control import Verdict
from stream.records.envelope import MAX_RECORD_BYTES, pack
from stream.scoring.model import Model
from stream.settings import DAY, Settings

MIN_FRAUDS = 20
_JUDGING_SPAN = 2 * DAY


@dataclass(frozen=True)
class RefitJob:
    """Shares nothing that changes with the learner, so it can run on another thread."""

    sampler: Sampler
    frauds: np.ndarray  # In order of time.
    recent_rows: np.ndarray  # The numbers of some of the latest rows.
    champion: Model
    settings: Settings

    def run(self) -> tuple[Verdict, bytes | None]:
        """The verdict, and the packed challenger if it is promoted.

        A fit that fails is a rejected challenger. Only a damaged archive raises.
        """
        try:
            return self._train_and_judge()
        except FormatError:
            raise
        except NothingToLearnError as error:
            reason = str(error)
        except Exception as error:
            message = " ".join(str(error).split())
            reason = f"the fit failed with {type(error).__name__}: {message:.300}"
        return Verdict("", False, reason, self.champion.name, self.sampler.as_of, {}), None

    def _train_and_judge(self) -> tuple[Verdict, bytes | None]:
        sampler, champion, catalogue = self.sampler, self.champion, self.sampler.catalogue
        split = judging_start(self.frauds["time"], champion)
        training = sampler.draw(self.frauds, sampler.as_of - self.settings.training_window, split)
        judging = sampler.draw(self.frauds, split, np.inf)
        is_fraud = training.evidence.fraud
        figures = {"training_frauds": float(is_fraud.sum()), "training_rows": float(is_fraud.size)}
        smaller_class = min(is_fraud.sum(), (~is_fraud).sum())
        if smaller_class < MIN_FRAUDS / 2 or not judging.evidence.fraud.any():
            reason = "too few frauds, or too few other transactions, to learn from and be judged on"
            return Verdict("", False, reason, champion.name, sampler.as_of, figures), None
        fraud_rate = np.average(is_fraud, weights=training.evidence.weight)
        figures["training_fraud_rate"] = float(fraud_rate)

        challenger = train(training, catalogue, self.settings, sampler.as_of)
        recent = sampler.archive.features(self.recent_rows, catalogue.names)
        challenger.reference = reference_of(challenger, catalogue, recent, self._threshold)
        challenger.training_fraud_rate = figures["training_fraud_rate"]
        challenger = with_id(challenger)
        packed = pack(challenger, compress=True)
        figures |= self._measure(challenger, judging, recent)

        # A team that has asked for another decider gets it, even if it does not beat the champion.
        decider_changed = bool(champion.id) and champion.decider != self.settings.decider
        objection = objection_to(figures, champion, sampler.as_of, may_be_worse=decider_changed)
        if len(packed) > MAX_RECORD_BYTES - 4_096:
            objection = "too large for one record"
        if objection:
            return Verdict(
                challenger.name, False, objection, champion.name, sampler.as_of, figures
            ), None
        reason = "the decider was changed" if decider_changed else "no worse on later data"
        return Verdict(challenger.name, True, reason, champion.name, sampler.as_of, figures), packed

    @property
    def _threshold(self) -> float:
        """Where an alert pays. The team's own threshold may pass everything, or nothing."""
        return self.settings.replace(alert_threshold=None).threshold

    def _measure(self, challenger: Model, judging: Sample, recent: np.ndarray) -> dict[str, float]:
        names, evidence = self.sampler.catalogue.names, judging.evidence
        transactions = evidence.weight.sum()
        figures = {"judging_frauds": evidence.fraud.sum()}
        losses = {}
        for role, model in (("challenger", challenger), ("champion", self.champion)):
            losses[role] = evidence.losses(model.predict(names, judging.features))
            probability = model.predict(names, recent)
            figures[f"{role}_log_loss"] = losses[role].sum() / transactions
            figures[f"{role}_fraud_rate"] = probability.mean()
            figures[f"{role}_alert_rate"] = (probability > self._threshold).mean()
        differences = losses["challenger"] - losses["champion"]
        figures["log_loss_error"] = np.std(differences) * differences.size**0.5 / transactions
        return {name: float(value) for name, value in figures.items()}


def judging_start(fraud_times: np.ndarray, champion: Model) -> float:
    """The last two days of known frauds judge: at least 40 of them, but at most a sixth, and none
    that the champion was trained on."""
    recent = int((fraud_times > fraud_times[-1] - _JUDGING_SPAN).sum())
    judging_frauds = min(max(recent, 40), fraud_times.size // 6)
    return max(float(fraud_times[-judging_frauds]), np.nextafter(champion.seen_until, np.inf))
