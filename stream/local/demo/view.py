"""What the demo shows: a live screen on a terminal, and plain lines elsewhere."""

import time
from collections import deque

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from stream.display import printable
from stream.local.demo.watcher import Watcher
from stream.records.control import Verdict
from stream.settings import DAY


class DemoView:
    def __init__(self, watcher: Watcher, start: float, shift_day: int) -> None:
        self._watcher, self._start, self._shift_day = watcher, start, shift_day
        self._counts: deque[tuple[float, float]] = deque(maxlen=8)
        self._verdicts_told = 0
        self.day = 0

    def screen(self, footer: str) -> RenderableType:
        figures = Table.grid(expand=True)
        names, values = zip(*self._figures().items(), strict=True)
        figures.add_row(*(Text(name, style="dim") for name in names))
        figures.add_row(*(Text(value, style="bold") for value in values))
        alerts = Table(
            "Risk",
            "Amount",
            "Client",
            "Why",
            box=None,
            expand=True,
            header_style="dim",
            pad_edge=False,
        )
        for column in alerts.columns:
            column.no_wrap = True
            column.justify = "right" if column.header in ("Risk", "Amount") else "left"
        alerts.columns[-1].ratio = 1
        for alert in self._watcher.alerts:
            alerts.add_row(
                Text(
                    f"{alert.fraud_probability:.0%}",
                    "bold red" if alert.fraud_probability > 0.5 else "yellow",
                ),
                f"{alert.amount:,.2f}",
                Text(printable(alert.client_id)),
                Text(printable("; ".join(reason.text for reason in alert.reasons))),
            )
        refits = [
            Text(self._verdict(v), "green" if v.promoted else "yellow")
            for v in self._watcher.verdicts[-4:]
        ]
        return Group(
            Panel(figures, title=f"fraud-stream: {self._phase()}", title_align="left"),
            Panel(alerts, title="Latest alerts", title_align="left"),
            Panel(
                Group(*refits) if refits else "The prior decides until 20 frauds are confirmed.",
                title="Refits",
                title_align="left",
            ),
            Text(footer, style="dim"),
        )

    def lines(self) -> list[str]:
        """What is new since the last call."""
        verdicts = self._watcher.verdicts[self._verdicts_told :]
        self._verdicts_told += len(verdicts)
        alerts = [self._watcher.alerts[0]] if self._watcher.alerts else []
        self._watcher.alerts.clear()
        return [
            f"{self._phase()}: {self._sentence()}",
            *(f"  refit  {self._verdict(verdict)}" for verdict in verdicts),
            *(f"  alert  {alert.as_line()}" for alert in alerts),
        ]

    def summary(self) -> str:
        promoted = [verdict.model for verdict in self._watcher.verdicts if verdict.promoted]
        refits, deciding = len(self._watcher.verdicts), promoted[-1] if promoted else "the prior"
        return (
            f"Summary after {self.day} simulated days: {self._sentence()}. "
            f"{len(promoted)} of {refits} refits were promoted, and {deciding} decides."
        )

    def _phase(self) -> str:
        changed = (
            f", fraud changed its pattern on day {self._shift_day}"
            if self.day >= self._shift_day
            else ""
        )
        return f"day {self.day}{changed}"

    def _sentence(self) -> str:
        return ", ".join(f"{name.lower()} {value}" for name, value in self._figures().items())

    def _figures(self) -> dict[str, str]:
        figures = self._watcher.figures
        self._counts.append((time.monotonic(), figures.get("transactions_total", 0)))
        (then, before), (now, scored) = self._counts[0], self._counts[-1]

        def shown(name: str, form: str) -> str:
            return format(figures[name], form) if name in figures else "-"

        return {
            "Scored": f"{scored:,.0f}",
            "Per second": f"{(scored - before) / max(now - then, 0.1):,.0f}",
            "Alerts": f"{figures.get('alerts_total', 0):,.0f}",
            "Labels": shown("labels_total", ",.0f"),
            "Precision": shown("precision_ratio", ".0%"),
            "Recall": shown("recall_ratio", ".0%"),
            "Money saved": shown("value_prevented", ",.0f"),
            "Lost": shown("value_lost", ",.0f"),
        }

    def _verdict(self, verdict: Verdict) -> str:
        outcome = "promoted" if verdict.promoted else "rejected"
        day = (verdict.as_of - self._start) / DAY
        return f"day {day:.0f}: {verdict.model or 'challenger'} {outcome}, {verdict.reason}"
