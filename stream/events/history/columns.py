"""Which of a table's columns each field comes from."""

import re
import shlex
from difflib import get_close_matches

import polars as pl

from stream.errors import InputError
from stream.events.history.table import SourceTable, simplified
from stream.settings import (
    ATTRIBUTE_PREFIX,
    FILE_FIELDS,
    OPTIONAL_FIELDS,
    REQUIRED_FIELDS,
    Settings,
)

STANDARD_FIELDS = (*REQUIRED_FIELDS, *OPTIONAL_FIELDS, *FILE_FIELDS)
INDISPENSABLE = ("client_id", "timestamp", "amount")
UNJOINABLE = ("amount", "fraud", "incumbent")

# Only ever suggested: a column is not used on a guess. The likelier patterns come first.
LIKELY_NAMES = {
    "client_id": "client customer cust user account card ccnum payer sender orig",
    "timestamp": "timestamp datetime date time created step day dt$",
    "amount": "amount amt total value price sum",
    "merchant_id": "merchant terminal payee shop store dest",
    "fraud": "fraud$ fraud chargeback label class target outcome",
}

Sources = dict[str, list[tuple[str, pl.Expr]]]


def wanted_names(settings: Settings) -> set[str]:
    mapped = (part for column in settings.map.values() for part in (column, *column.split("+")))
    return {simplified(name) for name in (*STANDARD_FIELDS, *settings.attribute_kinds, *mapped)}


def find_sources(table: SourceTable, settings: Settings, incumbent: str | None) -> Sources:
    """Each field that the table has, with the column or columns that it is made of."""
    names = [name for name, _ in table.columns]
    listing = f"The columns are {', '.join(map(repr, names)) or 'none'}"

    def find(name: str) -> list[tuple[str, pl.Expr]]:
        found = [column for column in table.columns if column[0] == name] or [
            column for column in table.columns if simplified(column[0]) == simplified(name)
        ]
        if len(found) > 1:
            raise InputError(
                f"{name!r} could be the column {found[0][0]!r} or {found[1][0]!r}; "
                "rename one, or give its exact name with --map"
            )
        return found

    def require(name: str, flag: str) -> list[tuple[str, pl.Expr]]:
        if found := find(name):
            return found
        close = "".join(f"; did you mean {c!r}?" for c in get_close_matches(name, names, 1))
        raise InputError(f"{flag}: no column is called {name!r}{close or '.'} {listing}")

    sources: Sources = {}
    for name in (*STANDARD_FIELDS, *settings.attribute_kinds):
        field = name if name in STANDARD_FIELDS else ATTRIBUTE_PREFIX + name
        if mapped := settings.map.get(name):
            parts = [mapped] if mapped in names or name in UNJOINABLE else mapped.split("+")
            sources[field] = [require(part.strip(), f"--map {name}={mapped}")[0] for part in parts]
        elif found := find(field):
            sources[field] = found
        elif field != name:
            sources[field] = require(name, f"--attribute {name}")
    if incumbent:
        sources["incumbent"] = require(incumbent, "--incumbent")

    if missing := [field for field in INDISPENSABLE if field not in sources]:
        flags = " ".join(map_flag(field, unused(table, sources)) for field in missing)
        raise InputError(f"no column for {', '.join(missing)}; add {flags}. {listing}")
    _refuse_leaks(sources)
    return sources


def unused(table: SourceTable, sources: Sources) -> list[str]:
    used = {name for parts in sources.values() for name, _ in parts}
    return [name for name, _ in table.columns if name not in used]


def map_flag(field: str, names: list[str]) -> str:
    """The flag to add, with the likeliest of `names` filled in."""
    likely = (
        name
        for pattern in LIKELY_NAMES[field].split()
        for name in names
        if re.search(pattern, simplified(name))
    )
    return "--map " + shlex.quote(f"{field}={next(likely, 'COLUMN')}")


def _refuse_leaks(sources: Sources) -> None:
    answers = (*FILE_FIELDS, "incumbent")
    secret = {name: field for field in answers for name, _ in sources.get(field, [])}
    for field, parts in sources.items():
        for name, _ in parts:
            if name in secret and field not in (*answers, *REQUIRED_FIELDS):
                raise InputError(
                    f"the column {name!r} is read as {secret[name]}, so the model must not "
                    f"learn from it as {field}; remove that --attribute or --map"
                )
