import datetime
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics as reference

from incdt_core import load_model
from incdt_core.learners.registry import resolve_settings
from incdt_core.models.tree import Tree
from incdt_core.models.tree_model import TreeModel
from incdt_core.store.versions import ModelStore, Trained
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.errors import InputError
from incdt_schemas.records.manifest import Training
from support.command import refuse, run, succeed, train
from support.tables import generated, write


def test_predictions_keep_the_inputs_order_and_end_with_their_markers(customers_model, tmp_path):
    table = generated("customers", 250_000, seed=1).drop_columns("label")
    path, output = write(tmp_path / "t.parquet", table, row_group_size=20_000), tmp_path / "out"
    succeed(
        "predict", path, "--model", customers_model, "--output", output, "--keep", "customer_id,month", "--shards", 3
    )
    manifest = json.loads((output / "_manifest.json").read_text())
    assert (manifest["version"], manifest["rows"], manifest["inputs"]) == (1, 250_000, [str(path)])
    assert len(manifest["files"]) > 1
    assert sorted(file.name for file in output.iterdir()) == ["_SUCCESS", "_manifest.json", *manifest["files"]]
    assert pq.read_table(output) == load_model(customers_model).predict(table, ["customer_id", "month"])


@pytest.mark.parametrize(
    ("classes", "names"),
    [
        (pa.array([False, True]), ["false", "true"]),
        (pa.array([9, 10], pa.int8()), ["9", "10"]),
        (pa.array([0.5, 1.0], pa.float32()), ["0.5", "1"]),
        (pa.array(["No ", "yes/y"]), ["No ", "yes/y"]),
    ],
)
@pytest.mark.some_cases
def test_predictions_have_the_labels_own_type(tmp_path, classes, names):
    x = np.arange(100) % 2
    path = write(tmp_path / "t.parquet", {"x": x, "label": classes.take(x)})
    assert train(path, tmp_path / "m")["classes"] == classes.to_pylist()
    succeed("predict", path, "--model", tmp_path / "m", "--output", tmp_path / "out")
    output = pq.read_table(tmp_path / "out")
    assert output.column_names == ["prediction", *(f"probability_{name}" for name in names)]
    assert output["prediction"].combine_chunks() == classes.take(x)


def test_a_one_leaf_model_scores_rows_without_reading_a_column(tmp_path):
    train(write(tmp_path / "t.parquet", {"x": [1, 2], "label": ["a", "a"]}), tmp_path / "m")
    other = write(tmp_path / "other.parquet", {"z": range(7)})
    succeed("predict", other, "--model", tmp_path / "m", "--output", tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["prediction"].to_pylist() == ["a"] * 7


def test_text_categories_that_look_like_numbers_stay_text_in_csv(tmp_path):
    train(write(tmp_path / "t.parquet", {"plan": ["1.50", "x", "y"] * 50, "label": [1, 0, 0] * 50}), tmp_path / "m")
    (tmp_path / "new.csv").write_text("plan\n1.50\n")
    succeed("predict", tmp_path / "new.csv", "--model", tmp_path / "m", "--output", tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["prediction"].to_pylist() == [1]


def test_earlier_output_is_replaced_only_on_request_and_only_by_a_whole_one(customers, customers_model, tmp_path):
    arguments = ["--model", customers_model, "--output", tmp_path / "out"]
    succeed("predict", customers, *arguments)
    assert "--overwrite" in refuse("predict", customers, *arguments)
    assert "holds the input" in refuse("predict", tmp_path / "out", *arguments, "--overwrite")
    content = bytearray(customers.read_bytes())
    content[4 : len(content) // 2] = bytes(len(content) // 2 - 4)
    (tmp_path / "damaged.parquet").write_bytes(content)
    assert "damaged.parquet" in refuse("predict", tmp_path / "damaged.parquet", *arguments, "--overwrite")
    assert pq.read_table(tmp_path / "out").num_rows == 30_000
    succeed("predict", write(tmp_path / "few.parquet", pq.read_table(customers)[:5]), *arguments, "--overwrite")
    assert pq.read_table(tmp_path / "out").num_rows == 5


def test_overwriting_spares_a_partitioned_input_and_a_streams_predictions(customers, customers_model, tmp_path):
    arguments = ["--model", customers_model, "--overwrite", "--output"]
    write(tmp_path / "table/day=1/part-0.parquet", pq.read_table(customers)[:5])
    assert "holds the input" in refuse("predict", tmp_path / "table", *arguments, tmp_path / "table")
    succeed(
        "stream",
        tmp_path / "table",
        "--label",
        "label",
        "--model",
        tmp_path / "m",
        "--output",
        tmp_path / "out",
        "--stop-after-idle",
        0,
    )
    assert "a stream's predictions" in refuse("predict", customers, *arguments, tmp_path / "out")


def test_output_inside_an_input_folder_gets_a_warning(customers, customers_model, tmp_path):
    write(tmp_path / "part-0.parquet", pq.read_table(customers)[:5])
    for name, is_read in (("_scores", False), ("scores", True)):
        outcome = run("predict", tmp_path, "--model", customers_model, "--output", tmp_path / name)
        assert (outcome.status, "--output is inside" in outcome.err) == (0, is_read)


def test_an_empty_path_is_not_taken_for_the_current_folder(customers, customers_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = write(tmp_path / "part-0.parquet", pq.read_table(customers)[:5])
    for command in [
        ["predict", customers, "--model", customers_model, "--output", "", "--overwrite"],
        ["train", customers, "--label", "label", "--model", ""],
        ["evaluate", "", "--model", customers_model],
    ]:
        assert "A path is empty" in refuse(*command)
    assert list(tmp_path.iterdir()) == [own]


def test_evaluate_equals_scikit_learn_overall_and_by_group(customers_model, tmp_path):
    table = generated("customers", 20_000, seed=1)
    weights = np.random.default_rng(0).integers(0, 4, len(table))
    path = write(tmp_path / "t.parquet", table.append_column("w", [weights]), row_group_size=3000)
    report = succeed(
        "evaluate", path, "--model", customers_model, "--weight", "w", "--by", "region", "--positive", "stayed"
    )
    stays, scores = np.array(table["label"]) == "stayed", load_model(customers_model).predict_proba(table)[:, 1]
    regions = np.array(table["region"])
    assert [row["group"] for row in report["by"]] == ["east", "islands", "north", "south", "west", None]
    for measured, rows in [(report, regions != ""), *((row, regions == row["group"]) for row in report["by"])]:
        arguments, weighted = (stays[rows], scores[rows]), {"sample_weight": weights[rows]}
        assert measured["rows"] == rows.sum()
        assert measured["auc"] == pytest.approx(reference.roc_auc_score(*arguments, **weighted))
        assert measured["log_loss"] == pytest.approx(reference.log_loss(*arguments, **weighted))
    text = run("evaluate", path, "--model", customers_model, "--by", "region").out
    assert all(heading in text for heading in ("AUC", "Lift by decile, for churned", "Confusion matrix", "(missing)"))


def test_groups_that_are_numbers_come_in_order_of_size(customers_model, tmp_path):
    table = generated("customers", 600, seed=1).append_column("shop", [[10, -2, None, 9, -11, 2.5] * 100])
    report = succeed("evaluate", write(tmp_path / "t.parquet", table), "--model", customers_model, "--by", "shop")
    assert [row["group"] for row in report["by"]] == ["-11", "-2", "2.5", "9", "10", None]


def test_a_model_keeps_a_lone_column_and_refuses_rows_that_are_not_arrow(customers_model):
    model, table = load_model(customers_model), generated("customers", 10)
    assert model.predict(table, keep="customer_id").column_names[:2] == ["customer_id", "prediction"]
    with pytest.raises(InputError, match="not DataFrame"):
        model.predict(table.to_pandas())


def test_describe_speaks_in_the_tables_names_and_values(tmp_path):
    random = np.random.default_rng(0)
    plan, day, late = (
        random.choice(["gold", "basic", "[red]\x1b"], 4000),
        random.integers(0, 10, 4000),
        random.random(4000) < 0.5,
    )
    spend = pa.array(random.integers(0, 5, 4000), mask=random.random(4000) < 0.3)
    joined = [datetime.date(2026, 1, 1) + datetime.timedelta(int(days)) for days in day]
    label = (plan == "[red]\x1b") | (late & (day > 4) & np.array(spend.is_null()))
    table = {"plan": plan, "joined on": joined, "late": late, "spend": spend, "label": label}
    train(write(tmp_path / "t.parquet", table), tmp_path / "m")
    text = run("describe", "--model", tmp_path / "m").out
    for condition in [
        'plan is "[red]\\u001b"',
        "joined on > 2026-01-05",
        "late is true",
        "spend is missing",
        "Importance",
    ]:
        assert condition in text
    assert "more nodes" in run("describe", "--model", tmp_path / "m", "--nodes", 3).out
    assert sum(succeed("describe", "--model", tmp_path / "m")["importances"].values()) == pytest.approx(1)


def test_a_tree_deeper_than_pythons_recursion_is_stored_scored_and_printed(tmp_path):
    depth = 3000
    # Each test peels off one whole number, and the classes alternate.
    is_inner = np.array([True] + [False, True] * (depth - 1) + [False, False])
    level, nodes = np.arange(1, len(is_inner) + 1) // 2, len(is_inner)
    value = np.append(level[:-1] - 1, depth)
    zeros, none = np.zeros(nodes, np.int32), np.zeros(0, np.int32)
    probabilities = np.eye(2)[value % 2]
    tree = Tree(
        column=is_inner.astype(np.int32) - 1,
        child_count=2 * is_inner.astype(np.int32),
        threshold=level * is_inner * 1.0,
        **dict.fromkeys(["missing_branch", "unseen_branch", "category_count"], zeros),
        **dict.fromkeys(["category", "category_branch"], none),
        counts=probabilities.astype(np.int64),
        share=np.full(nodes, 0.5),
        probabilities=probabilities,
    )
    encoding = Encoding(
        label=Label.of("label", pa.int64(), "01"), columns=[Column(name="x", kind="number", source_kind="number")]
    )
    settings = resolve_settings({"label": "label"})
    training = Training(settings=settings, rows=depth, skipped_rows=0, memory_bytes=0, positive="1", state_format=1)
    ModelStore(tmp_path).publish(Trained(TreeModel(encoding, tree), training, {}))

    model, x = load_model(tmp_path), np.arange(depth + 1)
    assert model.predict(pa.table({"x": x}))["prediction"].to_pylist() == (x % 2).tolist()
    assert succeed("describe", "--model", tmp_path)["depth"] == depth
    assert max(map(len, model.outline("1"))) < 200
    assert f"level {depth}" in run("describe", "--model", tmp_path, "--nodes", 0).out
