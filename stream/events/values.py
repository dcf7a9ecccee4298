"""Single values as producers really send them."""

import math
from datetime import datetime, tzinfo
from typing import Any

import msgspec

from stream.events.messages import OUTCOMES, Cause
from stream.records.text import MAX_TEXT_BYTES
from stream.settings import AttributeKind

LARGEST_AMOUNT = 1e15
# An epoch number is seconds from 1973, milliseconds from 1e11 on, and nothing from 1e14 on.
EARLIEST_TIME, EARLIEST_MILLISECONDS, LATEST_MILLISECONDS = 1e8, 1e11, 1e14

# What databases and data frames write for a missing value.
NULL_WORDS = ["", "NULL", "null", "\\N", "NaN", "nan", "N/A", "n/a", "#N/A", "<NA>"]
# These mean a missing number, time or label, but may be a real id or category: NA is Namibia.
AMBIGUOUS_NULL_WORDS = ["NA", "None", "none", "NaT", "-", "?"]
PLACEHOLDERS = [*NULL_WORDS, *AMBIGUOUS_NULL_WORDS]


class Refusal(ValueError):
    """Why one record becomes a dead letter."""

    def __init__(self, cause: Cause, detail: str) -> None:
        self.cause, self.detail = cause, detail


def _invalid(value: Any, expected: str) -> Refusal:
    if value is None or value == "":
        return Refusal("missing_field", "missing")
    return Refusal("invalid_field", f"expected {expected}, got {value!r:.40}")


def read_text(value: Any) -> str:
    if value is None:
        return ""
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        value = str(int(value))
    if type(value) is not str or "\0" in value:
        raise _invalid(value, "text or a whole number")
    if len(value) > MAX_TEXT_BYTES // 4 and len(value.encode()) > MAX_TEXT_BYTES:
        raise Refusal("too_large", f"longer than {MAX_TEXT_BYTES} bytes")
    return value


def read_id(value: Any) -> str:
    if not (text := read_text(value)):
        raise _invalid(value, "an id")
    return text


def read_number(value: Any) -> float:
    try:
        number = msgspec.convert(value, float, strict=False)
    except msgspec.ValidationError:
        number = math.nan
    if not math.isfinite(number):
        raise _invalid(value, "a number")
    return number


def read_amount(value: Any) -> float:
    if abs(amount := read_number(value)) > LARGEST_AMOUNT:
        raise _invalid(value, f"at most {LARGEST_AMOUNT:g}")
    return amount


def read_time(value: Any, zone: tzinfo) -> float:
    """Epoch seconds. A time with no offset is in `zone`."""
    try:
        if type(value) is str and not (len(value) > 8 and value.replace(".", "", 1).isdigit()):
            time = datetime.fromisoformat(value.upper())
            seconds = (time if time.tzinfo else time.replace(tzinfo=zone)).timestamp()
        elif EARLIEST_MILLISECONDS <= (seconds := read_number(value)) < LATEST_MILLISECONDS:
            seconds /= 1_000
    except (ValueError, OverflowError):
        seconds = math.nan
    if not EARLIEST_TIME <= seconds < LATEST_MILLISECONDS:
        raise _invalid(value, "a time after 1973, as ISO 8601 or epoch seconds or milliseconds")
    return seconds


def read_outcome(value: Any) -> int:
    if type(value) is not str or value.lower() not in OUTCOMES:
        raise _invalid(value, "fraud, genuine or blocked")
    return OUTCOMES.index(value.lower())


def read_attribute(value: Any, kind: AttributeKind | None, is_declared: bool) -> float | str:
    """A number, or a category's text, which is empty where the value is missing.

    With no `kind`, the value's own type decides. Text that is no number is refused where the
    settings declare a number, and is missing where the deployment only found it to be one.
    """
    if value is None:
        return ""
    if kind is None:
        kind = "category" if type(value) is str else "number"
    if kind == "category":
        if type(value) is bool or (type(value) is float and not value.is_integer()):
            return str(value).lower()
        return read_text(value)
    if type(value) is bool:
        return float(value)
    try:
        return read_number(value)
    except Refusal:
        if type(value) is str and (value in PLACEHOLDERS or not is_declared):
            return ""
        raise
