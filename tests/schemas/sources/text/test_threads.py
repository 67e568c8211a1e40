"""Several threads convert a text file to what one thread does, and refuse it in the same words."""

import random

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from incdt_schemas.columns.numbers import are_bare
from incdt_schemas.columns.spellings import MISSING_VALUES, PADDING
from incdt_schemas.errors import InputError
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.source import Part
from incdt_schemas.sources.text import conversion, lines
from incdt_schemas.sources.text.threads import map_ahead

NOTES = ["a", "b", "", "NA", '"x,y"', '"two\nlines"', '"1,2,3\n4,5,6\n7,8,9\n"', '"say ""é"""']
ODD_LINES = [b"", b"# comment", b"count,amount,note", b"1,2", b"1,2,3,4", b"1,2,\xff", b"x,2,a", b'1,2,"open']


def converted(path, threads):
    target = str(path.with_suffix(".parquet"))
    try:
        staged = conversion.convert(Part(str(path), 1, 0, "csv"), target, Expected(), threads)
    except InputError as error:
        return str(error)
    return staged, pq.read_table(target).to_pydict()


@pytest.mark.parametrize("seed", range(24))
def test_threads_change_nothing(seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(lines, "BLOCK_BYTES", chance.choice([150, 700]))
    monkeypatch.setattr(conversion, "_LEAST_BATCH_ROWS", 50)
    rows = [f"{chance.randrange(99)},{chance.random():.3},{chance.choice(NOTES)}".encode() for _ in range(300)]
    for odd in chance.choices(ODD_LINES, k=seed % 4):
        rows.insert(chance.randrange(100, 300), odd)
    (path := tmp_path / "rows.csv").write_bytes(b"\n".join([b"count,amount,note", *rows]))
    alone = converted(path, 1)
    assert converted(path, 3) == alone
    assert seed % 4 or len(alone[1]["note"]) == 300


def test_only_a_few_items_are_taken_ahead():
    items = iter(range(1000))
    results = map_ahead(str, items, 3)
    assert next(results) == "0"
    assert next(items) == 6


def test_bare_cells_have_no_padding_and_no_word_for_missing():
    odd = [*MISSING_VALUES, *(f"{pad}1" for pad in PADDING), *(f"1{pad}" for pad in PADDING)]
    usual = pa.array(["x", "0", "0", "-1.5e-3", None, "2026-01-01", "0.5"])[1:]
    assert are_bare(usual)
    for cell in odd:
        assert not are_bare(pa.concat_arrays([usual, pa.array([cell]), usual])), cell
        assert not are_bare(pa.concat_arrays([usual, pa.array([cell])])), cell
    assert not are_bare(pc.if_else([True, False], None, pa.array(["12", ""])))
