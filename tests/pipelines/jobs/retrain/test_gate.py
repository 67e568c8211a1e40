"""The gate, the drift report and the learning curve."""

import json

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss

from incdt_core import load_model
from incdt_core.quality.curve import thinned
from incdt_core.quality.drift import stability
from incdt_core.quality.gate import Gate
from incdt_core.quality.losses import PairedLoss, losses_by_class
from incdt_core.store.versions import ModelStore
from incdt_schemas.records.quality import CurvePoint
from support.command import run, train
from support.days import day, replaced, with_shuffled_labels
from support.tables import write


def chances(folder, version, table):
    return load_model(folder, version).predict_proba(table)[:, 1]


@pytest.mark.parametrize(
    ("metric", "peer"),
    [
        ("log_loss", log_loss),
        ("brier", lambda truth, scores: 2 * brier_score_loss(truth, scores)),
        ("error", lambda truth, scores: 1 - accuracy_score(truth, scores > 0.5)),
    ],
)
@pytest.mark.some_cases
def test_the_final_tree_is_judged_on_validation_rows_as_a_peer_would(nights, tmp_path, metric, peer):
    nights.start(day(0, 300))
    nights.add(day(1))
    rows = day(9, 5000)
    gate = nights.retrain("--validation", write(tmp_path / "v.parquet", rows), "--set", f"gate_metric={metric}")["gate"]
    truth = np.array(rows["label"].to_pylist()) == "yes"
    assert (gate["metric"], gate["tolerance"], gate["judged_on"]) == (metric, 0.01, "validation")
    assert gate["comparison"]["rows"] == 5000
    assert gate["comparison"]["expected"] == pytest.approx(peer(truth, chances(nights.model, 1, rows)))
    assert gate["comparison"]["loss"] == pytest.approx(peer(truth, chances(nights.model, 2, rows)))
    assert ModelStore(nights.model).manifest().training.settings.gate_metric == metric


def test_a_candidate_that_is_worse_on_validation_rows_is_held_back(nights, tmp_path):
    nights.start()
    # The current version does well on this day, which still teaches a false rule: only `plus` customers leave.
    new = day(1, 20_000)
    is_misleading = (new["amount"].to_numpy() <= 0.6) & (np.array(new["label"].to_pylist()) == "yes")
    nights.add(new.filter(~is_misleading))
    result = nights.held_back("--validation", write(tmp_path / "v.parquet", day(9, 5000)))
    assert (result["gate"]["collapse"]["passed"], result["gate"]["comparison"]["passed"]) == (True, False)
    assert (result["status"], result["version"], result["current"]) == ("held back", 2, 1)


@pytest.mark.parametrize("settings", [{}, {"head_rows": 2000}, {"keep_order": True}, {"learner": "c45"}], ids=str)
@pytest.mark.some_cases
def test_shuffled_labels_are_held_back(nights, settings):
    nights.start(**settings)
    nights.add(with_shuffled_labels(day(1)))
    assert "collapsed" in nights.held_back()["gate"]["reason"]
    assert nights.run("describe")["version"] == 1


def test_renamed_classes_are_held_back(nights):
    nights.start()
    nights.add(replaced(day(1), "label", [f"said {name}" for name in day(1)["label"].to_pylist()]))
    assert "renamed" in nights.held_back()["gate"]["reason"]


def test_a_broken_file_is_quarantined_alone_and_good_ones_go_on(nights):
    nights.start()
    bad = nights.add(with_shuffled_labels(day(1, 1000)))
    good = nights.add(day(2, 20_000))
    mixed = nights.held_back()
    assert (mixed["status"], mixed["rows"]) == ("promoted", 22_000)
    assert (mixed["new_files"], mixed["quarantined"]) == ([str(good)], [str(bad)])
    bad = bad.rename(nights.data / "renamed.parquet")
    nights.add(day(3))
    later = nights.retrain()
    assert (later["rows"], later["quarantined"]) == (24_000, [str(bad)])
    assert [file["fault"] for file in nights.run("versions")["quarantined"]] == ["lost the lead"]
    assert nights.retrain("--accept")["rows"] == 25_000
    assert nights.run("versions")["quarantined"] == []


def test_a_file_that_is_excluded_by_its_version_leaves_the_quarantine(nights):
    nights.start()
    bad = nights.add(with_shuffled_labels(day(1, 1000)))
    assert nights.run("exclude", "--version", nights.held_back()["version"]) == {"excluded": [str(bad)]}
    assert nights.retrain()["quarantined"] == []
    nights.run("exclude", bad, "--undo")
    nights.held_back()


def flipped(table):
    return replaced(table, "label", np.where(np.array(table["label"]) == "yes", "no", "yes"))


def spending(seed, rows=2000):
    table = day(seed, rows)
    noise = np.random.default_rng(seed + 1000).lognormal(0, 0.3, rows)
    return replaced(table, "label", (5 + 20 * table["amount"].to_numpy()) * noise)


def with_one_target(table, value):
    return replaced(table, "label", np.append(table["label"].to_numpy()[:-1], value))


BREAKS = {
    "flipped": (day, flipped, "flipped"),
    "50 flipped rows": (day, lambda table: flipped(table[:50]), "flipped"),
    "one class": (day, lambda table: replaced(table, "label", ["no"] * len(table)), "constant"),
    "a column in cents": (day, lambda table: replaced(table, "amount", 100 * table["amount"].to_numpy()), "unit"),
    "an empty column": (day, lambda table: replaced(table, "amount", pa.nulls(len(table), pa.float64())), "emptied"),
    "a column of zeros": (day, lambda table: replaced(table, "amount", np.zeros(len(table))), "constant"),
    "targets in cents": (spending, lambda table: replaced(table, "label", 100 * table["label"].to_numpy()), "unit"),
    "50 targets in thousands": (spending, lambda t: replaced(t, "label", t["label"].to_numpy() / 1000)[:50], "unit"),
    "one wild target": (spending, lambda table: with_one_target(table, 999_999), "outlier"),
}


@pytest.mark.parametrize("learner", ["hoeffding", "boosted"])
@pytest.mark.parametrize("kind", BREAKS)
@pytest.mark.some_cases
def test_a_broken_day_is_quarantined_and_the_next_is_promoted(nights, kind, learner):
    make, spoil, fault = BREAKS[kind]
    nights.start(make(0), learner=learner, task="classification" if make is day else "regression")
    bad = nights.add(spoil(make(1)))
    assert nights.held_back()["current"] == 1
    nights.add(make(2))
    assert nights.retrain()["rows"] == 4000
    assert [(file["path"], file["fault"]) for file in nights.run("versions")["quarantined"]] == [(str(bad), fault)]


def test_a_column_that_is_nearly_empty_is_not_said_to_be_wholly_so(nights):
    nights.start()
    nights.add(replaced(day(1), "amount", np.where(np.arange(2000) < 8, 0.5, np.nan)))
    assert '"amount" is 99.6% missing, where 0.0% is usual' in nights.held_back()["gate"]["reason"]


@pytest.mark.parametrize(("filled_rows", "is_quarantined"), [(2000, False), (12_000, True)])
def test_a_column_may_be_empty_again_while_a_tenth_of_the_learnt_rows_lack_it(nights, filled_rows, is_quarantined):
    def without_amount(table):
        return replaced(table, "amount", pa.nulls(len(table), pa.float64()))

    nights.start(without_amount(day(0, 1000)))
    nights.add(day(1, filled_rows))
    assert "amount" in nights.retrain()["importances"]
    nights.add(without_amount(day(2)))
    assert bool((nights.held_back() if is_quarantined else nights.retrain())["quarantined"]) == is_quarantined


@pytest.mark.slow
def test_swings_of_the_base_rate_and_a_counter_that_jumps_pass(nights):
    def night(number, kept_share):
        table = day(number, 4000)
        table = table.append_column("serial", pa.array(np.arange(4000) + 4000 * number**4))
        is_kept = (np.array(table["label"]) == "no") | (np.random.default_rng(number + 9).random(4000) < kept_share)
        return table.filter(is_kept)

    nights.start(night(0, 1))
    for number, kept_share in enumerate([0.1, 1, 0.03], 1):
        nights.add(night(number, kept_share))
        assert nights.retrain()["status"] == "promoted"


@pytest.mark.parametrize("learner", ["hoeffding", "boosted"])
@pytest.mark.slow
def test_a_lasting_change_is_followed_on_its_second_night(nights, learner):
    def changed(seed):
        table = day(seed)
        chance = np.where(table["noise"].to_numpy() < 4, 0.9, 0.1)
        return replaced(table, "label", np.where(np.random.default_rng(seed + 99).random(2000) < chance, "yes", "no"))

    nights.start(day(0, 20_000), learner=learner)
    nights.add(changed(1))
    nights.held_back()
    nights.add(changed(2))
    assert (nights.retrain()["rows"], nights.run("versions")["quarantined"]) == (24_000, [])
    # The best that any model can do is 0.325.
    assert log_loss(np.array(changed(3)["label"]) == "yes", chances(nights.model, None, changed(3))) < 0.37


@pytest.mark.slow
def test_shuffled_nights_do_not_bear_each_other_out(nights):
    nights.start()
    for seed in (1, 2, 3):
        nights.add(with_shuffled_labels(day(seed)))
        assert nights.held_back()["current"] == 1


@pytest.mark.slow
def test_the_same_customers_pass_every_month(nights):
    customers = day(0, 3000).append_column("id", pa.array(np.arange(3000)))
    nights.start(customers, id="id", learner="boosted")
    for month in (1, 2, 3):
        nights.add(replaced(customers, "noise", np.random.default_rng(month).integers(0, 10, 3000)))
        assert nights.retrain()["status"] == "promoted"


def test_the_judged_rows_are_whole_ids_that_the_judged_tree_has_not_learnt(nights):
    def customers(seed):
        ids = np.arange(500).repeat(7)
        labels = np.random.default_rng(seed).integers(0, 2, 500)[ids]
        return pa.table({"id": ids + 500 * seed, "name": ids + 500 * seed, "label": labels})

    # This tree learns each customer by heart.
    nights.start(customers(0)[::7], id="id", categorical="name", learner="c45")
    nights.add(customers(1))
    comparison = json.loads(run(*nights.retrain_arguments("--json", "--set", "gate_metric=error")).out)["gate"][
        "comparison"
    ]
    assert load_model(nights.model, 2).predict(customers(1))["prediction"] == customers(1)["label"]
    assert comparison["rows"] % 7 == 0
    assert 0.14 < comparison["rows"] / 3500 < 0.26
    assert comparison["loss"] > 0.35


def test_repeating_each_id_does_not_shrink_the_standard_error():
    random = np.random.default_rng(0)
    losses, hashes = random.random((4000, 1)), random.integers(0, 2**63, 4000, np.uint64)

    def error(repeats):
        rows = losses.repeat(repeats, axis=0)
        return PairedLoss.of(
            rows, 0 * rows, np.zeros(len(rows), int), 1 + 0 * rows, hashes.repeat(repeats)
        ).standard_error

    assert error(9) == pytest.approx(error(1))
    assert error(1) == pytest.approx(losses.std() / 4000**0.5, rel=0.15)


def test_downsampled_rows_are_not_taken_for_a_collapse(nights):
    nights.add(day(0))
    train(nights.data, nights.model, "--sampling-rate", "no=0.02")
    nights.add(day(1))
    assert nights.retrain()["gate"]["collapse"]["loss"] < 0.5


def test_full_is_held_back_where_the_current_version_cannot_score_the_rows(nights, tmp_path):
    nights.start()
    nights.data = write(tmp_path / "other.parquet", day(1).drop_columns("amount"))
    assert '"amount"' in nights.held_back("--full")["gate"]["reason"]


@pytest.mark.parametrize(("rows", "rate"), [(60, 0.015), (400, 0.015), (400, 0.3)])
def test_chance_seldom_fails_the_comparison(rows, rate):
    """Two equally wrong models of a known truth, on days so small that many have no positive row."""
    random, held = np.random.default_rng(rows), 0

    def both_classes(logits):
        return 1 / (1 + np.exp(np.column_stack([logits, -logits])))

    def models(count):
        logits = np.log(rate / (1 - rate)) + random.normal(0, 1, count)
        labels = (random.random(count) < both_classes(logits)[:, 1]).astype(int)
        return labels, *(both_classes(logits + random.normal(0, 0.3, count)) for _ in range(2))

    def against(losses, baseline, labels, trusted):
        return PairedLoss.of(losses, baseline, labels, trusted, random.integers(0, 2**63, len(labels), np.uint64))

    gate = Gate(1, "log_loss", 0.01, "new rows")
    for _ in range(500):
        labels, current, candidate = models(rows)
        losses = losses_by_class("log_loss", current)
        paired = against(losses_by_class("log_loss", candidate), losses, labels, current)
        verdict = gate.compared(paired)
        assert verdict.comparison
        held += not verdict.passed
    assert held <= 3


def test_drift_names_what_moved_with_the_psi_of_a_plain_count(nights):
    nights.start()
    new = day(1, 3000)
    new = replaced(new, "amount", new["amount"].to_numpy() ** 3)
    new = replaced(new, "plan", ["\x1b[2J<script>"] * 600 + new["plan"].to_pylist()[600:])
    new = replaced(new, "noise", [None] * 900 + new["noise"].to_pylist()[900:])
    nights.add(new)
    outcome = run(*nights.retrain_arguments("--set", "gate_metric=none"))
    drift = ModelStore(nights.model).manifest().training.drift
    shifts = {shift.before.name: shift for shift in drift.columns}

    bins = [-np.inf, *shifts["amount"].before.edges, np.inf]
    was, now = (np.histogram(table["amount"], bins)[0] / len(table) for table in (day(0), new))
    assert shifts["amount"].psi == pytest.approx(((now - was) * np.log(now / was)).sum(), rel=0.01)
    assert (shifts["plan"].after.unseen, shifts["plan"].unseen_values) == (0.2, ("\x1b[2J<script>",))
    assert (shifts["noise"].before.missing, shifts["noise"].after.missing) == (0, 0.3)
    assert [shift.level for shift in drift.columns] == ["large"] * 3
    assert (drift.scores.level != "none", drift.classes.level) == (True, "none")
    assert drift.classes.after.shares[1] == pytest.approx(new["label"].to_pylist().count("yes") / 3000)
    assert "unseen values in 20" in outcome.out
    assert "\x1b" not in outcome.out


def test_a_small_day_from_the_same_population_is_not_called_drift():
    random, shares = np.random.default_rng(0), np.full(10, 0.1)
    results = [stability(random.multinomial(5000, shares), random.multinomial(30, shares)) for _ in range(500)]
    assert np.median([psi for psi, _ in results]) > 0.1
    assert sum(level != "none" for _, level in results) <= 2


@pytest.mark.parametrize("settings", [{}, {"head_rows": 2000}, {"keep_order": True}, {"learner": "c45"}], ids=str)
@pytest.mark.some_cases
def test_the_curve_ends_near_the_loss_on_rows_never_learnt(nights, settings):
    nights.start(day(0, 8000), **settings)
    nights.add(day(1, 8000))
    nights.retrain()
    curve, rows = ModelStore(nights.model).manifest().training.curve, day(9, 20_000)
    seen = [point.rows for point in curve]
    assert (seen == sorted(set(seen)), len(seen) > 3, seen[-1] >= 8000) == (True, True, True)
    held_out = log_loss(np.array(rows["label"].to_pylist()) == "yes", chances(nights.model, None, rows))
    assert curve[-1].log_loss == pytest.approx(held_out, abs=0.06)
    assert curve[-1].prior_log_loss == pytest.approx(0.68, abs=0.02)


def test_a_rounds_point_is_the_loss_of_the_tree_before_it(nights):
    nodes, rows = nights.start(head_rows=2000, gate_metric="none")["nodes"], day(1, 300)
    nights.add(rows)
    assert nights.retrain()["rounds"] == 1
    point = ModelStore(nights.model).manifest().training.curve[-1]
    assert (point.rows, point.nodes, point.scored_rows, point.method) == (2000, nodes, 300, "next rows")
    truth = np.array(rows["label"].to_pylist()) == "yes"
    assert point.log_loss == pytest.approx(log_loss(truth, chances(nights.model, 1, rows)))


def test_a_long_curve_keeps_its_start_and_its_latest_points():
    point = CurvePoint(rows=1, nodes=1, scored_rows=1, log_loss=0, prior_log_loss=0, method="next rows")
    curve = [point.replace(rows=rows) for rows in range(1, 500)]
    assert (len(thinned(curve)), thinned(curve)[:20], thinned(curve)[-70:]) == (300, (*curve[:20],), (*curve[-70:],))
