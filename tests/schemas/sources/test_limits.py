"""Past each limit comes one clear refusal, within 2 GB and 30 s."""

import dataclasses
import gzip
import hashlib
import io
import json
import os
import shutil
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from incdt_core.models.tree import Tree
from incdt_core.models.tree_model import TreeModel
from incdt_core.rows.recent_rows import RECENT_ROWS_FILE
from incdt_core.rows.reservoir import RESERVOIR_FILE
from incdt_core.store.versions import ModelStore, Trained
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_core.training.tables.survey import ID_SAMPLE_FILE
from incdt_schemas import InputError, arrays
from incdt_schemas.columns.label import MOST_CLASSES
from incdt_schemas.limits import MOST_CELL_BYTES, MOST_COLUMNS, MOST_DEPTH, MOST_LINE_BYTES, MOST_NESTING
from incdt_schemas.storage import arrow_files
from support.capped import capped, refuse_capped
from support.command import refuse, succeed, train
from support.learning import learnt
from support.tables import write

NAMES = [*(f"x{number}" for number in range(MOST_COLUMNS)), "label"]
LONG = "x" * (MOST_CELL_BYTES + 1)


def nested(levels):
    cells = pa.array([1, 2])
    for _ in range(levels):
        cells = pa.StructArray.from_arrays([cells], ["a"])
    return cells


PAST_A_LIMIT = {
    "columns.parquet": (lambda: {name: [1] for name in NAMES}, "the limit is 20,000"),
    "columns.csv": (lambda: ",".join(NAMES) + "\n" + "1," * MOST_COLUMNS + "1\n", "the limit is 20,000"),
    "columns.jsonl": (lambda: "".join(f'{{"{name}": 1}}\n' for name in NAMES), "20,000"),
    "columns.arff": (lambda: "".join(f"@attribute {name} real\n" for name in NAMES), "the limit is 20,000"),
    "classes.parquet": (lambda: {"x": [0] * 10**5, "label": np.arange(10**5) % (MOST_CLASSES + 1)}, "at most 1,000"),
    "cell.parquet": (lambda: {"x": [LONG, "a"], "label": [0, 1]}, "more than 1,000,000 bytes"),
    # The file is tiny, and its one long cell would fill 50 GB.
    "repeated-cell.parquet": (
        lambda: {"x": pa.DictionaryArray.from_arrays([0] * 50_000, [LONG]), "label": [0, 1] * 25_000},
        "more than 1,000,000 bytes",
    ),
    "cell.csv": (lambda: f"x,label\n{LONG},0\na,1\n", "more than 1,000,000 bytes"),
    "quoted-lines.csv": (lambda: 'x,label\na,1\n"' + "x\n" * 5_000_000 + '",0\n', "1,000,000 bytes"),
    "line.csv.gz": (lambda: gzip.compress(b"x" * (MOST_LINE_BYTES + 1), 1) * 100, "passes 32,000,000 bytes"),
    "nesting.jsonl": (lambda: '{"label": 1, "x": ' + "[" * 100_000 + "]" * 100_000 + "}\n", "nested too deeply"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_input(name, tmp_path):
    make, cause = PAST_A_LIMIT[name]
    if isinstance(content := make(), dict):
        write(tmp_path / name, content, store_schema=False, dictionary_pagesize_limit=1 << 30)
    else:
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert cause in refuse_capped("train", tmp_path / name, "--label", "label", "--model", tmp_path / "model")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    table = {"x": np.arange(400) % 10, "label": np.arange(400) % 10 > 4}
    train(write(folder / "t.parquet", table), folder / "model")
    write(folder / "new.parquet", {name: cells[1:] for name, cells in table.items()})
    return folder


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained / "model", tmp_path / "model")


@pytest.mark.parametrize("levels", [MOST_NESTING + 1, 1000])
def test_nesting(trained, tmp_path, levels):
    path = write(tmp_path / "t.parquet", {"x": [1, 2], "deep": nested(levels)}, store_schema=False)
    arguments = ["--model", trained / "model", "--output", tmp_path / "out", "--keep", "deep"]
    assert "nested" in refuse_capped("predict", path, *arguments)


def test_a_long_cell_matters_only_in_a_column_that_is_read(tmp_path):
    (tmp_path / "t.csv").write_text(f"x,note,label\n1,{LONG * 5},0\n2,a,1\n")
    assert train(tmp_path / "t.csv", tmp_path / "model", "--ignore", "note")["rows"] == 2


def forge(model, name, content):
    version = model / "versions" / "000001"
    (version / name).write_bytes(content)
    manifest = json.loads((version / "manifest.json").read_text())
    manifest["checksums"][name] = hashlib.sha256(content).hexdigest()
    (version / "manifest.json").write_text(json.dumps(manifest))


def chain(depth):
    nodes = 2 * depth + 1
    is_inner = (np.arange(nodes) % 2 == 0) & (np.arange(nodes) < nodes - 1)
    zeros = np.zeros(nodes, np.int32)
    return Tree(
        *(is_inner.astype(np.int32) - 1, 2 * is_inner.astype(np.int32), np.arange(nodes) * 1.0, zeros, zeros, zeros),
        *(zeros[:0], zeros[:0], np.ones((nodes, 2), np.int64), np.full(nodes, 0.5), np.full((nodes, 2), 0.5)),
    )


def test_depth(model):
    forge(model, "tree.npz", arrays.pack(chain(MOST_DEPTH).to_arrays()))
    assert capped(succeed, "describe", "--model", model)["depth"] == MOST_DEPTH
    store = ModelStore(model)
    too_deep = TreeModel(store.model(store.manifest()).encoding, chain(MOST_DEPTH + 1))
    with pytest.raises(InputError, match="the limit is 10,000"):
        store.publish(Trained(too_deep, store.manifest().training, {}))
    forge(model, "tree.npz", arrays.pack(too_deep.tree.to_arrays()))
    assert "deeper than the limit" in refuse_capped("describe", "--model", model)


@pytest.mark.parametrize("name", ["manifest.json", "tree.npz"])
def test_the_size_of_a_stored_file(model, name):
    os.truncate(model / "versions" / "000001" / name, 3_000_000_000)
    assert "larger than the limit" in refuse_capped("describe", "--model", model)


def test_a_state_that_unpacks_to_a_hundred_gigabytes(trained, model):
    forge(model, "state.npz.zst", arrays.compress(bytes(10**8)) * 1000)
    (model / "versions" / "000001" / "binned-reservoir.arrow").unlink()
    assert "more than the limit" in refuse_capped("retrain", trained / "new.parquet", "--model", model)


@pytest.mark.parametrize("name", [f"binned-{RESERVOIR_FILE}", RECENT_ROWS_FILE, ID_SAMPLE_FILE])
def test_raw_rows_that_unpack_to_ten_gigabytes(trained, model, name):
    batch, sink = pa.record_batch({"label": np.zeros(10**7)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_batch(batch)
    schema, packed = (message.serialize().to_pybytes() for message in pa.ipc.MessageReader.open_stream(sink.getvalue()))
    forge(model, name, schema + packed * 125)
    with pytest.raises(InputError, match=f"{name} unpacks to more than the limit"):
        ModelStore(model).trained(ModelStore(model).manifest())
    if RESERVOIR_FILE in name:
        assert "more than the limit" in refuse_capped("retrain", trained / "new.parquet", "--model", model)


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_raw_rows_are_measured_as_arrow_unpacks_them(compression):
    rows, sink = pa.table({"x": np.arange(5000), "name": ["ab", None] * 2500, "gap": pa.nulls(5000)}), io.BytesIO()
    with pa.ipc.new_file(sink, rows.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(rows, 2000)
    assert arrow_files.read_rows(sink.getvalue()) == rows
    assert arrow_files.unpacked_bytes(sink.getvalue()) == pytest.approx(rows.nbytes + rows.num_rows, rel=0.05)


class _Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_loading_runs_no_code_and_believes_no_size(model, tmp_path):
    pickled, inflated, claimed = io.BytesIO(), io.BytesIO(), io.BytesIO()
    np.savez(pickled, column=np.array([_Trap(str(tmp_path / "ran"))]))
    np.savez_compressed(inflated, column=np.zeros(10**7))
    with zipfile.ZipFile(claimed, "w") as archive, archive.open("column.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<i4", "fortran_order": False, "shape": (10**12,)})
    for content in (pickled, inflated, claimed):
        forge(model, "tree.npz", content.getvalue())
        assert "is not valid" in refuse("describe", "--model", model)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["current.json", "versions", "versions/000001/tree.npz"])
def test_loading_follows_no_link_out_of_the_folder(model, tmp_path, name):
    (tmp_path / "link").symlink_to(model)
    succeed("describe", "--model", tmp_path / "link")
    (model / name).symlink_to((model / name).rename(tmp_path / "outside"))
    assert "leads out of its folder" in refuse("describe", "--model", model)


def test_damaged_recent_rows_are_refused():
    stored = learnt(pa.table({"x": np.arange(400), "label": np.arange(400) % 2}), "hoeffding").trained()
    content = stored.raw_rows[RECENT_ROWS_FILE]
    for damaged in (content[:-40], content.replace(b"label", b"lapel"), b""):
        with pytest.raises(InputError, match="is damaged"):
            OnlineLearner.resume(dataclasses.replace(stored, raw_rows={RECENT_ROWS_FILE: damaged}))


@pytest.mark.parametrize("name", ["counts", "counted_since", "active_since", "revised_at"])
def test_a_state_that_counts_rows_which_never_came_is_refused(name):
    stored = learnt(pa.table({"x": np.arange(400) % 2, "label": np.arange(400) % 2}), "iadem").trained()
    state = stored.state | {name: np.full_like(stored.state[name], 2**62)}
    with pytest.raises(InputError, match=r"never came|too large"):
        OnlineLearner.resume(dataclasses.replace(stored, state=state, raw_rows={}))


@pytest.mark.parametrize("key", ["rows", "skipped_rows"])
def test_a_manifest_with_more_rows_than_can_be_counted_is_refused(model, key):
    path = model / "versions" / "000001" / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["training"][key] = 10**30
    path.write_text(json.dumps(manifest))
    assert "is damaged" in refuse("describe", "--model", model)


def test_a_manifest_cannot_name_a_file_outside_its_folder(model):
    forge(model, "../../../outside", b"x")
    store = ModelStore(model)
    with pytest.raises(InputError, match="outside its folder"):
        store.trained(store.manifest())
