import json

import polars as pl
import pytest

from tests.events.history.samples import described, read, refusal

FORMATS = ["csv", "jsonl", "parquet", "workbook", "frame"]
AGES = [number % 90 + 0.5 for number in range(2_000)]


@pytest.fixture
def history(file, workbook, tmp_path):
    """Each value keeps its own type, in the formats that allow that."""

    def write(format, values):
        rows = [
            {"client_id": "c", "timestamp": 1_772_323_200 + row, "amount": 1, "age": value}
            for row, value in enumerate(values)
        ]
        if format == "jsonl":
            return file("\n".join(map(json.dumps, rows)), "history.jsonl")
        if format == "workbook":
            return workbook(sheet=[list(rows[0]), *(list(row.values()) for row in rows)])
        frame = pl.DataFrame([row | {"age": str(row["age"])} for row in rows])
        if format == "parquet":
            frame.write_parquet(tmp_path / "history.parquet")
            return tmp_path / "history.parquet"
        return file(frame) if format == "csv" else frame

    return write


def ages(source):
    return read(source, attributes="age")["attributes.age"].to_list()


@pytest.mark.parametrize("odd", ["N/A", "-", "", "unknown"])
@pytest.mark.parametrize("format", FORMATS)
def test_one_placeholder_or_word_among_numbers_is_missing(history, format, odd):
    assert ages(history(format, [*AGES, odd])) == [*AGES, None]


def test_words_that_are_read_as_missing_are_reported(history):
    said = described(history("csv", [*AGES, "old", "old"]), attributes="age")
    assert "Words in age, such as 'old', are read as missing: 2." in said


@pytest.mark.parametrize("format", ["csv", "jsonl", "workbook"])
def test_many_words_among_more_numbers_are_refused_with_the_cure(history, format):
    said = refusal(history(format, [1, 2, 3, "U"]), attributes="age")
    assert "age 'U' is not a number" in said and "--attribute age:category" in said


@pytest.mark.parametrize("values", [["5411", "5812"], ["1", "2", "3", "U"]])
@pytest.mark.parametrize("format", ["jsonl", "parquet", "frame"])
def test_digits_that_the_format_stores_as_text_are_categories(history, format, values):
    assert ages(history(format, values)) == values


def test_json_follows_the_type_of_most_values_as_the_topic_does(history):
    assert ages(history("jsonl", [1, 2, "3", float("nan")])) == [1, 2, 3, None]
    assert ages(history("jsonl", ["1", "2", 3, "N/A"])) == ["1", "2", "3", None]


def test_one_leading_zero_makes_codes_only_of_values_that_have_one_length(history):
    assert ages(history("csv", [*range(200), "05"]))[-1] == 5
    assert ages(history("csv", [*range(8_000, 8_200), "0742"]))[-1] == "0742"
