"""The label join. Only which labels and transactions have come matters, never their order."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from stream.events.messages import FRAUD, GENUINE, OUTCOMES, DeadLetter
from stream.learning.archive import Archive
from stream.learning.ledger import Ledger
from stream.records.keyed_table import KeyedTable
from stream.records.rows import Column, RowType
from stream.records.schema import Entity
from stream.records.scored import SCORED

_PENDING = RowType(Column("waiting", "?"))
_KEYS_LOADED_TOGETHER = 500_000


class Cases:
    """A case is an archived transaction that some label has called a fraud, or blocked.

    It has the columns of `SCORED`, and the key of each entity in a column named after its field.
    """

    def __init__(self, ledger: Ledger, archive: Archive, entities: Sequence[Entity]) -> None:
        self._ledger = ledger
        self._archive = archive
        self._entities = entities
        self._row_type = RowType(
            *SCORED.columns,
            Column("number", "i8"),  # In the archive.
            Column("reported", "f8"),  # The time of its first fraud label, or NaN.
            Column("outcome", "i8"),
            *(Column(entity.field, "u8") for entity in entities),
        )
        self._table = KeyedTable(self._row_type)
        self._changes: list[np.ndarray] = []
        self._load_pending()
        disputed = ledger.disputed()
        for start in range(0, disputed.size, _KEYS_LOADED_TOGETHER):
            keys = disputed[start : start + _KEYS_LOADED_TOGETHER]
            self._apply_labels(keys, archive.find(keys))

    @property
    def all(self) -> np.ndarray:
        return self._table.used_rows

    @property
    def frauds(self) -> np.ndarray:
        return self.all.compress(self.all["outcome"] == FRAUD)

    @property
    def pending(self) -> int:
        """How many transactions have a label and have not come yet."""
        return int(self._pending.used_rows["waiting"].sum())

    def add_labels(
        self, labels: np.ndarray, now: float, dead_letter_of: Callable[[int], DeadLetter] | None
    ) -> Counter[str]:
        """Returns how many changed an outcome, by outcome, and how many were `repeated`.

        A label whose transaction has not come waits, with the dead letter that it becomes if none
        does.
        """
        keys = np.unique(labels["transaction"])
        signed_keys = labels["transaction"].view(np.int64).tolist()
        times = labels["time"].tolist()
        entries = list(zip(signed_keys, times, labels["outcome"].tolist(), strict=True))
        counts = self._count_changes(keys, entries)
        self._ledger.add_labels(sorted(entries))

        numbers = self._archive.find(keys)
        self._apply_labels(keys, numbers)
        unmatched = keys[numbers < 0]
        if dead_letter_of and unmatched.size:
            early = np.flatnonzero(np.isin(labels["transaction"], unmatched)).tolist()
            self._ledger.add_pending(
                (signed_keys[i], times[i], now, dead_letter_of(i)) for i in early
            )
            self._wait_for(unmatched)
        return counts

    def join_pending_labels(self, transactions: np.ndarray) -> None:
        """Join these newly archived keys to the labels that were waiting for them."""
        if not self._pending.size:
            return
        indices = self._pending.find(transactions)
        indices = np.unique(indices[(indices >= 0) & self._pending.rows["waiting"][indices]])
        if indices.size:
            keys = self._pending.keys[indices]
            self._pending.rows["waiting"][indices] = False
            self._ledger.drop_pending(keys)
            self._apply_labels(keys, self._archive.find(keys))

    def take_changes(self) -> np.ndarray:
        """The cases that have become frauds, or ceased to be, since the last call."""
        changes = self._row_type.concatenate(self._changes)
        self._changes = []
        return changes

    def expire_pending(self, dated_before: float, came_before: float) -> list[DeadLetter]:
        """Stop waiting with these labels. Returns their dead letters."""
        if not self._pending.size:
            return []
        dead_letters = self._ledger.expire_pending(dated_before, came_before)
        if dead_letters or self._pending.size > 2 * self.pending:
            self._load_pending()
        return dead_letters

    def expire(self, before: float) -> None:
        is_old = self.all["time"] < before
        if is_old.any():
            self._table.retain(~is_old)
            self._ledger.forget_labels(before)

    def _count_changes(self, keys: np.ndarray, entries: list) -> Counter[str]:
        standing = {key: (time, outcome) for key, time, outcome in self._ledger.labels(keys)}
        counts: Counter[str] = Counter()
        for key, time, outcome in entries:
            standing_time, standing_outcome = standing.get(key, (-np.inf, -1))
            wins = (time, outcome) > (standing_time, standing_outcome)
            if wins:
                standing[key] = time, outcome
            counts[OUTCOMES[outcome] if wins and outcome != standing_outcome else "repeated"] += 1
        return counts

    def _load_pending(self) -> None:
        self._pending = KeyedTable(_PENDING)
        self._wait_for(self._ledger.pending())

    def _wait_for(self, keys: np.ndarray) -> None:
        indices = self._pending.insert(keys)
        self._pending.rows["waiting"][indices] = True

    def _apply_labels(self, keys: np.ndarray, numbers: np.ndarray) -> None:
        """Bring the cases of those keys that are archived into line with all their labels."""
        keys, numbers = keys[numbers >= 0], numbers[numbers >= 0]
        first_reports: dict[int, float] = {}
        outcomes: dict[int, int] = {}
        disputed: set[int] = set()
        for key, time, outcome in self._ledger.labels(keys):
            outcomes[key] = outcome
            if outcome == FRAUD:
                first_reports.setdefault(key, time)
            if outcome != GENUINE:
                disputed.add(key)
        if not disputed:
            return

        is_case = np.isin(keys.view(np.int64), list(disputed))
        keys, numbers = keys[is_case], numbers[is_case]
        signed_keys = keys.view(np.int64).tolist()
        cases = self._row_type.select(self._archive.rows(numbers))
        cases["number"] = numbers
        cases["outcome"] = [outcomes[key] for key in signed_keys]
        reported = [first_reports.get(key, np.nan) for key in signed_keys]
        cases["reported"] = np.maximum(reported, cases["time"])
        for entity, entity_keys in self._archive.entity_keys(numbers, self._entities).items():
            cases[entity.field] = entity_keys

        indices = self._table.insert(keys)
        was_fraud = self._table.rows["outcome"][indices] == FRAUD
        self._changes.append(cases.compress(was_fraud != (cases["outcome"] == FRAUD)))
        self._table.rows.put(indices, cases)
