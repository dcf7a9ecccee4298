"""Transactions and labels from their JSON. One bad record costs only itself.

Each column is first converted whole, as if every value had its usual type. Only when that fails
is it read value by value.
"""

import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import repeat
from operator import sub
from typing import Any

import msgspec
import numpy as np

from stream.events import values
from stream.events.extraction import Columns, FieldExtractor
from stream.events.messages import Label, Transaction
from stream.events.money import Money
from stream.events.values import Refusal
from stream.records.schema import STANDARD_TEXT_FIELDS, Schema
from stream.records.scored import LABEL
from stream.records.text import CATEGORY_FLOOR, keys_of
from stream.records.transactions import Transactions
from stream.settings import ATTRIBUTE_PREFIX, DAY, MAX_ATTRIBUTES, AttributeKind, Settings

_EPOCH = datetime.fromtimestamp(0, UTC)
_CURRENCY = STANDARD_TEXT_FIELDS.index("currency")


class TransactionDecoder:
    def __init__(self, settings: Settings, schema: Schema | None = None) -> None:
        """`schema` is by default the one that the settings give."""
        self._settings = settings
        self._schema = schema or Schema.of(settings)
        self._money = Money(settings)
        self._kinds = self._schema.extra_fields
        paths = {field: settings.map.get(field, field) for field in Transaction.__struct_fields__}
        # An attribute is looked up in the `attributes` object unless it is mapped elsewhere.
        self._keys = {name: name for name in self._kinds}
        for name in self._kinds.keys() & settings.map.keys():
            if settings.map[name].startswith(ATTRIBUTE_PREFIX):
                self._keys[name] = settings.map[name].removeprefix(ATTRIBUTE_PREFIX)
            else:
                del self._keys[name]
                paths[name] = settings.map[name]
        if any(path.startswith(ATTRIBUTE_PREFIX) for path in paths.values()):
            paths |= {name: ATTRIBUTE_PREFIX + key for name, key in self._keys.items()}
            self._keys = {}
            del paths["attributes"]
        self._extractor, self._has_object = FieldExtractor(paths), "attributes" in paths

    def decode(
        self, messages: Sequence[bytes | None], arrivals: np.ndarray
    ) -> tuple[Transactions, dict[int, Refusal]]:
        """A row for every message, and the rows among them that must be dropped."""
        columns = self._extractor.read(messages)
        texts = [columns.raw(field) for field in STANDARD_TEXT_FIELDS]
        numbers = self._attributes(columns, texts, len(messages))
        batch = _build(columns, texts, numbers[:, : len(self._schema.attributes)])
        rows = batch.rows
        rows["timestamp"] = times = _times(columns, columns.raw("timestamp"), self._settings)
        rows["arrival"] = arrivals
        rows["time"] = _not_ahead(columns, times, arrivals)
        rows["amount"] = _amounts(columns)
        self._money.convert(rows)
        return batch, columns.refused

    def _attributes(self, columns: Columns, texts: list[list[Any]], count: int) -> np.ndarray:
        """The numbers of the fields that are not standard. Their text is added to `texts`."""
        objects = columns.raw("attributes") if self._has_object else []
        if self._keys or any(objects):
            objects = columns.read("attributes", objects, _read_object, {})
        numbers = np.full((count, len(self._kinds)), np.nan)
        for j, (name, kind) in enumerate(self._kinds.items()):
            key = self._keys.get(name)
            raw = list(map(dict.get, objects, repeat(key))) if key else columns.raw(name)
            if kind != "category" and (whole := _as(raw, list[float | None])) is not None:
                numbers[:, j] = np.array(whole, float)
                texts.append([""] * count)
            elif kind != "number" and _as(raw, list[str | None]) is not None:
                texts.append([value or "" for value in raw])
            else:
                is_declared = self._settings.extra_fields.get(name) is not None
                reader = partial(values.read_attribute, kind=kind, is_declared=is_declared)
                read = columns.read(name, raw, reader, "")
                numbers[:, j] = [np.nan if type(value) is str else value for value in read]
                texts.append([value if type(value) is str else "" for value in read])
        return numbers


def kinds_seen(batch: Transactions, schema: Schema) -> dict[str, AttributeKind]:
    """For each attribute that has no kind yet, the kind of most of its values in the batch.

    A placeholder such as "N/A" says nothing, so an attribute with no other value is left out.
    """
    kinds: dict[str, AttributeKind] = {}
    for attribute, column in zip(schema.attributes, batch.attributes.T, strict=True):
        if attribute.kind is None:
            is_placeholder = np.isin(
                schema.keys_in(batch.text, attribute.field), keys_of(values.PLACEHOLDERS)
            )
            categories = np.count_nonzero((column >= CATEGORY_FLOOR) & ~is_placeholder)
            numbers = np.count_nonzero(column < CATEGORY_FLOOR)
            if numbers or categories:
                kinds[attribute.name] = "number" if numbers > categories else "category"
    return kinds


class LabelDecoder:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._extractor = FieldExtractor(
            {f: settings.label_map.get(f, f) for f in Label.__struct_fields__}
        )

    def decode(
        self, messages: Sequence[bytes | None], arrivals: np.ndarray
    ) -> tuple[np.ndarray, dict[int, Refusal]]:
        """A `LABEL` row for every message, and the rows among them that must be dropped."""
        columns = self._extractor.read(messages)
        rows = LABEL.blank(len(messages))
        ids = columns.read("transaction_id", columns.raw("transaction_id"), values.read_id, "")
        rows["transaction"] = keys_of(ids)
        clients = columns.read("client_id", columns.raw("client_id"), values.read_text, "")
        rows["client"] = keys_of(clients)
        rows["outcome"] = columns.read("outcome", columns.raw("outcome"), values.read_outcome, 0)
        stated = zip(columns.raw("timestamp"), arrivals.tolist(), strict=True)
        raw = [arrival if time in (None, "") else time for time, arrival in stated]
        rows["time"] = times = _times(columns, raw, self._settings)
        _not_ahead(columns, times, arrivals)
        return rows, columns.refused


def _as(column: list[Any], kind: Any) -> Any:
    """The column if it is all of `kind`, or else None."""
    try:
        return msgspec.convert(column, kind)
    except msgspec.ValidationError:
        return None


def _read_object(value: Any) -> dict[str, Any]:
    if value and type(value) is not dict:
        raise Refusal("invalid_field", "expected an object")
    if value and len(value) > MAX_ATTRIBUTES:
        raise Refusal("too_large", f"more than {MAX_ATTRIBUTES}")
    return value or {}


def _build(columns: Columns, texts: list[list[Any]], numbers: np.ndarray) -> Transactions:
    def join() -> Transactions:
        if (codes := "".join(texts[_CURRENCY])) != codes.upper():
            texts[_CURRENCY] = [code.upper() for code in texts[_CURRENCY]]
        flat = [""] * (len(numbers) * len(texts) + 1)
        for field, column in enumerate(texts):
            flat[field : -1 : len(texts)] = column
        return Transactions.build("\0".join(flat), len(texts), numbers)

    def check(field: int) -> None:
        name = STANDARD_TEXT_FIELDS[field] if field < len(STANDARD_TEXT_FIELDS) else "attributes"
        reader = values.read_id if field < 2 else values.read_text
        texts[field] = columns.read(name, texts[field], reader, "")

    for field in (0, 1):
        if not all(texts[field]):
            check(field)
    with contextlib.suppress(TypeError, ValueError):
        return join()
    for field, column in enumerate(texts):  # Most often, some ids are numbers or nulls.
        if _as(column, list[str]) is None:
            check(field)
    with contextlib.suppress(ValueError):
        return join()
    for field in range(len(texts)):
        check(field)
    return join()


def _times(columns: Columns, raw: list[Any], settings: Settings) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError):
        if (numbers := _as(raw, list[float])) is not None:
            times = np.array(numbers)
            times[times >= values.EARLIEST_MILLISECONDS] /= 1_000
        else:
            spans = map(sub, map(datetime.fromisoformat, raw), repeat(_EPOCH))
            times = np.fromiter(map(timedelta.total_seconds, spans), float, len(raw))
        if times.min() >= values.EARLIEST_TIME and times.max() < values.EARLIEST_MILLISECONDS:
            return times
    return np.array(
        columns.read("timestamp", raw, partial(values.read_time, zone=settings.zone), 0.0)
    )


def _not_ahead(columns: Columns, times: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
    for row in np.flatnonzero(times > arrivals + DAY).tolist():
        columns.refused.setdefault(row, Refusal("future", "timestamp: more than a day ahead"))
    return np.minimum(times, arrivals)


def _amounts(columns: Columns) -> np.ndarray:
    raw = columns.raw("amount")
    if numbers := _as(raw, list[float]):
        amounts = np.array(numbers)
        if np.abs(amounts).max() <= values.LARGEST_AMOUNT:
            return amounts
    return np.array(columns.read("amount", raw, values.read_amount, 0.0))
