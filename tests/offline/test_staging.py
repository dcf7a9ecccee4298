from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone

import polars as pl
import pytest

from stream.offline.simulator import Scenario, simulate
from stream.offline.staging import (
    ATTACKS,
    CROWDS,
    AccountRun,
    CardTesting,
    FamilyTablet,
    HugeAmount,
    Payroll,
    PlaceholderDevice,
    Sale,
    SharedTerminal,
    TinySales,
    draw,
    stage,
)

TRAFFIC = simulate(Scenario(clients=400, merchants=60), days=20)
START = datetime(2026, 1, 18, 12, tzinfo=UTC)
BEFORE = TRAFFIC.filter(pl.col("timestamp") < START)


def rows_of(event, traffic=TRAFFIC):
    return stage(traffic, event).filter(pl.col("event").is_not_null())


def known(rows, column):
    return rows[column].is_in(BEFORE[column].implode())


def days_of(rows):
    return rows["timestamp"].dt.date().n_unique()


@pytest.mark.parametrize("name", ATTACKS + CROWDS)
def test_every_event_keeps_the_simulators_layout_however_it_is_drawn(name):
    for event in (name, *(draw(name, seed) for seed in range(8))):
        staged = stage(TRAFFIC, event)
        assert staged.drop("event").schema == TRAFFIC.schema
        assert staged["timestamp"].is_sorted()
        assert staged["transaction_id"].is_unique().all()
        assert all(amount == round(amount, 2) != 0 for amount in staged["amount"].unique())
        assert staged["label_timestamp"].is_not_null().equals(staged["fraud"])
        assert set(staged["event"]) == {name, None}
        if name != "placeholder-device":
            assert staged.filter(pl.col("event").is_null()).drop("event").equals(TRAFFIC)
            assert set(staged.filter(event=name)["fraud"]) == {name in ATTACKS}


@pytest.mark.parametrize("name", ATTACKS + CROWDS)
def test_a_seed_fixes_an_event(name):
    event = draw(name, 1)
    assert event == draw(name, 1)
    assert rows_of(event).equals(rows_of(event))
    assert not rows_of(event).equals(rows_of(replace(event, seed=2)))


def test_events_of_one_kind_get_names_and_ids_of_their_own_also_in_a_later_call():
    staged = stage(stage(TRAFFIC, "card-testing", "card-testing"), "card-testing")
    attacks = staged.drop_nulls("event")
    assert set(attacks["event"]) == {"card-testing", "card-testing-2", "card-testing-3"}
    assert attacks["transaction_id"].n_unique() == attacks["client_id"].n_unique() == 1_500


def test_further_columns_are_filled_from_the_traffic():
    rows = rows_of("sale", TRAFFIC.with_columns(currency=pl.lit("CHF")))
    assert set(rows["currency"]) == {"CHF"}


def test_without_a_start_an_attack_falls_in_the_last_quarter_and_is_labelled_late():
    rows = stage(TRAFFIC, "card-testing", label_delay_days=(2, 3)).drop_nulls("event")
    assert rows["timestamp"].min() > datetime(2026, 1, 15, 23, tzinfo=UTC)
    assert rows["timestamp"].max() <= TRAFFIC["timestamp"].max()
    delays = rows["label_timestamp"] - rows["timestamp"]
    assert timedelta(2) <= delays.min() < delays.max() <= timedelta(3)


@pytest.mark.parametrize("pace", ["random", "steady", "waves"])
def test_card_testing_is_small_charges_by_new_cards_at_one_merchant_in_the_time_given(pace):
    start = START.astimezone(timezone(timedelta(hours=2)))
    rows = rows_of(CardTesting(start=start, size=300, amounts=(2, 4), pace=pace))
    assert rows["client_id"].n_unique() == rows.height == 300
    assert not known(rows, "client_id").any()
    assert rows["merchant_id"].n_unique() == 1
    assert 2 <= rows["amount"].min() < 2.2 < 3.8 < rows["amount"].max() <= 4
    assert rows["timestamp"].is_between(START, START + timedelta(minutes=10)).all()
    longest_pause = rows["timestamp"].diff().max().total_seconds()
    low, high = {"steady": (2, 3), "random": (5, 30), "waves": (70, 300)}[pace]
    assert low < longest_pause < high


@pytest.mark.parametrize(("devices", "expected"), [(5, 5), ("each", 500), (None, 0)])
def test_card_testing_comes_from_a_few_devices_or_one_each_or_none(devices, expected):
    assert rows_of(CardTesting(devices=devices))["device_id"].drop_nulls().n_unique() == expected


def test_the_merchant_is_quiet_or_busy_or_new_or_the_one_named():
    def earlier_sales(merchant):
        rows = rows_of(CardTesting(start=START, merchant=merchant))
        return BEFORE.filter(merchant_id=rows["merchant_id"][0]).height

    assert 0 == earlier_sales("new") < earlier_sales("quiet") < BEFORE.height / 60
    assert earlier_sales("busy") > 1.2 * BEFORE.height / 60
    assert set(rows_of(CardTesting(merchant="m-7"))["merchant_id"]) == {"m-7"}


def test_drawn_card_testing_covers_small_and_large_and_fast_and_slow():
    drawn = [draw("card-testing", seed) for seed in range(200)]
    sizes = sorted(event.size for event in drawn)
    durations = sorted(event.duration for event in drawn)
    assert 50 <= sizes[0] < 70 and sizes[-1] > 3_000
    assert durations[0] < timedelta(minutes=5) and durations[-1] > timedelta(hours=8)
    assert {event.merchant for event in drawn} == {"quiet", "busy", "new"}
    assert {1, "each", None} <= {event.devices for event in drawn}


@pytest.mark.parametrize("new", [False, True])
def test_one_new_device_goes_through_accounts_with_ordinary_amounts(new):
    rows = rows_of(AccountRun(start=START, size=100, payments_each=2, new_accounts=new))
    assert (rows.height, rows["client_id"].n_unique(), rows["device_id"].n_unique()) == (
        200,
        100,
        1,
    )
    assert set(known(rows, "client_id")) == {not new}
    assert not known(rows, "device_id").any()
    assert rows["amount"].median() == pytest.approx(TRAFFIC["amount"].median(), rel=0.4)


def test_a_huge_amount_comes_from_a_known_client_and_dwarfs_every_genuine_one():
    rows = rows_of(HugeAmount(start=START, size=3, times_largest=20))
    assert rows.height == 3 and known(rows, "client_id").all()
    assert rows["amount"].min() >= 20 * BEFORE.filter(~pl.col("fraud"))["amount"].max()


def test_a_sale_brings_buyers_with_their_own_devices_at_the_price_asked():
    usual = TRAFFIC.filter(merchant_id="m-3")["amount"].median()
    full = rows_of(Sale(start=START, merchant="m-3"))
    assert full["client_id"].n_unique() == full["device_id"].n_unique() == 1_000
    assert not known(full, "client_id").any()
    assert full["amount"].median() == pytest.approx(usual, rel=0.15)

    cheap = rows_of(
        Sale(start=START, merchant="m-3", discount=0.9, one_price=True, known_share=0.2)
    )
    assert cheap["amount"].unique().item() == pytest.approx(usual / 10, rel=0.1)
    assert known(cheap, "client_id").sum() == 200


def test_a_shared_terminal_serves_many_clients_every_day_in_shopping_hours():
    rows = rows_of(SharedTerminal(size=100))
    assert rows.select("device_id", "merchant_id").n_unique() == 1
    assert days_of(rows) == 20
    assert rows.height == pytest.approx(2_000, rel=0.1)
    assert rows["client_id"].n_unique() > 500
    assert rows["timestamp"].dt.hour().is_between(8, 20).mean() > 0.8


def test_a_placeholder_replaces_only_the_device_of_a_share_of_the_traffic():
    staged = stage(TRAFFIC, PlaceholderDevice(size=25))
    assert staged.drop("event", "device_id").equals(TRAFFIC.drop("device_id"))
    replaced = staged["device_id"] == "unknown"
    assert replaced.equals(staged["event"].is_not_null())
    assert replaced.mean() == pytest.approx(0.25, abs=0.02)
    assert rows_of(PlaceholderDevice(start=START))["timestamp"].min() >= START


def test_a_merchant_of_tiny_sales_has_always_sold_to_known_and_new_clients():
    rows = rows_of(TinySales(prices=(0.5, 1), new_share=0.4))
    assert set(rows["amount"]) == {0.5, 1}
    assert (rows["merchant_id"].n_unique(), days_of(rows)) == (1, 20)
    assert known(rows, "client_id").mean() == pytest.approx(0.6, abs=0.05)


def test_a_family_shares_one_tablet_for_weeks():
    rows = rows_of(FamilyTablet(size=3))
    assert (rows["client_id"].n_unique(), rows["device_id"].n_unique()) == (3, 1)
    assert known(rows, "client_id").all() and days_of(rows) > 15


@pytest.mark.parametrize(
    ("form", "clients", "merchants", "sign"),
    [
        ("transfers", 1, 200, 1),
        ("bureau", 26, 200, 1),
        ("credits", 200, 1, -1),
        ("card-loads", 200, 1, 1),
    ],
)
def test_a_payroll_takes_each_of_its_forms(form, clients, merchants, sign):
    rows = rows_of(Payroll(form=form))
    assert (rows["client_id"].n_unique(), rows["merchant_id"].n_unique()) == (clients, merchants)
    assert rows["device_id"].n_unique() == 1
    assert (sign * rows["amount"] > 20 * TRAFFIC["amount"].median()).all()


def test_a_payroll_paid_much_the_same_staff_in_each_earlier_month_unless_it_is_the_first():
    quarter = simulate(Scenario(clients=20, merchants=8), days=90)
    payroll = Payroll(start=datetime(2026, 3, 25, 6, tzinfo=UTC))
    rows = rows_of(payroll, quarter)
    paydays = rows["timestamp"].dt.strftime("%m-%d").value_counts()
    assert dict(paydays.rows()) == {"01-25": 200, "02-25": 200, "03-25": 200}
    assert 200 < rows["merchant_id"].n_unique() < 230
    assert days_of(rows_of(replace(payroll, first_run=True), quarter)) == 1


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: stage(TRAFFIC, "card testing"), "expected one of card-testing, "),
        (lambda: draw("heist", 0), "got 'heist'"),
        (lambda: stage(TRAFFIC.drop("device_id"), "sale"), "no device_id"),
        (lambda: stage(TRAFFIC.clear(), "sale"), "at least one genuine purchase"),
        (lambda: stage(TRAFFIC, Sale(merchant="bussy")), "merchant: expected quiet, busy, new"),
        (lambda: stage(TRAFFIC, AccountRun(size=999)), "needs 999 known clients"),
        (lambda: stage(TRAFFIC, TinySales(start=START + timedelta(9))), "before the traffic's end"),
        (lambda: Sale(start=datetime(2026, 1, 1)), "start: expected a time with a zone"),
        (lambda: Sale(duration=timedelta(0)), "duration: expected"),
        (lambda: Sale(size=0), "size: expected"),
        (lambda: Sale(discount=90), "discount: expected"),
        (lambda: CardTesting(devices=0), "devices: expected"),
        (lambda: CardTesting(amounts=(2, 1)), "amounts: expected"),
        (lambda: Payroll(form="cash"), "form: expected"),
        (lambda: PlaceholderDevice(size=101), "at most 100"),
    ],
)
def test_an_impossible_event_is_refused_with_the_cause(attempt, words):
    with pytest.raises(ValueError, match=words):
        attempt()
