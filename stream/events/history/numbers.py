"""Numbers as people write them: 1,234.50, 1.234,50, 1'234.50, $134.09, (12.00)."""

import polars as pl

from stream.events.history.cells import Cells, Reading

CURRENCY = r"[A-Z]{0,2}\p{Sc}|^[A-Z]{3}\s|\s[A-Z]{3}$"
SPACERS = r"\s'’"
PLAIN_BUT_AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$"


def is_numeric(cells: Cells) -> bool:
    """Whether an attribute holds quantities. 007 and `ABC 12` are codes."""
    if cells.kind.is_numeric():
        return True
    bare = _bare(cells.text)
    number = bare.str.contains(f"{_grammar('.')}|{_grammar(',')}")
    code = cells.text.str.contains(r"^0[0-9]|[A-Z]{3}|^[0-9]{17}")
    numeric, filled = cells.measure((number & ~code).all(), cells.text.count())
    return bool(numeric and filled)


def read_number(cells: Cells, decimal_mark: str | None) -> Reading:
    """The column's own values settle its decimal mark, and `decimal_mark` where they cannot."""
    problem = "is not a finite number; mend it"
    if cells.field.startswith("attributes."):
        problem += f", or use --attribute {cells.field.partition('.')[2]}:category"
    if cells.kind.is_numeric():
        return Reading(cells.raw.cast(pl.Float64), {problem: cells.parsed.is_infinite()})

    value, note = cells.text.cast(pl.Float64, strict=False), None
    plain, settled = cells.measure(
        (value.is_not_null() | cells.text.is_null()).all(),
        (
            cells.text.str.contains(".", literal=True)
            & ~cells.text.str.contains(PLAIN_BUT_AMBIGUOUS)
        ).any(),
    )
    if not (plain and settled):
        bare = _bare(cells.text)
        mark = _find_mark(cells, bare, decimal_mark)
        digits = bare.str.replace_all(f"[{_other(mark)}{SPACERS}]", "").str.replace(",", ".")
        value = pl.when(bare.str.contains(_grammar(mark))).then(
            digits.cast(pl.Float64, strict=False)
        )
        problem = problem.replace(";", f" with the decimal mark {mark!r};")
        note = f"{cells.column} has decimal commas." if mark == "," else None
        if cells.field == "amount":
            _refuse_mixed_currencies(cells)
    unread = cells.text.is_not_null() & ~cells.parsed.is_finite().fill_null(False)
    return Reading(value, {problem: unread}, note)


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
    return text.str.replace(rf"\s*(?:{CURRENCY})\s*", "").str.replace(
        r"^\((.+)\)$|^(.+)-$|^[−–](.+)$", "-$1$2$3"
    )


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
    if "#raw currency" in cells.rows.collect_schema():
        return
    sign = cells.text.str.extract(CURRENCY, 0).str.strip_chars()
    first, kinds = cells.measure(sign.drop_nulls().first(), sign.drop_nulls().n_unique())
    if kinds > 1:
        problem = f"is not in {first} like the amounts before it; add a currency column"
        raise cells.refusal(sign != first, problem)
