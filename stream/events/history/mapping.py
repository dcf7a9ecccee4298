"""Which of a table's columns each field comes from."""

import re
import shlex
from difflib import get_close_matches

from stream.errors import InputError
from stream.events.history.table import SourceColumn, SourceTable, normalize_name
from stream.settings import (
    ATTRIBUTE_PREFIX,
    FILE_FIELDS,
    OPTIONAL_FIELDS,
    REQUIRED_FIELDS,
    Settings,
)

STANDARD_FIELDS = (*REQUIRED_FIELDS, *OPTIONAL_FIELDS, *FILE_FIELDS)
FIELDS_EVERY_FILE_NEEDS = ("client_id", "timestamp", "amount")
SINGLE_COLUMN_FIELDS = ("amount", "fraud", "incumbent")  # The others may be mapped to A+B.
OUTCOME_FIELDS = (*FILE_FIELDS, "incumbent")  # They give the answer away, so no model may see them.

# Patterns for the column that an error message suggests, likeliest first. A column is never used
# on such a guess.
LIKELY_NAMES = {
    "client_id": "client customer cust user account card ccnum payer sender orig",
    "timestamp": "timestamp datetime date time created step day dt$",
    "amount": "amount amt total value price sum",
    "merchant_id": "merchant terminal payee shop store dest",
    "fraud": "fraud$ fraud chargeback label class target outcome",
}

ColumnsByField = dict[str, list[SourceColumn]]


def wanted_names(settings: Settings) -> set[str]:
    """The normalized names of all the columns that could be used."""
    names = [*STANDARD_FIELDS, *settings.extra_fields]
    for mapped in settings.map.values():
        names += [mapped, *mapped.split("+")]
    return {normalize_name(name) for name in names}


def map_columns(table: SourceTable, settings: Settings, incumbent: str | None) -> ColumnsByField:
    """Each field that the table has, with the column or columns that it is made of."""
    mapping: ColumnsByField = {}
    for name in (*STANDARD_FIELDS, *settings.extra_fields):
        is_attribute = name not in STANDARD_FIELDS
        field = ATTRIBUTE_PREFIX + name if is_attribute else name
        if mapped := settings.map.get(name):
            mapping[field] = _mapped_columns(table, name, mapped)
        elif column := _find_column(table, field):
            mapping[field] = [column]
        elif is_attribute:
            mapping[field] = [_require_column(table, name, f"--attribute {name}")]
    if incumbent:
        mapping["incumbent"] = [_require_column(table, incumbent, "--incumbent")]

    missing = [field for field in FIELDS_EVERY_FILE_NEEDS if field not in mapping]
    if missing:
        unused = unused_columns(table, mapping)
        flags = " ".join(suggest_map_flag(field, unused) for field in missing)
        raise InputError(f"no column for {', '.join(missing)}; add {flags}. {_list_columns(table)}")
    _refuse_leaks(mapping)
    return mapping


def unused_columns(table: SourceTable, mapping: ColumnsByField) -> list[str]:
    used = {column.name for columns in mapping.values() for column in columns}
    return [column.name for column in table.columns if column.name not in used]


def suggest_map_flag(field: str, names: list[str]) -> str:
    """The flag that maps `field`, with the likeliest of `names` filled in."""
    return "--map " + shlex.quote(f"{field}={_likeliest_name(field, names)}")


def _likeliest_name(field: str, names: list[str]) -> str:
    for pattern in LIKELY_NAMES[field].split():
        for name in names:
            if re.search(pattern, normalize_name(name)):
                return name
    return "COLUMN"


def _mapped_columns(table: SourceTable, name: str, mapped: str) -> list[SourceColumn]:
    """The columns of `--map name=mapped`. A + joins columns, unless it is in a column's name."""
    is_one_column = name in SINGLE_COLUMN_FIELDS or mapped in _column_names(table)
    parts = [mapped] if is_one_column else mapped.split("+")
    return [_require_column(table, part.strip(), f"--map {name}={mapped}") for part in parts]


def _find_column(table: SourceTable, name: str) -> SourceColumn | None:
    """The column with exactly this name, or else the one that differs in case or punctuation."""
    matches = [column for column in table.columns if column.name == name]
    if not matches:
        normalized = normalize_name(name)
        matches = [column for column in table.columns if normalize_name(column.name) == normalized]
    if len(matches) > 1:
        raise InputError(
            f"{name!r} could be the column {matches[0].name!r} or {matches[1].name!r}; "
            "rename one, or give its exact name with --map"
        )
    return matches[0] if matches else None


def _require_column(table: SourceTable, name: str, flag: str) -> SourceColumn:
    if column := _find_column(table, name):
        return column
    similar = get_close_matches(name, _column_names(table), n=1)
    ending = f"; did you mean {similar[0]!r}?" if similar else "."
    raise InputError(f"{flag}: no column is called {name!r}{ending} {_list_columns(table)}")


def _column_names(table: SourceTable) -> list[str]:
    return [column.name for column in table.columns]


def _list_columns(table: SourceTable) -> str:
    return f"The columns are {', '.join(map(repr, _column_names(table))) or 'none'}"


def _refuse_leaks(mapping: ColumnsByField) -> None:
    outcome_by_column = {}
    for field in OUTCOME_FIELDS:
        for column in mapping.get(field, []):
            outcome_by_column[column.name] = field
    for field, columns in mapping.items():
        if field in OUTCOME_FIELDS or field in REQUIRED_FIELDS:
            continue
        for column in columns:
            if outcome := outcome_by_column.get(column.name):
                raise InputError(
                    f"the column {column.name!r} is read as {outcome}, so the model must not "
                    f"learn from it as {field}; remove that --attribute or --map"
                )
