"""`incdt report`, read in headless Chromium."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from incdt_core import load_model
from incdt_core.quality.drift import BinCounts
from incdt_core.store.versions import ModelStore, ModelVersion, Trained
from support import command, tables
from support.days import day, replaced
from support.plain_words import meeting
from support.random_models import chain_model, random_model, random_rows
from support.streams import put

MARKUP = "</script><script>alert(1)</script><img src=x onerror=alert(2)>{{ 7*7 }}\"'); DROP"


def customers(seed):
    return tables.generated("customers", 8000, seed, churn_rate=0.2, months=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model of two versions, and later rows whose ages have drifted."""
    folder = tmp_path_factory.mktemp("report")
    command.train(tables.write(folder / "days/1.parquet", customers(0)), folder / "model")
    tables.write(folder / "days/2.parquet", customers(1))
    command.succeed("retrain", folder / "days", "--model", folder / "model")
    later = customers(2)
    older = pc.add(later["age"], 25)
    tables.write(folder / "later.parquet", later.drop_columns("age").append_column("age", older), row_group_size=3000)
    return folder


def stored(folder, destination, model):
    """A store that holds a model made by hand."""
    training = ModelStore(folder / "model").manifest(1).training
    label = model.encoding.label
    settings = training.settings.model_copy(update={"label": label.name})
    training = training.replace(settings=settings, positive=label.classes[0], reference=None, curve=())
    store = ModelStore(destination)
    with store.writing():
        store.publish(Trained(model, training, {}))
    return destination


def test_figures_are_those_of_evaluate_and_segments_those_of_the_rows(opened, folder):
    model, rows = folder / "model", folder / "later.parquet"
    page, now, before = (
        opened(model, rows),
        *(command.succeed("evaluate", rows, "--model", model, "--version", at) for at in (2, 1)),
    )
    assert "8,000 labelled rows given" in page.inner_text("#source")
    assert f"{now['auc']:.3f}" in page.inner_text(".tile:has-text('AUC')")
    assert f"{before['log_loss']:.4f}\t{now['log_loss']:.4f}" in page.inner_text("#changes tr:has-text('Log loss')")
    assert page.locator("#quality svg.chart:visible").count() == 4
    assert page.locator("#learning svg.chart:visible").count() == 2
    assert "later.parquet" in page.inner_text("#source")

    table = pq.read_table(rows)
    changed = pc.not_equal(*(load_model(model, at).predict(table)["prediction"] for at in (1, 2)))
    assert f"differs for {pc.sum(changed).as_py():,} of" in page.inner_text("#changes")
    assert 'New files: "days/2.parquet"' in page.inner_text("#changes")

    segment = page.locator(".high .segment:visible").first
    members = table.filter(meeting(table.to_pandas(), segment.locator(".clause").all_inner_texts()))
    rate = pc.mean(pc.equal(members["label"], "churned")).as_py()
    assert segment.locator("strong").inner_text() == f"{rate:.1%}"
    assert f"{members.num_rows:,} rows" in segment.inner_text()
    segment.click()
    assert f"{rate:.1%} of {members.num_rows:,} given rows" in page.inner_text("#node")


def test_drift_points_at_the_column_that_moved(opened, folder):
    page = opened(folder / "model", folder / "later.parquet")
    assert page.locator(".shift:has(.large) h3 span").all_inner_texts() == ["age"]
    assert "8,000 rows that retraining added" in page.inner_text("#drift")


def test_drift_is_counted_by_name_after_a_stream_adds_classes_and_a_column(tmp_path):
    model, grown = tmp_path / "model", day(2).append_column("extra", [np.arange(2000) % 7])
    grown = replaced(grown, "label", np.where(np.arange(2000) % 2, grown["label"], list("abcde") * 400))
    command.train(tables.write(tmp_path / "first.parquet", day(1)), model, "--keep-order")
    put(tmp_path / "stream/rows.jsonl", grown)
    streamed = command.succeed("stream", tmp_path / "stream", "--model", model, "--stop-after-idle", 0)
    assert "extra" in streamed["columns"]
    command.succeed("report", tmp_path / "stream", "--model", model, "--output", tmp_path / "report.html")

    stored = ModelVersion(model)
    reference = stored.manifest.training.reference
    drift = BinCounts.of(reference, stored.model, grown, None).drift(reference, stored.version)
    assert {shift.before.name for shift in drift.columns} == {"amount", "plan", "noise"}
    assert (drift.classes.after.unseen, drift.classes.unseen_values) == (0.5, tuple("abcde"))
    assert drift.classes.after.shares[1] == pytest.approx(grown["label"].to_pylist().count("yes") / 2000)


def test_it_says_where_its_figures_come_from(opened, folder, tmp_path):
    page = opened(folder / "model", "--version", 1)
    assert "training rows, which flatters" in page.inner_text("#source")
    assert "no earlier version" in page.inner_text("#changes")
    own = command.succeed("evaluate", folder / "days/1.parquet", "--model", folder / "model", "--version", 1)
    assert f"{own['auc']:.3f}" in page.inner_text(".tile:has-text('AUC')")
    assert "1.parquet" in opened(folder / "model", folder / "days").inner_text("header .warning")
    command.train(folder / "days", tmp_path / "model", "--validation", folder / "later.parquet")
    assert "8,000 validation rows" in opened(tmp_path / "model").inner_text("#source")


def test_ten_thousand_nodes_fold_scroll_and_are_found(opened, folder, tmp_path):
    model = random_model(0, 10_000)
    page, last = opened(stored(folder, tmp_path / "model", model)), model.tree.node_count - 1
    assert (tmp_path / "report.html").stat().st_size < 1_500_000
    page.click("#unfold")
    assert page.locator("#rows").bounding_box()["height"] == 28 * model.tree.node_count
    page.locator("#outline").evaluate("outline => outline.scrollTop = 140000")
    page.wait_for_selector("#row-0", state="detached")
    assert 10 < page.locator(".row").count() < 30
    page.click("#fold")
    assert page.locator(".row").count() == 1 + model.tree.child_count[0]
    page.fill("#search", f"leaf {last}")
    assert page.get_attribute(f"#row-{last}", "aria-selected") == "true"
    assert f"{model.tree.probabilities[last, 0]:.1%}" in page.inner_text("#node .headline")
    for _ in range(2):
        page.press("#outline", "ArrowLeft")
    assert page.get_attribute(f"#row-{model.tree.parent[last]}", "aria-expanded") == "false"
    assert page.locator(f"#row-{last}").count() == 0


def test_the_map_chooses_and_zooms_in_a_tree_deeper_than_a_thousand(opened, folder, tmp_path):
    page = opened(stored(folder, tmp_path / "model", chain_model(1200)))
    page.dblclick("#map", position={"x": 600, "y": 135})
    assert "x is over 3" in page.inner_text("#node")
    page.click("#map", position={"x": 600, "y": 45})
    assert "x is over 4" in page.inner_text("#node")
    page.click("#zoom-out")
    assert page.is_disabled("#zoom-out")
    page.fill("#search", "over 1199")
    assert "level 1,200" in page.inner_text("#row-2400")


@pytest.mark.parametrize("options", [{"nodes": 1}, {"nodes": 1, "classes": ["only"]}, {"spreads": True, "bayes": True}])
def test_every_kind_of_tree_has_a_report(opened, folder, tmp_path, options):
    model = random_model(0, **options)
    model.tree = dataclasses.replace(model.tree, counts=model.tree.counts * 1000)
    classes = [*model.classes, "new", None]
    rows = random_rows(300).append_column(model.encoding.label.name, pa.array((classes * 100)[:300]))
    path, store = tables.write(tmp_path / "rows.parquet", rows), stored(folder, tmp_path / "model", model)
    for inputs in ([], [path]):
        assert "All rows" in opened(store, *inputs).inner_text("#row-0")


def test_names_and_values_stay_text(opened, tmp_path):
    def day(name, values):
        kinds = np.random.default_rng(len(values)).choice(values, 1500)
        columns = {MARKUP: kinds, f"{MARKUP}!": np.ones(1500), f"{MARKUP}?": np.where(kinds == MARKUP, MARKUP, "b")}
        return tables.write(tmp_path / "days" / name, columns)

    model = tmp_path / "<img src=x onerror=alert(3)>"
    command.succeed("train", day("1.parquet", [MARKUP, "b", "b"]), "--label", f"{MARKUP}?", "--model", model)
    path = day("<img src=x onerror=alert(4)>.parquet", [MARKUP, "b", "b", f"{MARKUP}2"])
    command.run("retrain", tmp_path / "days", "--model", model)
    page = opened(model, path, "--version", 2)
    page.click("#columns td a")
    for section in ("header", "#rows", "#node", "#segments", "#columns", ".effect", "#quality", "#drift", "#details"):
        assert MARKUP in page.inner_text(section)
    assert "<img src=x onerror=alert(4)>" in page.inner_text("#changes")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--positive", "left"], 'no class "left"'),
        (["--against", 7], "--against with one of 1, 2"),
        (["--weight", "age"], "Name an INPUT"),
        (["--output", "."], "is a folder"),
    ],
)
def test_bad_usage_is_refused(folder, arguments, reason):
    assert reason in command.refuse("report", "--model", folder / "model", *arguments)


def test_rows_without_labels_are_refused_and_nothing_is_written(folder, tmp_path):
    rows = customers(0).slice(0, 50).drop_columns("label")
    for table in (rows, rows.append_column("label", pa.nulls(50, pa.string()))):
        path = tables.write(tmp_path / "rows.parquet", table)
        assert '"label"' in command.refuse("report", path, "--model", folder / "model", "--output", tmp_path / "a.html")
    assert not (tmp_path / "a.html").exists()
