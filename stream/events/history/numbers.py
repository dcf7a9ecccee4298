"""Numbers as people write them: 1,234.50, 1.234,50, 1'234.50, $134.09, (12.00)."""

import polars as pl

from stream.events.history.cells import Cells, Reading, raw_name
from stream.events.values import LARGEST_AMOUNT
from stream.settings import ATTRIBUTE_PREFIX

CURRENCY = r"[A-Z]{0,2}\p{Sc}|^[A-Z]{3}\s|\s[A-Z]{3}$"
SPACERS = r"\s'’"
DECIMALS_OR_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$"
FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def is_numeric(cells: Cells) -> bool:
    """Whether an attribute holds quantities. 007 and `ABC 12` are codes."""
    if cells.kind.is_numeric():
        return True
    number = _bare(cells.text).str.contains(f"{_grammar('.')}|{_grammar(',')}")
    code = cells.text.str.contains(r"^0[0-9]|[A-Z]{3}|^[0-9]{17}")
    boolean = cells.text.str.contains("^(?i:true|false)$")
    numeric, filled = cells.measure((number & ~code | boolean).all(), cells.text.count())
    return bool(numeric and filled)


def read_number(cells: Cells, decimal_mark: str | None, plain_numbers: bool) -> Reading:
    """The column's own values settle its decimal mark, and `decimal_mark` where they cannot."""
    problem, advice, note = "is not a number", "mend it", None
    if cells.field.startswith(ATTRIBUTE_PREFIX):
        advice += f", or use --attribute {cells.field.removeprefix(ATTRIBUTE_PREFIX)}:category"

    if cells.kind.is_numeric() and cells.kind != pl.Float32:  # Widened, 0.1 is 0.10000000149.
        value = cells.raw.cast(pl.Float64)
    elif cells.kind == pl.Float32 or _is_plain(cells, plain_numbers and decimal_mark != ","):
        value = cells.text.cast(pl.Float64)
    else:
        bare = _bare(cells.text)
        mark = _find_mark(cells, bare, decimal_mark)
        digits = bare.str.replace_all(f"[{_other(mark)}{SPACERS}]", "").str.replace(",", ".")
        value = (
            pl.when(bare.str.contains(_grammar(mark))).then(digits).cast(pl.Float64, strict=False)
        )
        problem += f" with the decimal mark {mark!r}"
        note = f"{cells.column} has decimal commas." if mark == "," else None
        if cells.field == "amount":
            _refuse_mixed_currencies(cells)
        else:
            value = value.fill_null(
                cells.text.str.to_lowercase().replace_strict(FLAGS, default=None)
            )

    faults = {f"is not finite; {advice}": ~cells.parsed.is_finite()}
    if not cells.kind.is_numeric():
        faults[f"{problem}; {advice}"] = cells.unread
    if cells.field == "amount":
        faults[f"is beyond {LARGEST_AMOUNT:g}; {advice}"] = cells.parsed.abs() > LARGEST_AMOUNT
    return Reading(value, faults, note)


def _is_plain(cells: Cells, trust_points: bool) -> bool:
    """Whether a plain cast reads every value, and cannot take thousands for decimals."""
    text = cells.text
    unread, points, doubts = cells.measure(
        text.count() - text.cast(pl.Float64, strict=False).count(),
        text.str.contains(".", literal=True).sum(),
        text.str.contains(DECIMALS_OR_THOUSANDS).sum(),
    )
    return not unread and (trust_points or not doubts or points > doubts)


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _grammar(mark: str) -> str:
    group = f"[{_other(mark)}{SPACERS}]"
    thousands = f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    lakhs = f"[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}"
    whole = f"[0-9]+|{thousands}|{lakhs}"
    return f"^[+-]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?$"


def _bare(text: pl.Expr) -> pl.Expr:
    """Without its currency, and with any way of writing a negative as a leading minus."""
    signed = text.str.replace(rf"\s*(?:{CURRENCY})\s*", "")
    return signed.str.replace(r"^\((.+)\)$|^(.+)-$|^[−–](.+)$", "-$1$2$3")


def _find_mark(cells: Cells, bare: pl.Expr, decimal_mark: str | None) -> str:
    point, comma = (bare.str.contains(_grammar(mark)) for mark in ".,")
    either = point & comma & bare.str.contains("[.,]")
    points, commas, doubts = cells.measure(
        (point & ~comma).sum(), (comma & ~point).sum(), either.sum()
    )
    if decimal_mark and bool(points) == bool(commas):
        return decimal_mark
    if doubts and not points and not commas:
        problem = "may have decimals or thousands; say which with --decimal-mark . or ,"
        raise cells.refusal(either, problem)
    return "," if commas > points else "."


def _refuse_mixed_currencies(cells: Cells) -> None:
    if raw_name("currency") in cells.rows.collect_schema():
        return
    sign = cells.text.str.extract(CURRENCY, 0).str.strip_chars()
    first, kinds = cells.measure(sign.drop_nulls().first(), sign.drop_nulls().n_unique())
    if kinds > 1:
        problem = f"is not in {first} like the amounts before it; add a currency column"
        raise cells.refusal(sign != first, problem)
