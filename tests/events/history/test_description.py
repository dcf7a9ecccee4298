from stream.events.history import read_history
from stream.settings import make_settings
from tests.events.history.samples import (
    SAMPLE,
    described,
    read,
    table,
    utc,
)


def test_it_gives_the_columns_the_span_and_the_counts(file):
    path = file(SAMPLE.rename({"client_id": "card"}).with_columns(note=1))
    with read_history(path, make_settings(map="client_id=card")) as history:
        assert (history.rows, history.clients, history.frauds, history.unknown) == (3, 2, 1, 1)
        assert (history.start, history.end) == (
            utc(2026, 3, 1, 10, 15),
            utc(2026, 4, 15, 23, 59),
        )
        assert history.labelled
        assert history.describe() == [
            "Read history.csv as text separated by commas.",
            "Columns used: transaction_id, client_id from card, timestamp, amount, "
            "merchant_id, fraud.",
            "Columns ignored: note.",
            "Transactions: 3, from 2026-03-01 10:15 to 2026-04-15 23:59 UTC (45.6 days). "
            "Clients: 2.",
            "Frauds: 1 (33.33%). Unknown outcomes: 1.",
            "Labels arrive 7d late (--label-delay).",
        ]


def test_a_file_without_labels_or_merchants_is_read_and_told_what_to_add():
    source = table(is_fraud=[0], terminal=[1])
    with read_history(source, make_settings()) as history:
        assert (history.labelled, history.frauds, history.unknown) == (False, 0, 1)
    assert "--map fraud=is_fraud" in described(source)
    assert "--map merchant_id=terminal" in described(source)


def test_a_span_too_short_for_the_delay_is_pointed_out():
    assert "0 of 1 frauds are known before it ends" in described(SAMPLE, label_delay="90d")


def test_currencies_without_a_rate_are_pointed_out():
    source = table(currency=["USD", "JPY"])
    assert "without a rate: JPY, USD" in described(source)
    assert "without a rate" not in described(source, currency="USD", rates="JPY=0.007")


def test_repeated_ids_are_kept_and_counted():
    source = table(transaction_id=[1, 1, 2, 1])
    assert len(read(source)) == 4
    assert "repeat a transaction_id: 2" in described(source)


def test_a_header_cannot_send_control_codes_to_the_terminal():
    assert "\x1b" not in described(table(**{"\x1b[2J": [1]}))
