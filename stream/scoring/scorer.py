"""One shard. Its state and its outputs are a pure function of the records applied to it.

It reads no clock and no setting, and how transactions are cut into records changes nothing.
"""

import msgspec
import numpy as np

from stream.records.control import Pin, Refit
from stream.records.keyed_table import KeyedTable, SavedTable
from stream.records.log import Arrivals, LogRecord, ScoringConfig
from stream.records.risk import ENTITIES, RISK, Risk, Stamp, no_risk, risk_keys
from stream.records.scored import SCORED, Scored
from stream.records.text import keys_of
from stream.records.transactions import Transactions
from stream.scoring import clients, daily_cap
from stream.scoring.duplicates import Repeats
from stream.scoring.features import FEATURE_ROW, NAMES, names_with
from stream.scoring.model import Model, load_model
from stream.scoring.outputs import Outputs
from stream.settings import DAY

_STALE_RISK = 30 * DAY  # The learner repeats daily whatever still matters.
_AMOUNT, _FITTED, _EXPECTED = map(NAMES.index, ("amount", "fitted_intensity", "expected_frauds"))


class ActiveModel(msgspec.Struct):
    """The newest of what the learner and the operator have said."""

    risk_stamp: Stamp = (-1, 0)
    champion_stamp: Stamp = (-1, 0)
    champion: bytes | None = None
    pin_stamp: int = -1
    pinned: bytes | None = None

    def follow(self, record: Refit | Pin) -> None:
        if isinstance(record, Pin) and record.stamp > self.pin_stamp:
            self.pin_stamp, self.pinned = record.stamp, record.model
        elif isinstance(record, Refit) and record.model and record.stamp > self.champion_stamp:
            self.champion_stamp, self.champion = record.stamp, record.model

    @property
    def model(self) -> Model:
        return load_model(self.pinned or self.champion)


class Snapshot(msgspec.Struct):
    clients: SavedTable
    risks: SavedTable
    repeats: Repeats
    budget: np.ndarray
    decisions: ActiveModel


class Scorer:
    def __init__(self, shard: int = 0, snapshot: Snapshot | None = None) -> None:
        self.shard = shard
        self.forgotten = 0  # Clients dropped for want of room, by this process.
        if snapshot:
            self.clients = KeyedTable.restore(snapshot.clients)
            self._risks = KeyedTable.restore(snapshot.risks)
            self._repeats, self._budget = snapshot.repeats, snapshot.budget
            self.active_model = snapshot.decisions
        else:
            self.clients, self._risks = KeyedTable(clients.CLIENT), KeyedTable(RISK)
            self._repeats, self._budget = Repeats(), np.zeros(1, daily_cap.BUDGET)
            self.active_model = ActiveModel()
            self._risks.place(np.zeros(1, np.uint64))  # Row 0 stands for everyone without a row.
            self._risks.used[:] = no_risk(1)

    def snapshot(self) -> Snapshot:
        """A copy, which later records leave alone."""
        tables = self.clients.save(), self._risks.save()
        decisions = msgspec.structs.replace(self.active_model)
        return Snapshot(*tables, self._repeats.copy(), self._budget.copy(), decisions)

    @property
    def nbytes(self) -> int:
        return self.clients.used.nbytes + self._risks.used.nbytes + self._repeats.ids.nbytes

    def apply(self, record: LogRecord) -> Outputs | None:
        if isinstance(record, Arrivals):
            return self.score(record)
        if isinstance(record, Risk):
            self._learn(record)
        else:
            self.active_model.follow(record)
        return None

    def client(self, client_id: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Copies of a client's row and of its risk, each as an array of one."""
        key = keys_of([client_id])
        if (row := self.clients.find(key))[0] < 0:
            return None
        risk = np.maximum(self._risks.find(risk_keys("client", key)), 0)
        return self.clients.rows.take(row), self._risks.rows.take(risk)

    def score(self, arrivals: Arrivals) -> Outputs:
        config, model, batch = arrivals.config, self.active_model.model, arrivals.transactions
        sequence = self._repeats.count
        new, duplicates = self._repeats.admit(arrivals)
        if new.size < len(batch):
            batch = batch.take(new)
        scored = self._score(batch, sequence, config, model)
        if config.alerts_per_day:
            self._ration(scored.rows, config.alerts_per_day, config.shards, model)
        return Outputs(batch, scored, model, config, duplicates)

    def _score(
        self, batch: Transactions, sequence: int, config: ScoringConfig, model: Model
    ) -> Scored:
        """In parts, if the table of clients fills up on the way."""
        parts = []
        while (held := self.clients.place(batch.rows["client"])).size < len(batch):
            first, rest = np.split(np.arange(len(batch)), [held.size])
            parts.append(self._score_held(batch.take(first), held, sequence, config, model))
            batch = batch.take(rest)
            self._make_room(config)
        return Scored.concatenate([*parts, self._score_held(batch, held, sequence, config, model)])

    def _score_held(
        self,
        batch: Transactions,
        held: np.ndarray,
        sequence: int,
        config: ScoringConfig,
        model: Model,
    ) -> Scored:
        """`held` gives each transaction's row among the clients."""
        state, names = self.clients.rows, names_with(config.attributes)
        keys = np.concatenate([risk_keys(entity, batch.rows[entity]) for entity in ENTITIES])
        found = np.concatenate([held, np.maximum(self._risks.find(keys), 0)]).reshape(4, held.size)
        windows = config.short_window, config.long_window, config.client_ttl
        observed, rows = np.empty(held.size, FEATURE_ROW), np.empty(held.size, SCORED)
        clients.observe(batch.rows, state, self._risks.rows, found, windows, observed, rows)

        features = np.empty((len(names), held.size), np.float32)
        features[: len(NAMES)] = observed.view(np.float32).reshape(held.size, len(NAMES)).T
        features[len(NAMES) :] = batch.attributes.T
        if model.unit:
            features[_AMOUNT, ~comparable(rows["unit"], model.unit)] = np.nan
        population = model.population(names, features)
        clients.expect(state, held, rows, population, config.long_window, features[_EXPECTED])
        probability, adaptive = model.probabilities(model.margins(names, features, population))

        rows["fraud_probability"] = probability
        rows["intensity_probability"] = adaptive if config.adaptive else features[_FITTED]
        rows["alert"] = probability > config.threshold
        rows["threshold"], rows["model"] = config.threshold, model.id
        return Scored(self.shard, sequence, names, rows, features, batch.text)

    def _ration(self, rows: np.ndarray, per_day: int, shards: int, model: Model) -> None:
        values = np.where(comparable(rows["unit"], model.unit), rows["value"], model.typical_value)
        daily_cap.ration(
            rows, rows["fraud_probability"] * values, self._budget, per_day, self.shard, shards
        )

    def _make_room(self, config: ScoringConfig) -> None:
        """Forget the idle. Only a full table does, so it happens at the same row in any run."""
        last = self.clients.used["last"]
        # The newest clients tell the time. Their median ignores a stray timestamp.
        keep = last >= np.median(last[-101:]) - config.client_ttl
        if (
            excess := keep.sum() - config.max_clients * 7 // 8
        ) > 0 and last.size >= config.max_clients:
            keep[np.argsort(last, kind="stable")[: last.size - keep.sum() + excess]] = False
            self.forgotten += int(excess)
        self.clients.keep(keep, config.max_clients)

    def _learn(self, risk: Risk) -> None:
        if risk.stamp <= self.active_model.risk_stamp:
            return
        self.active_model.risk_stamp = risk.stamp
        risks = self._risks
        if risks.size + risk.rows.size > risks.capacity:
            fresh = risks.used["as_of"] >= risk.rows["as_of"].max() - _STALE_RISK
            risks.keep(fresh | (risks.keys[: risks.size] == 0))
        rows = risks.place_all(risk.rows["key"])
        risks.rows.put(rows, risk.rows)


def comparable(units: np.ndarray, unit: float) -> np.ndarray:
    """Whether amounts in these units may be set beside amounts in `unit`."""
    return (units == unit) | (units == 0) | (unit == 0)
