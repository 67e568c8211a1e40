"""Random trees with every feature of the stored format, and rows that sit on their edges."""

import math
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa

from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.model import RegressionLoss
from incdt_core.models.rules import Rule
from incdt_core.models.rules_model import RulesModel
from incdt_core.models.tree import EVERY_BRANCH, LEAF, NO_TABLE, BayesLeaves, Tree
from incdt_core.models.tree_description import NodeRules
from incdt_core.models.tree_model import TreeModel
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import Kind, kind_of, to_numbers, to_text

AWKWARD_TEXT = ["<script>alert(1)</script>", "x'); DROP TABLE t; --", 'a "b"', "c\\", "", "line\nbreak", "é`${x}%s&lt;"]
_NOON = datetime(2026, 3, 1, 12)
# SQLite 3.40 misreads the shortest decimal of 4.91e-06.
_NUMBERS = [0.0, -0.0, 0.1, 1 / 3, -2.5, 4.91e-06, 1e-9, 1e15, 1e200, math.inf, -math.inf, math.nan]

# By column: its values, and whether they are read as categories. The last category of each is unseen.
POOLS = {
    "x'); DROP": (pa.array([*_NUMBERS, *(math.nextafter(x, math.inf) for x in _NUMBERS[2:7])]), False),
    '<script>"': (pa.array([*AWKWARD_TEXT, "A", "a", "unseen"]), True),
    "single": (pa.array([0.1, 0.2, 0.7, -3.3, math.nan], pa.float32()), False),
    "count": (pa.array([-(2**63), -1, 0, 1, 2, 3, 2**31, 2**63 - 1]), False),
    "flag": (pa.array([True, False]), False),
    "day": (pa.array([date(1969, 12, 31), date(2026, 1, 1), date(2026, 1, 2), date(9999, 12, 31)]), False),
    "moment": (pa.array([_NOON + timedelta(microseconds=step) for step in (-1, 0, 1, 500_000, 10**12)]), False),
    "zoned": (pa.array([(_NOON + timedelta(hours=step)).replace(tzinfo=UTC) for step in range(4)]), False),
    "code": (pa.array([-1, 3, 51, 2**53 + 1, 2**53]), True),
    "rate": (pa.array([1.0, 0.1, 2.5, 7.0], pa.float32()), True),
    "switch": (pa.array([True, False]), True),
    "holiday": (pa.array([date(2026, 1, 1), date(2026, 5, 1), date(2026, 12, 25)]), True),
    "slot": (pa.array([_NOON, _NOON + timedelta(seconds=1), _NOON + timedelta(microseconds=1)]), True),
}


def _column(name, values, is_categorical):
    kind = kind_of(values.type)
    if is_categorical:
        return Column(name=name, kind=Kind.CATEGORY, source_kind=kind, categories=to_text(values).to_pylist()[:-1])
    numbers = to_numbers(values)
    return Column(name=name, kind=kind, source_kind=kind, edges=np.unique(numbers[np.isfinite(numbers)] + 0.0).tolist())


def random_rows(count, seed=0, pools=POOLS):
    random = np.random.default_rng(seed)
    columns = {"row": np.arange(count)}
    for name, (values, _) in pools.items():
        columns[name] = values.take(pa.array(random.integers(len(values), size=count), mask=random.random(count) < 0.1))
    return pa.table(columns)


def random_model(seed, nodes=120, *, spreads=False, bayes=False, classes=("no", "x'); DROP", "<script>"), pools=POOLS):
    random = np.random.default_rng(seed)
    typed = pa.array(classes)
    label = Label.of("<b>label</b>", typed.type, to_text(typed).to_pylist())
    encoding = Encoding(label=label, columns=[_column(name, *pool) for name, pool in pools.items()])
    tests, shares = [], [1.0]
    while len(tests) < len(shares):
        is_last = len(tests) + 1 == len(shares)
        splits = len(shares) < nodes and (is_last or random.random() < 0.7)
        tests.append(_random_test(random, encoding, spreads) if splits else {})
        shares += _shares(random, tests[-1].get("child_count", 0))
    # Small whole counts make classes tie often.
    counts = random.integers(0, 4, (len(tests), len(classes))) + np.eye(len(classes), dtype=np.int64)[-1]
    tables = _random_tables(random, encoding, tests) if bayes else None
    return model_of(encoding, tests, shares, counts, tables)


def _shares(random, branches):
    rows = random.integers(1, 4, branches)
    return (rows / rows.sum()).tolist()


def _random_test(random, encoding, spreads):
    position = random.integers(len(encoding.columns))
    column, lowest = encoding.columns[position], EVERY_BRANCH if spreads else 0
    branches = random.integers(2, 5) if column.is_categorical else 2
    test = {"column": position, "child_count": branches, "missing_branch": random.integers(lowest, branches)}
    if not column.is_categorical:
        return test | {"threshold": random.choice([*column.edges * 3, math.inf, -math.inf, -5e-324])}
    listed = np.flatnonzero(random.random(len(column.categories)) < 0.7)
    return test | {
        "unseen_branch": random.integers(lowest, branches),
        "category": listed,
        "category_branch": random.integers(branches, size=len(listed)),
    }


def _random_tables(random, encoding, tests):
    has_table = np.array([not test and random.random() < 0.7 for test in tests])
    cells = np.cumsum(random.random(encoding.code_offsets[-1]) < 0.7).astype(np.int32)
    return BayesLeaves(
        np.where(has_table, np.cumsum(has_table) - 1, NO_TABLE).astype(np.int32),
        cells,
        np.log(random.uniform(0.1, 1, (has_table.sum(), cells[-1] + 1, encoding.class_count))),
    )


def model_of(encoding, tests, shares, counts, bayes=None):
    """`tests` has a dictionary for each node, breadth first, which is empty for a leaf."""
    counts = np.asarray(counts, np.int64)
    blank = {"column": LEAF, "child_count": 0, "missing_branch": 0, "unseen_branch": 0}
    tree = Tree(
        **{name: np.array([test.get(name, blank[name]) for test in tests], np.int32) for name in blank},
        **{
            name: np.concatenate([test.get(name, []) for test in tests]).astype(np.int32)
            for name in ("category", "category_branch")
        },
        threshold=np.array([test.get("threshold", 0) for test in tests], np.float64),
        category_count=np.array([len(test.get("category", [])) for test in tests], np.int32),
        counts=counts,
        share=np.array(shares, np.float64),
        probabilities=counts / counts.sum(axis=1, keepdims=True),
        bayes=bayes,
    )
    return TreeModel(encoding, Tree.from_arrays(tree.to_arrays(), encoding))


def chain_model(depth, missing_branch=1):
    """Tests `x <= 0`, `x <= 1` and so on, each below the last."""
    label = Label.of("label", pa.int64(), ["0", "1"])
    encoding = Encoding(label=label, columns=[Column(name="x", kind=Kind.NUMBER, source_kind=Kind.NUMBER)])
    test = {"column": 0, "child_count": 2, "missing_branch": missing_branch}
    tests = [node for level in range(depth) for node in (test | {"threshold": level}, {})] + [{}]
    counts = [[1 + node % 7, 1 + node % 5] for node in range(len(tests))]
    return model_of(encoding, tests, [1, *[0.01, 0.99] * depth], counts)


def random_rules(seed, *, is_weighted, count=12):
    """Their conditions are those of a random tree's paths, so they have its awkward thresholds and categories."""
    tree, random = random_model(seed, 40, classes=("no", "x'); DROP")), np.random.default_rng(seed)
    paths, rules = NodeRules(tree.tree, tree.encoding), []
    for node in random.integers(1, tree.tree.node_count, count).tolist():
        conditions, needs_any = tuple(paths.conditions(node).items()), is_weighted and random.random() < 0.3
        weights = np.exp(random.normal(size=2) * is_weighted).tolist()
        rules.append(Rule(conditions, random.dirichlet([1, 1]), random.random(), bool(needs_any), *weights))
    return RulesModel(tree.encoding, rules, np.array([0.7, 0.3]), np.array([70, 30]), is_weighted=is_weighted)


def random_ensemble(seed, count=30, *, classes=("no", "x'); DROP", "<script>"), pools=POOLS, most_leaves=20):
    encoding, random = random_model(seed, 1, classes=classes, pools=pools).encoding, np.random.default_rng(seed)
    leaf_count = random.integers(1, most_leaves + 1, count)
    leaf = np.array([random.integers(split + 1) for leaves in leaf_count for split in range(leaves - 1)], np.uint8)
    column = random.integers(len(pools), size=len(leaf))
    arrays = {
        "output": random.integers(len(classes), size=count).astype(np.int32),
        "leaf_count": leaf_count.astype(np.int32),
        "leaf": leaf,
        "column": column.astype(np.int32),
        "cut": random.integers(1, np.diff(encoding.code_offsets)[column]).astype(np.uint8),
        "gain": np.ones(len(leaf), np.float32),
        "missing_goes_right": random.integers(2, size=len(leaf), dtype=np.uint8),
        "category_codes": random.integers(256, size=(encoding.categorical[column].sum(), 32), dtype=np.uint8),
        "value": random.normal(0, 0.1, leaf_count.sum()),
        "share": (1 / leaf_count).repeat(leaf_count).astype(np.float32),
    }
    baseline, rows = random.normal(size=len(classes)), np.ones(len(classes), np.int64)
    return EnsembleModel(encoding, Ensemble.from_arrays(arrays, encoding), baseline, baseline, rows, RegressionLoss())
