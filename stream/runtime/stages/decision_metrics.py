"""Counts of decisions, and of each rule's and each list's matches."""

from collections.abc import Iterable

import numpy as np

from stream.records.decisions import DECISIONS, Rulebook
from stream.records.schema import CLIENT, Schema
from stream.runtime import metrics
from stream.scoring.decider import list_names
from stream.scoring.outputs import Outputs
from stream.scoring.rules.built_in import rules_in_force


class DecisionMetrics:
    """Each series starts at zero, since rate() misses the count that one begins with."""

    def __init__(self, stage: str, schema: Schema) -> None:
        self._stage = stage
        self._decisions = [metrics.DECISIONS.labels(stage, decision) for decision in DECISIONS]
        self._rule_names: set[str] = set()
        for name in list_names((CLIENT, *schema.entities)):
            metrics.MATCHES.labels(stage, name)

    def follow(self, rulebooks: Iterable[Rulebook]) -> None:
        """Keep a series for each rule that one of these puts in force, and for no other."""
        names = {rule.name for rulebook in rulebooks for rule in rules_in_force(rulebook)}
        for name in names - self._rule_names:
            metrics.MATCHES.labels(self._stage, name)
        for name in self._rule_names - names:
            metrics.MATCHES.remove(self._stage, name)
        self._rule_names = names

    def count(self, outputs: Outputs) -> None:
        """The batch must not be empty."""
        decisions = np.bincount(outputs.scored.rows["decision"])
        for decision in np.flatnonzero(decisions).tolist():
            self._decisions[decision].inc(int(decisions[decision]))
        # Matches are few, so finding them is quicker than summing each row.
        names, matched, rules = outputs.matches
        matches = np.bincount(np.flatnonzero(matched) // matched.shape[1])
        for row in np.flatnonzero(matches).tolist():
            if names[row] in rules:  # It may be gone again before `follow` sees it.
                self._rule_names.add(names[row])
            metrics.MATCHES.labels(self._stage, names[row]).inc(int(matches[row]))
