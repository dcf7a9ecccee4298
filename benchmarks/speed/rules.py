"""What rules and lists cost."""

import time
from collections.abc import Iterator

import numpy as np

from benchmarks.speed.deployment import Bench
from benchmarks.speed.drain import ROWS, WARM_UP, drain_ours
from benchmarks.speed.figures import Table
from benchmarks.speed.processes import LONG_SESSION
from benchmarks.speed.workload import SETTINGS, backlog, batch_of, transactions, warm_scorers
from stream.records.batches import arrivals_by_shard
from stream.records.decisions import BLOCKED, LIST_CHANGE, ListChanges, Rule, Rulebook
from stream.records.log import ScoringConfig
from stream.records.schema import CLIENT
from stream.records.text import keys_of
from stream.scoring.scorer import Scorer

RULES, LISTED, _SINGLES = 100, 1_000_000, 5_000
_CONDITIONS = (
    "amount > {large} and country in ['BR', 'US', 'GB'] and channel != 'store'",
    "device.clients_1h >= {few} and amount < 50",
    "client.payments_10m > {few} and (new_device or new_country) and amount > 100",
    "amount / usual_amount > {few} * 4 and category == 'electronics' and gap is not missing",
    "merchant_id in ['m-{n}', 'm-1{n}'] and fraud_probability > 0.05 and not hour > 6",
)


def rules(bench: Bench) -> Iterator[Table]:
    """100 rules and a million listed ids, against none."""
    note = "The rules ask for reviews. One payment's time is the scorer's alone, with no Kafka."
    table = Table("Rules and lists", note)
    messages = backlog(WARM_UP + bench.scaled(ROWS))
    cases = {
        "Built-in rules only": warm_scorers,
        f"And {RULES} rules, {bench.scaled(LISTED):,} ids": lambda: _loaded(bench.scaled(LISTED)),
    }
    for _ in range(bench.runs):
        for name, scorers in cases.items():
            with bench.deployment(scorers(), session_timeout=LONG_SESSION) as deployment:
                figures = drain_ours(deployment, messages)
            table.add(name, figures | {"One payment, ms": _time_single_payments(scorers())})
    yield table


def _loaded(listed: int) -> list[Scorer]:
    """A hundred of the listed ids are clients who go on paying."""
    conditions = (
        _CONDITIONS[n % len(_CONDITIONS)].format(n=n, large=1_000 + 20 * n, few=4 + n // 10)
        for n in range(RULES)
    )
    rulebook = Rulebook(
        1, tuple(Rule(f"r{n}", when, "review") for n, when in enumerate(conditions))
    )
    entries = LIST_CHANGE.blank(listed)
    ids = [f"c-{n}" if n < 100 else f"elsewhere-{n}" for n in range(listed)]
    entries["key"], entries["offset"] = CLIENT.salted(keys_of(ids)), np.arange(listed)
    entries["expires"], entries["list"] = np.inf, BLOCKED
    scorers = warm_scorers()
    for scorer in scorers:
        scorer.apply(rulebook)
        scorer.apply(ListChanges("benchmark", entries))
    return scorers


def _time_single_payments(scorers: list[Scorer]) -> float:
    batch, config = batch_of(transactions(_SINGLES)), ScoringConfig.of(SETTINGS)
    seconds = []
    for row in range(_SINGLES):
        began = time.perf_counter()
        for shard, arrivals in arrivals_by_shard(batch.slice(row, row + 1), config):
            scorers[shard].score(arrivals)
        seconds.append(time.perf_counter() - began)
    return 1_000 * float(np.median(seconds))
