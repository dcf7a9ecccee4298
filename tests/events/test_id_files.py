"""A file of ids is read as it was meant, or refused with the line."""

import pytest

from stream.errors import InputError
from stream.events import id_files
from stream.records.schema import STANDARD_ENTITIES

_, DEVICE = STANDARD_ENTITIES


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "ids.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return id_files.read_id_file(path, DEVICE)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "d-1\n007\né|3\n",
        "d-1\r007\ré|3",
        "\ufeffDevice ID\r\nd-1\r\n007\r\né|3\r\n",
        '"device_id"\n"d-1"\n"007"\n"é|3"\n""\n',
        "id;;\nd-1;;\n;;\n007;;\né|3;;\n",
        "\n  d-1 \n\n007\u00a0\né|3\t\nd-1\n",
    ],
)
def test_the_ways_of_saving_one_column_give_the_same_ids(read, content):
    assert read(content) == ["d-1", "007", "é|3"]


def test_an_id_keeps_what_its_quotes_protect(read):
    assert read('"a,1"\n"b;2"\n"c""3"\n') == ["a,1", "b;2", 'c"3']


def test_a_whole_number_loses_the_fraction_that_a_data_frame_adds(read):
    assert read("7.0\n10.0.0.0\n1.5\n") == ["7", "10.0.0.0", "1.5"]


def test_ids_may_be_words(read):
    assert read("Corner Shop\nkiosk\nshop-7\n") == ["Corner Shop", "kiosk", "shop-7"]
    assert read("kiosk\n") == ["kiosk"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("d-1\nd-2,stolen\n", "line 2: 'd-2,stolen' is not one id"),
        ("d-1\nd-2;\n", "line 2: only some lines end with"),
        ("d-1\td-2\n", "line 1: .* is not one id"),
        ('d-1\n"d-2\nd-3"\n', "line 2: .* is not one id"),
        ('="007"\n', "line 1: .* is not one id"),
        ("'d-1'\n", "line 1: .* starts with a quote"),
        ('" d-1"\n', "line 1: .* spaces inside its quotes"),
        ("d-1\n4.11111E+15\n", "line 2: .* export the column as text"),
        ('"1,234,567"\n', "line 1: .* export the column as text"),
        ("d-1\n#N/A\n", "line 2: '#N/A' stands for a missing value"),
        ("d-1\nd-\u200b2\n", "line 2: .* invisible character"),
        ("d-1\n" + "7" * 257, "line 2: the id is longer than 256 bytes"),
        ("Fingerprint\nd-1\nd-2\n", "line 1: 'Fingerprint' is unlike .* change it to 'device'"),
        ("d-1\nd-2\n\n2 rows\n", "line 4: '2 rows' is unlike"),
        ("Export 7\n\ndevice\nd-1\n", "line 3: 'device' is a heading, so remove all above it"),
        ("device_id\n\n", "it holds no ids"),
        ("d-1\n".encode("utf-16"), "not UTF-8"),
        ("d-1\n".encode("utf-16-le"), "line 1: .* save the file as CSV UTF-8"),
    ],
)
def test_what_could_be_misread_is_refused(read, content, message):
    with pytest.raises(InputError, match=f"ids.csv: .*{message}"):
        read(content)


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(id_files, "MAX_IDS", 3)
    assert len(read("1\n2\n3\n3\n")) == 3
    with pytest.raises(InputError, match="at most 3 ids"):
        read("1\n2\n3\n4\n")
