"""What the demo shows: a live screen on a terminal, and plain lines elsewhere."""

import time
from collections import deque

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from stream.display import printable
from stream.local.demo import progress
from stream.local.demo.simulation import Simulation
from stream.local.demo.watcher import Watcher
from stream.records.control import Verdict
from stream.settings import DAY


class DemoView:
    def __init__(self, watcher: Watcher, simulation: Simulation) -> None:
        self._watcher = watcher
        self._simulation = simulation
        self._act_lines = progress.ActLines(simulation)
        # The clock and the count of scored transactions at the last few updates, for the rate.
        self._scored_samples: deque[tuple[float, float]] = deque(maxlen=8)
        self._verdicts_printed = 0

    def screen(self, footer: str) -> RenderableType:
        title = f"fraud-stream: {progress.phase(self._simulation)}"
        # A terminal of 24 lines has room for only one of these.
        if self._simulation.is_live:
            story = Panel(self._acts_table(), title="Staged", title_align="left")
        else:
            story = Panel(self._latest_refits(), title="Refits", title_align="left")
        return Group(
            Panel(self._figures_table(), title=title, title_align="left"),
            story,
            Panel(self._alerts_table(), title="Latest alerts", title_align="left"),
            Text(footer, style="dim"),
        )

    def lines(self) -> list[str]:
        """What is new since the last call."""
        verdicts = self._watcher.verdicts[self._verdicts_printed :]
        self._verdicts_printed += len(verdicts)
        alerts = [self._watcher.alerts[0]] if self._watcher.alerts else []
        self._watcher.alerts.clear()
        return [
            f"{progress.phase(self._simulation)}: {self._figures_line()}",
            *self._act_lines.new(),
            *(f"  refit  {self._describe_verdict(verdict)}" for verdict in verdicts),
            *(f"  alert  {alert.as_line()}" for alert in alerts),
        ]

    def summary(self) -> str:
        promoted = [verdict.model for verdict in self._watcher.verdicts if verdict.promoted]
        refits = len(self._watcher.verdicts)
        deciding = promoted[-1] if promoted else "the prior"
        overall = (
            f"Summary after {self._simulation.day} simulated days: {self._figures_line()}. "
            f"{len(promoted)} of {refits} refits were promoted, and {deciding} decides."
        )
        return "\n".join([overall, *map(progress.count_line, self._simulation.acts)])

    def _figures_table(self) -> Table:
        figures = self._figures()
        table = Table.grid(expand=True)
        table.add_row(*(Text(name, style="dim") for name in figures))
        table.add_row(*(Text(value, style="bold") for value in figures.values()))
        return table

    def _acts_table(self) -> Table:
        table = Table.grid(expand=True, padding=(0, 2))
        table.add_column(no_wrap=True)
        table.add_column(justify="right", no_wrap=True)
        table.add_column(no_wrap=True, ratio=1)
        for act in list(self._simulation.acts)[-4:]:
            style = "red" if act.event.is_attack else "green"
            table.add_row(
                Text(progress.title(act), style),
                Text(progress.tally(act), "bold"),
                Text(act.event.describe()),
            )
        upcoming = self._simulation.next_act
        if upcoming:
            start = upcoming.payments["timestamp"][0]
            row = (progress.title(upcoming), f"at {start:%H:%M:%S}", upcoming.event.describe())
            table.add_row(*map(Text, row), style="dim")
        return table

    def _alerts_table(self) -> Table:
        table = Table(box=None, expand=True, header_style="dim", pad_edge=False)
        table.add_column("Risk", justify="right", no_wrap=True)
        table.add_column("Amount", justify="right", no_wrap=True)
        table.add_column("Client", no_wrap=True)
        table.add_column("Decision", no_wrap=True)
        table.add_column("Why", no_wrap=True, ratio=1)
        for alert in self._watcher.alerts:
            risk_style = "bold red" if alert.fraud_probability > 0.5 else "yellow"
            rules = f" ({', '.join(alert.rules)})" if alert.rules else ""
            table.add_row(
                Text(f"{alert.fraud_probability:.0%}", risk_style),
                f"{alert.amount:,.2f}",
                Text(printable(alert.client_id)),
                Text(printable(alert.decision + rules)),
                Text(printable("; ".join(reason.text for reason in alert.reasons))),
            )
        return table

    def _latest_refits(self) -> RenderableType:
        lines = [
            Text(self._describe_verdict(verdict), "green" if verdict.promoted else "yellow")
            for verdict in self._watcher.verdicts[-4:]
        ]
        return Group(*lines) if lines else "The prior decides until 20 frauds are confirmed."

    def _figures_line(self) -> str:
        return ", ".join(f"{name.lower()} {value}" for name, value in self._figures().items())

    def _figures(self) -> dict[str, str]:
        figures = self._watcher.figures
        now = time.monotonic()
        scored = figures.get("transactions_total", 0)
        self._scored_samples.append((now, scored))
        oldest_time, oldest_scored = self._scored_samples[0]
        per_second = (scored - oldest_scored) / max(now - oldest_time, 0.1)

        def formatted(name: str, layout: str) -> str:
            return format(figures[name], layout) if name in figures else "-"

        return {
            "Scored": f"{scored:,.0f}",
            "Per second": f"{per_second:,.0f}",
            "Alerts": f"{figures.get('alerts_total', 0):,.0f}",
            "Labels": formatted("labels_total", ",.0f"),
            "Precision": formatted("precision_ratio", ".0%"),
            "Recall": formatted("recall_ratio", ".0%"),
            "Money saved": formatted("value_prevented", ",.0f"),
            "Lost": formatted("value_lost", ",.0f"),
        }

    def _describe_verdict(self, verdict: Verdict) -> str:
        outcome = "promoted" if verdict.promoted else "rejected"
        day = (verdict.as_of - self._simulation.scenario.start.timestamp()) / DAY
        return f"day {day:.0f}: {verdict.model or 'challenger'} {outcome}, {verdict.reason}"
