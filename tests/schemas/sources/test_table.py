import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from incdt_schemas.errors import InputError
from incdt_schemas.sources import parquet
from incdt_schemas.sources.inputs import find_inputs
from incdt_schemas.sources.table import Slice, Table, rows_a_task
from support.tables import write


def opened(*inputs, where=None):
    found = find_inputs([str(path) for path in inputs], where).files
    return Table.open(found)


def whole(table, columns):
    return pa.Table.from_batches(batch for task in table.tasks(1) for _, batch in table.read(task, columns))


@pytest.mark.parametrize("row_group_size", [7, 1000, 10**6])
def test_any_ranges_of_rows_come_back_with_their_positions(tmp_path, row_group_size):
    rows = 2000 if row_group_size == 7 else 130_000
    table = opened(write(tmp_path / "t.parquet", {"position": np.arange(rows)}, row_group_size=row_group_size))
    bounds = np.sort(np.random.default_rng(0).choice(rows + 1, 20, replace=False)).reshape(-1, 2)
    read = list(table.read([Slice(0, range(*pair)) for pair in bounds], ["position"]))
    assert all(batch["position"].to_pylist() == list(place.rows) for place, batch in read)
    assert [row for place, _ in read for row in place.rows] == [row for pair in bounds for row in range(*pair)]


def test_types_widen_between_files_and_markers_are_not_data(tmp_path):
    write(
        tmp_path / "a.parquet", {"x": pa.array([1], pa.int8()), "y": [None], "z": pa.array(["p"]).dictionary_encode()}
    )
    write(tmp_path / "b", {"z": pa.array(["q"], pa.large_string()), "y": [True], "x": [2.5]})
    write(tmp_path / "_temporary" / "c.parquet", {"other": [1]})
    (tmp_path / "_SUCCESS").touch()
    assert whole(opened(tmp_path), ["x", "y", "z"]).to_pydict() == {"x": [1, 2.5], "y": [None, True], "z": ["p", "q"]}


@pytest.mark.parametrize(
    ("where", "expected"),
    [("month>=2026-02", [2, 3]), ("shop > 9 and month != '2026-03'", [2]), ("shop=9,month<2027", [1])],
)
def test_where_selects_partitions_and_compares_numbers_as_numbers(tmp_path, where, expected):
    for x, shop in [(1, 9), (2, 10), (3, 11)]:
        write(tmp_path / f"month=2026-0{x}" / f"shop={shop}" / "part.parquet", {"x": [x]})
    read = whole(opened(tmp_path, where=where), ["x", "month", "shop"]).to_pylist()
    assert read == [{"x": x, "month": f"2026-0{x}", "shop": 8 + x} for x in expected]


def test_a_file_named_twice_is_read_once(tmp_path):
    path = write(tmp_path / "t[1].parquet", {"x": [1, 2]})
    assert opened(path, tmp_path, tmp_path / "*.parquet").rows == 2


@pytest.mark.parametrize(
    ("rows", "least", "most"), [(1000, 1, 1), (10**7, 64, 65), (10**9, 800, 2100), (10**10, 800, 2100)]
)
def test_a_long_table_has_a_task_for_every_core_of_a_cluster(rows, least, most):
    assert least <= -(-rows // rows_a_task(rows, 50)) <= most


@pytest.mark.parametrize("name", ["number", "text"])
def test_a_damaged_footer_is_refused_and_does_not_end_the_process(tmp_path, name):
    path = write(tmp_path / "rows.parquet", {"number": [1, 2], "text": ["a", "b"]})
    # The schema now says that the column is required, and its row group that it may hold nulls.
    optional, required = (b"\x25" + mark + b"\x18" + bytes([len(name)]) + name.encode() for mark in (b"\x02", b"\x00"))
    path.write_bytes(path.read_bytes().replace(optional, required))
    with pytest.raises(InputError, match="damaged"):
        whole(opened(path), ["number", "text"])


@pytest.mark.parametrize("ranges", [[range(700)], [range(5, 20), range(290, 420), range(650, 651)]])
def test_a_wide_file_reads_the_same_in_strips(tmp_path, monkeypatch, ranges):
    numbers = np.arange(700)
    columns = {f"x{at}": numbers * at / 7 for at in range(5)}
    columns |= {"text": pa.array(numbers.astype(str), mask=numbers % 9 == 0), "list": [[n] for n in range(700)]}
    table = pa.table(columns | {"coded": pa.array((numbers % 3).astype(str)).dictionary_encode()})
    pq.write_table(table, path := str(tmp_path / "wide.parquet"), row_group_size=300)
    monkeypatch.setattr(parquet, "MOST_READER_BYTES", 0)
    monkeypatch.setattr(parquet, "_STRIP_BYTES", 700_000)
    names = table.schema.names[::-1]
    read = list(parquet.read_ranges(path, (300, 300, 100), ranges, names, 64))
    places = [start + at for start, batch in read for at in range(len(batch))]
    assert places == [row for rows in ranges for row in rows]
    assert [row for _, batch in read for row in batch.to_pylist()] == table.select(names).take(places).to_pylist()


def test_a_wide_files_decoders_are_never_all_held(tmp_path):
    cells = np.random.default_rng(0).random((1300, 2000))
    pq.write_table(pa.table(list(cells), [f"x{at}" for at in range(1300)]), path := str(tmp_path / "wide.parquet"))
    before = pa.total_allocated_bytes()
    batches = parquet.read_ranges(path, (2000,), [range(2000)], [f"x{at}" for at in range(1300)], 500)
    assert max(pa.total_allocated_bytes() - before for _ in batches) < cells.nbytes
