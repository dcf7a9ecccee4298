"""A batch of checked transactions, as arrays."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numba import njit

from stream.records.text import LARGEST_NUMBER, Text, category_of
from stream.settings import OPTIONAL_FIELDS

# Each row's text holds these fields, then the attributes.
TEXT_FIELDS = ("transaction_id", "client_id", *OPTIONAL_FIELDS)
_ID, _CLIENT, _MERCHANT, _DEVICE, _CURRENCY, _CHANNEL, _TYPE, _COUNTRY, _CATEGORY = range(9)
_ATTRIBUTES = len(TEXT_FIELDS)

TRANSACTION = np.dtype(
    [
        *((key, "u8") for key in ("transaction", "client", "merchant", "device")),
        ("timestamp", "f8"),  # Epoch seconds, as the producer gave them.
        ("time", "f8"),  # The same, but never after the arrival. Models see only this one.
        ("arrival", "f8"),  # For the latency metric only.
        ("amount", "f8"),
        ("value", "f8"),  # The amount, converted to `unit`.
        ("offset", "i8"),  # Its position in the input partition that `source` stands for.
        ("source", "i4"),
        ("unit", "f4"),  # 0 where no currency is known.
        *((name, "f4") for name in ("currency", "channel", "type", "country", "category")),
    ]
)


class Transactions(msgspec.Struct, array_like=True):
    rows: np.ndarray
    attributes: np.ndarray  # float32: a number, a category, or NaN where missing.
    text: Text

    @classmethod
    def build(cls, joined_text: str, numbers: np.ndarray) -> "Transactions":
        """Rows with their keys and categories, from their text and their numeric attributes.

        The caller fills in times and amounts. Raises `ValueError` as `Text.parse` does.
        """
        count, attributes = numbers.shape
        text, keys = Text.parse(joined_text, count, _ATTRIBUTES + attributes)
        batch = cls(np.zeros(count, TRANSACTION), np.empty(numbers.shape, np.float32), text)
        _fill(batch.rows, batch.attributes, keys, np.ascontiguousarray(numbers))
        return batch

    @classmethod
    def concatenate(cls, parts: Sequence["Transactions"]) -> "Transactions":
        return cls(
            joined([part.rows for part in parts], TRANSACTION),
            np.concatenate([part.attributes for part in parts]),
            Text.concatenate([part.text for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.attributes.nbytes + self.text.buffer.size + 4 * len(self)

    def take(self, rows: np.ndarray) -> "Transactions":
        return Transactions(
            self.rows.take(rows), self.attributes.take(rows, 0), self.text.take(rows)
        )


def joined(parts: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Rows end to end, copied as bytes. numpy would copy them a field at a time."""
    return np.frombuffer(bytearray().join(part.view(np.uint8).data for part in parts), dtype)


def shard_of(clients: np.ndarray, shards: int) -> np.ndarray:
    """From a key's high bits, since hash tables within a shard use the low ones."""
    return (clients >> np.uint64(32)) * np.uint64(shards) >> np.uint64(32)


@njit(cache=True, nogil=True)
def _fill(rows: np.ndarray, attributes: np.ndarray, keys: np.ndarray, numbers: np.ndarray) -> None:
    for i in range(rows.size):
        row = rows[i]
        row["transaction"], row["client"] = keys[i, _ID], keys[i, _CLIENT]
        row["merchant"], row["device"] = keys[i, _MERCHANT], keys[i, _DEVICE]
        row["currency"] = category_of(keys[i, _CURRENCY])
        row["channel"] = category_of(keys[i, _CHANNEL])
        row["type"] = category_of(keys[i, _TYPE])
        row["country"] = category_of(keys[i, _COUNTRY])
        row["category"] = category_of(keys[i, _CATEGORY])
        for j in range(numbers.shape[1]):
            number = numbers[i, j]
            if np.isnan(number):
                attributes[i, j] = category_of(keys[i, _ATTRIBUTES + j])
            else:
                attributes[i, j] = min(max(number, -LARGEST_NUMBER), LARGEST_NUMBER)
