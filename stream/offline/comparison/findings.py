"""The results of an analysis, in a form that prints as tables or as JSON."""

from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True)
class Findings:
    """An analysis that the file cannot support has no tables, and a note that says why."""

    notes: list[str]
    tables: dict[str, list[Row]] = field(default_factory=dict)
