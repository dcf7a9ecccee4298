import json
from datetime import date, time

import polars as pl

from stream.settings import OPTIONAL_FIELDS
from tests.events.history.samples import (
    read,
    refusal,
    table,
    utc,
)


def test_the_frame_has_every_column_whatever_the_file_lacks():
    frame = read(table(age=[3], old=[1], leak=[1]), incumbent="old", attributes="age")
    assert list(frame.schema.items()) == [
        ("transaction_id", pl.String),
        ("client_id", pl.String),
        ("timestamp", pl.Datetime("us", "UTC")),
        ("amount", pl.Float64),
        *((field, pl.String) for field in OPTIONAL_FIELDS),
        ("attributes.age", pl.Float64),
        ("fraud", pl.Boolean),
        ("label_timestamp", pl.Datetime("us", "UTC")),
        ("incumbent", pl.Float64),
    ]


def test_a_missing_column_is_answered_with_the_columns_and_the_flag(file):
    message = refusal(file("TX_DATETIME,Customer No,TX_AMOUNT\n2026-03-01,7,5\n"))
    flags = "--map 'client_id=Customer No' --map timestamp=TX_DATETIME --map amount=TX_AMOUNT"
    assert flags in message
    assert "'TX_DATETIME', 'Customer No', 'TX_AMOUNT'" in message


def test_a_misspelled_map_is_answered_with_the_nearest_column():
    assert "did you mean 'terminal'" in refusal(table(terminal=[1]), map="merchant_id=termnal")


def test_two_columns_of_one_name_are_refused(file):
    assert "rename one" in refusal(file("client_id,timestamp,amount,amount\nc,2026-03-01,1,2"))


def test_the_map_joins_a_client_and_a_time_from_two_columns_each(file, workbook):
    rows = [["user", "card", "day", "at", "amount"], [7, 2, date(2026, 3, 1), time(10, 15), 5]]
    text = "\n".join(",".join(map(str, row)) for row in rows)
    typed = pl.DataFrame(rows[1:], rows[0], orient="row")
    for source in (file(text), workbook(Data=rows), typed):
        frame = read(source, map="client_id=user+card,timestamp=day+at")
        assert frame.select("client_id", "timestamp").row(0) == ("7|2", utc(2026, 3, 1, 10, 15))


def test_dotted_paths_reach_nested_fields_and_no_digit_is_lost(file):
    records = [
        {"after": {"card": {"id": 2**64 + 3}}, "timestamp": 1_772_360_100, "amount": "84.50"},
        {"after": {"card": {"id": "c"}}, "timestamp": "2026-03-02", "amount": 1.234},
    ]
    records[0]["unused"] = {"basket": [1, "a", {}], "empty": {}}
    records[1]["attributes"] = {"age": 412, "mcc": "5411"}
    path = file("\n".join(map(json.dumps, records)), "a.jsonl")
    frame = read(path, map="client_id=after.card.id", attributes="age,mcc")
    assert frame.select("client_id", "timestamp", "amount", "^attributes.*$").rows() == [
        ("18446744073709551619", utc(2026, 3, 1, 10, 15), 84.5, None, None),
        ("c", utc(2026, 3, 2), 1.234, 412.0, "5411"),
    ]


def test_an_attribute_follows_its_values_unless_its_kind_is_declared(file):
    source = table(
        age=["34", "NA"],
        zip=["0742", "8001"],
        mcc=[5411, 1],
        new=[True, False],
        tier=["1", "U"],
    )
    frame = read(file(source), attributes="age,zip,mcc:category,new,tier")
    assert frame.select("^attributes.*$").rows() == [
        (34.0, "0742", "5411", 1.0, "1"),
        (None, "8001", "1", 0.0, "U"),
    ]


def test_a_declared_number_refuses_words():
    assert "--attribute age:category" in refusal(table(age=["old"]), attributes="age:number")


def test_the_incumbent_can_be_a_flag_but_never_a_feature():
    source = table(old=["Yes", "No", None])
    assert read(source, incumbent="old")["incumbent"].to_list() == [1.0, 0.0, None]
    assert "must not learn" in refusal(source, incumbent="old", attributes="old")
