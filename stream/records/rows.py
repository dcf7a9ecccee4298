"""Rows with named columns, which can be restored from an earlier set of columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream.errors import NewerFormatError


class Column(NamedTuple):
    name: str
    type: str  # As numpy writes it: "f4", or "12u2" for an array.
    default: float = 0  # In a new row, and in a row that was stored before the column existed.


class RowType:
    def __init__(self, *columns: Column) -> None:
        self.columns = columns
        self.dtype = np.dtype([(column.name, column.type) for column in columns])
        self._nonzero_defaults = [column for column in columns if column.default != 0]

    def blank(self, count: int) -> np.ndarray:
        rows = np.zeros(count, self.dtype)
        self.fill_defaults(rows)
        return rows

    def fill_defaults(self, zeros: np.ndarray) -> None:
        for column in self._nonzero_defaults:
            zeros[column.name] = column.default

    def select(self, rows: np.ndarray) -> np.ndarray:
        """Rows of this type, with the values of the columns of the same names in `rows`."""
        if rows.dtype == self.dtype:
            return rows
        selected = self.blank(rows.size)
        for column in self.columns:
            if column.name in (rows.dtype.names or ()):
                selected[column.name] = rows[column.name]
        return selected

    def restore(self, stored: np.ndarray) -> np.ndarray:
        """Like `select`, but it refuses to lose a column. Removing one takes a migration."""
        if stored.ndim != 1 or not stored.dtype.names:
            raise ValueError("expected rows with named columns")
        if stored.dtype != self.dtype:
            unknown = set(stored.dtype.names) - {column.name for column in self.columns}
            if unknown:
                raise NewerFormatError(f"it has an unknown column, {min(unknown)!r}")
            for name in stored.dtype.names:
                if not _is_convertible(stored.dtype[name], self.dtype[name]):
                    raise ValueError(f"the column {name!r} has the wrong type or shape")
        return self.select(stored)

    def concatenate(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Copied as bytes, since numpy would copy one column at a time."""
        buffers = (part.view(np.uint8).data for part in parts)
        return np.frombuffer(bytearray().join(buffers), self.dtype)


def _is_convertible(stored: np.dtype, wanted: np.dtype) -> bool:
    return stored.shape == wanted.shape and np.can_cast(stored.base, wanted.base, "same_kind")
