"""One shard. Its state and its outputs are a pure function of the records applied to it.

It reads no clock and no setting, and how transactions are cut into records changes nothing.
"""

from copy import copy

import msgspec
import numpy as np

from stream.events.money import comparable
from stream.features import amounts
from stream.features.catalogue import catalogue_of
from stream.features.family import Context
from stream.features.stacking import update_expected_frauds
from stream.records.keyed_table import SavedTable
from stream.records.log import Arrivals, LogRecord, ScoringConfig
from stream.records.risk import Risk, Stamp
from stream.records.schema import CLIENT
from stream.records.scored import SCORED, Scored
from stream.records.transactions import Transactions
from stream.scoring.active_model import ActiveModel
from stream.scoring.clients import Clients, SavedClients
from stream.scoring.daily_cap import DailyCap, SavedDailyCap
from stream.scoring.duplicates import Duplicates, SavedDuplicates
from stream.scoring.outputs import Outputs
from stream.scoring.risks import Risks


class Snapshot(msgspec.Struct, forbid_unknown_fields=True):
    """A shard's whole state. The defaults are those of a shard that has seen nothing."""

    clients: SavedClients = msgspec.field(default_factory=SavedClients)
    risks: SavedTable | None = None
    risk_stamp: Stamp = (-1, 0)
    duplicates: SavedDuplicates = msgspec.field(default_factory=SavedDuplicates)
    daily_cap: SavedDailyCap = msgspec.field(default_factory=SavedDailyCap)
    active_model: ActiveModel = msgspec.field(default_factory=ActiveModel)


class Scorer:
    def __init__(self, shard: int = 0, snapshot: Snapshot | None = None) -> None:
        snapshot = snapshot or Snapshot()
        self.shard = shard
        self.clients = Clients(snapshot.clients)
        self.risks = Risks(snapshot.risks, snapshot.risk_stamp)
        self.duplicates = Duplicates(snapshot.duplicates)
        self.active_model = snapshot.active_model
        self._daily_cap = DailyCap(snapshot.daily_cap)

    def snapshot(self) -> Snapshot:
        """A copy, which later records leave alone."""
        return Snapshot(
            clients=self.clients.save(),
            risks=self.risks.table.save(),
            risk_stamp=self.risks.stamp,
            duplicates=self.duplicates.save(),
            daily_cap=self._daily_cap.save(),
            active_model=copy(self.active_model),
        )

    @property
    def nbytes(self) -> int:
        """About the size of a snapshot."""
        tables = self.clients.table, self.risks.table, self.duplicates.recent_ids
        return sum(table.nbytes for table in tables)

    def apply(self, record: LogRecord) -> Outputs | None:
        if isinstance(record, Arrivals):
            return self.score(record)
        if isinstance(record, Risk):
            self.risks.update(record)
        else:
            self.active_model.follow(record)
        return None

    def score(self, arrivals: Arrivals) -> Outputs:
        config, batch = arrivals.config, arrivals.transactions
        sequence = self.duplicates.admitted
        new_rows, duplicates = self.duplicates.admit(arrivals)
        if new_rows.size < len(batch):
            batch = batch.take(new_rows)

        rows, features = self._score_in_parts(batch, config)
        if config.alerts_per_day:
            self._apply_daily_cap(rows, config.alerts_per_day, config.shards)
        names = catalogue_of(config.schema).names
        scored = Scored(self.shard, sequence, names, rows, features, batch.text, config.schema)
        return Outputs(batch, scored, self.active_model.model, config, duplicates)

    def _score_in_parts(
        self, batch: Transactions, config: ScoringConfig
    ) -> tuple[np.ndarray, np.ndarray]:
        """There is usually one part. Another starts wherever clients' rows have to be dropped."""
        rows = SCORED.blank(len(batch))
        features = np.empty((len(catalogue_of(config.schema).names), len(batch)), np.float32)
        start = 0
        while start < len(batch):
            sweep_at = start + self.clients.until_sweep(batch.rows[start:])
            while start < sweep_at:
                visits = self.clients.visit(batch.rows[start:sweep_at], config)
                end = start + visits.size
                part = batch.slice(start, end)
                features[:, start:end] = self._score_part(part, visits, config, rows[start:end])
                start = end
            self.clients.sweep_if_due(config)
        return rows, features

    def _score_part(
        self, batch: Transactions, visits: np.ndarray, config: ScoringConfig, rows: np.ndarray
    ) -> np.ndarray:
        """Fills in `rows`, and returns the features."""
        catalogue, model = catalogue_of(config.schema), self.active_model.model
        context = self._context(batch, visits, config)
        features = catalogue.compute(context, batch.attributes)
        if model.unit:
            context.features["amount"][~comparable(batch.rows["unit"], model.unit)] = np.nan

        population = model.population_log_odds(catalogue.names, features)
        update_expected_frauds(context, population)
        log_odds = model.log_odds(catalogue.names, features, population)
        probability, adaptive_probability = model.probabilities(log_odds)

        for column in ("transaction", "client", "time", "value", "unit"):
            rows[column] = batch.rows[column]
        rows["client_since"] = visits["first_seen"]
        rows["ordinary"] = amounts.is_ordinary(context.features)
        rows["fraud_probability"] = probability
        rows["intensity_probability"] = (
            adaptive_probability
            if config.adaptive_intensity
            else context.features["fitted_intensity"]
        )
        rows["alert"] = probability > config.threshold
        rows["threshold"] = config.threshold
        rows["model"] = model.id
        return features

    def _context(self, batch: Transactions, visits: np.ndarray, config: ScoringConfig) -> Context:
        keys = {CLIENT.field: batch.rows["client"]}
        for entity in config.schema.entities:
            keys[entity.field] = config.schema.keys_in(batch.text, entity.field)
        risks = {
            entity: self.risks.of(entity.salted(keys[entity.field]))
            for entity in (CLIENT, *config.schema.entities)
        }
        return Context(config, batch.rows, visits, self.clients.table.rows, keys, risks)

    def _apply_daily_cap(self, rows: np.ndarray, per_day: int, shards: int) -> None:
        model = self.active_model.model
        indices = np.flatnonzero(rows["alert"])
        candidates = rows.take(indices)
        is_comparable = comparable(candidates["unit"], model.unit)
        values = np.where(is_comparable, candidates["value"], model.typical_value)
        expected_losses = candidates["fraud_probability"] * values
        times = np.ascontiguousarray(candidates["time"])
        admitted = self._daily_cap.admit(times, expected_losses, per_day, self.shard, shards)
        rows["alert"][indices] = admitted
