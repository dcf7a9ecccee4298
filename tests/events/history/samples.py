"""A small history, and short ways to read one, for the tests of the reader."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream.errors import InputError
from stream.events.history import read_history
from stream.settings import make_settings

HEADER = "transaction_id,client_id,timestamp,amount,merchant_id,fraud"
CSV = f"""{HEADER}
1,007,2026-03-01 10:15:00,84.5,Café Zürich,0
2,c-2,2026-03-14 11:00:30,1234.56,"Smith, Jones",1
3,c-2,2026-04-15 23:59:00,-12.25,O'Brien,
"""
ROWS = [
    ("1", "007", datetime(2026, 3, 1, 10, 15), 84.5, "Café Zürich", False),
    ("2", "c-2", datetime(2026, 3, 14, 11, 0, 30), 1234.56, "Smith, Jones", True),
    ("3", "c-2", datetime(2026, 4, 15, 23, 59), -12.25, "O'Brien", None),
]
SAMPLE = pl.DataFrame(ROWS, HEADER.split(","), orient="row")


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def read(source, incumbent=None, **settings):
    with read_history(source, make_settings(**settings), incumbent) as history:
        return history.frame.collect()


def described(source, **settings):
    with read_history(source, make_settings(**settings)) as history:
        return "\n".join(history.describe())


def refusal(source, **settings):
    with pytest.raises(InputError) as caught:
        read(source, **settings)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def table(**columns):
    """Rows in order, with whichever required columns are not given filled in."""
    rows = len(next(iter(columns.values())))
    times = [datetime(2026, 3, 1) + timedelta(hours=row) for row in range(rows)]
    return pl.DataFrame({"client_id": "c", "timestamp": times, "amount": 1.0} | columns)


def assert_is_the_sample(frame):
    expected = SAMPLE.with_columns(pl.col("timestamp").dt.replace_time_zone("UTC"))
    assert_frame_equal(frame.select(SAMPLE.columns), expected, check_exact=True)
