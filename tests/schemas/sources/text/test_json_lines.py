import json
import random

import pyarrow as pa
import pytest

from incdt_schemas.columns.conforming import fit, fit_type, likeliest_kind
from incdt_schemas.columns.values import Kind
from incdt_schemas.records.settings import ReadSettings
from incdt_schemas.sources.text import json_lines, lines

GOOD = [b'{"a": 1, "b": "2026-01-01"}', b' {"a": 2.5}\r', b'{"b": "\\u00e9",\n "c": true}', b"{}", b'{"a": null}']
BLANK = [b"", b"  ", None]
BAD = [b"{", b'{"a": 1}{"a": 2}', b"[]", b"3", b'{"b": "\xff"}', b'{"b": "\\udc00"}', b'{"a":' + b"[" * 50_000 + b"}"]


@pytest.mark.parametrize("seed", range(60))
def test_each_record_gives_what_the_standard_parser_gives(seed):
    chance = random.Random(seed)
    records = chance.choices(GOOD + chance.sample(BLANK + BAD, seed % 4), k=chance.randint(1, 12))
    table, places, faults = json_lines.parse(pa.array(records, pa.binary()))
    assert places.tolist() == [at for at, record in enumerate(records) if record in GOOD]
    assert sorted(faults) == [at for at, record in enumerate(records) if record in BAD]
    assert table.num_rows == len(places)
    for name in table.schema.names:
        assert table[name].to_pylist() == [json.loads(records[at]).get(name) for at in places]


def test_a_column_of_mixed_types_becomes_text():
    table = json_lines.parse(pa.array([b'{"a": 1, "b": [1]}', b'{"a": "x", "b": {"c": 1}}', b'{"a": true}'])).table
    assert table["a"].to_pylist() == ["1", "x", "true"]
    assert table["b"].type == pa.binary()


def test_lines_are_whole_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 7)
    (tmp_path / "a").write_bytes(b"\xef\xbb\xbfone long line\n\ntwo\r\nlast")
    records = json_lines.JsonFile(str(tmp_path / "a"), ReadSettings(), is_lenient=True).records()
    found = pa.concat_tables(records).column(0).to_pylist()
    assert found == [b"one long line", b"", b"two", b"last"]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "2.5", "?"], Kind.NUMBER),
        (["1"] * 99 + ["x"], Kind.NUMBER),
        (["1"] * 90 + ["x"] * 10, Kind.CATEGORY),
        (["01234", "12345"], Kind.CATEGORY),
        (["12345"] * 99 + ["01234"], Kind.NUMBER),
        (["NA"] * 99 + ["DE"], Kind.CATEGORY),
        (["2026-01-01"] * 20 + ["soon"], Kind.DATE),
        (["NA"] * 500 + ["1"], Kind.NUMBER),
        ([None, "NA"], Kind.EMPTY),
    ],
)
def test_a_few_strays_do_not_decide_a_kind(cells, kind):
    assert likeliest_kind(pa.array(cells, pa.string())) is kind


def test_misfits_are_found_and_become_missing():
    cells, misfits = fit(pa.array(["1", "x", None, "007", "true", "NA", "x"]), Kind.NUMBER)
    assert (cells.to_pylist(), misfits.tolist()) == ([1, None, None, 7, 1, None, None], [1, 6])
    cells, misfits = fit(pa.array(["2026-01-01", "2026-01-01T02:00:00+02:00", "5"]), Kind.DATE)
    assert cells[0] == cells[1] and misfits.tolist() == [2]
    assert fit(pa.array([[1], None]), Kind.CATEGORY).misfits.tolist() == [0]
    cells, misfits = fit_type(pa.array(["1.0", "0", "1.5", "no", None]), pa.int64())
    assert (cells.to_pylist(), misfits.tolist()) == ([1, 0, None, None, None], [2, 3])
