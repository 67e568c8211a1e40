"""Bad input exits 2 with one message that names the cause, and harms no stored version."""

import hashlib
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from incdt_core.store.versions import ModelStore
from incdt_schemas import arrays
from support.command import refuse, run_process, succeed, train
from support.tables import write


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def model(customers_model, tmp_path):
    return shutil.copytree(customers_model, tmp_path / "model")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    good = {"x": np.arange(3000) % 10, "label": np.arange(3000) % 2}
    content = write(folder / "good.parquet", good, compression="zstd").read_bytes()
    (folder / "cut.parquet").write_bytes(content[: len(content) // 2])
    (folder / "garbled.parquet").write_bytes(content[:4] + b"\xff" * 60 + content[64:])
    (folder / "zero.parquet").touch()
    write(folder / "no-rows.parquet", pa.table(good)[:0])
    write(folder / "unlabelled.parquet", {"x": [1, 2], "label": pa.nulls(2, pa.string())})
    write(folder / "amounts.parquet", {"x": good["x"], "label": np.arange(3000) / 7})
    write(folder / "nested.parquet", {"x": [1], "label": [[1]]})
    for name, other in {"retyped": {"x": ["a"], "label": [1]}, "lacking": {"label": [1]}}.items():
        write(folder / name / "a.parquet", good)
        write(folder / name / "b.parquet", other)
    texts = {
        "empty.csv": b"",
        "header.csv": b"x,label\n",
        "cut.csv": b"x,label\n1,0\n2",
        "unclosed.csv": b'x,label\n1,"0\n2,1\n',
    }
    for name, text in (texts | {"noise.csv": bytes(range(256)), "bad.toml": b"tau = "}).items():
        (folder / name).write_bytes(text)
    (folder / "nothing").mkdir()
    return folder


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.parquet", "No file was found at absent.parquet"),
        ("nothing", "No file was found at nothing"),
        ("good.parquet *.orc", "No file was found at *.orc"),
        ("ftp://files/t.parquet", "no file system"),
        ("cut.parquet", "cut.parquet is cut off"),
        ("garbled.parquet", "garbled.parquet is cut off, damaged"),
        ("zero.parquet", "zero.parquet is cut off"),
        ("no-rows.parquet", "no rows"),
        ("unlabelled.parquet", "No row has a value"),
        ("unlabelled.parquet --keep-order", "No row has a value"),
        ("amounts.parquet", "an id or a regression target"),
        ("nested.parquet", "as the label"),
        ("retyped", 'column "x" is int64 in'),
        ("good.parquet --validation lacking", 'lacks column "x"'),
        ("empty.csv", "empty.csv is empty"),
        ("header.csv", "no rows"),
        ("cut.csv", "Row 3 of"),
        ("unclosed.csv", "never closed"),
        ("noise.csv", "noise.csv"),
        ("good.parquet --label Label", 'Did you mean "label"?'),
        ("good.parquet --id customer", '"customer"'),
        ("good.parquet --columns x,y", '"y" named in --columns'),
        ("good.parquet --columns x --ignore x", "Pass one of them"),
        ("good.parquet --columns label", "is the label"),
        ("good.parquet --learner forest", '"forest"'),
        ("good.parquet --learner vfdt --set delta=2", "delta"),
        ("good.parquet --set delta=0.1", 'hoeffding has no setting "delta"'),
        ("good.parquet --set evidence=nan", "evidence"),
        ("good.parquet --set head_rows", "--set"),
        ("good.parquet --memory lots", "memory"),
        ("good.parquet --seed -1", "seed"),
        ("good.parquet --sampling-rate 0=1.5", "sampling_rates"),
        ("good.parquet --sampling-rate gone=0.5", 'no class "gone"'),
        ("good.parquet --where x>1", "key=value folders"),
        ("good.parquet --where x", "cannot be read"),
        ("good.parquet --config absent.toml", "absent.toml"),
        ("good.parquet --config bad.toml", "not TOML"),
        ("good.parquet --validation absent.parquet", "absent.parquet"),
        ("good.parquet --validation lacking/b.parquet", '"x" to validate on'),
        ("good.parquet -- --paralelism=2", "no flag --paralelism"),
        ("good.parquet -- --runner=Flonk", "Flonk"),
    ],
)
@pytest.mark.some_cases
def test_train_refuses(inputs, model, monkeypatch, arguments, cause):
    monkeypatch.chdir(inputs)
    before = snapshot(model)
    assert cause in refuse("train", "--label", "label", "--model", model, *arguments.split())
    assert snapshot(model) == before


def test_a_conflict_in_an_ignored_column_does_not_matter(inputs, tmp_path):
    assert train(inputs / "retyped", tmp_path, "--ignore", "x")["rows"] == 3001


def test_a_budget_too_small_for_one_leaf_is_refused(customers, tmp_path):
    assert "Raise --memory" in refuse("train", customers, "--label", "label", "--model", tmp_path, "--memory", "1KB")


def test_a_workers_refusal_is_the_only_thing_that_a_process_prints(inputs, tmp_path):
    outcome = run_process("train", inputs / "amounts.parquet", "--label", "label", "--model", tmp_path)
    assert (outcome.status, outcome.out, len(outcome.err.splitlines())) == (2, "", 1)


def test_a_second_writer_is_refused(inputs, model):
    with ModelStore(model).writing():
        assert "Another job" in refuse("train", inputs / "good.parquet", "--label", "label", "--model", model)


def test_scoring_refuses_what_does_not_fit_the_model(customers, customers_model, tmp_path):
    table, arguments = pq.read_table(customers), ["--model", customers_model]
    lacking = write(tmp_path / "lacking.parquet", table.drop_columns("support_calls"))
    retyped = write(tmp_path / "retyped.parquet", pq.read_table(lacking).append_column("support_calls", table["plan"]))
    output = ["--output", tmp_path / "out"]
    assert 'no column "support_calls"' in refuse("predict", lacking, *arguments, *output)
    assert '"support_calls" holds string' in refuse("predict", retyped, *arguments, *output)
    assert '"id" named in --keep' in refuse("predict", customers, *arguments, *output, "--keep", "id")
    assert "no version 9" in refuse("predict", customers, *arguments, *output, "--version", 9)
    assert not (tmp_path / "out").exists()
    assert 'no class "gone"' in refuse("evaluate", customers, *arguments, "--positive", "gone")
    assert "weight of 0 or more" in refuse("evaluate", customers, *arguments, "--weight", "age")
    assert "coarser" in refuse("evaluate", customers, *arguments, "--by", "customer_id")
    assert "no model in" in refuse("evaluate", customers, "--model", tmp_path / "absent")


@pytest.mark.parametrize(
    "name", ["current.json", *(f"versions/000001/{name}" for name in ("manifest.json", "encoding.json", "tree.npz"))]
)
def test_a_damaged_model_is_refused(model, name):
    content = (model / name).read_bytes()
    for damaged in (content[: len(content) // 2], b"", b"[]"):
        (model / name).write_bytes(damaged)
        assert "is damaged" in refuse("describe", "--model", model)
    (model / name).unlink()
    assert str(model) in refuse("describe", "--model", model)


@pytest.mark.parametrize(
    ("array", "value"),
    [
        ("column", 99),
        ("child_count", 3),
        ("missing_branch", 2),
        ("category", 500),
        ("category_count", -1),
        ("probabilities", np.nan),
    ],
)
def test_arrays_that_a_kernel_cannot_trust_are_refused_despite_a_valid_checksum(model, array, value):
    version = model / "versions" / "000001"
    stored = arrays.unpack((version / "tree.npz").read_bytes())
    stored[array][0] = value
    (version / "tree.npz").write_bytes(arrays.pack(stored))
    manifest = json.loads((version / "manifest.json").read_text())
    manifest["checksums"]["tree.npz"] = hashlib.sha256(arrays.pack(stored)).hexdigest()
    (version / "manifest.json").write_text(json.dumps(manifest))
    assert "is not valid" in refuse("describe", "--model", model)


@pytest.mark.parametrize("name", ["current.json", "versions/000001/manifest.json"])
def test_a_newer_model_is_refused(model, name):
    (model / name).write_text(json.dumps({"format": 99}))
    assert "Upgrade incdt" in refuse("describe", "--model", model)


def test_training_again_adds_a_version_and_keeps_the_old_one(inputs, model):
    first = succeed("describe", "--model", model)
    assert train(inputs / "good.parquet", model)["version"] == succeed("describe", "--model", model)["version"] == 2
    assert succeed("describe", "--model", model, "--version", 1) == first
