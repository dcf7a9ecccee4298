import pytest

from tests.events.history.samples import (
    read,
    refusal,
    table,
    utc,
)


@pytest.mark.parametrize(
    "written",
    [
        [1, 0, None],
        [1.0, 0.0, float("nan")],
        [True, False, None],
        ["TRUE", "FALSE", ""],
        ["Yes", "No", " "],
        ["1.0", "0.0", "NA"],
        ["fraud", "genuine", "blocked"],
    ],
)
def test_blank_is_unknown_and_never_genuine(written):
    assert read(table(fraud=written))["fraud"].to_list() == [True, False, None]


@pytest.mark.parametrize(
    ("written", "word"), [(["Chargeback", "ok", ""], "chargeback"), ([2, 1, None], "2")]
)
def test_other_words_need_naming(written, word):
    assert "--fraud-value" in refusal(table(fraud=written))
    assert read(table(fraud=written), fraud_values=word)["fraud"].to_list() == [
        True,
        False,
        None,
    ]


def test_only_a_fraud_has_a_label_time_which_is_its_own_or_delayed():
    source = table(fraud=[1, 1, 0, None], label_timestamp=["2026-03-20", None, "2026-03-20", None])
    times = read(source, label_delay="2d")["label_timestamp"].to_list()
    assert times == [utc(2026, 3, 20), utc(2026, 3, 3, 1), None, None]


def test_a_delay_is_uniform_in_its_range_and_depends_on_the_id_alone():
    def delays(ids):
        frame = read(table(transaction_id=ids, fraud=1), label_delay="5d..15d")
        return (frame["label_timestamp"] - frame["timestamp"]).dt.total_seconds() / 86_400

    days = delays(range(4_000))
    assert 5 <= days.min() <= days.max() <= 15
    assert [days.quantile(q) for q in (0.1, 0.5, 0.9)] == pytest.approx([6, 10, 14], abs=0.25)
    assert delays([3_000, 17]).to_list() == [days[3_000], days[17]]
