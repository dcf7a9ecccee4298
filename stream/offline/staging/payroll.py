"""A monthly payroll run, in the forms in which it reaches a payment system."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl

from stream.offline.staging.event import Event, check_choice, draw_minutes, draw_size, one_of
from stream.offline.staging.scene import Scene

FORMS = ("transfers", "bureau", "credits", "card-loads")

_SALARY_IN_PURCHASES = 100  # A typical salary, against the traffic's median purchase.
_STAFF_PER_EMPLOYER = 8  # Of the small firms that use a bureau.
_MONTHLY_TURNOVER = 0.03


@dataclass(frozen=True, kw_only=True)
class Payroll(Event):
    """`size` salaries are paid in one batch, from one device.

    - transfers: the employer is the client, and each employee is a payee in `merchant_id`.
    - bureau: the same, but one bureau's server sends the batch for many small employers.
    - credits: the employer is the merchant, and each employee a client with a negative amount.
    - card-loads: the same, but each salary is a positive load of the employee's prepaid card.

    Unless it is the `first_run`, it also ran in each earlier month that the traffic covers.
    """

    name = "payroll"

    size: int = 200
    duration: timedelta | None = timedelta(minutes=5)
    form: str = "transfers"
    first_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("form", self.form, FORMS)

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        return cls(
            size=draw_size(rng, 20, 2_000),
            duration=draw_minutes(rng, 0.1, 60),
            form=one_of(rng, FORMS),
            first_run=one_of(rng, (False, False, False, True)),
        )

    def describe(self) -> str:
        return f"{self.size:,} salaries are paid in one batch ({self.form})"

    def payments(self, scene: Scene) -> pl.DataFrame:
        rng = scene.rng
        typical = _SALARY_IN_PURCHASES * np.median(scene.genuine["amount"].to_numpy())
        salaries = typical * rng.lognormal(0, 0.35, self.size)
        staff_are_clients = self.form in ("credits", "card-loads")
        employer_column = "merchant_id" if staff_are_clients else "client_id"
        staff_column = "client_id" if staff_are_clients else "merchant_id"
        staff_prefix = staff_column[0]
        employer_count = 1 + self.size // _STAFF_PER_EMPLOYER if self.form == "bureau" else 1
        employers = scene.new_ids(employer_column[0], employer_count)
        batch = scene.purchases(1)[np.zeros(self.size, int)].with_columns(
            employers.gather(np.sort(np.arange(self.size) % employer_count)).alias(employer_column),
            timestamp=scene.times(np.arange(self.size) / self.size),
            device_id=pl.lit(scene.new_id("d")),
            channel=pl.lit("web"),
            category=pl.lit("payroll"),
            type=pl.lit("credit" if self.form == "credits" else "transfer"),
        )
        sign = -1 if self.form == "credits" else 1
        staff = scene.new_ids(staff_prefix, self.size)

        runs = []
        for months_ago in range(1 + self._earlier_runs(scene)):
            overtime = np.where(rng.random(self.size) < 0.3, rng.uniform(1, 1.15, self.size), 1)
            run = batch.with_columns(
                staff.alias(staff_column),
                timestamp=pl.col("timestamp").dt.offset_by(f"-{months_ago}mo"),
                amount=sign * salaries * overtime,
            )
            runs.append(run)
            stayed = pl.Series(rng.random(self.size) >= _MONTHLY_TURNOVER)
            staff = staff.zip_with(stayed, scene.new_ids(staff_prefix, self.size))
        return pl.concat(runs)

    def _earlier_runs(self, scene: Scene) -> int:
        if self.first_run:
            return 0
        start = scene.times(np.zeros(1))
        traffic_start = scene.traffic["timestamp"][0]
        months = 0
        while start.dt.offset_by(f"-{months + 1}mo").item() >= traffic_start:
            months += 1
        return months
