import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from incdt_core import load_model
from support.command import train
from support.naive_vfdt import NaiveVfdt
from support.tables import write


def concept_table(rows, classes, seed=0):
    random = np.random.default_rng(seed)
    columns = {f"flag{at}": random.integers(0, 2, rows) for at in range(5)}
    columns |= {"level": random.integers(0, 5, rows), "size": random.integers(0, 4, rows)}
    score = (
        columns["flag0"] * (2 + columns["flag1"])
        + (columns["level"] > 2) * (1 + columns["flag2"])
        + columns["size"] // 3
    )
    if classes == 2:
        # Only for two classes is the best subset of categories always among the ones that we search.
        columns["plan"] = random.choice(list("abcd"), rows)
        score += np.isin(columns["plan"], ["a", "c"])
    label = np.where(
        random.random(rows) < 0.1, random.integers(0, classes, rows), np.minimum(score * classes // 6, classes - 1)
    )
    return pa.table({**columns, "label": label})


def assert_same_tree(model, naive):
    tree, pairs = model.tree, [(0, naive.nodes[0])]
    assert tree.node_count == len(naive.nodes)
    while pairs:
        node, twin = pairs.pop()
        # Equal counts at every node mean that each split also came at the same row.
        assert tree.counts[node].tolist() == [twin.counts[label] for label in model.classes]
        assert tree.column[node] == (-1 if twin.column is None else twin.column)
        if twin.column is None:
            continue
        children, column = list(tree.children(node)), model.encoding.columns[twin.column]
        if column.is_categorical:
            listed = dict(zip(*tree.listed_categories(node), strict=True))
            (side,) = {listed.get(column.categories.index(name), tree.unseen_branch[node]) for name in twin.left_values}
            children = children[::-1] if side else children
        else:
            assert tree.threshold[node] == twin.threshold
        pairs += zip(children, twin.children, strict=True)


@pytest.mark.parametrize(
    ("classes", "settings", "memory", "events"),
    [
        (2, {}, 256_000_000, ["by bound", "by tie", "dropped"]),
        (3, {"criterion": "gini", "delta": 1e-3, "n_min": 70}, 256_000_000, ["by bound", "by tie", "dropped"]),
        (3, {"drop_poor_attributes": False, "tau": 0.15, "n_min": 100}, 256_000_000, ["by bound", "by tie"]),
        (2, {"delta": 1e-2, "tau": 0.1, "n_min": 50}, 14_000, ["by bound", "deactivated", "revived"]),
    ],
)
def test_kept_order_equals_naive_vfdt_split_for_split(tmp_path, classes, settings, memory, events):
    table = concept_table(35_000, classes)
    path = write(tmp_path / "t.parquet", table, row_group_size=4001)
    facts = train(path, tmp_path / "m", "--learner", "vfdt", "--keep-order", "--memory", memory, **settings)
    model = load_model(tmp_path / "m")

    columns = table.num_columns - 1
    codes = sum(len(set(table[name].to_pylist())) + 1 + (name == "plan") for name in table.column_names[:-1])
    node_bytes, leaf_bytes = 80 + 8 * classes, 8 * codes * classes + columns + 8
    defaults = {"criterion": "gain", "delta": 1e-7, "tau": 0.05, "n_min": 300, "drop_poor_attributes": True}
    naive = NaiveVfdt(
        columns,
        classes,
        **defaults | settings,
        room_for_leaves=lambda nodes: (memory - nodes * node_bytes) // leaf_bytes,
    )
    for *row, label in zip(*table.to_pydict().values(), strict=True):
        naive.learn(row, label)

    assert_same_tree(model, naive)
    assert all(naive.events[event] for event in events), naive.events
    active = sum(node.statistics is not None for node in naive.nodes)
    assert facts["memory_bytes"] == len(naive.nodes) * node_bytes + active * leaf_bytes <= memory


@pytest.mark.parametrize("options", [[], ["--keep-order"]], ids=["rounds", "ordered"])
def test_naive_bayes_leaves_equal_naive_bayes_by_hand(tmp_path, options):
    table = concept_table(2000, classes=3)
    settings = {"leaves": "naive-bayes", "n_min": 10**6, "head_rows": 1000, "round_growth": 1}
    train(write(tmp_path / "t.parquet", table), tmp_path / "m", "--learner", "vfdt", *options, **settings)

    rows = table.to_pylist()
    by_class = Counter(row["label"] for row in rows)
    by_value = Counter((name, value, row["label"]) for row in rows for name, value in row.items())
    values = {name: len(set(table[name].to_pylist())) for name in table.column_names[:-1]}
    joint = np.array(
        [
            [
                (by_class[label] + 1 / 3)
                * math.prod(
                    (by_value[name, row[name], label] + 1) / (by_class[label] + values[name]) for name in values
                )
                for label in range(3)
            ]
            for row in rows[:200]
        ]
    )
    expected = joint / joint.sum(axis=1, keepdims=True)
    assert np.allclose(load_model(tmp_path / "m").predict_proba(table[:200]), expected)


def test_sharded_vfdt_learns_the_concept_as_well_as_row_by_row(tmp_path):
    path = write(tmp_path / "t.parquet", concept_table(100_000, 2))
    test = write(tmp_path / "test.parquet", concept_table(20_000, 2, seed=1))
    ordered, sharded = (
        train(
            path, tmp_path / "m", "--learner", "vfdt", "--validation", test, *options, head_rows=2000, round_growth=0.4
        )
        for options in (["--keep-order"], ["--shards", 3])
    )
    assert sharded["rounds"] > 10
    assert sharded["metrics"]["validation"]["accuracy"] > ordered["metrics"]["validation"]["accuracy"] - 0.01
