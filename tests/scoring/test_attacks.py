"""Attacks are caught before any label, and the honest crowds that resemble them are not."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from stream.offline.simulator import FraudMix, Scenario, simulate
from stream.offline.staging import (
    AccountRun,
    CardTesting,
    Payroll,
    PlaceholderDevice,
    Sale,
    SharedTerminal,
    TinySales,
    stage,
)
from tests.driver import Driver, label, transaction
from tests.histories import backtested

# Without card testing, so that a trained model has never been shown any.
SCENARIO = Scenario(clients=600, merchants=60, seed=5, fraud_mix=FraudMix(card_testing=0))
DAYS = 40


def at(day):
    return SCENARIO.start + timedelta(day)


EVENTS = {
    "card-testing": CardTesting(start=at(38.1)),
    "card-testing-2": CardTesting(start=at(38.3), devices=None, merchant="busy", seed=1),
    "card-testing-3": CardTesting(
        start=at(38.5), devices="each", merchant="new", duration=timedelta(hours=10), seed=2
    ),
    "account-run": AccountRun(start=at(38.2)),
    "account-run-2": AccountRun(start=at(38.4), new_accounts=True, duration=timedelta(hours=8)),
    "sale": Sale(start=at(39.5), seed=3),
    "sale-2": Sale(start=at(39.7), merchant="new", one_price=True, seed=4),
    "shared-terminal": SharedTerminal(size=60),
    "placeholder-device": PlaceholderDevice(size=5),
    "tiny-sales": TinySales(size=100),
    "payroll": Payroll(start=at(39.3), form="card-loads"),
}


@pytest.fixture(scope="module", params=["prior", "trained"])
def scores(request):
    frame = stage(simulate(SCENARIO, DAYS), *EVENTS.values())
    history = frame.drop("event")
    if request.param == "prior":
        history = history.drop("fraud", "label_timestamp")
    scored = backtested(history).drop("fraud")
    scored = scored.join(frame.select("transaction_id", "event", "fraud"), on="transaction_id")
    assert (scored.sort("timestamp")["model"][-1] == "prior") == (request.param == "prior")
    return scored.sort("timestamp")


@pytest.mark.parametrize("event", ["card-testing", "card-testing-2", "card-testing-3"])
def test_card_testing_is_caught_with_devices_or_without(scores, event):
    assert scores.filter(event=event)["alert"].mean() >= 0.95


@pytest.mark.parametrize("event", ["account-run", "account-run-2"])
def test_a_device_that_goes_through_accounts_is_caught_from_the_fifth(scores, event):
    alerts = scores.filter(event=event)["alert"]
    assert alerts.len() == 30 and alerts[4:].all()


@pytest.mark.parametrize(
    "event", ["sale", "sale-2", "shared-terminal", "placeholder-device", "tiny-sales", "payroll"]
)
def test_an_honest_crowd_trips_no_rule_and_few_alerts(scores, event):
    crowd = scores.filter(~pl.col("fraud"), pl.col("timestamp") > at(39), event=event)
    assert crowd.height > 30
    assert crowd["rules"].list.len().sum() == 0 and crowd["alert"].mean() < 0.05


def test_what_was_always_shared_is_quiet_from_its_first_day_on(scores):
    always = pl.col("event").is_in(["shared-terminal", "placeholder-device", "tiny-sales"])
    assert (scores.filter(always, ~pl.col("fraud"))["rules"].list.len() > 0).mean() < 0.002


def test_built_in_rules_leave_ordinary_traffic_alone(scores):
    ordinary = scores.filter(pl.col("event").is_null(), ~pl.col("fraud"))
    assert (ordinary["rules"].list.len() > 0).mean() < 0.001


def test_every_amount_far_beyond_anything_known_alerts_on_a_trained_model(trained):
    driver = Driver()
    driver.apply(trained)
    driver.score(*(transaction(n, n / 10, n % 10, 35 + n % 11) for n in range(200)))
    huge = [transaction(f"huge-{n}", 21 + n, n % 2, 250_000) for n in range(12)]
    scores = driver.score(*huge, transaction("stranger", 40, "stranger", 250_000))
    assert all(score["alert"] and "extreme-amount" in score["rules"] for score in scores)


def test_card_testing_is_caught_in_a_deployment_that_has_seen_nothing_else():
    driver = Driver()
    tests = [
        transaction(n, n / 72_000, n, 1.0, merchant_id="m", currency="EUR") for n in range(500)
    ]
    assert np.mean([score["alert"] for score in driver.score(*tests)]) > 0.95
    assert driver.alerts[-1]["reasons"][0]["text"] == (
        "only 1.00 EUR, and this merchant had more than 16 clients in 10 minutes"
    )


def test_labelled_card_tests_condemn_their_device_and_not_the_merchants_regulars(tmp_path, trained):
    driver = Driver(tmp_path)
    driver.apply(trained)

    def regulars(day):
        return [
            transaction(f"{day}-{n}", day + n / 200, n, 40 + n % 9, merchant_id="m", device_id=n)
            for n in range(100)
        ]

    for day in range(10):
        driver.score(*regulars(day))
        driver.advance(day + 1)
    tester = {"merchant_id": "m", "device_id": "bot"}
    driver.score(*(transaction(n, 10 + n / 72_000, f"card-{n}", 1.0, **tester) for n in range(500)))
    driver.label(*(label(n, 10.1) for n in range(11)))
    driver.advance(10.2)

    assert np.mean([score["alert"] for score in driver.score(*regulars(10.3))]) < 0.05
    tiny = driver.features(transaction("tiny", 12, "card-x", 1.0, merchant_id="m"))
    large = driver.features(transaction("large", 12, "card-y", 400, **tester))
    assert tiny["merchant_frauds"] > 10 and large["device_frauds"] > 10
    assert (large["merchant_frauds"], large["merchant_confirmed_frauds"]) == (0, 11)


def test_an_attack_from_shared_devices_alerts_and_the_calm_after_it_does_not():
    """Every buyer is new. For ten days, farms of devices pay for eight buyers each."""
    rng = np.random.default_rng(0)
    honest, farms = rng.uniform(0, 70, 14_000), rng.uniform(0, 10, 200).repeat(8)
    days = np.concatenate([honest, farms + np.tile(np.arange(8) / 500, 200)])
    history = pl.DataFrame(
        {
            "client_id": np.arange(days.size),
            "timestamp": SCENARIO.start.timestamp() + (days * 86_400).round(),
            "amount": rng.integers(20, 200, days.size),
            "device_id": np.append(np.arange(honest.size), -1 - np.arange(200).repeat(8)),
            "fraud": np.append(rng.random(honest.size) < 0.04, np.ones(farms.size, bool)),
        }
    )
    scores = backtested(history)
    is_farm = pl.col("device_id").str.starts_with("-")
    assert scores.filter(is_farm)["alert"].mean() >= 0.5  # From each device's fifth buyer.
    calm = scores.filter(~is_farm, pl.col("timestamp") > at(14))
    for _, week in calm.group_by(pl.col("timestamp").dt.truncate("1w")):
        assert 0.02 < week["fraud_probability"].mean() < 0.07 and week["alert"].mean() < 0.1
