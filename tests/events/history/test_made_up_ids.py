import re

from stream.cli.reading import opened
from stream.settings import Settings
from tests.events.history.samples import CSV, read, table


def ids_for_a_deployment(path):
    with opened(path, Settings(), unique_ids=True) as history:
        return history.frame.collect()["transaction_id"].to_list()


def test_made_up_ids_depend_on_the_files_content_and_end_in_the_row_number(file):
    march = file(table(amount=[1, 2]), "march.csv")
    ids = ids_for_a_deployment(march)
    assert [re.fullmatch(r"file-[0-9a-f]{16}-(\d)", id)[1] for id in ids] == ["0", "1"]
    assert ids_for_a_deployment(file(march.read_bytes(), "renamed.csv")) == ids
    assert not set(ids) & set(ids_for_a_deployment(file(table(amount=[1, 3]), "march.csv")))


def test_a_files_own_ids_are_kept(file):
    assert ids_for_a_deployment(file(CSV)) == ["1", "2", "3"]


def test_a_backtest_still_reads_plain_row_numbers(file):
    assert read(file(table(amount=[1, 2])))["transaction_id"].to_list() == ["0", "1"]
