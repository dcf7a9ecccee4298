"""The learner: scored transactions and labels in, risk and models out. It reads no clock."""

import fcntl
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

import numpy as np

from stream.errors import InputError
from stream.events.messages import DeadLetter
from stream.learning.archive import Archive
from stream.learning.cases import Cases
from stream.learning.ledger import Ledger
from stream.learning.refit import LEAST_FRAUDS, RefitJob
from stream.learning.risk import assess
from stream.learning.sample import LEAST_MATURITY, Sampler
from stream.learning.schedule import Schedule
from stream.learning.volume import Volumes
from stream.models.late_labels import Delay
from stream.records.control import Pin, Refit, Verdict
from stream.records.risk import ENTITIES, Risk, Stamp
from stream.records.scored import Scored
from stream.scoring.features import names_with
from stream.scoring.model import load_model
from stream.scoring.scorer import ActiveModel
from stream.settings import DAY, Settings

_RISK_ROWS = 4_000  # In one record.
_RECENT_ROWS = 10_000


class Learner:
    """Only the archive, the labels and the models are stored. The rest is derived at the start."""

    def __init__(self, directory: Path, settings: Settings) -> None:
        self.settings, self.names = settings, names_with(tuple(settings.attribute_kinds))
        self._lock = _lock(directory)
        self.ledger = Ledger(directory, create=True)
        self.progress = self.ledger.progress()
        self.archive = Archive(directory / "archive", self.progress.manifest)
        self.archive.resume()
        self.volumes = Volumes()
        for segment in self.archive.segments:
            self.volumes.add(segment.part("rows").copy())
        self.cases = Cases(self.ledger, self.archive)
        self.active_model, self._schedule = ActiveModel(), Schedule(settings.refit_interval)
        self.delay = Delay.estimate(np.zeros(0), np.zeros(0))
        self.take_over(epoch=0)

    def take_over(self, epoch: int) -> None:
        """Stamp what follows with `epoch`, and say everything again at the next `advance`."""
        self._stamp, self._rolled_on = (epoch, 0), -1
        self._since_delay, self._tried = 0, False
        frauds = self.cases.frauds
        self.cases.take_changes()
        # A bootstrap's last labels are dated after its last transaction, and are no news.
        newest = max((extent.newest for extent in self.archive.manifest), default=0)
        news = (frauds["reported"] > self._schedule.last) & (frauds["reported"] <= newest)
        self._schedule.restart(frauds.compress(~news))
        self._schedule.note(frauds.compress(news))

    def close(self) -> None:
        self.ledger.close()
        self._lock.close()

    @property
    def clock(self) -> float:
        return self.progress.clock

    def add_scored(self, scored: Scored) -> int:
        """Returns how many rows were new. A scorer repeats some after a crash."""
        repeated = max(self.progress.sequences.get(scored.shard, 0) - scored.sequence, 0)
        if repeated >= len(scored):
            return 0
        if repeated:
            scored = scored.take(np.arange(repeated, len(scored)))
        self.progress.sequences[scored.shard] = scored.sequence + len(scored)
        self.archive.append(scored)
        self.volumes.add(scored.rows)
        self.cases.meet(scored.rows["transaction"])
        return len(scored)

    def add_labels(
        self,
        labels: np.ndarray,
        now: float = 0.0,
        letter_of: Callable[[int], DeadLetter] | None = None,
    ) -> Counter[str]:
        return self.cases.add_labels(labels, now, letter_of)

    def advance(self, now: float) -> list[Risk]:
        """Move the clock. Returns the risk that labels have changed, and once a day all risk."""
        now = self.progress.clock = max(now, self.clock)
        changed, cases = self.cases.take_changes(), self.cases.all
        self._since_delay += changed.size
        self._schedule.note(changed)
        rolling = now // DAY != self._rolled_on
        if not rolling and not changed.size:
            return []
        if rolling or self._since_delay > 0.05 * cases.size:
            self._estimate_delay(now)
        if rolling:  # Reversed frauds too, in case an earlier learner died before it said so.
            changed = cases.compress(~np.isnan(cases["reported"]))
        subjects = {entity: changed[entity] for entity in ENTITIES}
        if rolling:
            merchants = self.volumes.merchants
            subjects["merchant"] = np.append(subjects["merchant"], merchants.keys[: merchants.size])
        rows = assess(subjects, cases, self.volumes, self.delay, now, self.settings)
        if rolling:
            self._rolled_on = int(now // DAY)
            self.cases.expire(now - self.settings.retention)
            self.archive.expire(now - self.settings.retention)
            self.volumes.expire(now)
        starts = range(0, rows.size, _RISK_ROWS)
        return [Risk(self._next_stamp(), rows[at : at + _RISK_ROWS]) for at in starts]

    def refit_if_due(self) -> RefitJob | None:
        champion = load_model(self.active_model.champion)
        other_decider = champion.id and champion.decider != self.settings.decider
        if not self._schedule.is_due(self.clock) and (self._tried or not other_decider):
            return None
        frauds = self.cases.frauds
        # Silence on the label feed is no evidence of honesty, so the data ends at the last report.
        as_of = min(self.clock, frauds["reported"].max(initial=0))
        self._estimate_delay(as_of)
        age = as_of + 1e-3 - frauds["time"]
        usable = (self.delay.quantile(LEAST_MATURITY) <= age) & (
            age < self.settings.training_window
        )
        frauds = frauds.compress(usable & (frauds["reported"] <= as_of))
        if frauds.size < LEAST_FRAUDS:
            return None
        self._schedule.restart(frauds)
        self._schedule.last, self._tried = self.clock, True
        sampler = Sampler(
            self.archive.frozen(), self.names, self.cases.all.copy(), self.delay, as_of
        )
        frauds = frauds.take(np.argsort(frauds["time"], kind="stable"))
        return RefitJob(sampler, frauds, self.recent_rows(), champion, self.settings)

    def conclude(self, verdict: Verdict, model: bytes | None) -> Refit:
        refit = Refit(self._next_stamp(), verdict, model)
        self.follow(refit)
        return refit

    def follow(self, record: Refit | Pin) -> None:
        self.active_model.follow(record)
        if isinstance(record, Refit):
            self._schedule.last = max(self._schedule.last, record.verdict.as_of)
        if record.model:
            self.ledger.keep_model(load_model(record.model).id, record.model)

    def recent_rows(self) -> np.ndarray:
        """The numbers of rows spread over about the last day, or further back if those are few."""
        first, end = self.archive.start, self.archive.end
        span = max(
            int(self.volumes.totals(self.clock)["transactions"][:2].max()), _RECENT_ROWS // 4
        )
        return np.arange(max(end - span, first), end, span // _RECENT_ROWS + 1)

    def save(self, *, sweep: bool) -> None:
        """Make all that was added durable, with `progress`. Don't sweep under a running refit."""
        self.archive.flush()
        self.progress.manifest = self.archive.manifest
        self.ledger.commit(self.progress)
        if sweep:
            self.archive.sweep()

    def _estimate_delay(self, now: float) -> None:
        frauds = self.cases.frauds
        delays, ages = frauds["reported"] - frauds["time"], now - frauds["time"]
        seen = (delays <= self.settings.label_horizon) & (delays <= ages + 1e-3)
        self.delay, self._since_delay = Delay.estimate(delays[seen].round(3), ages[seen] + 1e-3), 0

    def _next_stamp(self) -> Stamp:
        self._stamp = self._stamp[0], self._stamp[1] + 1
        return self._stamp


def _lock(directory: Path) -> TextIO:
    try:
        directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock = (directory / "lock").open("w")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(
            f"another learner is using {directory}; give each its own --data-dir"
        ) from None
    except OSError as error:
        raise InputError(f"data_dir: cannot write to {directory}: {error.strerror}") from None
    return lock
