"""What each rule matched, and how the decisions with it differ from those without it.

All else is held equal: the scores, the other rules, and which alerts the daily cap dropped.
"""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from stream.offline.backtest import Backtest
from stream.offline.measures import ratio
from stream.offline.outcomes import value_in
from stream.offline.profit import net_profits
from stream.records.decisions import APPROVE, REVIEW, Decision
from stream.scoring.decider import decision_of, rank_of
from stream.scoring.rules.built_in import rules_in_force
from stream.settings import Settings

_MATCHES_AT_ONCE = 2_000_000  # At most, if every rule matches every row. It bounds the memory.


@dataclass(frozen=True)
class Effect:
    """Of one rule over one span. For a shadow rule, what it would be if it were switched on."""

    matches: int = 0
    frauds: int = 0  # Among the matches.
    genuine: int = 0
    frauds_caught_alone: int = 0  # Approved without the rule, and not with it.
    genuine_flagged_alone: int = 0
    frauds_let_through: int = 0  # Approved with the rule, and not without it.
    genuine_let_through: int = 0
    gain: float = 0.0  # The net profit with the rule, less that without it.


@dataclass(frozen=True)
class RuleResult:
    name: str
    when: str
    then: Decision
    shadow: bool
    built_in: bool  # And left as it is by the rules file.
    judged: Effect
    warm_up: Effect

    @property
    def matches(self) -> int:
        return self.judged.matches + self.warm_up.matches

    @property
    def precision(self) -> float:
        """The share of frauds among all its matches of known outcome."""
        frauds = self.judged.frauds + self.warm_up.frauds
        return ratio(frauds, frauds + self.judged.genuine + self.warm_up.genuine)


def measure_rules(
    backtest: Backtest, start: datetime, unit: float, settings: Settings
) -> list[RuleResult]:
    """Each rule in force. The warm-up ends at `start`, and money is counted in `unit`."""
    rules = rules_in_force(backtest.rulebook)
    if not rules:
        return []
    matched_rows = backtest.scored.filter(pl.col("rules").list.len() > 0).select(
        pl.col("fraud", "alert", "model_decision", "rule_rank", "rules"),
        value=value_in(unit),
        warm_up=pl.col("timestamp") < start,
    )
    names = pl.Enum([rule.name for rule in rules])
    ranks = np.array([rank_of(rule) for rule in rules], np.uint8)
    in_shadow = np.array([rule.shadow for rule in rules])

    totals = []
    for rows in matched_rows.collect_batches(chunk_size=_MATCHES_AT_ONCE // len(rules)):
        rule = rows["rules"].explode().cast(names).to_physical().to_numpy()
        row = np.repeat(np.arange(rows.height), rows["rules"].list.len().to_numpy())
        with_rule, without_rule = _decide_both_ways(rows, row, ranks[rule], in_shadow[rule])
        matches = rows.select("warm_up", "fraud", "value")[row]
        effects = _effects_of_matches(matches, with_rule, without_rule, settings)
        totals.append(effects.with_columns(rule=rule).group_by("rule", "warm_up").sum())

    by_rule_and_span = {}
    if totals:
        for total in pl.concat(totals).group_by("rule", "warm_up").sum().iter_rows(named=True):
            key = (total.pop("rule"), total.pop("warm_up"))
            by_rule_and_span[key] = Effect(**total)
    in_file = {rule.name for rule in backtest.rulebook.rules}
    return [
        RuleResult(
            name=rule.name,
            when=rule.when,
            then=rule.then,
            shadow=rule.shadow,
            built_in=rule.name not in in_file,
            judged=by_rule_and_span.get((index, False), Effect()),
            warm_up=by_rule_and_span.get((index, True), Effect()),
        )
        for index, rule in enumerate(rules)
    ]


def _decide_both_ways(
    rows: pl.DataFrame, row: np.ndarray, rank: np.ndarray, in_shadow: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each match, the decision on its `row` with its rule, and the decision without it.

    Taking a rule away matters only where no other has its row's highest rank. The next highest
    then decides. So one pass over the matches serves every rule.
    """
    model_rank = rows["model_decision"].to_numpy()
    highest = np.maximum(model_rank, rows["rule_rank"].to_numpy())
    is_highest = ~in_shadow & (rank == highest[row])
    is_lower = ~in_shadow & ~is_highest
    next_highest = model_rank.copy()
    np.maximum.at(next_highest, row[is_lower], rank[is_lower])
    rules_at_highest = np.bincount(row[is_highest], minlength=rows.height)
    decides_alone = is_highest & (rules_at_highest[row] == 1)

    with_rule = decision_of(np.maximum(highest[row], rank))
    without_rule = decision_of(np.where(decides_alone, next_highest[row], highest[row]))
    dropped_by_cap = (decision_of(highest) != APPROVE) & ~rows["alert"].to_numpy()
    for decision in (with_rule, without_rule):
        decision[dropped_by_cap[row] & (decision == REVIEW)] = APPROVE
    return with_rule, without_rule


def _effects_of_matches(
    matches: pl.DataFrame, with_rule: np.ndarray, without_rule: np.ndarray, settings: Settings
) -> pl.DataFrame:
    """The fields of `Effect`, for each match. One of unknown outcome is only counted."""
    fraud = matches["fraud"].fill_null(False).to_numpy()
    genuine = ~matches["fraud"].fill_null(True).to_numpy()
    value = matches["value"].to_numpy()
    flagged = (with_rule != APPROVE) & (without_rule == APPROVE)
    let_through = (with_rule == APPROVE) & (without_rule != APPROVE)
    profit_with = net_profits(fraud, with_rule, value, settings)
    profit_without = net_profits(fraud, without_rule, value, settings)
    return matches.select(
        "warm_up",
        matches=pl.lit(1, pl.Int64),
        frauds=fraud,
        genuine=genuine,
        frauds_caught_alone=fraud & flagged,
        genuine_flagged_alone=genuine & flagged,
        frauds_let_through=fraud & let_through,
        genuine_let_through=genuine & let_through,
        gain=np.where(fraud | genuine, profit_with - profit_without, 0.0),
    )
