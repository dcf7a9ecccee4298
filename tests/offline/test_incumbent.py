from dataclasses import replace

import numpy as np
import pytest

from stream.offline.incumbent import IncumbentComparison
from stream.offline.outcomes import Outcomes
from stream.records.decisions import APPROVE, DECLINE, REVIEW
from stream.settings import Settings

PROBABILITY = np.array([0.9, 0.8, 0.05, 0.04, 0.03, 0.02])
ROWS = Outcomes(
    time=np.arange(6.0),
    fraud=np.array([True, True, True, False, False, False]),
    probability=PROBABILITY,
    alert=PROBABILITY > 0.5,
    decision=np.where(PROBABILITY > 0.5, DECLINE, APPROVE),
    rule_rank=np.zeros(6, np.uint8),
    trained=np.ones(6, bool),
    value=np.array([100.0, 200, 400, 1_000, 2_000, 3_000]),
)


def against(*score):
    return IncumbentComparison.of("rules", np.array(score, float), ROWS, Settings())


def test_each_side_is_credited_with_what_it_alone_catches():
    comparison = against(9, 1, 8, 2, 3, 4)
    assert comparison.alerts == 2
    assert (comparison.ours.frauds_caught_alone, comparison.ours.value_prevented_alone) == (1, 200)
    assert (comparison.theirs.frauds_caught_alone, comparison.theirs.value_prevented_alone) == (
        1,
        400,
    )
    assert comparison.ours.net_profit == pytest.approx(600 - 400)
    assert comparison.theirs.net_profit == pytest.approx(600 - 200)
    assert comparison.ours.best_net_profit == pytest.approx(600)
    assert comparison.theirs.best_net_profit == pytest.approx(600 - 200)


def test_scores_that_tie_at_the_cut_share_the_last_alert():
    theirs = against(9, 1, 5, 5, 5, 5).theirs
    assert theirs.frauds_caught == 1 + 1 / 4
    assert theirs.value_prevented_alone == 400 / 4


def test_a_row_that_the_incumbent_left_blank_counts_for_neither_side():
    comparison = against(np.nan, 1, 8, 2, 3, 4)
    assert (comparison.blank, comparison.transactions, comparison.alerts) == (1, 5, 1)
    assert (comparison.ours.value_prevented, comparison.theirs.value_prevented) == (200, 400)


def test_a_flag_is_met_at_its_own_volume():
    comparison = against(1, 0, 0, 1, 1, 0)
    assert comparison.alerts == 3
    assert (comparison.ours.frauds_caught, comparison.theirs.frauds_caught) == (3, 1)


def test_the_sweep_gives_the_profit_of_alerting_strictly_above_each_threshold():
    sweep = ROWS.sweep_thresholds(Settings())
    profit = dict(zip(sweep.thresholds, sweep.net_profit, strict=True))
    expected = {0: 0, 0.02: 300, 0.0399: 500, 0.04: 600, 0.05: 200, 0.8: 0, 1: -100}
    assert {threshold: profit[threshold] for threshold in expected} == pytest.approx(expected)


def test_both_sides_pay_for_reviews_and_chargebacks():
    rows = replace(ROWS, decision=np.array([DECLINE, REVIEW, *[APPROVE] * 4]))
    settings = Settings(review_cost=8, chargeback_fee=15)
    comparison = IncumbentComparison.of("rules", np.array([9.0, 1, 2, 8, 3, 4]), rows, settings)
    assert comparison.ours.net_profit == pytest.approx(600 - 8 - 415)
    # Half of its alerts are right, so it declines the fraud of 100 and reviews the sale of 1,000.
    assert comparison.theirs.net_profit == pytest.approx(600 - 8 - 215 - 415)


def test_a_decline_without_an_alert_still_counts_for_our_side():
    capped = replace(ROWS, alert=np.zeros(6, bool))
    comparison = IncumbentComparison.of("rules", np.arange(6.0), capped, Settings())
    assert (comparison.alerts, comparison.ours.frauds_caught) == (2, 2)
