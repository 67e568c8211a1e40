import re

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest

from incdt_core import load_model
from incdt_core.learners.registry import resolve_settings
from incdt_core.store.versions import ModelStore
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_core.training.in_order.score_first import ScoringLearner
from incdt_transforms import Train
from support.command import refuse, succeed, train
from support.j48 import branches, printed_branches
from support.shared_data import shared_file
from support.tables import generated, write

EXAMPLES = ["credit-g", "diabetes", "iris", "labor", "soybean", "vote", "weather.nominal", "weather.numeric"]


@pytest.mark.parametrize(("name", "options"), [*((name, ()) for name in EXAMPLES), ("soybean", ("--keep-order",))])
@pytest.mark.some_cases
def test_the_command_gives_j48s_tree(tmp_path, name, options):
    data, report = shared_file(f"j48/{name}.arff"), shared_file(f"j48/{name}.j48.txt").read_text()
    label = re.findall(r"(?im)^@attribute\s+'?([\w-]+)", data.read_text())[-1]
    facts = succeed("train", data, "--label", label, "--model", tmp_path, "--learner", "c45", *options)
    assert branches(load_model(tmp_path)) == printed_branches(report)
    scores = succeed("evaluate", data, "--model", tmp_path)
    figures = ["Number of Leaves", "Size of the tree", "Correctly Classified Instances"]
    expected = [int(re.search(rf"{figure}\D+(\d+)", report)[1]) for figure in figures]
    assert [facts["leaves"], facts["nodes"], round(scores["accuracy"] * scores["rows"])] == expected


@pytest.mark.parametrize(("given", "options"), [("t.names", ()), (".", ("--keep-order",))])
def test_declared_values_and_classes_count(tmp_path, given, options):
    folder = tmp_path / "data"
    folder.mkdir()
    (folder / "t.names").write_text("yes, no, never.\ncolour: red, mauve, blue.\n")
    (folder / "t.data").write_text("red, yes\nblue, no\n" * 5)
    (folder / "t.test").write_text("mauve, yes\n")
    arguments = (folder / given, "--label", "class", *options)
    facts = succeed("train", *arguments, "--model", tmp_path / "c45", "--learner", "c45")
    assert (facts["rows"], facts["classes"]) == (10, ["never", "no", "yes"])
    assert branches(load_model(tmp_path / "c45")) == ["colour = red: yes", "colour = mauve: yes", "colour = blue: no"]
    assert succeed("evaluate", folder / "t.test", "--model", tmp_path / "c45")["accuracy"] == 1
    assert succeed("train", *arguments, "--model", tmp_path / "default")["classes"] == facts["classes"]


def test_a_malformed_file_is_refused_by_its_line(tmp_path):
    (tmp_path / "bad.arff").write_text("@relation r\n@attribute x real\n@attribute y {a,b}\n@data\n1,a\n2,c\n")
    assert "line 6" in refuse("train", tmp_path / "bad.arff", "--label", "y", "--model", tmp_path / "model")


@pytest.mark.parametrize("options", [(), ("--keep-order",)])
def test_every_category_is_kept(tmp_path, options):
    shop = np.arange(12_000) % 600
    data = write(tmp_path / "data.parquet", {"shop": [f"s{number}" for number in shop], "label": shop % 2})
    facts = train(data, tmp_path / "model", "--learner", "c45", *options)
    assert facts["leaves"] == 600
    assert succeed("evaluate", data, "--model", tmp_path / "model")["accuracy"] == 1
    notices = ModelStore(tmp_path / "model").manifest().training.notices
    assert all("gives the label away" in notice.text for notice in notices)


def test_memory_caps_the_sample_and_every_way_of_learning_agrees(tmp_path):
    table = generated("random-tree", 20_000, binary_columns=11, noise=0.1)
    data, options = write(tmp_path / "data.parquet", table), ("--learner", "c45", "--memory", "40KB")
    facts = train(data, tmp_path / "table", *options, "--shards", 3)
    assert (facts["rows"], facts["memory_bytes"]) == (20_000, 40_000)
    assert train(data, tmp_path / "order", *options, "--keep-order")["fingerprint"] == facts["fingerprint"]
    online = OnlineLearner(
        resolve_settings({"label": "label", "learner": "c45", "memory": "40KB"}), table.schema.names[:-1]
    )
    for batch in table.to_batches(3001):
        online.learn(batch)
        online = OnlineLearner.resume(online.trained())
    assert online.model().fingerprint == facts["fingerprint"]
    assert online.trained().training.learner_facts == {"rows in the sample": 2000}


def test_retraining_and_the_transform_give_the_tree_of_all_the_rows(tmp_path):
    table = generated("random-tree", 3000, binary_columns=8, max_prune_level=3)
    write(tmp_path / "data/1.parquet", table[:1500])
    train(tmp_path / "data", tmp_path / "daily", "--learner", "c45")
    write(tmp_path / "data/2.parquet", table[1500:])
    succeed("retrain", tmp_path / "data", "--model", tmp_path / "daily")
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create(table.to_batches(700)) | Train(tmp_path / "transform", label="label", learner="c45")
    whole = train(tmp_path / "data", tmp_path / "whole", "--learner", "c45")["fingerprint"]
    assert [load_model(tmp_path / name).fingerprint for name in ("daily", "transform")] == [whole, whole]


def test_scoring_before_learning_does_not_depend_on_the_batches():
    table = generated("random-tree", 700, binary_columns=4)
    settings, runs = resolve_settings({"label": "label", "learner": "c45"}), []
    whole = OnlineLearner(settings, table.schema.names[:-1])
    whole.learn(table)
    for batch_rows in (33, 700):
        online = ScoringLearner(settings, whole.features)
        parts = [online.score_then_learn(batch, whole.model().encoding.label) for batch in table.to_batches(batch_rows)]
        runs.append(np.concatenate([part.probabilities for part in parts]))
        assert online.model().fingerprint == whole.model().fingerprint
    np.testing.assert_array_equal(*runs)
    assert (runs[0].argmax(axis=1) == table["label"].to_numpy())[300:].all()


def test_a_deleted_reservoir_is_reported(tmp_path):
    table = pa.table({"x": np.arange(100), "label": np.arange(100) // 50})
    train(write(tmp_path / "data.parquet", table), tmp_path / "model", "--learner", "c45")
    next(tmp_path.rglob("reservoir.arrow")).unlink()
    store = ModelStore(tmp_path / "model")
    online = OnlineLearner.resume(store.trained(store.manifest()))
    online.learn(table[40:60])
    assert any("forgotten" in notice.text for notice in online.trained().training.notices)


def test_it_needs_a_reservoir(tmp_path):
    arguments = ("train", "x", "--label", "y", "--model", tmp_path, "--learner", "c45")
    assert "switch it off" in refuse(*arguments, "--set", "reservoir=off")
