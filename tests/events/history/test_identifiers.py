from decimal import Decimal

import pytest

from tests.events.history.samples import (
    read,
    refusal,
    table,
)


@pytest.mark.parametrize("ids", [[7.0], ["7.0"], [" 7 "], [7], [Decimal(7)]])
def test_a_whole_number_is_one_id_however_it_is_stored(ids):
    assert read(table(client_id=ids))["client_id"][0] == "7"


def test_null_is_no_merchant_but_namibia_is_a_country(file):
    frame = read(file(table(merchant_id=["NULL"], country=["NA"])))
    assert frame.select("merchant_id", "country").row(0) == (None, "NA")


@pytest.mark.parametrize(
    ("client", "cause"),
    [
        (" ", "no value"),
        ("a\0b", "NUL"),
        ("é" * 129, "256 bytes"),
        ("4.11111E+15", "lost digits"),
        (2.0**53, "lost digits"),
    ],
)
def test_an_unusable_id_is_refused(client, cause):
    assert cause in refusal(table(client_id=[client]))
