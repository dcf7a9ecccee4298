"""The names that a condition can read, and their values in a batch."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from stream.features.catalogue import catalogue_of
from stream.records.schema import CLIENT, Schema
from stream.records.scored import Scored
from stream.records.text import CATEGORY_FLOOR
from stream.settings import ATTRIBUTE_PREFIX

# Read from the scored row, which has them at full precision.
_ROW_COLUMNS = {
    "amount": "value",
    "original_amount": "amount",
    "timestamp": "time",
    "fraud_probability": "fraud_probability",
    "intensity_probability": "intensity_probability",
}


class Field(NamedTuple):
    name: str  # Of a feature, a text field or a key of `_ROW_COLUMNS`.
    kind: Literal["number", "text"] | None  # None for an attribute that has no kind yet.

    @property
    def is_float32(self) -> bool:
        return self.name not in _ROW_COLUMNS


@lru_cache(32)
def fields_of(schema: Schema) -> dict[str, Field]:
    """By each name that a condition may use."""
    fields = {name: Field(name, "number") for name in (*_ROW_COLUMNS, *catalogue_of(schema).names)}
    fields |= {name: Field(name, "text") for name in schema.text_fields}
    fields |= {entity.name: Field(entity.field, "text") for entity in (CLIENT, *schema.entities)}
    # The team's own names come last, so that no feature of a later release can take them over.
    for name, kind in schema.extra_fields.items():
        field = Field(ATTRIBUTE_PREFIX + name, "text" if kind == "category" else kind)
        fields[name] = fields[field.name] = field
    return fields


def text_as_number(keys: np.ndarray) -> np.ndarray:
    """The 53 bits of each text's key that a float can hold. Empty text is missing."""
    return np.where(keys == 0, np.nan, keys >> np.uint64(11))


def read_fields(fields: Sequence[Field], scored: Scored) -> np.ndarray:
    """A row for each field. Each must have a kind."""
    values = np.empty((len(fields), len(scored)))
    for row, field in zip(values, fields, strict=True):
        if field.kind == "text":
            row[:] = text_as_number(scored.schema.keys_in(scored.text, field.name))
        elif field.name in _ROW_COLUMNS:
            row[:] = scored.rows[_ROW_COLUMNS[field.name]]
        elif field.name not in scored.names:
            row[:] = np.nan
        else:
            row[:] = scored.features[scored.names.index(field.name)]
            if field.name.startswith(ATTRIBUTE_PREFIX):
                row[row >= CATEGORY_FLOOR] = np.nan
    return values
