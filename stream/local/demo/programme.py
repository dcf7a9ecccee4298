"""The attacks and honest crowds that the demo stages once it has reached the present."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import polars as pl

from stream.events.messages import Alert
from stream.offline.simulator import Scenario
from stream.offline.staging import AccountRun, CardTesting, Event, HugeAmount, Payroll, Sale, stage
from stream.settings import HOUR

# One round. Each event is short enough to watch, at a few payments a second.
_EVENTS = (
    CardTesting(size=200, duration=timedelta(seconds=20)),
    Sale(size=100, duration=timedelta(seconds=20)),
    AccountRun(size=30, duration=timedelta(seconds=20)),
    Payroll(size=60, duration=timedelta(seconds=10)),
    HugeAmount(size=1, duration=timedelta(seconds=2)),
    Sale(size=100, duration=timedelta(seconds=20), discount=0.7, one_price=True),
    CardTesting(size=150, duration=timedelta(seconds=30), merchant="busy", devices=None),
)
_FIRST_PAUSE_SECONDS = 4


@dataclass(eq=False)
class Act:
    """A staged event, with how much of it was sent and what the pipeline made of that."""

    event: Event
    payments: pl.DataFrame
    sent: int = 0
    alerts: dict[str, Alert] = field(default_factory=dict)  # By id, since one may come twice.

    def begin(self, start: datetime) -> None:
        """Move the payments so that the first is at `start`."""
        delay = start - self.payments["timestamp"][0]
        self.payments = self.payments.with_columns(
            pl.col("timestamp", "label_timestamp") + delay,
            # A pipeline that saw an earlier run would drop the same ids as repeats.
            transaction_id=pl.col("transaction_id") + f"-{start.timestamp():.0f}",
        )

    def count(self, alert: Alert) -> None:
        if alert.transaction_id in self.payments["transaction_id"]:
            self.alerts[alert.transaction_id] = alert

    @property
    def all_sent(self) -> bool:
        return self.sent == self.payments.height


def plan_round(
    number: int, scenario: Scenario, history: pl.DataFrame, present: datetime
) -> tuple[list[Act], pl.DataFrame]:
    """The acts of a round, and their payments that belong in the past: last month's payroll."""
    first_seed = (scenario.seed + number) * len(_EVENTS)
    acts = []
    past = []
    for seed, template in enumerate(_EVENTS, first_seed):
        event = replace(template, seed=seed, start=present)
        staged = stage(history, event, label_delay_days=scenario.label_delay_days)
        payments = staged.drop_nulls("event").drop("event")
        acts.append(Act(event, payments.filter(pl.col("timestamp") >= present)))
        past.append(payments.filter(pl.col("timestamp") < present))
    return acts, pl.concat(past)


def pause_in_round(number: int) -> timedelta:
    """The pause before each act triples with each round, so that a long run is mostly ordinary."""
    return timedelta(seconds=min(_FIRST_PAUSE_SECONDS * 3**number, HOUR))
