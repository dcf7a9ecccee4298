"""A refit: train a challenger on all but the latest frauds, and let those judge it."""

from dataclasses import dataclass

import numpy as np

from stream.events.packing import MAX_RECORD_BYTES, pack
from stream.events.records import Verdict
from stream.learning.drift import reference_of
from stream.learning.sample import Sample, Sampler
from stream.learning.training import identified, train
from stream.scoring.model import Model
from stream.settings import DAY, Settings

LEAST_FRAUDS = 20
_JUDGING_SPAN = 2 * DAY
_MOST_ALERTS = 0.6  # Of all transactions, for a first model.
_MOST_GROWTH = 2.5  # Of alerts and of expected frauds, over a fresh champion's.
_GROWTH_DOUBLES = 21 * DAY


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
        start, size = (
            sampler.as_of - self.settings.training_window,
            min(max(6 * times.size, 30_000), 300_000),
        )
        sample = sampler.draw(self.frauds, start, cut, size)
        later = sampler.draw(self.frauds, cut, np.inf, size // 2)
        fraud = sample.evidence.fraud
        figures = {"training_frauds": float(fraud.sum()), "training_rows": float(fraud.size)}
        if min(fraud.sum(), (~fraud).sum()) < LEAST_FRAUDS / 2 or not later.evidence.fraud.any():
            reason = "too few frauds, or too few other transactions, to learn from and be judged on"
            return Verdict("", False, reason, champion.name, sampler.as_of, figures), None

        challenger = train(sample, sampler.names, self.settings, sampler.as_of)
        recent = sampler.archive.features(self.recent, sampler.names)
        challenger.reference = reference_of(challenger, sampler.names, recent)
        challenger = identified(challenger)
        packed = pack(challenger, compress=True)
        figures |= self._measure(challenger, later, recent)
        objection = self._objection(challenger, figures)
        if len(packed) > MAX_RECORD_BYTES - 4_096:
            objection = "too large for one record"
        reason = objection or "no worse on later data"
        verdict = Verdict(
            challenger.name, not objection, reason, champion.name, sampler.as_of, figures
        )
        return verdict, None if objection else packed

    def _measure(self, challenger: Model, later: Sample, recent: np.ndarray) -> dict[str, float]:
        names, evidence, settings = self.sampler.names, later.evidence, self.settings
        figures, losses, rows = {"judging_frauds": evidence.fraud.sum()}, [], evidence.weight.sum()
        for role, model in (("challenger", challenger), ("champion", self.champion)):
            losses.append(evidence.losses(model.predict(names, later.features)))
            probability = model.predict(names, recent)
            figures[f"{role}_log_loss"] = losses[-1].sum() / rows
            figures[f"{role}_fraud_rate"] = probability.mean()
            paying = settings.margin / (settings.margin + settings.loss)
            figures[f"{role}_alert_rate"] = (probability > (settings.threshold or paying)).mean()
        figures["log_loss_error"] = np.std(losses[0] - losses[1]) * losses[0].size ** 0.5 / rows
        return {name: float(value) for name, value in figures.items()}

    def _objection(self, challenger: Model, figures: dict[str, float]) -> str:
        worse_by = figures["challenger_log_loss"] - figures["champion_log_loss"]
        if not worse_by <= figures["log_loss_error"]:
            return "worse on later data, by more than one standard error"
        if not self.champion.id:
            flooding = figures["challenger_alert_rate"] > _MOST_ALERTS
            return (
                "it would alert on most transactions"
                if flooding and not self.settings.alert_threshold
                else ""
            )
        # The limit eases as the champion ages, so that a lasting change gets through, and sooner
        # if the champion has seen only a few days.
        champion = self.champion
        doubling = min(max(champion.seen_until - champion.seen_from, DAY), _GROWTH_DOUBLES)
        growth = _MOST_GROWTH * 2 ** min((challenger.as_of - champion.as_of) / doubling, 20)
        for figure, words in (("alert_rate", "alerts"), ("fraud_rate", "expected frauds")):
            usual = max(figures[f"champion_{figure}"], figures["champion_fraud_rate"])
            if figures[f"challenger_{figure}"] > growth * (usual + 0.001):
                return f"it would multiply the {words}; check the latest labels"
        return ""


def judging_starts(fraud_times: np.ndarray, champion: Model) -> float:
    """The last two days of known frauds judge: at least 40 of them, but at most a sixth."""
    recent = np.count_nonzero(fraud_times > fraud_times[-1] - _JUDGING_SPAN)
    judges = min(max(recent, 40), fraud_times.size // 6)
    return max(float(fraud_times[-judges]), np.nextafter(champion.seen_until, np.inf))
