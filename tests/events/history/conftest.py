import gzip
from datetime import date, time

import polars as pl
import pytest
import xlsxwriter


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
