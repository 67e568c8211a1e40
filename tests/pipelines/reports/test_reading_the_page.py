"""What a reader does with a report: the slider, classes, search, keys and a phone; and boosted trees and amounts."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

from incdt_core import load_model
from incdt_core.models.description import decimal_text, number_text, percent
from support import command, tables

JOBS = [*(f"job{number:02}" for number in range(15)), "Exec-managerial"]
LEARNERS = ["hoeffding", pytest.param("boosted", marks=pytest.mark.slow)]


def people(seed, count=4000, shift=0):
    random = np.random.default_rng(seed)
    age, job, noise = random.integers(18, 80, count), random.integers(len(JOBS), size=count), random.random(count)
    return pa.table(
        {
            "age": age + shift,
            "job": np.array(JOBS)[job],
            "label": np.where(noise < 0.05 + 0.4 * (job % 2) + 0.3 * (age > 50), "yes", "no"),
            "rare": (age > 78) & (job < 4) | (noise < 0.001),
            "kind": np.array(list("abcdefg"))[np.where(noise < 0.1, job % 7, (age - 18) // 10)],
            "amount": 1000.0 * age + 20_000 * (job % 2) + 9000 * noise,
        }
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    tables.write(folder / "days/1.parquet", people(0))
    tables.write(folder / "later.parquet", people(1))
    trained(folder, folder / "model", "label")
    return folder


def trained(folder, model, label, *options):
    command.succeed("train", folder / "days", "--label", label, "--columns", "age,job", "--model", model, *options)
    return model


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_sliders_steps_are_real_cut_offs_even_for_a_rare_class(opened, folder, tmp_path, learner):
    model = trained(folder, tmp_path / "model", "rare", "--learner", learner)
    page, rows = opened(model, folder / "later.parquet"), people(1)
    scores, is_rare = load_model(model).predict_proba(rows)[:, 1], rows["rare"].to_numpy()
    last = int(page.get_attribute("#cut", "max"))
    for step in (last, last // 2, 0):
        page.locator("#cut").fill(str(step))
        is_taken = scores >= float(page.inner_text("#cut-score"))
        shown = [page.inner_text(f"#cut-{name}") for name in ("share", "caught", "precision")]
        assert shown == [percent(each.mean()) for each in (is_taken, is_taken[is_rare], is_rare[is_taken])]
    assert is_taken.sum() == (scores == scores.max()).sum()


def test_after_back_the_slider_agrees_with_its_figures(opened, folder):
    page = opened(folder / "model")
    page.locator("#cut").fill(page.get_attribute("#cut", "max"))
    page.goto(f"{page.url}?elsewhere")
    page.go_back()
    share = page.evaluate("data.cutOffs.share")[int(page.input_value("#cut"))]
    assert page.inner_text("#cut-share") == percent(share)


def test_rules_are_whole_and_search_finds_words(opened, folder):
    page = opened(folder / "model")
    page.click("#unfold")
    assert "others" not in page.inner_text("main")
    page.fill("#search", "age")
    assert set(page.locator("mark").all_inner_texts()) == {"age"}
    page.fill("#search", "ag")
    assert set(page.locator("mark").all_inner_texts()) == {"age"}
    for value in ("job13", "job14", "MANAGERIAL"):
        page.fill("#search", value)
        assert value.lower() in page.inner_text("#node").lower()
    page.fill("#search", "(")
    assert page.inner_text("#matches") == "No match"


def test_keys_move_and_zoom_after_a_click_on_the_map(opened, folder):
    page = opened(folder / "model")
    page.click("#map", position={"x": 20, "y": 10})
    page.keyboard.press("ArrowDown")
    assert page.get_attribute("#row-1", "aria-selected") == "true"
    page.keyboard.press("+")
    assert page.is_enabled("#zoom-out")
    page.keyboard.press("-")
    assert page.is_disabled("#zoom-out")


def test_opening_a_segment_ends_the_search_and_leaves_the_keys_with_the_tree(opened, folder):
    page = opened(folder / "model")
    page.fill("#search", "age")
    segment = page.locator(".high .segment:visible").first
    segment.click()
    assert (page.input_value("#search"), page.locator("mark").count()) == ("", 0)
    chosen = page.locator(".row[aria-selected=true]")
    assert chosen.get_attribute("data-row") == segment.get_attribute("data-node")
    page.keyboard.press("Home")
    assert chosen.get_attribute("data-row") == "0"


def test_only_none_and_all_are_written_as_0_and_100_percent(opened, folder):
    texts = {0: "0.0%", 1e-9: "<0.001%", 0.00026: "0.026%", 0.5: "50.0%", 0.99974: "99.974%", 1: "100.0%"}
    texts |= {1 - 1e-9: ">99.999%", sum([0.1] * 9) + 0.1: "100.0%"}
    assert list(map(percent, texts)) == list(texts.values())
    assert opened(folder / "model").evaluate("shares => shares.map(percent)", list(texts)) == list(texts.values())
    assert [decimal_text(each, 3) for each in (0.99974, 1, 0.0002, 0.5)] == ["0.9997", "1.000", "0.0002", "0.500"]


def test_most_often_lists_no_segment_that_lacks_the_class(opened, folder, tmp_path):
    model = trained(folder, tmp_path / "model", "rare")
    rows = people(1).to_pandas()
    rows["rare"] = rows["age"] == 18
    page = opened(model, tables.write(tmp_path / "rows.parquet", pa.Table.from_pandas(rows)))
    for size in range(3):
        page.click(f"[data-size='{size}']")
        assert "0.0%" not in page.locator(".high .segment:visible strong").all_inner_texts()
    page.click("[data-size='0']")
    page.click(".high summary:visible")
    assert "0.0%" in page.locator(".high .segment:visible strong").all_inner_texts()


@pytest.mark.parametrize("options", [[], pytest.param(["--set", "reservoir=off"], marks=pytest.mark.slow)])
def test_effect_plots_show_their_values_on_an_axis_and_are_not_cut_off(opened, folder, tmp_path, options):
    page = opened(trained(folder, tmp_path / "model", "label", "--learner", "boosted", *options))
    assert percent(np.mean(people(0)["label"].to_numpy() == "yes")) in page.inner_text(".effects-key")
    for width in (1240, 390):
        page.set_viewport_size({"width": width, "height": 800})
        plot = page.locator(".effect:has(h3:text-is('age'))")
        ticks = {float(tick.inner_text()[:-1]): tick.bounding_box() for tick in plot.locator(".axis small").all()}
        line = np.polyfit([box["x"] + box["width"] / 2 for box in ticks.values()], list(ticks), 1)
        scores = [float(text[:-1]) for text in plot.locator(".point b").all_inner_texts()]
        # The chance is 25% up to the age of 50, and 55% above it.
        assert [scores[0], scores[-1]] == pytest.approx([25, 55], abs=7)
        for score, bar in zip(scores, plot.locator(".track i").all(), strict=True):
            box = bar.bounding_box()
            end = box["x"] + box["width"] * (bar.get_attribute("class") == "above")
            assert np.polyval(line, end) == pytest.approx(score, abs=1)
        assert page.locator(".effect").evaluate_all("all => all.every((plot) => plot.scrollWidth <= plot.clientWidth)")


def test_a_phone_shows_the_lists_words_and_the_chosen_node(opened, folder):
    page = opened(folder / "model", folder / "later.parquet")
    page.set_viewport_size({"width": 390, "height": 800})
    page.locator(".high .segment:visible").first.click()
    panel = page.locator("#node .headline").bounding_box()
    assert 0 < panel["y"] < 800 - panel["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    scales = page.locator("svg.chart:visible").evaluate_all("all => all.map((chart) => chart.getScreenCTM().a)")
    assert len(scales) == 6
    assert min(scales) >= 1
    for row in page.locator(".row").all():
        words, share, score = (row.locator(part).bounding_box() for part in (".words", ".share", ".score"))
        assert row.locator(".words").evaluate("words => words.scrollWidth <= words.clientWidth")
        assert words["width"] > 40
        assert words["x"] + words["width"] <= share["x"] <= score["x"] - share["width"]


@pytest.mark.parametrize("learner", LEARNERS)
def test_each_of_seven_classes_has_figures_and_can_be_chosen(opened, folder, tmp_path, learner):
    model = trained(folder, tmp_path / "model", "kind", "--learner", learner)
    page, rows = opened(model, folder / "later.parquet"), people(1)
    actual, predicted = rows["kind"].to_numpy(), load_model(model).predict(rows)
    assert "for kind = g, one of 7 classes" in page.inner_text("header")
    assert percent(np.mean(predicted["prediction"].to_numpy() == actual)) in page.inner_text(".tile >> nth=0")
    for position, name in ((2, "c"), (6, "g"), (0, "a")):
        if name == "c":
            page.click(f"[data-class='{position}']")
        else:
            page.select_option("#class", name)
        auc = decimal_text(metrics.roc_auc_score(actual == name, predicted[f"probability_{name}"]), 3)
        assert auc in page.inner_text(".tile:has-text('AUC')")
        assert auc in page.inner_text(f"#classes tr >> nth={position + 1}")
        assert f"of all kind = {name} are caught" in page.inner_text(".cut-off").replace("\n", " ")
        assert page.inner_text("#cut-caught")
        assert learner == "boosted" or f"kind = {name}" in page.inner_text("#node .headline")
    page.click("nav a[href='#quality']")
    page.reload()
    assert "for kind = a, one of 7 classes" in page.inner_text("header")
    assert learner == "boosted" or "kind = a" in page.inner_text("#node .headline")
    page.set_viewport_size({"width": 390, "height": 800})
    for table in page.locator(".scrolled").all():
        table.evaluate("table => table.scrollLeft = 1000")
        assert table.locator("td").first.bounding_box()["x"] == table.bounding_box()["x"]
    page.select_option("#class", "g")
    assert "over all classes" in opened(model).inner_text(".tile >> nth=0")


@pytest.mark.parametrize("learner", [pytest.param("hoeffding", marks=pytest.mark.slow), "boosted"])
def test_amounts_have_their_own_measures_and_charts(opened, folder, tmp_path, learner):
    model = tmp_path / "model"
    trained(folder, model, "amount", "--task", "regression", "--set", "bins=8")
    trained(folder, model, "amount", "--task", "regression", "--learner", learner)
    page, rows = opened(model, folder / "later.parquet"), people(1)
    pair = rows["amount"].to_numpy(), load_model(model).predict(rows)["prediction"].to_numpy()
    assert number_text(metrics.root_mean_squared_error(*pair)) in page.inner_text(".tile:has-text('RMSE')")
    assert number_text(metrics.mean_absolute_error(*pair)) in page.inner_text(".tile:has-text('MAE')")
    assert number_text(pair[0].mean()) in page.inner_text(".tile >> nth=0")
    assert page.locator("#quality svg.chart:visible").count() == 4
    assert page.locator("#changes tr:has-text('RMSE') .better").count() == 1
    page.wait_for_selector("#moves .segment")
    assert page.locator("#columns td:first-child").all_inner_texts() == ["age number", "job category"]
    if learner == "hoeffding":
        segment = page.locator(".high .segment:visible").first
        segment.click()
        assert f"{segment.locator('strong').inner_text()} of " in page.inner_text("#node")
    assert "stored sample of 4,000" in opened(model).inner_text("#source")
    for path in model.glob("versions/*/binned-*.arrow"):
        path.unlink()
    assert "this version stores none" in opened(model).inner_text("#quality")
    assert "no classes" in command.refuse("report", "--model", model, "--positive", "amount")


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_held_back_version_shows_the_drift_that_it_met(opened, folder, tmp_path, learner):
    model = trained(folder, tmp_path / "model", "label", "--learner", learner, "--threshold", 0.3)
    broken = people(2, shift=-35)
    flipped = np.where(broken["label"].to_numpy() == "yes", "no", "yes")
    path = tables.write(tmp_path / "2.parquet", broken.drop_columns("label").append_column("label", [flipped]))
    assert command.run("retrain", path, "--model", model).status == 3
    page = opened(model, "--version", 2)
    assert page.inner_text("h1 .badge") == "held back"
    assert "collapsed" in page.inner_text("header .warning")
    assert "age" in page.locator(".shift:has(.large) h3 span").all_inner_texts()
    assert page.locator(".shift:has-text('job') .large").count() == 0
    page, now = opened(model, path), command.succeed("evaluate", path, "--model", model)
    assert page.is_visible("#cut-own")
    assert page.inner_text("#cut-score") == "0.3"
    assert page.inner_text("#cut-caught") == percent(now["by_class"][1]["recall"])
