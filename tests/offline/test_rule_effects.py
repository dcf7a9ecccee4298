from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
import tomli_w

import stream
from stream.errors import InputError
from stream.offline import rule_effects
from stream.offline.simulator import Scenario, simulate
from stream.records.decisions import Rule
from stream.scoring.rules import built_in

START = datetime(2026, 3, 1, tzinfo=UTC)
LEDGER = pl.DataFrame(
    {
        "client_id": list("abcdefg"),
        "timestamp": [START + timedelta(hours=hour) for hour in range(7)],
        "amount": [10.0, 100, 200, 400, 800, 1_600, 3_200],
        "fraud": [True, True, False, True, False, True, None],
    }
)
COSTS = {"review_cost": 3, "chargeback_fee": 15}
NO_MODEL = {"alert_threshold": 1}


def rule(name, when, then, **flags):
    return {"name": name, "when": when, "then": then, **flags}


@pytest.fixture(scope="module")
def backtest(tmp_path_factory):
    def run(history, rules, policy, **options):
        path = tmp_path_factory.mktemp("rules") / "rules.toml"
        path.write_text(tomli_w.dumps({"policy": policy, "rule": rules}))
        scores, metrics = stream.backtest(history, rules=path, **options)
        return scores, metrics, {result["name"]: result for result in metrics["rules"]}

    return run


def test_each_rule_is_credited_with_what_would_change_without_it(backtest, monkeypatch):
    monkeypatch.setattr(rule_effects, "_MATCHES_AT_ONCE", 40)
    rules = [
        rule("large", "amount >= 100", "review"),
        rule("huge", "amount >= 800", "decline"),
        rule("trusted", "client_id in ['c', 'd']", "approve"),
        rule("tiny", "amount < 50", "decline", shadow=True),
        rule("never", "amount < 0", "decline"),
        rule("off", "amount > 0", "decline", enabled=False),
    ]
    scores, metrics, results = backtest(LEDGER, rules, COSTS | NO_MODEL, chargeback_fee=99)
    assert scores["decision"].to_list() == [
        *("approve", "review", "approve", "approve", "decline", "decline", "decline")
    ]
    assert scores["rules"].to_list()[:3] == [["tiny"], ["large"], ["large", "trusted"]]
    assert metrics["decisions"] == {"approve": 3, "review": 1, "decline": 2}
    assert metrics["money"]["net_profit"] == pytest.approx(-25 - 3 + 20 - 415)

    def figures(name):
        result = results[name]
        judged = result["judged"]
        return result["matches"], result["precision"], judged["frauds_caught_alone"], judged["gain"]

    assert figures("large") == pytest.approx((6, 3 / 5, 1, 115 - 3))
    assert figures("huge") == pytest.approx((3, 1 / 2, 0, -(80 - 3) + 3))
    assert figures("trusted") == pytest.approx((2, 1 / 2, 0, 3 - (415 - 3)))
    assert figures("tiny") == pytest.approx((1, 1, 1, 25))
    assert figures("never") == (0, None, 0, 0)
    assert "off" not in results
    trusted = results["trusted"]["judged"]
    assert (trusted["frauds_let_through"], trusted["genuine_let_through"]) == (1, 1)


def test_two_rules_that_say_the_same_both_go_without_the_credit(backtest):
    twins = [rule(name, "amount >= 100", "decline") for name in ("one", "two")]
    _, _, results = backtest(LEDGER, twins, NO_MODEL)
    for name in ("one", "two"):
        judged = results[name]["judged"]
        assert (judged["frauds"], judged["frauds_caught_alone"], judged["gain"]) == (3, 0, 0)


def test_a_review_that_the_cap_dropped_earns_nothing_but_a_decline_still_stops_it(backtest):
    frauds = LEDGER.with_columns(amount=100.0, fraud=True)
    policy = NO_MODEL | {"alerts_per_day": 1}
    for then, stopped in (("review", 1), ("decline", 7)):
        scores, metrics, results = backtest(frauds, [rule("all", "amount > 0", then)], policy)
        assert scores["alert"].sum() == metrics["quality"]["alerts"] == 1
        assert metrics["money"]["gain"] == results["all"]["judged"]["gain"] == 100 * stopped
        assert results["all"]["judged"]["frauds_caught_alone"] == stopped
        assert metrics["quality"]["approval_rate"] == pytest.approx(1 - stopped / 7)
    assert any("daily cap: 6." in caveat for caveat in metrics["caveats"])


def test_built_in_rules_are_measured_with_no_rules_file(monkeypatch, tmp_path):
    rules = (Rule("busy", "amount > 1000", "review"), Rule("idle", "amount < 0", "review"))
    monkeypatch.setattr(built_in, "BUILT_IN_RULES", rules)
    _, metrics = stream.backtest(LEDGER, report=tmp_path / "report.html", **NO_MODEL)
    assert [(r["name"], r["built_in"], r["judged"]["gain"]) for r in metrics["rules"]] == [
        ("busy", True, 1_600),
        ("idle", True, 0),
    ]
    assert "matched nothing: idle." in (tmp_path / "report.html").read_text()


def test_a_rule_is_checked_against_the_fields_of_the_history(backtest):
    history = LEDGER.with_columns(age=pl.int_range(7))
    young = [rule("young", "age < 2", "review")]
    assert backtest(history, young, {}, attributes=["age"])[2]["young"]["matches"] == 2
    with pytest.raises(InputError, match=r"rule 'young'.*age"):
        backtest(history, young, {})
    with pytest.raises(InputError, match="path of a rules file, got list"):
        stream.backtest(history, rules=young)


TRAFFIC = simulate(Scenario(clients=300, merchants=50, label_delay_days=(1, 2)), 20)
RULES = [
    rule("large", "amount > 150", "review"),
    rule("huge", "amount > 300", "decline"),
    rule("trusted", "amount > 100 and amount < 170", "approve"),
    rule("suspect", "fraud_probability > 0.02", "decline", shadow=True),
]


@pytest.fixture(scope="module")
def with_all_rules(backtest):
    return backtest(TRAFFIC, RULES, COSTS)


@pytest.mark.parametrize("changed", RULES, ids=lambda changed: changed["name"])
def test_a_rules_figures_equal_the_difference_between_two_backtests(
    backtest, with_all_rules, changed
):
    scores, metrics, results = with_all_rules
    result = results[changed["name"]]
    others = [other for other in RULES if other is not changed]
    if result["shadow"]:
        on, on_metrics, _ = backtest(TRAFFIC, [*others, changed | {"shadow": False}], COSTS)
        off, off_metrics = scores, metrics
    else:
        on, on_metrics = scores, metrics
        off, off_metrics, _ = backtest(TRAFFIC, others, COSTS)
    gain = on_metrics["money"]["net_profit"] - off_metrics["money"]["net_profit"]
    assert result["judged"]["gain"] == pytest.approx(gain)
    assert gain != 0

    caught = (on["decision"] != "approve") & (off["decision"] == "approve") & on["fraud"]
    let_through = (on["decision"] == "approve") & (off["decision"] != "approve") & on["fraud"]
    matched = on["rules"].list.contains(changed["name"])
    for span, rows in (("warm_up", on["model"] == "prior"), ("judged", on["model"] != "prior")):
        assert result[span]["matches"] == (matched & rows).sum() > 0
        assert result[span]["frauds_caught_alone"] == (caught & rows).sum()
        assert result[span]["frauds_let_through"] == (let_through & rows).sum()
    assert result["precision"] == pytest.approx(on["fraud"].filter(matched).mean())


def test_the_best_threshold_nets_what_a_backtest_at_that_threshold_does(backtest, with_all_rules):
    _, metrics, _ = with_all_rules
    assert metrics["threshold"] is None
    best = metrics["money"]["best_threshold"]
    _, at_best, _ = backtest(TRAFFIC, RULES, COSTS | {"alert_threshold": best})
    assert at_best["money"]["net_profit"] == pytest.approx(metrics["money"]["best_net_profit"])
