"""Every `TableSource` keeps the same promises, and a new one needs nothing but its place in the registry."""

import json
import shutil

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import xxhash

from incdt_schemas.sources import registry
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.frames import FrameTable
from incdt_schemas.sources.inputs import find_inputs
from incdt_schemas.sources.parquet import ParquetFiles
from incdt_schemas.sources.source import Part, Selection
from incdt_schemas.sources.table import Table
from incdt_schemas.sources.text.conversion import convert

ROWS = pa.table({"number": range(1000), "name": [f"n{row % 7}" for row in range(1000)]})


def parquet_part(folder):
    pq.write_table(ROWS, folder / "t.parquet", row_group_size=300)
    (part,) = find_inputs([str(folder)]).files
    return registry.source_of(part), part


def text_part(folder):
    pyarrow.csv.write_csv(ROWS, folder / "t.csv")
    (part,) = find_inputs([str(folder)]).files
    convert(part, str(folder / "_copy"), Expected())
    return registry.source_of(part), part._replace(parquet_path=str(folder / "_copy"))


def frame_part(_):
    table = FrameTable.of(ROWS)
    return table.source(table.files[0]), table.files[0].part


@pytest.mark.parametrize("make", [parquet_part, text_part, frame_part])
def test_a_source_gives_the_selected_cells_with_their_positions(tmp_path, make):
    source, part = make(tmp_path)
    layout = source.layout(part)
    assert (layout.schema, sum(layout.row_groups)) == (ROWS.schema, 1000)
    selection = Selection(layout.row_groups, [range(5, 10), range(290, 650)], ["number"])
    batches = list(source.read(part, selection, 100))
    assert pa.Table.from_batches(batch for _, batch in batches).to_pydict() == {
        "number": [*range(5, 10), *range(290, 650)]
    }
    assert all(batch["number"][0].as_py() == start for start, batch in batches)
    low, high = source.whole_number_bounds(part, selection).get("number", (0, 999))
    assert low <= 5 and high >= 649


@pytest.mark.parametrize("make", [parquet_part, text_part])
def test_the_id_of_a_file_is_the_checksum_of_its_own_bytes_wherever_it_lies(tmp_path, make):
    _, part = make(tmp_path)
    (tmp_path / "_moved").mkdir()
    (moved,) = find_inputs([shutil.copy(part.path, tmp_path / "_moved")]).files
    with open(part.path, "rb") as file:
        assert registry.part_id(part) == registry.part_id(moved) == xxhash.xxh3_128_hexdigest(file.read())


class LoggedTable(ParquetFiles):
    """A folder whose log gives the ids of its files."""

    def _log(self, folder):
        with open(f"{folder}/log") as log:
            return json.load(log)

    def part_id(self, part):
        folder, _, name = part.path.rpartition("/")
        return self._log(folder)[name]


def test_a_new_source_reads_its_parts_and_gives_their_ids(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_SOURCES", {"logged": LoggedTable(), **registry._SOURCES})
    pq.write_table(ROWS[:10], tmp_path / "live.parquet")
    (tmp_path / "log").write_text('{"live.parquet": "commit 7"}')
    part = Part(str(tmp_path / "live.parquet"), 1, 0.0, "logged")
    # A table reaches the workers as JSON.
    table = Table.model_validate_json(Table.open([part]).model_dump_json())
    assert pa.Table.from_batches(batch for _, batch in table.read(table.tasks(1)[0], ROWS.column_names)) == ROWS[:10]
    assert table.part_id(0) == "commit 7"
