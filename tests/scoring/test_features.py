"""What a client's history does to its features and to the prior's score."""

import math

import numpy as np
import pytest

from tests.driver import START, Driver, transaction

USUAL = [transaction(n, day=n, amount=45 + n % 11, currency="USD") for n in range(30)]


@pytest.fixture
def driver():
    made = Driver()
    made.score(*USUAL)
    return made


def test_counts_equal_a_sum_over_the_whole_history_in_any_order_of_arrival():
    rng = np.random.default_rng(0)
    days, driver = rng.uniform(0, 3, 200), Driver()
    driver.score(*(transaction(n, day) for n, day in enumerate(days)))
    features = driver.features(transaction("last", 3))
    for name, window in {"hour_count": 1 / 24, "day_count": 1, "long_count": 30}.items():
        assert features[name] == pytest.approx(np.exp((days - 3) / window).sum(), rel=1e-3)


def test_an_unusual_amount_alerts_with_a_sentence_that_says_so(driver):
    usual = np.mean([message["amount"] for message in USUAL])
    assert not driver.alerts
    assert driver.features(transaction(30, 30, amount=900))["amount_ratio"] == pytest.approx(
        900 / usual
    )
    (alert,) = driver.alerts
    assert alert["expected_loss"] == round(900 * alert["fraud_probability"], 2)
    assert alert["reasons"][0]["text"] == (
        f"900.00, against this client's average of {usual:.2f} over its last 30 purchases"
    )


def test_one_huge_amount_barely_moves_the_usual_one(driver):
    driver.score(transaction(30, 30, amount=1e6))
    assert driver.features(transaction(31, 31))["usual_amount"] < 52


@pytest.mark.parametrize("first", [[0.01], [1.0], [0, 0.01, 1.0], [2.0], [9_000]])
@pytest.mark.parametrize("usual", [50, 700])
def test_an_untypical_first_payment_raises_no_alerts_later(first, usual):
    amounts = [*first, *(usual * (0.9 + n % 5 / 20) for n in range(40))]
    driver = Driver()
    driver.score(*(transaction(n, n, amount=amount) for n, amount in enumerate(amounts)))
    assert not driver.alerts
    assert driver.features(transaction(99, 99))["usual_amount"] == pytest.approx(usual, rel=0.35)


def test_a_profile_that_began_too_low_costs_one_alert_at_most():
    driver = Driver()
    driver.score(*(transaction(n, n, amount=9_000 + n if n else 100) for n in range(40)))
    assert [alert["transaction_id"] for alert in driver.alerts] == ["t-1"]


@pytest.mark.parametrize(
    "odd", [{"amount": -5_000}, {"amount": 0}, {"amount": 9_899, "currency": "JPY"}]
)
def test_refunds_card_checks_and_other_currencies_leave_the_profile_alone(driver, odd):
    before = driver.state("c")[["profile_mean", "profile_variance", "profile_count"]].tolist()
    assert math.isnan(driver.features(transaction(30, 30, **odd))["amount_ratio"])
    assert (
        driver.state("c")[["profile_mean", "profile_variance", "profile_count"]].tolist() == before
    )
    assert not driver.alerts


def test_a_client_who_moves_abroad_gets_a_profile_in_the_new_currency(driver):
    driver.score(*(transaction(30 + n, 30 + n, amount=9_000, currency="JPY") for n in range(10)))
    assert driver.features(transaction(50, 50, amount=9_000, currency="JPY"))["amount_ratio"] == 1


def test_a_week_late_transaction_is_scored_and_rewinds_nothing(driver):
    assert driver.features(transaction(30, day=22))["gap"] > 0
    assert driver.state("c")["last_seen"] == START + 29 * 86_400
    assert driver.features(transaction(31, day=30))["gap"] == 1


def test_a_refused_future_transaction_leaves_no_trace(driver):
    other, future = Driver(), transaction(30) | {"timestamp": "2099-01-01T00:00:00Z"}
    other.score(*USUAL)
    assert driver.score(future, transaction(31, 30)) == other.score(transaction(31, 30))


@pytest.mark.parametrize(
    "message",
    [transaction(30, 30, client="new"), transaction(30, 29 + 730), transaction(30, 29 + 399)],
)
def test_new_and_dormant_clients_get_sensible_probabilities(driver, message):
    (score,) = driver.score(message)
    assert 1e-4 < score["fraud_probability"] < 0.05
    assert 1e-4 < score["intensity_probability"] < 0.05


def test_extreme_amounts_give_finite_scores(driver):
    amounts = [1e15, 1e-300, 0, -1e15, 1e15, 1e-300] * 30
    scores = driver.score(
        *(transaction(100 + n, 30, n % 4, amount) for n, amount in enumerate(amounts))
    )
    assert all(0 < score["fraud_probability"] < 1 for score in scores)
    assert not np.isinf(driver.outputs.scored.features).any()


def test_rapid_repeats_of_one_amount_raise_the_score_each_time():
    scores = Driver().score(*(transaction(n, n / 1_440) for n in range(5)))
    probabilities = [score["fraud_probability"] for score in scores]
    assert probabilities == sorted(set(probabilities)) and scores[-1]["alert"]


def test_a_device_or_country_is_new_only_once(driver):
    visits = [("d1", "CH"), ("d2", "CH"), ("d1", "BR"), ("d2", "BR")]
    seen = [
        driver.features(transaction(30 + n, 30 + n, device_id=d, country=c))
        for n, (d, c) in enumerate(visits)
    ]
    assert [(f["new_device"], f["new_country"]) for f in seen[1:]] == [(1, 0), (0, 1), (0, 0)]
