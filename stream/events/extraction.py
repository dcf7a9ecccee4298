"""JSON records into columns of raw values, through the field mapping."""

import codecs
import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any

import msgspec

from stream.errors import InputError
from stream.events.messages import DeadLetter
from stream.events.values import Refusal, read_text
from stream.settings import ID_SEPARATOR

MAX_MESSAGE_BYTES = 64 * 1024
MAX_NESTING = 500
_REGISTRY_PREFIX = 5  # A zero byte and a schema's id.

Place = tuple[int, attrgetter | None]  # A top-level key's index, and the way on from there.


class Columns:
    """One batch being read. A row that is refused keeps its place, with a stand-in value."""

    def __init__(self, records: list[Any], places: dict[str, list[Place]]) -> None:
        self._places, self._count = places, len(records)
        self._values = list(chain.from_iterable(map(msgspec.structs.astuple, records)))
        self.refused: dict[int, Refusal] = {}

    def raw(self, field: str) -> list[Any]:
        parts = [self._get(*place) for place in self._places[field]]
        if len(parts) == 1:
            return parts[0]
        glue = " " if field == "timestamp" else ID_SEPARATOR
        texts = [self.read(field, part, read_text, "") for part in parts]
        return [glue.join(row) if all(row) else "" for row in zip(*texts, strict=True)]

    def read(self, field: str, raw: list[Any], reader: Callable, stand_in: Any) -> list[Any]:
        """Apply `reader` to each value, refusing the rows that it refuses."""
        with contextlib.suppress(Refusal):
            return list(map(reader, raw))
        values = [stand_in] * len(raw)
        for row, value in enumerate(raw):
            if row not in self.refused:
                try:
                    values[row] = reader(value)
                except Refusal as refusal:
                    self.refused[row] = Refusal(refusal.cause, f"{field}: {refusal.detail}")
        return values

    def _get(self, index: int, inner: attrgetter | None) -> list[Any]:
        column = self._values[index :: len(self._values) // self._count]
        if inner is None:
            return column
        with contextlib.suppress(AttributeError):
            return list(map(inner, column))
        values = [None] * self._count
        for row, outer in enumerate(column):
            with contextlib.suppress(AttributeError):  # An object on the path is missing or null.
                values[row] = inner(outer)
        return values


class FieldExtractor:
    """Where each field is in a message. Whatever else the message holds is skipped unparsed."""

    def __init__(self, paths: Mapping[str, str]) -> None:
        tree: dict[str, Any] = {}
        self._places = {
            field: [_graft(tree, part.strip()) for part in path.split("+")]
            for field, path in paths.items()
        }
        message = _struct(tree)
        self._decode, self._blank = msgspec.json.Decoder(message).decode, message()

    def read(self, values: Sequence[Any]) -> Columns:
        # Nesting takes two bytes a level, so that short records cannot be past any limit.
        with contextlib.suppress(TypeError, ValueError):
            if max(map(len, values), default=0) <= 2 * MAX_NESTING:
                return Columns(list(map(self._decode, values)), self._places)
        records, refused = [self._blank] * len(values), {}
        for row, value in enumerate(values):
            try:
                records[row] = self._read_one(value)
            except Refusal as refusal:
                refused[row] = Refusal(refusal.cause, refusal.detail)  # Without its traceback.
        columns = Columns(records, self._places)
        columns.refused = refused
        return columns

    def _read_one(self, value: bytes | None) -> Any:
        if not value:
            raise Refusal("empty", "the record has no value")
        if len(value) > MAX_MESSAGE_BYTES:
            raise Refusal("too_large", f"longer than {MAX_MESSAGE_BYTES} bytes")
        if len(value) > 2 * MAX_NESTING and _is_too_deep(value):
            raise Refusal("too_large", f"nested deeper than {MAX_NESTING} levels")
        registered = value[0] == 0
        body = value[_REGISTRY_PREFIX:] if registered else value.removeprefix(codecs.BOM_UTF8)
        try:
            return self._decode(body)
        except msgspec.ValidationError as error:
            refusal = Refusal("invalid_field", str(error))
        except ValueError as error:
            refusal = Refusal("not_json", str(error))
        if (registered and not body.lstrip().startswith(b"{")) or value.startswith(b"Obj\x01"):
            refusal = Refusal("not_json", "this looks like Avro or Protobuf; only JSON is read")
        raise refusal


def dead_letter(
    refusal: Refusal, topic: str, partition: int, offset: int, value: bytes | None
) -> DeadLetter:
    size, original = len(value or b""), (value or b"")[:MAX_MESSAGE_BYTES]
    return DeadLetter(refusal.cause, refusal.detail, topic, partition, offset, size, original)


def _is_too_deep(value: bytes) -> bool:
    if value.count(b"[") + value.count(b"{") <= MAX_NESTING:
        return False
    brackets = re.sub(rb'"(?:[^"\\]|\\.)*+"?|[^][{}"]+', b"", value)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return max(depths, default=0) > MAX_NESTING


def _attribute(key: str) -> str:
    """Any JSON key as a Python name."""
    return "field_" + key.encode().hex()


def _graft(tree: dict[str, Any], path: str) -> Place:
    *parents, leaf = keys = path.split(".")
    branch = tree
    for parent in parents:
        branch = branch if branch is None else branch.setdefault(parent, {})
    if branch is None or branch.setdefault(leaf, None) is not None:
        raise InputError(f"map: {path!r} lies inside another mapped field, or holds one")
    inner = attrgetter(".".join(map(_attribute, keys[1:]))) if parents else None
    return list(tree).index(keys[0]), inner


def _struct(tree: dict[str, Any]) -> Any:
    fields = [
        (_attribute(key), Any, "")
        if branch is None
        else (_attribute(key), _struct(branch) | None, None)
        for key, branch in tree.items()
    ]
    return msgspec.defstruct("message", fields, rename={_attribute(k): k for k in tree}, gc=False)
