"""A few rows take short cuts, which must give what the same rows give among many."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from incdt_core import TreeClassifier
from incdt_schemas.columns.names import Categories
from incdt_schemas.sources.frames import frame_to_arrow

COLUMNS = {
    **{name: np.array([0, 1, 100], name) for name in ("bool", "int8", "uint16", "int32", "float16")},
    "large": np.array([2**63 - 1, -(2**63), 2**53 + 1]),
    "unsigned": np.array([2**64 - 1, 0, 1], np.uint64),
    "float32": np.array([0.1, np.nan, np.inf], np.float32),
    "float64": np.array([0.1, np.nan, -0.0]),
    "inferred": pd.Series(["a", None, "é"]),
    "string": pd.array(["a", None, ""], "string"),
    "no text": pd.array([None] * 3, "string"),
    "category": pd.Categorical(["b", None, "a"], ["a", "b", "c"]),
    "numbered": pd.Categorical([3, None, 1]),
    "nullable": pd.array([1, None, 3], "Int64"),
    "mixed": pd.Series([1, "b", None], dtype=object),
    "objects": pd.Series(["a", np.nan, "c"], dtype=object),
    "decimals": [decimal.Decimal("1.5"), None, decimal.Decimal(2)],
    "days": [datetime.date(2026, 1, 1), None, datetime.date(2026, 1, 2)],
    "times": pd.to_datetime(["2026-01-01", None, "2026-01-02"], utc=True),
}


@pytest.mark.parametrize("names", [list(COLUMNS), ["large", "float64"], ["category"]], ids=len)
def test_a_small_frame_has_the_types_and_cells_of_a_large_one(names):
    large = pd.DataFrame({name: COLUMNS[name] for name in names})
    large = pd.concat([large] * 50)
    assert frame_to_arrow(large[:3]).equals(frame_to_arrow(large)[:3])


def test_a_name_is_respelled_alone_as_it_is_beside_one_that_needs_folding():
    names = ["new", "NULL", "nan", "True", "yes", "007", "7", "7.0", "a b", "a\xa0b", "2026-01-01", "N/A", None]
    for known in (["7", "true", "a b"], ["Yes", "No"], ["007", "2026-01-01 00:00:00"]):
        for are_values in (False, True):
            categories = Categories(known, are_values=are_values)
            alone = [categories.respelled(pa.array([name], pa.string()))[0].as_py() for name in names]
            assert alone == categories.respelled(pa.array(names)).to_pylist()


@pytest.mark.parametrize("learner", ["hoeffding", "boosted"])
def test_few_rows_get_the_scores_and_the_warnings_of_many(learner):
    random = np.random.default_rng(0)
    shop, plan, amount = random.integers(300, size=3000), random.integers(3, size=3000), random.random(3000)
    frame = pd.DataFrame({"shop": [f"s{each}" for each in shop], "plan": np.array(list("abc"))[plan], "x": amount})
    model = TreeClassifier(learner).fit(frame, shop % 2 + (plan == 1) + amount > 1.5)
    assert model.model_.encoding.statistics

    rows = frame[:25].copy()
    rows.loc[:9, "plan"] = ["d", "d", "d", "e", "e", " b", None, "NULL", "f", "g"]
    rows.loc[:19, "shop"] = [*["unknown"] * 16, " s1", "s2 ", None, "N/A"]
    with pytest.warns(UserWarning, match="does not know") as of_many:
        expected = model.predict_proba(pd.concat([rows] * 8))[:25]
    with pytest.warns(UserWarning, match="does not know") as of_few:
        assert np.array_equal(model.predict_proba(rows), expected)
    few, many = ([str(each.message).split(" rows, ") for each in caught] for caught in (of_few, of_many))
    assert [count for count, _ in few] == ["In 16 of 25", "In 7 of 25"]
    assert [count for count, _ in many] == ["In 128 of 200", "In 56 of 200"]
    assert [text for _, text in few] == [text for _, text in many]
    assert of_few[0].filename == __file__
    assert np.array_equal(np.vstack([model.predict_proba(rows[at : at + 1]) for at in range(25)]), expected)
