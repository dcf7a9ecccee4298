"""An attribute with no declared kind: a number or a category, by most of its values.

As on the topic, a placeholder such as "N/A" says nothing, and a word among numbers is missing.
"""

from dataclasses import replace

from stream.events.history.cells import Cells, ParsedField
from stream.events.history.identifiers import parse_identifiers
from stream.events.history.numbers import is_number_or_boolean, parse_numbers
from stream.events.history.table import SourceTable
from stream.settings import ATTRIBUTE_PREFIX

_STRAY_SHARE = 0.01  # Of a column's values. Up to this many that do not fit are taken for slips.
_CODE = r"^0[0-9]|^[0-9]{17}"  # A leading zero, or more digits than a float holds.


def parse_attribute(cells: Cells, table: SourceTable, decimal_mark: str | None) -> ParsedField:
    """Raises `InputError` where it could be either kind, and a guess might lose its values."""
    if cells.dtype.is_numeric():
        return parse_numbers(cells, decimal_mark, table.has_decimal_points)

    is_word = ~is_number_or_boolean(cells.text)
    filled, words = cells.aggregate_many(cells.text.count(), is_word.sum())
    if 2 * words >= filled or _holds_codes(cells, filled):
        return parse_identifiers(cells)
    are_words_stray = words <= _STRAY_SHARE * filled
    has_stray_words = words > 0 and are_words_stray
    if table.is_meant_as_text(cells.column, has_stray_words):
        return parse_identifiers(cells)
    if not are_words_stray:
        name = cells.field.removeprefix(ATTRIBUTE_PREFIX)
        problem = (
            f"is not a number, though {filled - words:,} of the column's {filled:,} values are; "
            f"blank such cells, or use --attribute {name}:category"
        )
        raise cells.error(is_word, problem)

    parsed = parse_numbers(replace(cells, ignored=is_word), decimal_mark, table.has_decimal_points)
    if not words:
        return parsed
    example = cells.aggregate(cells.text.filter(is_word).first())
    note = f"Words in {cells.column}, such as {example[:60]!r}, are read as missing: {words:,}."
    return replace(parsed, note=f"{parsed.note or ''} {note}".strip())


def _holds_codes(cells: Cells, filled: int) -> bool:
    """Such as postcodes, of which only a few may have a leading zero, but all have one length."""
    lengths = cells.text.str.len_chars()
    codes, has_one_length = cells.aggregate_many(
        cells.text.str.contains(_CODE).sum(), lengths.min() == lengths.max()
    )
    return codes > _STRAY_SHARE * filled or (codes > 0 and has_one_length)
