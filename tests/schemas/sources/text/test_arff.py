import datetime
import gzip

import numpy as np
import pyarrow as pa
import pytest
from scipy.io import arff as scipy_arff

from incdt_schemas.errors import InputError
from incdt_schemas.sources.text import arff, lines
from support.shared_data import shared_file

HEADER = (
    "% about\n@RELATION r\n@attribute 'a b' REAL\n@attribute c {no, 'ye s', '?', unused}\n@attribute s string\n@data\n"
)


def read(tmp_path, content):
    path = tmp_path / "rows.arff"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return pa.Table.from_batches(arff.read_batches(str(path)))


@pytest.mark.parametrize("name", ["credit-g", "diabetes", "iris", "labor", "vote", "weather.numeric"])
@pytest.mark.parametrize("through_arrow", [True, False])
def test_agrees_with_scipy(name, through_arrow, monkeypatch):
    if not through_arrow:
        monkeypatch.setattr(arff, "_as_csv", lambda block: None)
    path = shared_file(f"j48/{name}.arff")
    expected, _ = scipy_arff.loadarff(path)
    table = pa.Table.from_batches(arff.read_batches(str(path)))
    for cells, field in zip(table.columns, expected.dtype.names, strict=True):
        if cells.type == pa.float64():
            np.testing.assert_array_equal(cells.to_numpy(), expected[field])
        else:
            assert cells.fill_null("?").to_pylist() == [cell.decode() for cell in expected[field]]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("1.5,no,x", [1.5, "no", "x"]),
        ("?,'?',?", [None, "?", None]),
        (r"""-1e3 , "ye s" , 'it\'s, 5\%\n' % note""", [-1000, "ye s", "it's, 5%\n"]),
        ("1\tno\t''", [1, "no", ""]),
        ("1,ye s,two words", [1, "ye s", "two words"]),
        ("{1 'ye s', 2 ?}", [0, "ye s", None]),
        ("{}, {1}", [0, "no", ""]),
    ],
)
def test_rows(tmp_path, line, expected):
    assert [list(row.values()) for row in read(tmp_path, HEADER + line).to_pylist()] == [expected]


@pytest.mark.parametrize(
    "save",
    [lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig"))],
)
def test_other_ways_to_save(tmp_path, save):
    assert read(tmp_path, save(HEADER + "1,no,é\n")).to_pylist() == [{"a b": 1, "c": "no", "s": "é"}]


def test_a_file_without_rows_keeps_its_declarations(tmp_path):
    assert read(tmp_path, HEADER).field("c").metadata == {b"incdt.declared": b'["no", "ye s", "?", "unused"]'}


def test_dates(tmp_path):
    header = "@attribute a date\n@attribute b date 'dd/MM/yyyy HH:mm Z'\n@data\n"
    table = read(tmp_path, header + "2001-04-03T12:00:05,'03/04/2001 12:00 +0200'\n?,?\n")
    assert table["a"].to_pylist() == [datetime.datetime(2001, 4, 3, 12, 0, 5), None]
    assert table["b"].to_pylist() == [datetime.datetime(2001, 4, 3, 10), None]
    with pytest.raises(InputError, match=r"line 4: .* not a date"):
        read(tmp_path, header + "2001-02-30T12:00:05,?\n")


@pytest.mark.parametrize(
    "line", ["x,no,s", "1,maybe,s", "1,no", "1,no,s,t", "1,,s", "1,no,'s", "{3 1}", "{1 no, 0 1}", "1,no,s,{2}"]
)
def test_a_bad_row_is_found_in_a_later_block(tmp_path, line, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 100)
    with pytest.raises(InputError, match=r"rows\.arff, line 107: "):
        read(tmp_path, HEADER + "1,no,s\n\n" * 50 + line + "\n1,no,s\n")


@pytest.mark.parametrize(
    "line", ["@attribute a real", "@attribute b blob", "@attribute b {x,x}", "@attribute b {x", "1"]
)
def test_a_bad_header(tmp_path, line):
    with pytest.raises(InputError, match="line 2: "):
        read(tmp_path, f"@attribute a real\n{line}\n@data\n")
