"""Find each field's raw values in a batch of JSON records, through the field mapping."""

import codecs
import contextlib
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from stream.errors import InputError
from stream.events.json_text import REPLACEMENT_CHARACTER, is_nested_deeper_than, to_strict_json
from stream.events.messages import DeadLetter
from stream.events.values import Refusal, read_text
from stream.settings import ID_SEPARATOR

MAX_MESSAGE_BYTES = 64 * 1024
MAX_NESTING = 500
# Each level takes two brackets, so valid JSON of this length is within every limit.
_SHORT_MESSAGE_BYTES = 2 * MAX_NESTING
_REGISTRY_PREFIX_BYTES = 5  # A zero byte and a schema's id.
_AVRO_FILE_MAGIC = b"Obj\x01"
_PARSE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

# The keys that are read from a JSON object. One that holds a field's value leads to None.
KeyTree = dict[str, "KeyTree | None"]


class Location(NamedTuple):
    """Where a value is in a parsed record."""

    top_level_index: int
    get_nested: attrgetter | None  # The rest of the way, if the value is in a nested object.


class RawBatch:
    """Parsed records whose values are still as they were sent.

    A row that is refused keeps its place, and holds placeholder values.
    """

    def __init__(self, records: list[Any], locations: dict[str, list[Location]]) -> None:
        self.refused: dict[int, Refusal] = {}
        self.repaired_rows: list[int] = []  # Those that needed `to_strict_json`.
        self._locations = locations
        self._row_count = len(records)
        self._values_by_row = list(chain.from_iterable(map(msgspec.structs.astuple, records)))

    def __len__(self) -> int:
        return self._row_count

    def raw_values(self, field: str) -> list[Any]:
        """One for each row. A field that is mapped to A+B has its parts joined as text."""
        parts = [self._values_at(location) for location in self._locations[field]]
        if len(parts) == 1:
            return parts[0]
        separator = " " if field == "timestamp" else ID_SEPARATOR
        texts = [self.read_each(field, part, read_text, "") for part in parts]
        return [separator.join(row) if all(row) else "" for row in zip(*texts, strict=True)]

    def read_field(self, field: str, read: Callable, if_refused: Any) -> list[Any]:
        return self.read_each(field, self.raw_values(field), read, if_refused)

    def read_each(
        self, field: str, raw_values: list[Any], read: Callable, if_refused: Any
    ) -> list[Any]:
        """Apply `read` to each value, and refuse the rows for which it raises a `Refusal`."""
        with contextlib.suppress(Refusal):
            return list(map(read, raw_values))
        results = [if_refused] * len(raw_values)
        for row, value in enumerate(raw_values):
            try:
                results[row] = read(value)
            except Refusal as refusal:
                self.refuse(row, Refusal(refusal.cause, f"{field}: {refusal.detail}"))
        return results

    def refuse(self, row: int, refusal: Refusal) -> None:
        """A row keeps its first refusal."""
        self.refused.setdefault(row, refusal)

    def refuse_repaired_ids(self, field: str, ids: list[str]) -> None:
        """A repaired id is not the one that was sent, and could be taken for another."""
        for row in self.repaired_rows:
            if REPLACEMENT_CHARACTER in ids[row]:
                self.refuse(row, Refusal("not_json", f"{field}: holds half of a surrogate pair"))

    def _values_at(self, location: Location) -> list[Any]:
        values_per_row = len(self._values_by_row) // self._row_count
        top_level = self._values_by_row[location.top_level_index :: values_per_row]
        if location.get_nested is None:
            return top_level
        with contextlib.suppress(AttributeError):
            return list(map(location.get_nested, top_level))
        nested = [None] * self._row_count
        for row, parent in enumerate(top_level):
            with contextlib.suppress(AttributeError):  # An object on the path is missing or null.
                nested[row] = location.get_nested(parent)
        return nested


class FieldExtractor:
    """Parses the fields at the given dotted paths. The rest of a record is skipped unparsed."""

    def __init__(self, paths: Mapping[str, str]) -> None:
        keys: KeyTree = {}
        self._locations = {
            field: [_add_path(keys, part.strip()) for part in path.split("+")]
            for field, path in paths.items()
        }
        record_type = _struct_type(keys)
        self._parse_json = msgspec.json.Decoder(record_type).decode
        self._empty_record = record_type()

    def extract(self, messages: Sequence[Any]) -> RawBatch:
        """There must be at least one message. Each is bytes or None."""
        with contextlib.suppress(TypeError, *_PARSE_ERRORS):
            if max(map(len, messages)) <= _SHORT_MESSAGE_BYTES:
                return RawBatch(list(map(self._parse_json, messages)), self._locations)
        return self._extract_one_by_one(messages)

    def _extract_one_by_one(self, messages: Sequence[Any]) -> RawBatch:
        records = [self._empty_record] * len(messages)
        refused = {}
        repaired_rows = []
        for row, message in enumerate(messages):
            try:
                records[row], was_repaired = self._parse(message)
            except Refusal as refusal:
                refused[row] = Refusal(refusal.cause, refusal.detail)  # Without its traceback.
                continue
            if was_repaired:
                repaired_rows.append(row)
        batch = RawBatch(records, self._locations)
        batch.refused = refused
        batch.repaired_rows = repaired_rows
        return batch

    def _parse(self, message: bytes | None) -> tuple[Any, bool]:
        """The record, and whether its JSON had to be repaired. Raises `Refusal`."""
        if not message:
            raise Refusal("empty", "the record has no value")
        if len(message) > MAX_MESSAGE_BYTES:
            raise Refusal("too_large", f"longer than {MAX_MESSAGE_BYTES} bytes")
        text = _without_prefix(message)
        if len(text) > MAX_NESTING and is_nested_deeper_than(text, MAX_NESTING):
            raise Refusal("too_large", f"nested deeper than {MAX_NESTING} levels")
        try:
            return self._parse_json(text), False
        except _PARSE_ERRORS:
            pass
        try:
            return self._parse_json(to_strict_json(text)), True
        except _PARSE_ERRORS as error:
            raise _parse_refusal(message, error) from None


def dead_letter(
    refusal: Refusal, topic: str, partition: int, offset: int, value: bytes | None
) -> DeadLetter:
    value = value or b""
    original = value[:MAX_MESSAGE_BYTES]
    return DeadLetter(refusal.cause, refusal.detail, topic, partition, offset, len(value), original)


def _without_prefix(message: bytes) -> bytes:
    """Without a schema registry's prefix, or a byte-order mark."""
    if message[0] == 0:
        return message[_REGISTRY_PREFIX_BYTES:]
    return message.removeprefix(codecs.BOM_UTF8)


def _parse_refusal(message: bytes, error: Exception) -> Refusal:
    has_registry_prefix = message[0] == 0
    starts_as_json = _without_prefix(message).lstrip().startswith(b"{")
    if (has_registry_prefix and not starts_as_json) or message.startswith(_AVRO_FILE_MAGIC):
        return Refusal("not_json", "this looks like Avro or Protobuf; only JSON is read")
    if isinstance(error, msgspec.ValidationError):
        return Refusal("invalid_field", str(error))
    return Refusal("not_json", str(error))


def _python_name(key: str) -> str:
    """A valid name for a struct's field, whatever characters the JSON key has."""
    return "field_" + key.encode().hex()


def _add_path(tree: KeyTree, path: str) -> Location:
    keys = path.split(".")
    overlap = InputError(f"map: {path!r} lies inside another mapped field, or holds one")
    branch = tree
    for key in keys[:-1]:
        child = branch.setdefault(key, {})
        if child is None:
            raise overlap
        branch = child
    if branch.setdefault(keys[-1], None) is not None:
        raise overlap
    nested_path = ".".join(map(_python_name, keys[1:]))
    return Location(list(tree).index(keys[0]), attrgetter(nested_path) if nested_path else None)


def _struct_type(tree: KeyTree) -> Any:
    """A missing value is read as "", and a missing object as None."""
    fields: list[tuple[str, Any, Any]] = []
    for key, branch in tree.items():
        if branch is None:
            fields.append((_python_name(key), Any, ""))
        else:
            fields.append((_python_name(key), _struct_type(branch) | None, None))
    json_keys = {_python_name(key): key for key in tree}
    return msgspec.defstruct("message", fields, rename=json_keys, gc=False)
