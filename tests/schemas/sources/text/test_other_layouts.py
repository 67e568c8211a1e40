"""Workbooks, JSON arrays, R's tables and padded quotes."""

import datetime
import json
import re
import zipfile

import openpyxl
import pyarrow as pa
import pytest

from incdt_schemas import InputError
from incdt_schemas.records.settings import ReadSettings
from incdt_schemas.sources.text import lines
from incdt_schemas.sources.text.conversion import open_reader
from incdt_schemas.sources.text.header import BAD_ROW
from support.reading import read

RECORDS = [{"a": 1, "b": 'é ], {"x"'}, {"a": 2.5, "b": None}, {"a": None, "b": "z"}]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_is_read_below_its_title_in_its_own_types(tmp_path):
    day = datetime.datetime(2024, 1, 2)
    rows = [["Customers"], [], ["zip", "x", "day", "ok", "note"], ["01234", 1.234, day, True, 'a\t"b"\nc']]
    rows += [["90210", "#DIV/0!", day, False], ["10001", 2, None, True, "d"]]
    path = workbook(tmp_path / "t.xlsx", empty=[], other=[["k"], ["a, b"], ["c, d"]], data=rows)
    found = read(path, decimal="comma")
    assert found.table.to_pydict() == {
        "zip": ["01234", "90210", "10001"],
        "x": [1.234, None, 2],
        "day": [day.date(), day.date(), None],
        "ok": [True, False, True],
        "note": ['a\t"b"\nc', None, "d"],
    }
    assert 'the sheet "data", and not "other"' in found.printed
    assert read(path, sheet="other").table.to_pydict() == {"k": ["a, b", "c, d"]}
    with pytest.raises(InputError, match='Did you mean "other"'):
        read(path, sheet="Other")


def test_a_column_of_a_sheet_has_one_type_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("incdt_schemas.sources.text.workbook._BATCH_CELLS", 8)
    day = datetime.datetime(2024, 1, 2)
    rows = [["x", "seen", "note", "ok"], *[[1, day, day, True]] * 2, [2.5, day.replace(hour=6), "late", "no"]]
    assert read(workbook(tmp_path / "t.xlsx", data=rows)).table.to_pydict() == {
        "x": [1, 1, 2.5],
        "seen": [day, day, day.replace(hour=6)],
        "note": ["2024-01-02", "2024-01-02", "late"],
        "ok": ["true", "true", "no"],
    }


def test_a_stream_gets_a_sheet_as_text(tmp_path):
    path = workbook(tmp_path / "t.xlsx", data=[["Title"], ["x", "name"], [1.5, "a"], [2, None]])
    records = pa.concat_tables(open_reader(str(path), "csv", ReadSettings(), is_lenient=True).records())
    assert records.to_pydict() == {"x": ["1.5", "2"], "name": ["a", None], BAD_ROW: [None, None]}


@pytest.mark.parametrize("stated", ["A1", "A1:B2"])
def test_a_sheet_that_understates_its_size_loses_no_row(stated, tmp_path):
    whole = workbook(tmp_path / "whole.xlsx", data=[["a", "b"], [1, 2], [3], [5, 6]])
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, re.sub(b'ref="A1:B4"', f'ref="{stated}"'.encode(), source.read(name)))
    assert read(tmp_path / "t.xlsx").table.to_pydict() == {"a": [1, 3, 5], "b": [2, None, 6]}


@pytest.mark.parametrize("block_bytes", [5, 1000])
@pytest.mark.parametrize(("indent", "encoding"), [(None, "utf-8"), (2, "utf-8-sig"), (None, "cp1252")])
def test_a_json_array_gives_its_records(indent, encoding, block_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block_bytes)
    (tmp_path / "t.json").write_text(json.dumps(RECORDS, indent=indent, ensure_ascii=False), encoding)
    assert read(tmp_path / "t.json").table.to_pylist() == RECORDS


@pytest.mark.parametrize("delimiter", [" ", "\t", ",", ";"])
def test_the_row_names_of_r_are_an_index(delimiter, tmp_path):
    text = '"x"|"y"\n"1"|1.5|"a \\"b\\""\n"2"|NA|"c"\n"3"|2|"d e"\n'
    (tmp_path / "t.txt").write_text(text.replace("|", delimiter))
    assert read(tmp_path / "t.txt").table.to_pydict() == {
        "__index_level_0__": [1, 2, 3],
        "x": [1.5, None, 2],
        "y": ['a "b"', "c", "d e"],
    }


@pytest.mark.parametrize("block_bytes", [7, 1000])
def test_padding_goes_from_before_a_quoted_cell_and_stays_within_it(block_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block_bytes)
    (tmp_path / "t.csv").write_text('n, t\n1, "x"\n' + '2, "said, ""no"",\nthen,  ""yes"""\n' * 3)
    assert read(tmp_path / "t.csv").table["t"].to_pylist() == ["x", *['said, "no",\nthen,  "yes"'] * 3]


def test_a_json_array_may_stand_in_a_code_fence(tmp_path):
    (tmp_path / "t.json").write_text(f"// export\n```json\n{json.dumps(RECORDS)}\n```\n")
    assert read(tmp_path / "t.json").table.to_pylist() == RECORDS
