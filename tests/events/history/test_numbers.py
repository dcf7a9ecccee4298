from decimal import Decimal

import polars as pl
import pytest

from tests.events.history.samples import (
    read,
    refusal,
    table,
)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["$134.09", "-$5.00", "$-77.00", "($1,200.00)"], [134.09, -5, -77, -1200]),
        (["1.234,50 €", "1.234", "12,5-"], [1234.5, 1234, -12.5]),
        (["CHF 1'234.50", "−3"], [1234.5, -3]),
        (["1\u202f234,5", "0,125"], [1234.5, 0.125]),
        (["1,23,456.75", "1,234"], [123456.75, 1234]),
        (["1.234", "0.5", "1e3"], [1.234, 0.5, 1000]),
        (pl.Series([57.16], dtype=pl.Float32), [57.16]),
        ([Decimal("1.234")], [1.234]),
    ],
)
def test_amounts_are_read_as_people_write_them(written, meant):
    assert read(table(amount=written))["amount"].to_list() == meant


@pytest.mark.parametrize(
    ("written", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]
)
def test_an_ambiguous_amount_needs_the_decimal_mark(file, written, point, comma):
    path = file(table(amount=["5", written]))
    assert f"line 3: amount '{written}'" in refusal(path)
    assert "--decimal-mark" in refusal(path)
    assert read(path, decimal_mark=".")["amount"][1] == point
    assert read(path, decimal_mark=",")["amount"][1] == comma


@pytest.mark.parametrize("bad", ["abc", "inf", "NAN", "1e999", "1e16", "", "12,5", "1.2.3", "€5"])
def test_a_bad_amount_is_refused_with_its_line(file, bad):
    assert "line 4: amount" in refusal(file(table(amount=["$1.5", "$2.5", bad])))


def test_many_bad_rows_are_counted():
    assert refusal(table(amount=["x"] * 25)).endswith("9, 10 and 15 more")


def test_minor_units_and_rates_are_not_applied():
    frame = read(
        table(amount=[8450], currency=["EUR"]),
        minor_units=True,
        currency="CHF",
        rates="EUR=0.9",
    )
    assert frame["amount"][0] == 8450
