import numpy as np
import pytest

from stream.offline.profit import Profit, fixed_threshold, net_profits, review_or_decline
from stream.records.decisions import APPROVE, DECLINE, REVIEW
from stream.settings import Settings

FRAUD = np.array([False, False, False, True, True, True])
DECISION = np.array([APPROVE, REVIEW, DECLINE] * 2)
VALUE = np.array([1_000.0, 500, 200, 40, 300, 70])


def test_money_equals_a_worked_example_in_which_a_refund_earns_nothing():
    value = np.array([1_000, 500, 200, 300, 40, -700])
    fraud = np.array([0, 0, 0, 1, 1, 0])
    decision = np.array([APPROVE, APPROVE, DECLINE, DECLINE, APPROVE, APPROVE])
    profit = Profit.of(fraud, decision, value, Settings(margin=0.1, loss=1.5))
    assert profit.revenue == pytest.approx(100 + 50)
    assert profit.revenue_forgone == pytest.approx(20)
    assert profit.value_prevented == pytest.approx(450)
    assert profit.value_lost == pytest.approx(60)
    assert profit.net_profit == pytest.approx(150 - 60)
    assert profit.net_profit_without_alerts == pytest.approx(170 - 510)
    assert profit.gain == pytest.approx(450 - 20)


@pytest.mark.parametrize(
    ("review_cost", "expected"),
    [
        (None, [100, 0, 0, -55, 0, 0]),
        (0, [100, 50, 0, -55, 0, 0]),
        (3, [100, 47, 0, -55, -3, 0]),
    ],
)
def test_a_review_lets_a_genuine_sale_through_only_where_it_has_a_cost(review_cost, expected):
    settings = Settings(chargeback_fee=15, review_cost=review_cost)
    assert net_profits(FRAUD, DECISION, VALUE, settings) == pytest.approx(expected)
    profit = Profit.of(FRAUD, DECISION, VALUE, settings)
    assert profit.net_profit == pytest.approx(sum(expected))
    assert profit.net_profit_without_alerts == pytest.approx(170 - 410 - 3 * 15)


def test_another_currency_is_left_out_with_its_fees_but_a_card_check_is_not():
    settings = Settings(chargeback_fee=15, review_cost=3)
    assert Profit.of(FRAUD, DECISION, np.full(6, np.nan), settings) == Profit(0, 0, 0, 0, 0)
    assert net_profits(FRAUD, DECISION, np.zeros(6), settings).tolist() == [0, -3, 0, -15, -3, 0]


def test_a_review_is_chosen_where_the_sale_that_it_may_save_pays_for_it():
    probability = np.array([0, 0.5, 0.5])
    actions = review_or_decline(probability, np.array([40.0, 40, 80]), Settings(review_cost=3))
    assert actions.tolist() == [REVIEW, DECLINE, REVIEW]


def test_the_threshold_is_fixed_unless_a_fee_or_a_review_cost_moves_it():
    assert fixed_threshold(Settings()) == pytest.approx(1 / 11)
    assert fixed_threshold(Settings(chargeback_fee=15)) is None
    assert fixed_threshold(Settings(review_cost=0)) is None
    assert fixed_threshold(Settings(review_cost=3, alert_threshold=0.2)) == 0.2
