"""Numbers as people write them: 1,234.50, 1.234,50, 1'234.50, $134.09, (12.00)."""

import polars as pl

from stream.events.history.cells import Cells, ParsedField, raw_column
from stream.events.values import LARGEST_AMOUNT
from stream.settings import ATTRIBUTE_PREFIX

CURRENCY_SIGN = r"[A-Z]{0,2}\p{Sc}|^[A-Z]{3}\s|\s[A-Z]{3}$"
DECIMALS_OR_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$"  # Such as 1.234
BOOLEAN_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def is_number_or_boolean(text: pl.Expr) -> pl.Expr:
    """`ABC 12` is neither, though as an amount it would be 12 of the currency ABC."""
    either_pattern = f"{_number_pattern('.')}|{_number_pattern(',')}"
    is_number = _signed_digits(text).str.contains(either_pattern) & ~text.str.contains("[A-Z]{3}")
    return is_number | text.str.contains("^(?i:true|false)$")


def parse_numbers(cells: Cells, decimal_mark: str | None, has_decimal_points: bool) -> ParsedField:
    """The decimal mark is inferred from the column, and is `decimal_mark` where that is unclear."""
    problem = "is not a number"
    note = None
    trust_points = has_decimal_points and decimal_mark != ","
    if cells.dtype == pl.Float32:
        value = cells.text.cast(pl.Float64)  # A direct cast would turn 0.1 into 0.10000000149.
    elif cells.dtype.is_numeric():
        value = cells.raw.cast(pl.Float64)
    elif _can_cast(cells, trust_points):
        value = cells.text.cast(pl.Float64)
    else:
        mark = _infer_decimal_mark(cells, decimal_mark)
        value = _parse_formatted(cells.text, mark)
        problem += f" with the decimal mark {mark!r}"
        if mark == ",":
            note = f"{cells.column} has decimal commas."
        if cells.field == "amount":
            _refuse_mixed_currencies(cells)
        else:
            booleans = cells.text.str.to_lowercase().replace_strict(BOOLEAN_WORDS, default=None)
            value = value.fill_null(booleans)

    advice = "mend it"
    if cells.field.startswith(ATTRIBUTE_PREFIX):
        advice += f", or use --attribute {cells.field.removeprefix(ATTRIBUTE_PREFIX)}:category"
    problems = {f"is not finite; {advice}": ~cells.parsed.is_finite()}
    if not cells.dtype.is_numeric():
        problems[f"{problem}; {advice}"] = cells.failed_to_parse
    if cells.field == "amount":
        problems[f"is beyond {LARGEST_AMOUNT:g}; {advice}"] = cells.parsed.abs() > LARGEST_AMOUNT
    return ParsedField(value, problems, note)


def _can_cast(cells: Cells, trust_points: bool) -> bool:
    """Whether a plain cast reads every value, and cannot take thousands for decimals."""
    text = cells.text
    failures, with_point, ambiguous = cells.aggregate_many(
        text.count() - text.cast(pl.Float64, strict=False).count(),
        text.str.contains(".", literal=True).sum(),
        text.str.contains(DECIMALS_OR_THOUSANDS).sum(),
    )
    if failures:
        return False
    # One value whose point is clearly decimal settles it for the ambiguous ones.
    return trust_points or not ambiguous or with_point > ambiguous


def _parse_formatted(text: pl.Expr, decimal_mark: str) -> pl.Expr:
    """Null where the text is not a number with this decimal mark."""
    digits = _signed_digits(text)
    is_valid = digits.str.contains(_number_pattern(decimal_mark))
    plain = digits.str.replace_all(_group_separator(decimal_mark), "").str.replace(",", ".")
    return pl.when(is_valid).then(plain).cast(pl.Float64, strict=False)


def _group_separator(decimal_mark: str) -> str:
    """A pattern for what may separate thousands: the other mark, a space or an apostrophe."""
    other_mark = "," if decimal_mark == "." else "."
    return rf"[{other_mark}\s'’]"


def _number_pattern(decimal_mark: str) -> str:
    separator = _group_separator(decimal_mark)
    thousands = f"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+"
    lakhs = f"[1-9][0-9]?(?:{separator}[0-9]{{2}})+{separator}[0-9]{{3}}"  # 1,23,456
    whole = f"[0-9]+|{thousands}|{lakhs}"
    mantissa = f"(?:{whole})(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+"
    exponent = "[eE][+-]?[0-9]+"
    return f"^[+-]?(?:{mantissa})(?:{exponent})?$"


def _signed_digits(text: pl.Expr) -> pl.Expr:
    """Remove the currency, and rewrite the negatives (5), 5- and −5 as -5."""
    without_currency = text.str.replace(rf"\s*(?:{CURRENCY_SIGN})\s*", "")
    return without_currency.str.replace(r"^\((.+)\)$|^(.+)-$|^[−–](.+)$", "-$1$2$3")


def _infer_decimal_mark(cells: Cells, given_mark: str | None) -> str:
    digits = _signed_digits(cells.text)
    fits_point = digits.str.contains(_number_pattern("."))
    fits_comma = digits.str.contains(_number_pattern(","))
    is_ambiguous = fits_point & fits_comma & digits.str.contains("[.,]")
    only_point, only_comma, ambiguous = cells.aggregate_many(
        (fits_point & ~fits_comma).sum(), (fits_comma & ~fits_point).sum(), is_ambiguous.sum()
    )
    no_evidence = not only_point and not only_comma
    conflicting = only_point and only_comma
    if given_mark and (no_evidence or conflicting):
        return given_mark
    if ambiguous and no_evidence:
        problem = "may have decimals or thousands; say which with --decimal-mark . or ,"
        raise cells.error(is_ambiguous, problem)
    return "," if only_comma > only_point else "."


def _refuse_mixed_currencies(cells: Cells) -> None:
    if raw_column("currency") in cells.rows.collect_schema():
        return
    sign = cells.text.str.extract(CURRENCY_SIGN, 0).str.strip_chars()
    first, distinct = cells.aggregate_many(sign.drop_nulls().first(), sign.drop_nulls().n_unique())
    if distinct > 1:
        problem = f"is not in {first} like the amounts before it; add a currency column"
        raise cells.error(sign != first, problem)
