"""Seeded properties of the readers, the encoding and the store, and a short run of each fuzzing target."""

import csv
import datetime
import gzip
import io
import json
import random

import numpy as np
import pyarrow as pa
import pytest
from fuzzing.models import StoredModels
from fuzzing.targets import TARGETS, run_case

from incdt_core.features.binning import encode_rows
from incdt_core.features.profiling import Sample, profile_column
from incdt_core.store.versions import ModelStore
from incdt_schemas.columns.column import MISSING_CODE
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.sources.text import lines
from support.learning import learnt
from support.reading import read

LETTERS = "abc xyzéß€'\",;|\t\n"


def random_columns(chance, rows):
    makers = {
        "whole": lambda: chance.randint(-(10**9), 10**9),
        "price": lambda: chance.randint(-(10**8), 10**8) / 100,
        "flag": lambda: chance.random() < 0.5,
        "day": lambda: datetime.date(1970, 1, 13) + datetime.timedelta(chance.randint(-9000, 30_000)),
        "code": lambda: f"0{chance.randint(0, 9999)}",
        "text": lambda: "q" + "".join(chance.choices(LETTERS, k=chance.randint(0, 6))) + "q",
    }
    names = chance.sample(sorted(makers), chance.randint(2, len(makers)))
    # The first column has no gaps, since a row of nothing but gaps is an empty row.
    return {
        name: [None if name != names[0] and chance.random() < 0.15 else makers[name]() for _ in range(rows)]
        for name in names
    }


def as_delimited(chance, columns):
    marks, gap = chance.choice([",.", ".,", " ,", "'."]), chance.choice(["", "NULL", "?"])
    grouping = chance.choice(["", ","])
    day = chance.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"])

    def cell(value):
        if isinstance(value, float):
            return f"{value:{grouping}.2f}".translate(str.maketrans(",.", marks))
        return value.strftime(day) if isinstance(value, datetime.date) else gap if value is None else value

    text = io.StringIO()
    quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=chance.choice(",;\t|"), quoting=quoting, lineterminator="\n")
    tail = chance.choice([[], [""]])
    writer.writerows(chance.choice([[], [["A title"], []]]))
    writer.writerows([*map(cell, row), *tail] for row in [list(columns), *zip(*columns.values(), strict=True)])
    return text.getvalue()


def as_json_lines(columns):
    rows = (zip(columns, row, strict=True) for row in zip(*columns.values(), strict=True))
    return "".join(json.dumps({k: v for k, v in row if v is not None}, default=str) + "\n" for row in rows)


@pytest.mark.parametrize("seed", range(60))
def test_any_way_of_saving_and_splitting_a_table_gives_its_values(seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(lines, "BLOCK_BYTES", chance.choice([1001, 1 << 16]))
    columns, cut = random_columns(chance, 80), chance.choice([0, 40])
    for number, rows in enumerate([slice(0, cut), slice(cut, None)] if cut else [slice(None)]):
        part, is_json = {name: cells[rows] for name, cells in columns.items()}, chance.random() < 0.2
        text = as_json_lines(part) if is_json else as_delimited(chance, part)
        text = text.replace("\n", chance.choice(["\n", "\r\n", "\r"]))
        content = text.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
        content = gzip.compress(content) if chance.random() < 0.2 else content
        (tmp_path / f"{number}.{'jsonl' if is_json else 'csv'}").write_bytes(content)
    assert read(tmp_path).table.to_pydict() == columns


@pytest.mark.parametrize("seed", range(30))
def test_codes_keep_the_order_of_numbers_and_an_encoding_survives_json(seed):
    chance = np.random.default_rng(seed)
    odd = [np.nan, np.inf, -np.inf, -0.0, 5e-324, 1.7e308, -1.7e308]
    pool = np.append(
        chance.standard_cauchy(chance.integers(1, 600)) * 10.0 ** chance.integers(-20, 20), odd[: seed % 8]
    )
    sample = Sample("x", pa.array(chance.choice(pool, 500)), chance.random(500) + 0.01, False, chance.integers(2, 256))
    encoding = Encoding(label=Label.of("y", pa.int64(), ["0"]), columns=(profile_column(sample).column,))
    assert Encoding.model_validate_json(encoding.model_dump_json()) == encoding
    (column,), values = encoding.columns, np.concatenate([pool, odd, encoding.columns[0].edges])
    codes = encode_rows(encoding, encoding.values(pa.table({"x": values})))[:, 0].tolist()
    assert codes == [MISSING_CODE if np.isnan(x) else 1 + sum(edge < x for edge in column.edges) for x in values]
    assert max(codes) < column.code_count


@pytest.mark.parametrize("seed", range(10))
def test_a_stored_version_comes_back_as_it_was(seed, tmp_path):
    chance = random.Random(seed)
    columns = random_columns(chance, 600)
    first = next(iter(columns.values()))
    table = pa.table(columns | {"label": [value > sorted(first)[200] for value in first]})
    trained, store = learnt(table, "hoeffding", head_rows=200, reservoir="16MB").trained(), ModelStore(tmp_path)
    store.publish(trained)
    loaded = store.trained(store.manifest())
    assert (loaded.training, loaded.raw_rows) == (trained.training, trained.raw_rows)
    assert loaded.model.predict(table) == trained.model.predict(table)
    np.testing.assert_equal(loaded.state, trained.state)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.some_cases
def test_damaged_input_is_read_or_refused(name, tmp_path):
    # Without bounds checks, a fault here would show only as a crash. scripts/fuzzing turns them on.
    target = StoredModels(tmp_path, ("hoeffding",)) if name == "model" else TARGETS[name](tmp_path)
    assert {run_case(target, 0, case) for case in range(100)} == {True, False}
