import gzip
import json
import random
import tempfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from stream.errors import InputError
from stream.events.history import ordering, read_history
from stream.settings import OPTIONAL_FIELDS, make_settings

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


@pytest.fixture
def file(tmp_path):
    def write(content, name="history.csv"):
        if isinstance(content, pl.DataFrame):
            content = content.write_csv()
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return write


@pytest.fixture
def workbook(tmp_path):
    def write(**sheets):
        with xlsxwriter.Workbook(tmp_path / "history.xlsx") as book:
            dated = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for number, row in enumerate(rows):
                    for index, cell in enumerate(row):
                        sheet.write(
                            number, index, cell, dated if isinstance(cell, date | time) else None
                        )
        return tmp_path / "history.xlsx"

    return write


class TestFormats:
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
    def test_every_text_format_gives_the_same_rows(self, file, name, text, mark, ending, suffix):
        assert_is_the_sample(read(file(mark + text.replace("\n", ending), name + suffix)))

    def test_parquet_and_data_frames_give_the_same_rows(self, tmp_path):
        SAMPLE.write_parquet(tmp_path / "export")
        assert_is_the_sample(read(tmp_path / "export"))
        assert_is_the_sample(read(SAMPLE))

    def test_a_workbook_is_read_from_the_sheet_and_the_row_that_hold_the_header(self, workbook):
        rows = [(float(id), *rest) for id, *rest in ROWS]
        data = [[], ["Card payments"], [], SAMPLE.columns, rows[0], [], *rows[1:]]
        path = workbook(Notes=[["Exported on Monday"]], Blank=[], Data=data)
        assert_is_the_sample(read(path))
        assert "the sheet 'Data' alone, of 3" in described(path)

    @pytest.mark.parametrize(
        "text",
        [
            "Card payments, March\n\n" + CSV,
            CSV.replace("\n", "\n\n") + ",,,,,\n  \n",
            CSV.replace("\n", "\n\n"),
            CSV.replace("\n", "\r"),
            CSV.replace("\n", ",\n"),
            CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
            CSV.replace(HEADER, "Transaction ID,CLIENT-ID, TimeStamp ,Amount,merchantId,Fraud?"),
            CSV.replace(",", ", ").replace(",  ", ", "),
            SAMPLE.write_csv(separator=";", decimal_comma=True),
            SAMPLE.write_csv(quote_char="'", quote_style="non_numeric"),
            SAMPLE.write_csv(quote_char="'"),
        ],
    )
    def test_titles_empty_rows_quotes_and_spelling_change_nothing(self, file, text):
        assert_is_the_sample(read(file(text)))

    def test_text_that_looks_like_markup_or_a_formula_stays_as_written(self, file):
        names = ["<script>", "=SUM(A1)", "[red]", "two\nlines", '5" nails']
        assert read(file(table(merchant_id=names)))["merchant_id"].to_list() == names

    def test_an_inch_mark_needs_no_quotes(self, file):
        assert read(file(CSV.replace("O'Brien", '5" nails')))["merchant_id"][2] == '5" nails'

    def test_shifted_rows_are_refused_with_their_lines(self, file):
        long, short = "4,c,2026-05-01,5,Smith, Jones,\n", "5,c,2026-05-01,5,0\n"
        text = "Title\n" + CSV.replace("Café ", "").replace("h, J", "h\nJ") + long + "\n" + short
        message = refusal(file(text))
        assert "line 7: expected 6 values, got 7" in message
        assert message.endswith("Also line 9")

    def test_a_short_row_far_down_is_not_padded(self, file):
        text = CSV + "4,c,2026-05-01,5,m,0\n" * 5_000 + "5,c,2026-05-01,5,0\n"
        assert "line 5005: expected 6 values, got 5" in refusal(file(text))

    def test_a_shifted_row_in_a_workbook_is_refused(self, workbook):
        path = workbook(Data=[[], ["Title"], SAMPLE.columns, ROWS[0], ("x", *ROWS[1])])
        assert "row 5: a value lies beyond the last column" in refusal(path)

    def test_a_row_with_values_only_in_ignored_columns_is_not_dropped(self, file):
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
    def test_a_damaged_file_is_refused_with_its_name_and_the_cause(
        self, file, name, content, cause
    ):
        message = refusal(file(content, name))
        assert name in message
        assert cause in message

    def test_a_missing_file_is_refused(self, tmp_path):
        assert "no such file" in refusal(tmp_path / "absent.csv")


class TestColumns:
    def test_the_frame_has_every_column_whatever_the_file_lacks(self):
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

    def test_a_missing_column_is_answered_with_the_columns_and_the_flag(self, file):
        message = refusal(file("TX_DATETIME,Customer No,TX_AMOUNT\n2026-03-01,7,5\n"))
        flags = "--map 'client_id=Customer No' --map timestamp=TX_DATETIME --map amount=TX_AMOUNT"
        assert flags in message
        assert "'TX_DATETIME', 'Customer No', 'TX_AMOUNT'" in message

    def test_a_misspelled_map_is_answered_with_the_nearest_column(self):
        assert "did you mean 'terminal'" in refusal(table(terminal=[1]), map="merchant_id=termnal")

    def test_two_columns_of_one_name_are_refused(self, file):
        assert "rename one" in refusal(file("client_id,timestamp,amount,amount\nc,2026-03-01,1,2"))

    def test_the_map_joins_a_client_and_a_time_from_two_columns_each(self, file, workbook):
        rows = [["user", "card", "day", "at", "amount"], [7, 2, date(2026, 3, 1), time(10, 15), 5]]
        text = "\n".join(",".join(map(str, row)) for row in rows)
        typed = pl.DataFrame(rows[1:], rows[0], orient="row")
        for source in (file(text), workbook(Data=rows), typed):
            frame = read(source, map="client_id=user+card,timestamp=day+at")
            assert frame.select("client_id", "timestamp").row(0) == ("7|2", utc(2026, 3, 1, 10, 15))

    def test_dotted_paths_reach_nested_fields_and_no_digit_is_lost(self, file):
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

    def test_an_attribute_follows_its_values_unless_its_kind_is_declared(self, file):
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

    def test_a_declared_number_refuses_words(self):
        assert "--attribute age:category" in refusal(table(age=["old"]), attributes="age:number")

    def test_the_incumbent_can_be_a_flag_but_never_a_feature(self):
        source = table(old=["Yes", "No", None])
        assert read(source, incumbent="old")["incumbent"].to_list() == [1.0, 0.0, None]
        assert "must not learn" in refusal(source, incumbent="old", attributes="old")

    @pytest.mark.parametrize("ids", [[7.0], ["7.0"], [" 7 "], [7], [Decimal(7)]])
    def test_a_whole_number_is_one_id_however_it_is_stored(self, ids):
        assert read(table(client_id=ids))["client_id"][0] == "7"

    def test_null_is_no_merchant_but_namibia_is_a_country(self, file):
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
    def test_an_unusable_id_is_refused(self, client, cause):
        assert cause in refusal(table(client_id=[client]))


class TestNumbers:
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
    def test_amounts_are_read_as_people_write_them(self, written, meant):
        assert read(table(amount=written))["amount"].to_list() == meant

    @pytest.mark.parametrize(
        ("written", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]
    )
    def test_an_ambiguous_amount_needs_the_decimal_mark(self, file, written, point, comma):
        path = file(table(amount=["5", written]))
        assert f"line 3: amount '{written}'" in refusal(path)
        assert "--decimal-mark" in refusal(path)
        assert read(path, decimal_mark=".")["amount"][1] == point
        assert read(path, decimal_mark=",")["amount"][1] == comma

    @pytest.mark.parametrize(
        "bad", ["abc", "inf", "NAN", "1e999", "1e16", "", "12,5", "1.2.3", "€5"]
    )
    def test_a_bad_amount_is_refused_with_its_line(self, file, bad):
        assert "line 4: amount" in refusal(file(table(amount=["$1.5", "$2.5", bad])))

    def test_many_bad_rows_are_counted(self):
        assert refusal(table(amount=["x"] * 25)).endswith("9, 10 and 15 more")

    def test_minor_units_and_rates_are_not_applied(self):
        frame = read(
            table(amount=[8450], currency=["EUR"]),
            minor_units=True,
            currency="CHF",
            rates="EUR=0.9",
        )
        assert frame["amount"][0] == 8450


class TestTimes:
    @pytest.mark.parametrize(
        "written",
        [
            *("2026-03-21T10:15:00Z", "2026-03-21T11:15:00+01:00", "2026-03-21 05:15:00.000-0500"),
            *("2026-03-21 10:15:00+00", "2026-03-21 12:15:00 +0200", "2026-03-21 10:15:00 UTC"),
            *("2026-03-21t10:15:00z", "2026-03-21 11:15:00,000"),
            *("2026-03-21 11:15", "20260321T101500Z", "20260321111500", 202603211115),
            *(
                "21.03.2026 11:15",
                "3/21/2026 11:15 AM",
                "21 Mar 2026 11:15",
                "March 21, 2026 11:15",
            ),
            *(1_774_088_100, "1774088100", 1_774_088_100.0, 1_774_088_100_000),
            *(
                datetime(2026, 3, 21, 11, 15),
                datetime(2026, 3, 21, 19, 15, tzinfo=ZoneInfo("Asia/Tokyo")),
            ),
        ],
    )
    def test_every_spelling_is_the_same_instant(self, written):
        frame = read(table(timestamp=[written]), timezone="Europe/Zurich")
        assert frame["timestamp"][0] == utc(2026, 3, 21, 10, 15)

    @pytest.mark.parametrize("written", [date(2026, 3, 21), "2026-03-21", 20260321])
    def test_a_date_is_its_local_midnight(self, written):
        frame = read(table(timestamp=[written]), timezone="Europe/Zurich")
        assert frame["timestamp"][0] == utc(2026, 3, 20, 23)

    def test_skipped_and_repeated_hours_have_the_offset_from_before_the_change(self):
        source = table(timestamp=["2026-03-29 02:30", "2026-10-25 02:30"])
        times = read(source, timezone="Europe/Zurich")["timestamp"].to_list()
        assert times == [utc(2026, 3, 29, 1, 30), utc(2026, 10, 25, 0, 30)]

    @pytest.mark.parametrize(
        ("unit", "count", "meant"),
        [
            ("d", 179, utc(2000, 6, 30)),
            ("s", 86_401, utc(2000, 1, 4, 0, 0, 1)),
            ("ms", 864_000_000, utc(2000, 1, 13)),
        ],
    )
    def test_counts_from_an_unknown_origin_need_their_unit(self, unit, count, meant):
        source = table(timestamp=[0, count])
        assert "--time-unit" in refusal(source)
        assert read(source, time_unit=unit)["timestamp"].to_list() == [utc(2000, 1, 3), meant]
        assert "unknown origin" in described(source, time_unit=unit)

    def test_epoch_seconds_stay_so_when_the_unit_is_given(self):
        frame = read(table(timestamp=[1_774_088_100]), time_unit="s")
        assert frame["timestamp"][0] == utc(2026, 3, 21, 10, 15)

    def test_day_and_month_are_never_guessed(self):
        source = table(timestamp=["03/04/2026"])
        assert "--time-format '%d/%m/%Y' or '%m/%d/%Y'" in refusal(source)
        assert read(source, time_format="%d/%m/%Y")["timestamp"][0] == utc(2026, 4, 3)
        assert read(source, time_format="%m/%d/%Y")["timestamp"][0] == utc(2026, 3, 4)

    def test_one_clear_date_settles_the_order_for_times_and_labels(self):
        source = table(
            timestamp=["03/04/2026", "13/04/2026"],
            fraud=[1, 0],
            label_timestamp=["05/06/2026", None],
        )
        first = read(source).select("timestamp", "label_timestamp").row(0)
        assert first == (utc(2026, 4, 3), utc(2026, 6, 5))

    def test_a_year_of_two_digits_needs_the_layout(self):
        source = table(timestamp=["13/04/26"])
        assert "--time-format" in refusal(source)
        assert read(source, time_format="%d/%m/%y")["timestamp"][0] == utc(2026, 4, 13)

    @pytest.mark.parametrize(
        "bad", ["04/15/2026", "31/02/2026", "soon", "0001-01-01", "2026031", ""]
    )
    def test_a_bad_time_is_refused_with_its_line(self, file, bad):
        path = file(table(timestamp=["13/04/2026", "14/04/2026", bad]))
        assert "line 4: timestamp" in refusal(path)

    @pytest.mark.parametrize("layout", ["%H", "%Q", "%d/%m/%Y %Z", "dd/mm/yyyy"])
    def test_a_useless_layout_is_refused(self, layout):
        assert "--time-format" in refusal(table(timestamp=["03/04/2026"]), time_format=layout)


class TestLabels:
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
    def test_blank_is_unknown_and_never_genuine(self, written):
        assert read(table(fraud=written))["fraud"].to_list() == [True, False, None]

    @pytest.mark.parametrize(
        ("written", "word"), [(["Chargeback", "ok", ""], "chargeback"), ([2, 1, None], "2")]
    )
    def test_other_words_need_naming(self, written, word):
        assert "--fraud-value" in refusal(table(fraud=written))
        assert read(table(fraud=written), fraud_values=word)["fraud"].to_list() == [
            True,
            False,
            None,
        ]

    def test_only_a_fraud_has_a_label_time_which_is_its_own_or_delayed(self):
        source = table(
            fraud=[1, 1, 0, None], label_timestamp=["2026-03-20", None, "2026-03-20", None]
        )
        times = read(source, label_delay="2d")["label_timestamp"].to_list()
        assert times == [utc(2026, 3, 20), utc(2026, 3, 3, 1), None, None]

    def test_a_delay_is_uniform_in_its_range_and_depends_on_the_id_alone(self):
        def delays(ids):
            frame = read(table(transaction_id=ids, fraud=1), label_delay="5d..15d")
            return (frame["label_timestamp"] - frame["timestamp"]).dt.total_seconds() / 86_400

        days = delays(range(4_000))
        assert 5 <= days.min() <= days.max() <= 15
        assert [days.quantile(q) for q in (0.1, 0.5, 0.9)] == pytest.approx([6, 10, 14], abs=0.25)
        assert delays([3_000, 17]).to_list() == [days[3_000], days[17]]


class TestOrder:
    def test_ties_go_by_id_with_numbers_in_numeric_order(self):
        source = table(transaction_id=["b", "10", "9", "a"], timestamp=["2026-03-01"] * 4)
        assert read(source)["transaction_id"].to_list() == ["9", "10", "a", "b"]

    def test_without_ids_they_are_row_numbers_and_ties_go_by_content(self, file):
        text = "client_id,timestamp,amount\nz,2026-03-02,1\n\nb,2026-03-01,1\na,2026-03-01,1\n"
        assert read(file(text))["transaction_id"].to_list() == ["2", "1", "0"]

    @pytest.mark.parametrize("has_ids", [True, False])
    def test_neither_the_order_of_rows_nor_sorting_in_shares_changes_anything(
        self, has_ids, monkeypatch
    ):
        draw = random.Random(1).randrange
        rows = [
            (draw(200), draw(9), date(2026, 3, 1 + draw(20)), draw(5), draw(2)) for _ in range(500)
        ]
        names = [
            "transaction_id" if has_ids else "ignored",
            "client_id",
            "timestamp",
            "amount",
            "fraud",
        ]
        source = pl.DataFrame(rows, names, orient="row")
        whole = read(source, label_delay="1d..9d")
        monkeypatch.setattr(ordering, "SHARE_ROWS", 50)
        monkeypatch.setattr(ordering, "SAMPLES_PER_SHARE", 10)
        shared = read(source.reverse(), label_delay="1d..9d")
        compared = pl.all() if has_ids else pl.exclude("transaction_id")
        assert_frame_equal(shared.select(compared), whole.select(compared))
        assert shared["timestamp"].dt.date().to_list() == sorted(row[2] for row in rows)
        assert "Clients: 9." in described(source)

    def test_chunks_cover_the_history_in_order_and_the_copy_is_then_removed(
        self, tmp_path, monkeypatch
    ):
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        with read_history(table(amount=range(5)).reverse(), make_settings()) as history:
            assert [chunk["amount"].to_list() for chunk in history.chunks(2)] == [
                [0, 1],
                [2, 3],
                [4],
            ]
            assert list(tmp_path.iterdir())
        assert not list(tmp_path.iterdir())


class TestAccount:
    def test_it_gives_the_columns_the_span_and_the_counts(self, file):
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

    def test_a_file_without_labels_or_merchants_is_read_and_told_what_to_add(self):
        source = table(is_fraud=[0], terminal=[1])
        with read_history(source, make_settings()) as history:
            assert (history.labelled, history.frauds, history.unknown) == (False, 0, 1)
        assert "--map fraud=is_fraud" in described(source)
        assert "--map merchant_id=terminal" in described(source)

    def test_a_span_too_short_for_the_delay_is_pointed_out(self):
        assert "0 of 1 frauds are known before it ends" in described(SAMPLE, label_delay="90d")

    def test_currencies_without_a_rate_are_pointed_out(self):
        source = table(currency=["USD", "JPY"])
        assert "without a rate: JPY, USD" in described(source)
        assert "without a rate" not in described(source, currency="USD", rates="JPY=0.007")

    def test_repeated_ids_are_kept_and_counted(self):
        source = table(transaction_id=[1, 1, 2, 1])
        assert len(read(source)) == 4
        assert "repeat a transaction_id: 2" in described(source)

    def test_a_header_cannot_send_control_codes_to_the_terminal(self):
        assert "\x1b" not in described(table(**{"\x1b[2J": [1]}))
