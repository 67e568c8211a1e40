import dataclasses
import itertools
import math

import numpy as np
import pyarrow as pa
import pytest

from incdt_core.learners.published.iti.iti_learner import ItiLearner
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_schemas import InputError
from support import naive_iti
from support.command import run
from support.learning import learnt, online_for
from support.tables import holdout, write


def random_table(random, rows):
    """Few distinct values, so that ties, repeated rows and rows that contradict each other all occur."""
    columns = {}
    for at in range(random.integers(1, 5)):
        values = random.integers(0, random.choice([2, 4, 9, 200]), rows)
        values = np.char.add("v", (values % 9).astype(str)) if random.random() < 0.4 else values / 4 - 3
        columns[f"x{at}"] = pa.array(values, mask=random.random(rows) < random.choice([0, 0, 0.2]))
    signal = np.unique(columns["x0"].cast(pa.string()).fill_null("").to_pylist(), return_inverse=True)[1]
    classes = random.choice([2, 2, 3, 6])
    is_noise = random.random(rows) < random.choice([0.1, 0.6])
    return pa.table(columns | {"label": np.where(is_noise, random.integers(0, classes, rows), signal % classes)})


def shape_of(model, columns, rows, node=0):
    """The tree in the naive builder's form, by routing the rows through its stored tests."""
    tree = model.tree
    assert tree.counts[node].sum() == len(rows)
    if tree.is_leaf[node]:
        return rows
    column = model.encoding.columns[tree.column[node]]
    listed = [column.categories[at] for at in tree.listed_categories(node)[0]]

    def branch(value):
        if value is None:
            return tree.missing_branch[node]
        return int(value not in listed if column.is_categorical else value > tree.threshold[node])

    sides = ([row for row in rows if branch(columns[column.name][row]) == side] for side in (0, 1))
    children = zip(sides, tree.children(node), strict=True)
    return column.name, *(shape_of(model, columns, side, child) for side, child in children)


def assert_is_batch_tree(model, table, prune):
    columns = table.to_pydict()
    labels, rows = columns.pop("label"), list(range(table.num_rows))
    assert shape_of(model, columns, rows) == naive_iti.build(columns, labels, rows, len(set(labels)), prune)[0]


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.some_cases
def test_any_order_and_any_mode_give_the_naive_batch_tree(seed):
    random = np.random.default_rng(seed)
    table, prune = random_table(random, random.integers(2, 140)), seed % 3 == 0
    orders = [random.permutation(table.num_rows), np.argsort(table["label"]), pa.compute.sort_indices(table["x0"])]
    for order, mode in zip([*orders, orders[0]], ["normal", "normal", "lazy", "batch"], strict=True):
        ordered, online = table.take(order), online_for(table, "iti", mode=mode, prune=prune)
        cuts = sorted({0, table.num_rows, *random.integers(0, table.num_rows, 5).tolist()})
        for start, stop in itertools.pairwise(cuts):
            online.learn(ordered[start:stop])
            online.model()
        assert_is_batch_tree(online.model(), table, prune)


def test_the_tree_is_the_batch_tree_after_every_row():
    table = random_table(np.random.default_rng(1234), 90)
    online = online_for(table, "iti", mode="normal", prune=False)
    for row in range(table.num_rows):
        online.learn(table[row : row + 1])
        assert_is_batch_tree(online.model(), table[: row + 1], prune=False)


@pytest.mark.parametrize("prune", [True, False])
def test_adult_in_two_orders_has_one_fingerprint(prune):
    table = holdout("adult")[0][:3000]
    shuffled = table.take(np.random.default_rng(0).permutation(3000))
    models = [learnt(rows, "iti", mode="normal", prune=prune).model() for rows in (table, shuffled)]
    models.append(learnt(table, "iti", mode="batch", prune=prune).model())
    assert len({model.fingerprint for model in models}) == 1
    assert models[0].tree.node_count > 50


def test_categories_have_no_cap_and_their_order_of_arrival_decides_nothing():
    random = np.random.default_rng(0)
    code = np.sort(random.integers(0, 600, 12_000))
    table = pa.table({"shop": np.char.add("s", code.astype(str)), "label": code % 50 == 49})
    rising, falling = (learnt(rows, "iti").trained() for rows in (table, table[::-1]))
    assert rising.model.fingerprint == falling.model.fingerprint
    assert len(rising.model.encoding.columns[0].categories) == 600
    assert rising.model.predict(table)["prediction"] == table["label"]
    assert all("gives the label away" in notice.text for notice in rising.training.notices)


def test_a_category_that_no_row_had_fails_every_test():
    code = np.resize([-1, 3, 51, 1243, 3, 1243], 600)
    model = learnt(pa.table({"code": code, "label": code == 51}), "iti", categorical="code").model()
    assert model.predict(pa.table({"code": [-1, 3, 51, 1243, 52]}))["prediction"].to_pylist() == [0, 0, 1, 0, 0]


def test_a_column_with_no_type_at_first_is_learnt_from_its_first_value():
    early = pa.table({"plan": pa.nulls(9000), "label": [False] * 9000})
    late = pa.table({"plan": ["a", "b"] * 20, "label": [True, False] * 20})
    online = learnt(early, "iti")
    online.learn(late)
    assert online.model().predict(late)["prediction"] == late["label"]


def noisy_table(rows):
    random = np.random.default_rng(0)
    x, y = random.random((2, rows))
    return pa.table({"x": x, "y": y, "label": (x > 0.5) ^ (y > 0.8) ^ (random.random(rows) < 0.05)})


def test_at_the_budget_it_stops_says_so_and_keeps_the_tree_of_the_first_rows():
    table = noisy_table(3000)
    trained = learnt(table, "iti", mode="normal", memory="300KB").trained()
    kept = trained.training.learner_facts["rows kept"]
    assert 500 < kept < trained.training.rows == 3000
    assert trained.training.memory_bytes <= 300_000
    assert any(f"holds {kept:,} of them" in notice.text for notice in trained.training.notices)
    # This one has room for all its tables, and the other had to drop them again and again.
    assert trained.model.fingerprint == learnt(table[:kept], "iti").model().fingerprint


def test_the_summary_claims_no_correction_for_repeated_ids(tmp_path):
    table = noisy_table(1200).append_column("id", pa.array(np.arange(1200) // 3))
    options = ("--label", "label", "--id", "id", "--learner", "iti", "--model", tmp_path / "model")
    summary = run("train", write(tmp_path / "a.parquet", table), *options).out
    for text in ("an iti tree", "rows kept: 1,200", "3.0 rows per id; iti takes rows to be independent"):
        assert text in summary


def test_the_budget_covers_the_real_arrays():
    learner = learnt(noisy_table(9000), "iti", memory="300KB")._learning[0]
    assert sum(array.nbytes for array in learner._work) == pytest.approx(learner.memory_bytes, abs=100)


def test_a_budget_too_small_for_two_rows_is_refused():
    with pytest.raises(InputError, match="cannot hold two rows"):
        learnt(noisy_table(10), "iti", memory=1000).model()


def test_error_correction_keeps_exactly_the_rows_that_the_tree_got_wrong():
    table = noisy_table(400)
    online, kept = online_for(table, "iti", mode="error-correcting"), []
    for row in range(table.num_rows):
        model = learnt(table.take(kept), "iti").model() if kept else None
        scores = dict(zip(model.classes, model.predict_proba(table[row : row + 1])[0], strict=True)) if model else {}
        if scores.get(table["label"][row].as_py(), 0) <= 0.5:
            kept.append(row)
    online.learn(table)
    assert len(kept) < 200
    assert online.trained().state["values"][0].tolist() == table["x"].take(kept).to_pylist()


def test_each_row_is_scored_by_the_tree_of_the_rows_before_it():
    table = noisy_table(150)
    label = learnt(table, "iti").model().encoding.label
    scores = online_for(table, "iti").score_then_learn(table, label).probabilities
    for row in range(20, 150, 13):
        assert scores[row] == pytest.approx(learnt(table[:row], "iti").model().predict_proba(table[row : row + 1])[0])


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state.pop("labels"),
        lambda state: state.update(labels=state["labels"] + 2),
        lambda state: state.update(labels=state["labels"][1:]),
        lambda state: state.update(values=state["values"] + 0.5),
        lambda state: state.update(values=state["values"] - math.inf),
        lambda state: state.update(values=state["values"].astype(np.float32)),
    ],
)
def test_a_damaged_state_is_refused(damage):
    trained = learnt(pa.table({"plan": ["a", "b"] * 50, "label": [0, 1] * 50}), "iti").trained()
    assert isinstance(OnlineLearner.resume(dataclasses.replace(trained, raw_rows={}))._learning[0], ItiLearner)
    damage(trained.state)
    with pytest.raises(InputError, match="damaged"):
        OnlineLearner.resume(dataclasses.replace(trained, raw_rows={}))
