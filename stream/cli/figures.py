"""Rows of figures, as a table in the terminal or as JSON."""

import math
from typing import Any

import click
import msgspec

from stream.display import printable

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")

_HEADINGS = {"roc_auc": "ROC AUC", "sd": "SD", "sigma": "σ", "z": "z", "p_value": "p"}


def print_json(value: Any) -> None:
    """An undefined figure is null."""
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(title: str, rows: list[dict[str, Any]], number_format: str = "") -> None:
    """Cells are plain text, never markup. `number_format` applies to every number."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name, first_value in rows[0].items():
        justify: Any = "left" if isinstance(first_value, str) else "right"
        table.add_column(Text(heading(name)), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text(_format_cell(value, number_format)) for value in row.values()))
    console = Console()
    console.print(Text(title, "bold"), table)


def heading(name: str) -> str:
    return _HEADINGS.get(name, name.replace("_", " ").capitalize())


def _format_cell(value: Any, number_format: str) -> str:
    if isinstance(value, str):
        return printable(value)
    if value is None or math.isnan(value):
        return "–"
    if number_format:
        return format(value, number_format)
    if isinstance(value, int) or abs(value) >= 1_000:
        return f"{value:,.0f}"
    return f"{value:.4f}"
