import pytest

from tests.events.history.samples import (
    CSV,
    HEADER,
    ROWS,
    SAMPLE,
    assert_is_the_sample,
    described,
    read,
    refusal,
)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(("mark", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CSV),
        ("a.tsv", SAMPLE.write_csv(separator="\t")),
        ("a[1].jsonl", SAMPLE.write_ndjson()),
    ],
    ids=["csv", "tsv", "jsonl"],
)
def test_every_text_format_gives_the_same_rows(file, name, text, mark, ending, suffix):
    assert_is_the_sample(read(file(mark + text.replace("\n", ending), name + suffix)))


def test_parquet_and_data_frames_give_the_same_rows(tmp_path):
    SAMPLE.write_parquet(tmp_path / "export")
    assert_is_the_sample(read(tmp_path / "export"))
    assert_is_the_sample(read(SAMPLE))


def test_a_workbook_is_read_from_the_sheet_and_the_row_that_hold_the_header(workbook):
    rows = [(float(id), *rest) for id, *rest in ROWS]
    data = [[], ["Card payments"], [], SAMPLE.columns, rows[0], [], *rows[1:]]
    path = workbook(Notes=[["Exported on Monday"]], Blank=[], Data=data)
    assert_is_the_sample(read(path))
    assert "the sheet 'Data' alone, of 3" in described(path)


def test_a_shifted_row_in_a_workbook_is_refused(workbook):
    path = workbook(Data=[[], ["Title"], SAMPLE.columns, ROWS[0], ("x", *ROWS[1])])
    assert "row 5: a value lies beyond the last column" in refusal(path)


def test_a_row_with_values_only_in_ignored_columns_is_not_dropped(file):
    text = "client_id,timestamp,amount,note\nc,2026-03-01,5,\n\n,,,lost\n"
    assert "line 4: client_id has no value" in refusal(file(text))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", HEADER, "no transactions"),
        ("a.csv", HEADER + "\n\n", "no transactions"),
        ("a.csv", CSV.encode("latin-1"), "not UTF-8"),
        ("a.csv", CSV + '4,c,2026-05-01,5,"open,0\n', "line 5: a quote"),
        ("a.jsonl", SAMPLE.write_ndjson() + '{"amount": \n', "line 4"),
        ("a.jsonl", SAMPLE.write_ndjson() + '\n{"amount": 5}\n', "line 5"),
        ("a.parquet", "PAR1 and no more", "cannot be read"),
        ("a.xlsx", CSV, "cannot be read"),
    ],
)
def test_a_damaged_file_is_refused_with_its_name_and_the_cause(file, name, content, cause):
    message = refusal(file(content, name))
    assert name in message
    assert cause in message


def test_a_missing_file_is_refused(tmp_path):
    assert "no such file" in refusal(tmp_path / "absent.csv")
