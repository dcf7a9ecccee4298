"""The label join. Only which labels and transactions have come matters, never their order."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from stream.events.messages import FRAUD, GENUINE, OUTCOMES, DeadLetter
from stream.learning.archive import Archive
from stream.learning.ledger import Ledger
from stream.records.keyed_table import KeyedTable
from stream.records.scored import SCORED
from stream.records.transactions import joined

# An archived transaction that some label has called a fraud, or blocked. `reported` is the time of
# its first fraud label, or NaN.
CASE = np.dtype([*SCORED.descr, ("number", "i8"), ("reported", "f8"), ("outcome", "i8")])


class Cases:
    def __init__(self, ledger: Ledger, archive: Archive) -> None:
        self._ledger, self._archive = ledger, archive
        self._table = KeyedTable(CASE)
        self._changes: list[np.ndarray] = []
        self._load_pending()
        for keys in np.array_split(disputed := ledger.disputed(), disputed.size // 500_000 + 1):
            self._settle(keys, archive.find(keys))
        self._changes.clear()

    @property
    def all(self) -> np.ndarray:
        return self._table.used

    @property
    def frauds(self) -> np.ndarray:
        return self.all.compress(self.all["outcome"] == FRAUD)

    @property
    def pending(self) -> int:
        return int(self._waiting.used.sum())

    def add_labels(
        self, labels: np.ndarray, now: float, letter_of: Callable[[int], DeadLetter] | None
    ) -> Counter[str]:
        """Returns how many were news, by outcome. A label with no transaction yet waits, with the
        dead letter that it becomes if none comes."""
        keys = np.unique(labels["transaction"])
        signed = labels["transaction"].view(np.int64).tolist()
        entries = list(
            zip(signed, labels["time"].tolist(), labels["outcome"].tolist(), strict=True)
        )
        winners = {key: (time, outcome) for key, time, outcome in self._ledger.labels(keys)}
        news: Counter[str] = Counter()
        for key, time, outcome in entries:
            winner = winners.get(key, (-np.inf, None))
            if wins := (time, outcome) > winner:
                winners[key] = time, outcome
            news[OUTCOMES[outcome] if wins and outcome != winner[1] else "repeated"] += 1
        self._ledger.add_labels(sorted(entries))

        numbers = self._archive.find(keys)
        self._settle(keys, numbers)
        if letter_of and (early := keys[numbers < 0]).size:
            rows = np.flatnonzero(np.isin(labels["transaction"], early)).tolist()
            self._ledger.add_pending((*entries[row][:2], now, letter_of(row)) for row in rows)
            self._wait_for(early)
        return news

    def meet(self, transactions: np.ndarray) -> None:
        """Join these newly archived keys to the labels that were waiting for them."""
        if not self._waiting.size:
            return
        found = self._waiting.find(transactions)
        if (found := np.unique(found[(found >= 0) & self._waiting.rows[found]])).size:
            keys = self._waiting.keys[found]
            self._waiting.rows[found] = False
            self._ledger.drop_pending(keys)
            self._settle(keys, self._archive.find(keys))

    def take_changes(self) -> np.ndarray:
        """The cases that have become frauds, or ceased to be, since the last call."""
        changes, self._changes = self._changes, []
        return joined(changes, CASE)

    def give_up(self, time: float, since: float) -> list[DeadLetter]:
        """Stop waiting with labels dated before `time` that came before `since`."""
        letters = self._ledger.expire_pending(time, since) if self._waiting.size else []
        if letters or self._waiting.size > 2 * self.pending:
            self._load_pending()
        return letters

    def expire(self, before: float) -> None:
        if (old := self.all["time"] < before).any():
            self._table.keep(~old)
            self._ledger.forget_labels(before)

    def _load_pending(self) -> None:
        self._waiting = KeyedTable(np.dtype(bool))
        self._wait_for(self._ledger.pending())

    def _wait_for(self, keys: np.ndarray) -> None:
        rows = self._waiting.place_all(keys)
        self._waiting.rows[rows] = True

    def _settle(self, keys: np.ndarray, numbers: np.ndarray) -> None:
        """Bring the cases of those keys that are archived into line with all their labels."""
        keys, numbers = keys[numbers >= 0], numbers[numbers >= 0]
        reports: dict[int, float] = {}
        outcomes, disputed = {}, set()
        for key, time, outcome in self._ledger.labels(keys):
            outcomes[key] = outcome
            if outcome == FRAUD:
                reports.setdefault(key, time)
            if outcome != GENUINE:
                disputed.add(key)
        signed = keys.view(np.int64).tolist()
        if not (chosen := [at for at, key in enumerate(signed) if key in disputed]):
            return
        cases = np.zeros(len(chosen), CASE)
        cases[list(SCORED.names or ())] = self._archive.rows(numbers[chosen])
        cases["number"] = numbers[chosen]
        cases["outcome"] = [outcomes[signed[at]] for at in chosen]
        first_reports = [reports.get(signed[at], np.nan) for at in chosen]
        cases["reported"] = np.maximum(first_reports, cases["time"])
        rows = self._table.place_all(keys[chosen])
        was_fraud = self._table.rows["outcome"][rows] == FRAUD
        self._changes.append(cases.compress(was_fraud != (cases["outcome"] == FRAUD)))
        self._table.rows.put(rows, cases)
