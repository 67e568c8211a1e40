"""A table means the same in every container, and every type that one can hold has a use or fitting advice."""

import datetime
import decimal
import enum
import fractions
import uuid
import warnings

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from incdt_core import TreeClassifier, load_model
from incdt_core.exports.onnx_graph import to_onnx
from incdt_schemas import InputError
from support.command import refuse, run, run_process, succeed, train
from support.tables import write

FILES = ("t.parquet", "t.csv", "t.jsonl")
FORMS = (*FILES, "pandas", "polars", "read_csv")
DAY, TIME = datetime.date(2024, 1, 13), datetime.datetime(2024, 1, 13, 5, 6, 7)
CHOICES = {
    "count": range(-3, 5),
    "price": [cents / 100 for cents in range(1, 4000, 509)],
    "flag": [False, True],
    "day": [DAY + datetime.timedelta(40 * step) for step in range(8)],
    "seen": [TIME + datetime.timedelta(hours=31 * step) for step in range(8)],
    "at": [datetime.time(3 * step, 30) for step in range(8)],
    "plan": ["a,b", 'q"', "é", "x y", "A", "a"],
    "zip": ["00501", "02134", "10001", "90210"],
    "shop": range(4),
}
LABELS = [(False, True), (0, 1), ("stayed", "left"), (1.0, 2.0)]


def random_table(seed, rows=1500):
    """The label follows three of the columns, which come round in turn, and each column has gaps or none."""
    random, columns, score = np.random.default_rng(seed), {}, np.zeros(rows)
    for place, (name, choices) in enumerate(CHOICES.items()):
        drawn = random.integers(0, len(choices), rows)
        is_gap = random.random(rows) < random.choice([0, 0.1])
        columns[name] = pa.array([choices[at] for at in drawn], mask=is_gap)
        score += (place % 3 == seed % 3) * np.where(is_gap, random.integers(2), 2 * drawn >= len(choices))
    classes = pa.array(LABELS[random.integers(len(LABELS))])
    return pa.table(columns | {"label": classes.take((score + random.random(rows) > 2).astype(int))})


def in_every_form(table, folder):
    write(folder / "t.parquet", table)
    pandas, polars = table.to_pandas(), pl.from_arrow(table)
    pandas.to_csv(folder / "t.csv", index=False)
    polars.write_ndjson(folder / "t.jsonl")
    frames = {"pandas": pandas, "polars": polars.lazy(), "read_csv": pd.read_csv(folder / "t.csv")}
    return {name: folder / name for name in FILES} | frames


@pytest.mark.parametrize(
    "seed", [1, 3, 5, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 2, 4, 6, 7, 8))]
)
@pytest.mark.some_cases
def test_a_table_trains_in_any_form_and_scores_the_same_in_every_other(seed, tmp_path):
    forms, model = in_every_form(random_table(seed), tmp_path), tmp_path / "model"
    source = FORMS[(seed + seed // len(FORMS)) % len(FORMS)]
    if source in FILES:
        train(forms[source], model, "--categorical", "shop,zip")
    else:
        TreeClassifier(categorical=["shop", "zip"]).fit(forms[source], "label").save(model)
    estimator, scores = TreeClassifier.load(model), {}
    assert set(list(CHOICES)[seed % 3 :: 3]) <= set(estimator.model_.columns)
    for name, form in forms.items():
        if name in FILES:
            assert succeed("predict", form, "--model", model, "--output", tmp_path / f"of-{name}")["warnings"] == []
            scores[name] = pq.read_table(tmp_path / f"of-{name}").to_pandas().iloc[:, 1:].to_numpy()
        else:
            scores[name] = estimator.predict_proba(form)
            assert estimator.score(form, "label") > 0.95
    for name in FORMS:
        np.testing.assert_array_equal(scores[name], scores[source], err_msg=name)


Size = enum.Enum("Size", ["SMALL", "LARGE"])
WHICH = np.arange(120) % 2
ARROW_PAIRS = [
    *(pa.array([1, 2]).cast(name) for name in ("int8", "uint16", "uint64", "float32", "string", "large_string")),
    *(
        pa.array([decimal.Decimal("1.5"), 2], each)
        for each in (pa.decimal32(4, 2), pa.decimal128(9, 2), pa.decimal256(50, 2))
    ),
    *(pa.array([1, 2], each) for each in (pa.date32(), pa.time32("ms"), pa.time64("us"), pa.duration("ns"))),
    pa.array([0, 10**9], pa.timestamp("ns", "Europe/Oslo")),
    pa.array([0, 9 * 10**18], pa.timestamp("us")),
    pa.array(np.array([1, 2], np.float16)),
    pa.array([b"basic", b"plus"]),
    pa.array([b"DE", b"FR"], pa.binary(2)),
    pa.array([uuid.UUID(int=1).bytes, uuid.UUID(int=2**127).bytes], pa.uuid()),
    pa.array(['{"a": 1}', "[]"], pa.json_()),
    pa.array(pd.period_range("2026-01", periods=2, freq="M")),
    pa.array(pd.interval_range(0, 2)),
]
PYTHON_PAIRS = [
    *(np.array([1, 2], dtype) for dtype in ("longdouble", ">i4", "M8[Y]", "M8[h]", "m8[D]", "m8[m]", "S3", "U3")),
    *(pd.array([1, 2], dtype) for dtype in ("UInt8", "Float32", "Sparse[int]", "int64[pyarrow]")),
    pd.cut([1, 9], [0, 5, 10]),
    pd.Categorical(pd.period_range("2026", periods=2, freq="Y")),
    *(
        np.array(pair, object)
        for pair in (
            [pd.Period("2026-01"), pd.Period("2026Q3")],
            [pd.Interval(0, 1), pd.Interval(1, 2)],
            [DAY, TIME],
            [pd.Timedelta(1, "s"), np.timedelta64(1, "D")],
            [fractions.Fraction(1), decimal.Decimal(2)],
            [2**70, 2**71],
            [uuid.UUID(int=1), uuid.UUID(int=2)],
            list(Size),
        )
    ),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "pair", [*ARROW_PAIRS, *PYTHON_PAIRS], ids=lambda pair: str(getattr(pair, "type", None) or pair.dtype)
)
@pytest.mark.some_cases
def test_every_type_is_learnt_from_and_serves_as_an_id_and_a_label(pair):
    cells = pair.take(WHICH)
    assert TreeClassifier().fit({"x": cells}, WHICH).score({"x": cells}, WHICH) == 1
    assert TreeClassifier(categorical=["x"]).partial_fit({"x": cells}, WHICH).model_.encoding.columns[0].code_count == 4
    assert any(
        "60.0 rows per id" in notice for notice in TreeClassifier(id="i").fit({"x": WHICH, "i": cells}, WHICH).notices_
    )
    assert TreeClassifier().fit({"x": WHICH, "y": cells}, "y").score({"x": WHICH, "y": cells}, "y") == 1


def test_every_type_means_in_parquet_what_it_does_in_memory(tmp_path):
    table = pa.table({f"c{at}": pair.take(WHICH) for at, pair in enumerate(ARROW_PAIRS)} | {"label": WHICH})
    path = write(tmp_path / "t.parquet", table)
    # In a process that pandas has not taught its types.
    assert run_process("train", path, "--label", "label", "--model", tmp_path / "model").status == 0
    columns = load_model(tmp_path / "model").encoding.columns
    assert len(columns) == len(ARROW_PAIRS)
    assert columns == TreeClassifier().fit(table, "label").model_.encoding.columns


def test_what_cannot_be_learnt_gets_advice_that_fits_it(tmp_path):
    raw = pa.array([b"\xff\x01", b"\xfe"]).take(WHICH)
    table = {"raw": raw, "list": [[1]] * 120, "span": pa.array([(1, 2, 3)] * 120, pa.month_day_nano_interval())}
    with pytest.warns(UserWarning) as caught:
        TreeClassifier().fit(table, WHICH)
    for warning, advice in zip(caught, ["--categorical", "flatten", "to days"], strict=True):
        assert advice in str(warning.message)
    path = write(tmp_path / "t.parquet", {"raw": raw, "key": raw, "label": WHICH})
    assert train(path, tmp_path / "model", "--categorical", "raw", "--id", "key")["rows"] == 120
    assert load_model(tmp_path / "model").encoding.columns[0].categories == ("0xfe", "0xff01")


def test_numbers_that_a_blank_kept_as_text_are_numbers_everywhere(tmp_path):
    amounts = np.random.default_rng(0).integers(1, 900_000, 1000) / 100
    frame = pd.DataFrame({"total": [" ", *map(str, amounts[1:])], "label": amounts > 4000})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    fingerprints = {train(tmp_path / name, tmp_path / "model")["fingerprint"] for name in FILES[:2]}
    assert fingerprints == {TreeClassifier().fit(frame, "label").model_.fingerprint}
    online = TreeClassifier().partial_fit(frame[:500], "label").partial_fit(frame[500:], "label")
    for estimator in (TreeClassifier.load(tmp_path / "model"), online):
        assert estimator.score(frame, "label") > 0.99
        assert estimator.predict_one({"total": "8,000.50"})
    with pytest.raises(InputError, match='such as "about 5"'):
        online.predict(pd.DataFrame({"total": ["1", "about 5", "2"]}))


def test_a_category_keeps_its_exact_spelling(tmp_path):
    (tmp_path / "a.csv").write_text("release,shop,label\n" + "1.1,7.0,a\n1.10,8.0,b\n" * 50)
    (tmp_path / "b.csv").write_text("release,shop,label\n" + "1e1,7,a\n1.10,08,b\n" * 50)
    train(tmp_path / "*.csv", tmp_path / "model", "--categorical", "release,shop")
    release, shop = load_model(tmp_path / "model").encoding.columns
    assert (release.categories, shop.categories) == (("1.1", "1.10", "1e1"), ("08", "7", "8"))


def test_unseen_categories_are_reported_by_the_command_and_the_library(tmp_path):
    model, known = tmp_path / "model", pa.table({"plan": ["basic", "plus"] * 100, "label": [0, 1] * 100})
    train(write(tmp_path / "a.parquet", known), model)
    rows = pa.table({"plan": ["basic ", "PLUS", "N/A", None] * 25})
    told = run("predict", write(tmp_path / "b.parquet", rows), "--model", model, "--output", tmp_path / "out").err
    assert 'In 25 of 100 rows, "plan" holds a category that the model does not know, such as "PLUS"' in told
    for scorer in (load_model(model), TreeClassifier.load(model)):
        with pytest.warns(UserWarning, match="In 25 of 100 rows"):
            scorer.predict(rows)
        with warnings.catch_warnings(action="error"):
            scorer.predict(known)


def test_columns_named_by_numbers_are_found_by_name():
    cells = np.random.default_rng(0).random((300, 2))
    for names in ([2024, "spend"], [2023, 2024], [0, 1]):
        frame = pd.DataFrame(cells, columns=names)
        assert TreeClassifier().fit(frame, cells[:, 1] > 0.5).score(frame[names[::-1]], cells[:, 1] > 0.5) > 0.98


def test_the_library_keeps_the_limit_on_columns():
    with pytest.raises(InputError, match="limit is 20,000"):
        TreeClassifier().fit(np.zeros((2, 20_001)), [0, 1])


@pytest.mark.parametrize("spelt", ["distance, km,x", '"distance, km", x'])
def test_a_name_may_hold_a_comma(spelt, tmp_path):
    path = write(tmp_path / "t.parquet", {"distance, km": WHICH, "x": WHICH, "z": WHICH, "label": WHICH})
    assert list(train(path, tmp_path / "model", "--ignore", spelt)["importances"]) == ["z"]
    succeed("predict", path, "--model", tmp_path / "model", "--output", tmp_path / "out", "--keep", spelt)
    assert pq.read_table(tmp_path / "out").schema.names[:2] == ["distance, km", "x"]
    assert '"distance"' in refuse("train", path, "--label", "label", "--model", tmp_path / "m", "--ignore", "distance")


def test_long_text_is_sampled_by_its_bytes_whatever_the_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("incdt_core.training.tables.windows.MOST_BATCH_BYTES", 50_000)
    long = "lorem " * 200
    notes = {"free": [f"{row}{long}" for row in range(480)], "form": [f"{row % 2}{long}" for row in range(480)]}
    table = pa.table(notes | {"label": np.arange(480) % 2})
    results = [train(write(tmp_path / "t.parquet", table, row_group_size=rows), tmp_path / "m") for rows in (7, 480)]
    assert results[0]["fingerprint"] == results[1]["fingerprint"]
    assert results[0]["importances"] == {"form": 1}
    assert "free text" in results[0]["notices"][0]["text"]


@pytest.mark.parametrize("seed", range(3))
def test_onnx_takes_any_frame_through_the_models_own_conversion(seed, tmp_path):
    table = random_table(seed)
    model = TreeClassifier(categorical=["shop", "flag", "price", "day"]).fit(table, "label").model_
    session = onnxruntime.InferenceSession(to_onnx(model, "1", 1))
    for name, form in in_every_form(table, tmp_path).items():
        if name not in FILES:
            np.testing.assert_allclose(session.run(None, model.onnx_inputs(form))[1], model.predict_proba(table))


def test_a_kept_uuid_stays_one(tmp_path):
    ids = pa.array([uuid.UUID(int=row).bytes for row in range(120)], pa.uuid())
    path = write(tmp_path / "t.parquet", {"id": ids, "x": WHICH, "label": WHICH})
    train(path, tmp_path / "model", "--id", "id")
    succeed("predict", path, "--model", tmp_path / "model", "--output", tmp_path / "out", "--keep", "id")
    assert pq.read_table(tmp_path / "out")["id"].chunk(0) == ids


def test_a_word_after_the_judged_rows_is_refused_with_advice_that_works(monkeypatch):
    monkeypatch.setattr("incdt_schemas.sources.examining._JUDGED_ROWS", 300)
    rows = {"total": [f"{row}.5" for row in range(399)] + ["unknown"], "label": np.arange(400) > 200}
    with pytest.raises(InputError, match=r'has "unknown".*missing=.*--categorical'):
        TreeClassifier().fit(rows, "label")
    for settings, kind in [({"missing": "unknown"}, "number"), ({"categorical": "total"}, "category")]:
        assert TreeClassifier(**settings).fit(rows, "label").model_.encoding.columns[0].kind == kind
