"""What the model, the rules, the lists and the daily cap make of a score."""

import itertools

import numpy as np
import pytest

from stream.records.decisions import DECISIONS, ListChanges, ListEntry, Policy, Rule, Rulebook
from stream.records.envelope import pack, unpack
from stream.records.log import Arrivals, ScoringConfig
from stream.records.schema import CLIENT, STANDARD_ENTITIES
from stream.records.text import keys_of
from stream.scoring.economics import decide_by_value
from stream.scoring.scorer import Scorer, Snapshot
from tests.driver import NOW, Driver, decode, transaction

ENTITIES = {entity.name: entity for entity in (CLIENT, *STANDARD_ENTITIES)}
PAYMENT = {"merchant_id": "m", "device_id": "d"}


def listed(offset, list_name, entity, id_, expires=None, source="lists"):
    key = int(ENTITIES[entity].salted(keys_of([id_]))[0])
    entry = ListEntry(entity, id_, key, list_name, expires, "", "", 0.0)
    return ListChanges.of(source, {offset: entry})


def decided(driver, number, at=NOW, **fields):
    batch, _ = decode([transaction(number, number, **PAYMENT | fields)])
    arrivals = Arrivals(ScoringConfig.of(driver.settings), batch, received_at=at)
    (score,) = driver.apply(arrivals).scores()
    assert score.alert == (score.decision != "approve")
    return score.decision, *score.rules


@pytest.mark.parametrize("seed", range(5))
def test_the_model_takes_the_action_that_is_worth_most(seed):
    rng = np.random.default_rng(seed)
    margin, loss, fee, cost = rng.uniform([0.02, 0.5, 0, 0.5], [0.5, 2, 30, 10]).tolist()
    p, amount = rng.random(5_000) ** 4, rng.lognormal(4, 2, 5_000)
    worth = {
        "approve": (1 - p) * margin * amount - p * (loss * amount + fee),
        "review": (1 - p) * margin * amount - cost,
        "decline": 0 * p,
    }
    decisions, _ = decide_by_value(p, amount, Policy(margin, loss, None, None, cost, fee))
    assert (decisions == np.argmax([worth[name] for name in DECISIONS], axis=0)).all()
    assert set(decisions) == {0, 1, 2}
    decisions, _ = decide_by_value(p, amount, Policy(margin, loss, None, None, None, fee))
    assert (decisions == np.where(worth["approve"] >= 0, 0, 2)).all()


def test_with_default_settings_a_decline_is_an_alert_above_the_old_threshold():
    p, amount = np.tile([0.09, 0.1 / 1.1, 0.091], 3), np.repeat([-20.0, 0, 50], 3)
    assert decide_by_value(p, amount, Policy(0.1, 1, None, None))[0].tolist() == [0, 0, 2] * 3


def test_a_fee_does_not_decline_every_refund_and_card_check():
    policy = Policy(0.1, 1, None, None, chargeback_fee=15)
    assert not decide_by_value(np.array([0.01, 0.01]), np.array([0.0, -5]), policy)[0].any()


def test_the_prior_only_asks_for_a_review_where_a_trained_model_declines(trained):
    driver = Driver(alert_threshold=0)
    assert decided(driver, 1) == ("review",)
    driver.apply(trained)
    assert decided(driver, 2) == ("decline",)


@pytest.mark.parametrize("model_says", ["approve", "decline"])
def test_every_combination_follows_the_order_of_precedence(trained, model_says):
    for block, allow, approve, review, decline in itertools.product([False, True], repeat=5):
        driver = Driver(alert_threshold=0 if model_says == "decline" else 1)
        driver.apply(trained)
        wanted = {"approve": approve, "review": review, "decline": decline}
        rules = [Rule(then, "amount > 0", then) for then in wanted if wanted[then]]
        driver.apply(Rulebook(1, (*rules, Rule("never", "amount < 0", "decline"))))
        driver.apply(listed(0, "block" if block else None, "device", "d"))
        driver.apply(listed(1, "allow" if allow else None, "client", "c"))

        if block:
            expected = "decline"
        elif allow or approve:
            expected = "approve"
        elif decline or model_says == "decline":
            expected = "decline"
        else:
            expected = "review" if review else "approve"
        names = ["allow:client"] * allow + ["block:device"] * block + [rule.name for rule in rules]
        assert decided(driver, 1) == (expected, *names)


def test_a_shadow_rule_is_named_and_decides_nothing_and_a_disabled_one_is_not_even_named():
    driver = Driver()
    shadow, disabled = (
        Rule("s", "amount", "decline", True),
        Rule("d", "amount", "decline", False, False),
    )
    driver.apply(Rulebook(1, (shadow, disabled)))
    assert decided(driver, 1) == ("approve", "s")


def test_a_rulebook_overrides_the_policy_until_a_later_one_does_not():
    driver = Driver(alert_threshold=1)
    driver.apply(Rulebook(2, policy={"alert_threshold": 0}))
    for superseded in (Rulebook(1), Rulebook(2)):
        driver.apply(superseded)
    assert decided(driver, 1) == ("review",)
    driver.apply(Rulebook(3))
    assert decided(driver, 2) == ("approve",)


def test_an_entry_lapses_by_intakes_clock_whatever_the_payments_own_time():
    driver = Driver()
    driver.apply(listed(0, "block", "device", "d", expires=NOW + 60))
    assert decided(driver, 1, NOW + 59.9) == ("decline", "block:device")
    assert decided(driver, 2, NOW + 59.9, device_id="other", merchant_id="d") == ("approve",)
    assert decided(driver, 3, NOW + 60) == ("approve",)


def test_entries_hold_again_once_a_clock_that_was_far_ahead_is_put_right():
    driver = Driver()
    decided(driver, 1, NOW + 1e8)
    driver.apply(listed(0, "block", "device", "d", expires=NOW + 60))
    assert decided(driver, 2, NOW) == ("decline", "block:device")


def test_the_last_word_on_an_id_stands_and_a_repeated_record_changes_nothing():
    driver, block = Driver(), listed(5, "block", "client", "c")
    for record in (block, listed(6, "allow", "client", "c"), block):
        driver.apply(record)
    assert decided(driver, 1) == ("approve", "allow:client")
    driver.apply(listed(0, None, "client", "c", source="re-created"))
    assert decided(driver, 2) == ("approve",)


def test_lapsed_entries_make_room_and_standing_ones_stay():
    driver = Driver()
    driver.apply(listed(0, "block", "device", "d"))
    for n in range(1, 3_000):
        driver.apply(listed(n, "block", "device", f"d-{n}", expires=NOW + n + 10))
        driver.scorer.decider.lists.advance(NOW + n)
    assert driver.scorer.decider.lists.table.capacity == 1_024
    assert (
        decided(driver, 1) == decided(driver, 2, device_id="d-2999") == ("decline", "block:device")
    )


def test_rules_and_lists_are_in_the_snapshot():
    driver = Driver()
    driver.apply(Rulebook(1, (Rule("any", "amount", "review"),)))
    driver.apply(listed(0, "block", "merchant", "m"))
    driver.scorer = Scorer(0, unpack(pack(driver.scorer.snapshot()), Snapshot))
    assert decided(driver, 1) == ("decline", "block:merchant", "any")


def test_the_daily_cap_rations_alerts_and_reviews_and_never_approves_a_decline():
    driver = Driver(alerts_per_day=10)
    rules = Rule("stop", "country == 'XX'", "decline"), Rule("look", "country == 'YY'", "review")
    driver.apply(Rulebook(1, rules))
    payments = [transaction(n, n / 100, n, 50 + n, country="XY"[n % 2] * 2) for n in range(100)]
    scores = driver.score(*payments)
    assert len(driver.alerts) == sum(score["alert"] for score in scores) == 10
    assert {score["decision"] for score in scores[::2]} == {"decline"}
    assert all(s["decision"] == ("review" if s["alert"] else "approve") for s in scores[1::2])
