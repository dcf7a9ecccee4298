"""Measurements, kept run by run and shown as medians with their spread."""

import os
import platform
import re
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import psutil

from stream.local.broker import KAFKA_VERSION

Figures = dict[str, float]


@dataclass
class Table:
    title: str
    note: str = ""
    rows: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def add(self, row: str, figures: Figures) -> None:
        """One run's figures, by column."""
        for column, value in figures.items():
            self.rows.setdefault(row, {}).setdefault(column, []).append(float(value))

    def median(self, row: str, column: str) -> float:
        return median(self.rows[row][column])

    def markdown(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        lines = [
            ["", *columns],
            ["---", *["---:"] * len(columns)],
            *([name, *(_cell(row.get(c, [])) for c in columns)] for name, row in self.rows.items()),
        ]
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"### {self.title}\n\n{body}\n\n{self.note}".strip() + "\n"


def hardware() -> str:
    described = Path("/proc/cpuinfo")
    model = described.exists() and re.search(r"model name\s*: (.+)", described.read_text())
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}, Kafka {KAFKA_VERSION} on the same machine"
    )


def _cell(runs: list[float]) -> str:
    if not runs:
        return ""
    middle, low, high = map(_number, (median(runs), min(runs), max(runs)))
    return middle if low == high else f"{middle} ({low}–{high})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
