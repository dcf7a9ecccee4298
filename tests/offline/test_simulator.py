from dataclasses import replace
from datetime import datetime, timedelta, timezone
from itertools import islice

import lightgbm
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score

from stream.offline.simulator import FraudMix, Scenario, simulate, traffic
from tests.shops import COLUMNS, chargeback_file, marketplace_file

SMALL = Scenario(clients=2_000, merchants=250)
NO_FRAUD = FraudMix(0, 0, 0, 0)
GAP = pl.col("timestamp").diff().over("client_id").dt.total_seconds()


@pytest.fixture(scope="module")
def month():
    return simulate(SMALL, 30)


def frauds_of(**kind):
    return simulate(replace(SMALL, fraud_mix=replace(NO_FRAUD, **kind)), 14).filter("fraud")


def usual(column):
    return pl.col(column) == pl.col(column).mode().first().over("client_id")


def test_the_columns_are_those_of_a_history_file(month):
    instant = pl.Datetime("us", "UTC")
    texts = ["transaction_id", "client_id", "merchant_id", "device_id"]
    texts += ["channel", "type", "country", "category"]
    others = {"timestamp": instant, "amount": pl.Float64, "fraud": pl.Boolean}
    expected = dict.fromkeys(texts, pl.String) | others | {"label_timestamp": instant}
    assert dict(month.schema) == expected
    assert month["transaction_id"].is_unique().all()
    assert all(amount == round(amount, 2) != 0 for amount in month["amount"])


def test_a_seed_fixes_the_traffic_however_long_it_runs(month):
    week = simulate(SMALL, 7)
    assert week.equals(month.head(len(week)))
    assert not week.equals(simulate(replace(SMALL, seed=1), 7))


def test_each_frame_holds_one_day_from_the_start_in_time_order():
    start = datetime(2026, 3, 1, 15, 30, tzinfo=timezone(timedelta(hours=2)))
    for day, frame in enumerate(islice(traffic(replace(SMALL, start=start)), 5)):
        assert frame["timestamp"].is_sorted()
        assert {(time - start).days for time in frame["timestamp"]} == {day}


def test_the_volume_is_as_asked_with_about_one_percent_fraud(month):
    assert len(month) == pytest.approx(2_000 * 2 * 30, rel=0.03)
    assert month["fraud"].mean() == pytest.approx(0.01, rel=0.2)


def test_only_frauds_are_labelled_and_within_the_delay(month):
    assert month["label_timestamp"].is_not_null().equals(month["fraud"])
    delays = month["label_timestamp"] - month["timestamp"]
    assert timedelta(1) <= delays.min() < timedelta(2) < timedelta(6) < delays.max() <= timedelta(7)


def test_honest_clients_keep_their_habits_but_not_always(month):
    honest = month.filter(~pl.col("fraud"))
    for column in ("device_id", "country", "channel"):
        assert 0.7 < honest.select(usual(column).mean()).item() < 0.99
    splurge = pl.col("amount") > 5 * pl.col("amount").median().over("client_id")
    for oddity in (splurge, GAP < 300, pl.col("type") == "refund"):
        assert 0.005 < honest.select(oddity.mean()).item() < 0.1
    assert ((honest["type"] == "refund") == (honest["amount"] < 0)).all()


def test_stolen_cards_spend_much_in_bursts(month):
    frauds = frauds_of(stolen_cards=0.01)
    assert frauds.select(GAP.median()).item() < 3_600
    assert frauds["amount"].median() > 3 * month["amount"].median()


def test_card_testing_is_tiny_charges_seconds_apart():
    frauds = frauds_of(card_testing=0.01)
    assert frauds.select(GAP.median()).item() < 60
    assert frauds["amount"].median() < 3


def test_a_few_compromised_merchants_defraud_many_clients():
    frauds = frauds_of(compromised_merchants=0.01)
    assert frauds["merchant_id"].n_unique() <= 3
    assert frauds["client_id"].n_unique() > 300


def test_drifting_clients_see_their_fraud_rate_change():
    frauds = frauds_of(drifting_clients=0.05)
    early = pl.col("timestamp") < SMALL.start + timedelta(7)
    shares = frauds.group_by("client_id").agg(early=early.mean())["early"]
    assert len(shares) <= 10
    assert shares.min() < 0.4 and shares.max() > 0.6


def test_a_shift_blinds_an_old_model_but_can_be_learned():
    data = simulate(replace(SMALL, shift_day=20), 40)
    fields = pl.col("channel", "category", "country").rank("dense")
    x = data.select("amount", GAP.alias("gap"), usual("device_id"), fields).cast(float).to_numpy()
    y = data["fraud"].to_numpy()
    day = (data["timestamp"] - SMALL.start).dt.total_days().to_numpy()

    def precision(trained, tested):
        train = day // 10 == trained
        test = day // 10 == tested
        options = {"objective": "binary", "lambda_l2": 10, "num_threads": 1, "verbose": -1}
        model = lightgbm.train(options, lightgbm.Dataset(x[train], y[train]), 40)
        return average_precision_score(y[test], model.predict(x[test]))

    assert 0.3 < precision(trained=0, tested=1) < 0.9
    assert precision(trained=1, tested=2) < 0.05
    assert precision(trained=2, tested=3) > 0.5


def test_a_quiet_day_is_an_empty_frame_with_the_same_columns(month):
    frame = simulate(Scenario(clients=1, merchants=8, daily_rate=0), 2)
    assert frame.is_empty() and frame.schema == month.schema


@pytest.mark.parametrize(
    "wrong", [{"start": datetime(2026, 1, 1)}, {"clients": 0}, {"merchants": 3}]
)
def test_an_impossible_scenario_is_refused(wrong):
    with pytest.raises(ValueError, match="expected"):
        Scenario(**wrong)


@pytest.mark.parametrize("shop", [chargeback_file, marketplace_file])
def test_shop_files_are_short_and_sparse_with_rapid_repeat_frauds(shop):
    data = shop(0)
    assert data.equals(shop(0)) and data["timestamp"].is_sorted()
    assert 10_000 < len(data) < 150_000
    assert 20 <= (data["timestamp"].max() - data["timestamp"].min()).days < 28
    assert 0.02 < data["fraud"].mean() < 0.08
    assert (data["client_id"].value_counts()["count"] <= 2).mean() > 0.85
    repeats = data.filter(GAP < 600, pl.col("amount").diff().over("client_id") == 0)
    assert 0.2 < repeats["fraud"].mean() < 0.7


def test_the_marketplace_has_eighteen_attributes_and_some_have_gaps():
    attributes = marketplace_file(0).drop(*COLUMNS, "merchant_id")
    assert attributes.width == 18
    assert np.count_nonzero(attributes.null_count().row(0)) >= 5
    assert attributes["product"].n_unique() > 1_000
