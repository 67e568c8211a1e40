import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest

from incdt_core.features.bin_edges import balancing_weights, cuts, readable_edges
from incdt_core.features.profiling import Sample, _equal_pairs, profile_column, revise_column
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import to_numbers, to_text


def sample(values, labels=None, bins=255):
    weights = balancing_weights(np.zeros(len(values), int) if labels is None else labels)
    return Sample("x", pa.array(values), weights, False, bins)


@pytest.mark.parametrize("seed", range(20))
def test_edges_fit_the_bins_and_separate_their_neighbours(seed):
    random = np.random.default_rng(seed)
    bins, scale = random.choice([2, 3, 16, 255]), 10.0 ** random.integers(-30, 30)
    heavy = random.normal(size=random.integers(1, 200))
    values = scale * np.where(
        random.random(5000) < random.random(), random.choice(heavy, 5000), random.normal(size=5000)
    )
    lower, upper = cuts(values, random.random(5000), bins)
    edges = readable_edges(lower, upper)
    assert min(bins // 3, 1) <= len(edges) < bins
    assert ((lower <= edges) & (edges < upper)).all()
    assert not any(((low < values) & (values < high)).any() for low, high in zip(lower, upper, strict=True))


def test_edges_are_short_decimals():
    lower, upper = np.array([0.1234, 27, 1000, 2.0**60]), np.array([0.1391, 28, 5000, np.inf])
    assert readable_edges(lower, upper).tolist() == [0.131, 27, 3000, 2.0**60]


def test_a_heavy_value_has_one_bin_and_leaves_the_rest_to_the_others():
    random = np.random.default_rng(0)
    values = np.where(random.random(50_000) < 0.9, 0, random.normal(size=50_000))
    edges = profile_column(sample(values)).column.edges
    codes = np.searchsorted(edges, values)
    assert len(edges) > 240
    assert set(values[codes == np.searchsorted(edges, 0)]) == {0}


def test_a_rare_class_gets_edges_in_its_tail():
    values = np.random.default_rng(0).random(100_000)
    edges = np.array(profile_column(sample(values, (values > 0.995).astype(int))).column.edges)
    assert (edges > 0.995).sum() > 50


def test_identifiers_go_but_unique_numbers_only_get_a_warning():
    text, number = (profile_column(sample(values)) for values in ([f"C{at}" for at in range(200)], range(200)))
    assert (text.column, text.notice.topic) == (None, "left_out")
    assert (len(number.column.edges), number.notice.topic) == (199, "warning")


def test_rare_categories_share_a_code_and_codes_stay_free_for_later_ones():
    names = [f"v{at}" for at in range(400) for _ in range(2 + (at >= 300))]
    column = profile_column(sample(names)).column
    assert len(column.categories) == 224
    assert {f"v{at}" for at in range(300, 400)} <= set(column.categories)
    assert revise_column(column, sample(["new"] * 5)).categories == (*column.categories, "new")


def test_edges_are_revised_only_when_rows_outgrow_them():
    random = np.random.default_rng(0)
    column = profile_column(sample(random.random(8000))).column
    assert revise_column(column, sample(random.random(8000))).edges == column.edges
    moved = np.array(revise_column(column, sample(1 + random.random(8000))).edges)
    assert min((moved < 1).sum(), (moved > 1).sum()) > 100
    assert len(moved) < 255
    constant = profile_column(sample([3] * 100)).column
    assert revise_column(constant, sample([5] * 100)).edges == (4,)


def test_one_moment_has_one_value_in_every_temporal_type():
    moment = datetime.datetime(2026, 3, 1, tzinfo=datetime.UTC)
    types = [pa.timestamp(unit, zone) for unit in ("s", "ms", "us", "ns") for zone in (None, "Asia/Tokyo")]
    columns = [pa.array([moment, None], kind) for kind in types] + [
        pa.array([moment.date(), None], kind) for kind in (pa.date32(), pa.date64())
    ]
    for column in columns:
        assert np.array_equal(to_numbers(column), [moment.timestamp() * 1e6, np.nan], equal_nan=True)


def test_names_of_values_do_not_depend_on_their_type():
    hundreds = [[100], [100.0], ["100"], [decimal.Decimal("100.00")], pa.array(["100"]).dictionary_encode()]
    assert {to_text(pa.array(values))[0].as_py() for values in hundreds} == {"100"}
    assert to_text(pa.array([0.5, np.nan, -0.0, None, 1e18])).to_pylist() == ["0.5", None, "0", None, "1" + "0" * 18]


def test_classes_sort_by_value_and_are_found_by_any_spelling():
    numbers, booleans = Label.of("y", pa.int16(), ["10", "9", "-1"]), Label.of("y", pa.bool_(), ["true", "false"])
    assert numbers.classes == ("-1", "9", "10")
    assert [numbers.find(text) for text in ("9", "10.0", "11", "x")] == [1, 2, None, None]
    assert booleans.find("True") == 1


@pytest.mark.parametrize("seed", range(5))
def test_equal_pairs_are_those_of_each_values_rows(seed):
    values = np.random.default_rng(seed).choice([np.nan, -0.0, 0.0, np.inf, *range(40)], 10 * seed)
    rows = np.unique(values, return_counts=True)[1]
    assert _equal_pairs(values) == (rows * (rows - 1)).sum()
