"""Text files as people save them give the values of their clean twins, or a message that names the doubt."""

import csv
import datetime
import gzip
import io
import random
import threading

import pyarrow as pa
import pytest

from incdt_schemas import InputError
from incdt_schemas.columns.values import Kind
from incdt_schemas.records.settings import ReadSettings
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.text import lines
from incdt_schemas.sources.text.delimited import DelimitedFile
from incdt_schemas.sources.text.dialect import Dialect
from support.reading import read
from support.tables import write

CLEAN = 'town,n,x\nKöln,1,0.5\n"a,\nb",2,\nOslo,3,2.25\n'
VALUES = {"town": ["Köln", "a,\nb", "Oslo"], "n": [1, 2, 3], "x": [0.5, None, 2.25]}
DAY = datetime.date(2024, 1, 31)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def stream_records(path, settings):
    table = pa.concat_tables(DelimitedFile(str(path), settings, is_lenient=True).records())
    return [list(row.values()) for row in table.to_pylist()]


def column(*cells, delimiter="\t"):
    return f"row{delimiter}v\n" + "".join(f"{row}{delimiter}{cell}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("content", "printed"),
    [
        (CLEAN, "UTF-8; commas"),
        (CLEAN.encode("utf-8-sig"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.encode("utf-16-be"), "UTF-16-BE"),
        (CLEAN.encode("utf-32"), "UTF-32"),
        (CLEAN.encode("cp1252"), "Windows-1252"),
        (gzip.compress(CLEAN.replace("\n", "\r\n").encode("utf-16"), mtime=0), "gzip"),
        (CLEAN.replace("\n", "\r"), ""),
        (CLEAN.rstrip(), ""),
        (CLEAN.replace("ö", "o\u0308"), ""),
        ('town;n;x\nKöln;1;0,5\n"a,\nb";2;\nOslo;3;2,25\n', 'semicolons; decimal commas in "x"'),
        ('sep=|\ntown|n|x\nKöln|1|0.5\n"a,\nb"|2|NULL\nOslo|3|2.25\n', "pipes"),
        ('town , n , x\nKöln , 1 , 0.5\n"a,\nb", 2, ?\n Oslo, "3", 2.25\n', ""),
        ('town,n,x,\nKöln,1,0.5,\n"a,\nb",2,,\nOslo,3,2.25,\n', ""),
        ('town,n,x\nKöln,1,0.5,\n"a,\nb",2,,\nOslo,3,2.25,\n', ""),
        (CLEAN.replace("x\n", "x,\n"), ""),
        ("Customers\n\n" + CLEAN, "the header on line 3"),
        ("Customers, all of them\n" + CLEAN, "the header on line 2"),
        ("Report,,\n,,\n" + CLEAN + ",,\n  \n", "the header on line 3"),
        ("Exported:,2024-01-31,\n" + CLEAN, "the header on line 2"),
        ("Place,Figures,\n" + CLEAN, "the header on line 2"),
        ("# by a, b, c\n" + CLEAN + "(3 rows)\n", "the header on line 2"),
        (CLEAN.replace("x\n", "x\n,pieces,kg\n"), "a row of units"),
        (CLEAN + "Total,6,\n", "totals"),
        (CLEAN.replace("Oslo", "town,n,x\nOslo"), "a repeated header"),
    ],
)
def test_a_saved_form_reads_as_the_clean_file(saved, content, printed):
    found = read(saved(content))
    assert found.table.to_pydict() == VALUES
    assert printed in found.printed


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", " ", "NA", "#DIV/0!", "-", "+2"], [1, None, None, None, None, 2]),
        (['"1,234.5"', "12,345,678", "1,23,456"], [1234.5, 12345678, 123456]),
        (["1.234,5", "1\xa0234,5", "-,5"], [1234.5, 1234.5, -0.5]),
        (["(5)", "5-", "\u22125", "\uff15", "$5.50", "5 €", "5%", "1'000"], [-5, -5, -5, 5, 5.5, 5, 0.05, 1000]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["01234", "90210"], ["01234", "90210"]),
        (["89441000301641313004", "89441000301641313005"], ["89441000301641313004", "89441000301641313005"]),
        (["true", "FALSE", "NULL"], [True, False, None]),
        (["Yes", "no", "Y", "TRUE"], [True, False, True, True]),
        (["Yes", "No"], ["Yes", "No"]),
        (["NA", "DE", "?"], ["NA", "DE", None]),
        (["NA", "gold", "None"], [None, "gold", "None"]),
        (["NA", "gold", ""], ["NA", "gold", None]),
        (["31/01/2024", "1.2.2024"], [DAY, datetime.date(2024, 2, 1)]),
        (["1/31/24", "1/2/99"], [DAY, datetime.date(1999, 1, 2)]),
        (["2024-01-31", "2024/1/31", "31 Jan 2024", "January 31, 2024", "31-JAN-24"], [DAY] * 5),
        (
            ["1/31/2024 12:30 AM", "2024-01-31T02:30:00.000000001+02:00", "2024-01-31 00:30:00 UTC"],
            [datetime.datetime(2024, 1, 31, 0, 30)] * 3,
        ),
        (["30/02/2024", "1.2.10"], ["30/02/2024", "1.2.10"]),
    ],
)
def test_cells(saved, cells, values):
    assert read(saved(column(*cells))).table["v"].to_pylist() == values


@pytest.mark.parametrize(
    ("cell", "setting", "readings"),
    [
        ("1.234", "decimal", {"point": 1.234, "comma": 1234}),
        ("1,234", "decimal", {"point": 1234, "comma": 1.234}),
        ("01/02/2024", "date_order", {"dmy": datetime.date(2024, 2, 1), "mdy": datetime.date(2024, 1, 2)}),
    ],
)
def test_an_ambiguous_column_is_named_until_a_setting_decides(saved, cell, setting, readings):
    path = saved(column("", cell, delimiter=";"))
    message = read(path).conflicts["v"]
    assert f'"{cell}" in column "v", row 2' in message
    assert f"--set {setting}=" in message
    for choice, value in readings.items():
        assert read(path, **{setting: choice}).table["v"].to_pylist() == [None, value]


def test_other_columns_and_other_files_decide_an_ambiguous_one(saved):
    assert read(saved("a;b\n1.234;0,5\n")).table.to_pydict() == {"a": [1234], "b": [0.5]}
    found = read(saved(column("02/01/2024"), "a.csv"), saved(column("31/01/2024"), "b.csv"))
    assert found.table["v"].to_pylist() == [datetime.date(2024, 1, 2), DAY]


def test_what_a_file_shows_goes_before_what_a_model_remembers(saved):
    expected = Expected(remembered=ReadSettings(decimal="comma", delimiter=";", encoding="cp1251"))
    assert read(saved("a,b,é\n1.234,0.5,1\n"), expected=expected).table.to_pylist() == [{"a": 1.234, "b": 0.5, "é": 1}]
    assert read(saved("a;я\n1.234;1\n".encode("cp1251")), expected=expected).table.to_pylist() == [{"a": 1234, "я": 1}]


@pytest.mark.parametrize(
    "cells",
    [("90210", "01234"), ("1", "2.5"), ("1.50", "A7"), ("NA", "US"), ("", "x"), ("1.234", "1,5"), ("true", "no")],
)
def test_files_agree_as_one_file_would(saved, cells):
    parts = [saved(column(cell), f"{number}.csv") for number, cell in enumerate(cells)]
    assert read(*parts).table["v"].to_pylist() == read(saved(column(*cells))).table["v"].to_pylist()


def test_files_from_two_countries_are_each_read_in_their_own_way(saved):
    assert read(saved(column("1,5"), "a.csv"), saved(column("2.5"), "b.csv")).table["v"].to_pylist() == [1.5, 2.5]


def test_a_text_file_follows_the_parquet_beside_it(saved, tmp_path):
    parts = write(tmp_path / "a.parquet", {"row": [0], "v": ["A1"]}), saved(column("12"), "b.csv")
    assert read(*parts).table["v"].to_pylist() == ["A1", "12"]


def test_kinds_and_an_encoding_that_show_after_a_million_rows(saved):
    found = read(saved(("a,b,c,d\n" + "1,1.50,,x\n" * 1_000_001 + "0.5,text,7,é\n").encode("cp1252")))
    assert found.table.num_rows == 1_000_002
    ends = found.table.take([0, 1_000_001]).to_pydict()
    assert ends == {"a": [1, 0.5], "b": ["1.50", "text"], "c": [None, 7], "d": ["x", "é"]}
    assert '"b" looks like numbers or dates, but is read as text since it has "text" in row 1,000,002' in found.printed


def test_a_clean_file_is_read_once(saved):
    assert read(saved("a,b,c\n" + "1,1.5,x\n" * 400_000)).second_passes == 0


def test_names(saved):
    found = read(saved(",x,x,x_2,X,,y\n0,1,2,3,4,5,6\n"))
    assert found.table.schema.names == ["column_1", "x", "x_3", "x_2", "X", "column_6", "y"]
    assert read(saved(",x\n0,1\n")).table.schema.names == ["__index_level_0__", "x"]
    assert read(saved("7,8\n"), header_line=0).table.to_pylist() == [{"column_1": 7, "column_2": 8}]
    parts = saved("Age,zip code\n1,2\n", "a.csv"), saved("ZIP_CODE,age\n04,3\n", "b.csv")
    assert read(*parts).table.to_pydict() == {"Age": [1, 3], "zip code": ["2", "04"]}


def test_spark_writes_quotes_with_backslashes(saved):
    assert read(saved('a,b\n"say \\"x, y\\"",1\n')).table["a"].to_pylist() == ['say "x, y"']
    assert read(saved('a,b\n"C:\\",1\n"D:\\",2\n')).table["a"].to_pylist() == ["C:\\", "D:\\"]


def test_the_missing_setting_replaces_the_spellings_among_text(saved):
    found = read(saved("a,b\n-999,?\nNA,unknown\n5,NA\n6,x\n"), missing="-999,unknown")
    assert found.table.to_pydict() == {"a": [None, None, 5, 6], "b": ["?", None, "NA", "x"]}


def test_cells_are_read_as_a_model_has_learnt_them(saved):
    expected = Expected(
        kinds={"zip": Kind.CATEGORY, "n": Kind.NUMBER, "flag": Kind.BOOLEAN, "job": Kind.CATEGORY, "ok": Kind.CATEGORY},
        categories={"job": (" Private", "?", "it's"), "ok": ("No", "Yes")},
    )
    found = read(
        saved("ZIP,n,flag,job,ok\n1,007,yes,Private,TRUE\n2,8,0,?,n\n3,9,F,it\u2019s,maybe\n"), expected=expected
    )
    assert found.table.to_pydict() == {
        "zip": ["1", "2", "3"],
        "n": [7, 8, 9],
        "flag": [True, False, False],
        "job": [" Private", "?", "it's"],
        "ok": ["Yes", "No", "maybe"],
    }
    assert '"about 5" in row 2' in read(saved("n,m\n1,1\nabout 5,1\n"), expected=expected).conflicts["n"]


def test_json_lines_with_absent_late_and_nested_keys(saved, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 16)
    first = saved('{"a": 1, "d": "31 Jan 2024"}\r\n\r\n{"a": 1.234, "deep": [1]}\r\n{"b": "007"}', "a.jsonl")
    found = read(first, saved(gzip.compress('{"c": true}'.encode("utf-16")), "b.ndjson.gz"), decimal="comma")
    assert found.table.to_pydict() == {
        "a": [1, 1.234, None, None],
        "d": [DAY, None, None, None],
        "b": [None, None, "007", None],
        "c": [None, None, None, True],
    }
    assert "lists or objects" in found.conflicts["deep"]


@pytest.mark.parametrize("block_bytes", [1, 7, 40, 1000])
def test_quoted_line_breaks_and_row_numbers_hold_across_blocks(saved, monkeypatch, block_bytes):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block_bytes)
    rows = [[f"k{row}", "é,\n" * (row % 5) + 'a "b"', "\n" * (row % 3) + "c"] for row in range(30)]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([["a", "b", "c"], *rows, ["short"], *rows])
    path, settings = str(saved(text.getvalue())), ReadSettings(delimiter=",", header_line=1)
    whole = [[*row, None] for row in rows]
    assert stream_records(path, settings) == [*whole, [None, None, None, "short"], *whole]
    with pytest.raises(InputError, match="Row 32 of"):
        list(DelimitedFile(path, settings).batches())


def test_no_thread_of_arrow_reads_the_file(saved, monkeypatch):
    """One that reads ahead can deadlock when the file is refused, and the process then never ends."""
    readers, blocks = set(), lines.TextFile.blocks

    def watched(file):
        for block in blocks(file):
            readers.add(threading.get_ident())
            yield block

    monkeypatch.setattr(lines.TextFile, "blocks", watched)
    assert sum(map(len, DelimitedFile(str(saved("a,b\n1,2\n")), ReadSettings()).batches())) == 1
    assert readers == {threading.get_ident()}


def test_a_bad_row_that_is_not_utf_8_is_set_aside_alone(saved):
    path = saved("a,b\né,é\n\n# note\né,é\n".encode() + b'\x97\n\x97,2\n3,4\n5,"6')
    found = stream_records(path, ReadSettings())
    assert [row[-1] for row in found] == [None, None, "\ufffd", "\ufffd,2", None, '5,"6\n']
    assert [row[:-1] for row in found if not row[-1]] == [["é", "é"], ["é", "é"], ["3", "4"]]


@pytest.mark.parametrize("has_backslashes", [False, True])
def test_a_block_ends_where_pythons_reader_ends_a_row(has_backslashes):
    chance = random.Random(0)
    pieces = ['"', '"', ",", "\n", "a", *(['\\"', "\\\\"] if has_backslashes else ["\\"])]
    for _ in range(2000):
        text = "".join(chance.choices(pieces, k=chance.randrange(14))) + "\n"
        written = text.splitlines(keepends=True)
        reader = csv.reader([*written, "end\n"], escapechar="\\" if has_backslashes else None)
        whole = max([0, *(reader.line_num for _ in reader if reader.line_num <= len(written))])
        # Python alone takes a backslash after a closing quote for text.
        if not (has_backslashes and '"\\' in text):
            found = Dialect(",", has_backslashes, False).whole_rows(text.encode())
            assert found == ("".join(written[:whole]).encode(), "".join(written[whole:]).encode())


def test_a_word_for_missing_leaves_json_numbers_typed(saved):
    found = read(saved('{"x": 1.234}\n{"x": "n/a"}\n{"x": 2}\n', "t.jsonl"), decimal="comma")
    assert found.table["x"].to_pylist() == [1.234, None, 2]


def test_typed_json_cells_are_not_read_by_the_rules_for_text(saved):
    content = (
        '// export\n{"x": 1.234, "n": 7.0, "gap": -999}\n{"x": 2, "n": NaN, "gap": 5, "mixed": 1}\n{"mixed": "a"}\n'
    )
    found = read(saved(content, "t.jsonl"), decimal="comma", missing="-999").table
    assert found == pa.table(
        {"x": [1.234, 2, None], "n": [7, None, None], "gap": [None, 5, None], "mixed": [None, "1", "a"]}
    )


def test_a_key_that_no_record_has_is_missing_for_a_model(saved):
    found = read(saved('{"a": 1}\n', "t.jsonl"), expected=Expected(kinds={"a": Kind.NUMBER, "b": Kind.NUMBER}))
    assert found.table == pa.table({"a": [1], "b": [None]})
    assert 'no key "b"' in found.printed


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "a,b\n1,2\n3\n", "Row 3 of .* has 1 cell,"),
        ("t.csv", "Title\na,b\n1,2\n1,2\n3,4,5\n", "Row 5 of .* has 3 cells"),
        ("t.csv", 'a,b\n1,"x\n2,y\n', "never closed"),
        ("t.csv", "a,b\né,1\né,1\n".encode() + b"\xe9,2\n", "Line 4 of .* --set encoding="),
        ("t.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut off"),
        ("t.arff", b'@attribute d date "yyyy\x81"\n@data\n', "Line 1 of .* is not text in"),
        ("t.arff", '@attribute d date "ZX"\n@data\n1\n', "line 1: The X in the date format"),
        ("t.csv", b"PK\x03\x04", "Excel workbook"),
        ("t.json", '[\n{"a": 1},\n{"a"', "cut off or damaged after record 1"),
        ("t.json", '[{"a": 1}, 2]', "Record 2 of"),
        ("t.csv", "id,x\n1,2,5\n2,3,5\n3,4,5\n", "Row 2 of"),
        ("t.jsonl", '{"a": 1}\n{"a": \n', "Line 2 of"),
        ("t.jsonl", "\n", "is empty"),
    ],
)
def test_refusals(saved, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(content, name))
