"""Untuned `boosted` beside LightGBM and CatBoost, which need `pip install lightgbm catboost`.

    python benchmarks/league.py TABLES [--tables NAME...] [--peers FILE] [--set NAME=VALUE] [--nights N]

Every fifth row is a test row. Times are CPU seconds. The peers get one thread, text as categories and dates as
seconds, and CatBoost gets free text as `text_features`. `--peers` keeps their results, and a later run reads them.
`--nights` leaves the peers out, and sets that many nights of `retrain` beside one training on all their rows.
"""

import argparse
import contextlib
import functools
import io
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import log_loss, root_mean_squared_error

TABLES = (
    "amazon_access",
    "no_shows",
    "clothing_reviews",
    "lending_club",
    "cell2cell",
    "hotel_bookings",
    "bemtpl97",
    "online_shoppers",
    "california",
    "diamonds",
)
REGRESSIONS = {"lending_club", "california", "diamonds"}
FREE_TEXT = ("Title", "Review Text")


def peer_frame(table: pa.Table) -> tuple[pd.DataFrame, list[str]]:
    """The features as the peers take them, and the names of the columns of text."""
    frame = table.drop_columns("label").to_pandas(date_as_object=False)
    for name in frame.select_dtypes(["datetime", "datetimetz"]):
        frame[name] = frame[name].dt.as_unit("s").astype("int64")
    text = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    return frame, text


def lightgbm(table: pa.Table, labels: np.ndarray, is_test: np.ndarray, regression: bool, stopped: bool) -> np.ndarray:
    import lightgbm

    frame, text = peer_frame(table)
    frame = frame.astype(dict.fromkeys(text, "category")).set_axis(range(frame.shape[1]), axis=1)
    settings = {"objective": "l2" if regression else "binary", "num_threads": 1, "verbose": -1}
    if not stopped:
        return lightgbm.train(settings, lightgbm.Dataset(frame[~is_test], labels[~is_test])).predict(frame[is_test])
    is_held_out = ~is_test & (np.random.default_rng(0).random(len(labels)) < 0.1)
    learnt, held_out = (lightgbm.Dataset(frame[rows], labels[rows]) for rows in (~is_test & ~is_held_out, is_held_out))
    settings |= {"learning_rate": 0.05, "lambda_l2": 1, "feature_fraction": 0.7}
    stop = lightgbm.early_stopping(50, verbose=False)
    return lightgbm.train(settings, learnt, 3000, [held_out], callbacks=[stop]).predict(frame[is_test])


def catboost(table: pa.Table, labels: np.ndarray, is_test: np.ndarray, regression: bool) -> np.ndarray:
    import catboost

    frame, text = peer_frame(table)
    frame[text] = frame[text].astype(object).fillna("").astype(str).astype(object)
    words = [name for name in text if name in FREE_TEXT]
    kind = catboost.CatBoostRegressor if regression else catboost.CatBoostClassifier
    model = kind(thread_count=1, verbose=False, allow_writing_files=False)
    categories = [name for name in text if name not in words]
    model.fit(frame[~is_test], labels[~is_test], cat_features=categories, text_features=words or None)
    return model.predict(frame[is_test]) if regression else model.predict_proba(frame[is_test])[:, 1]


def ours(table: pa.Table, labels: np.ndarray, is_test: np.ndarray, regression: bool, **settings: object) -> np.ndarray:
    from incdt_core import TreeClassifier, TreeRegressor

    table = table.set_column(table.schema.get_field_index("label"), "label", pa.array(labels))
    estimator = (TreeRegressor if regression else TreeClassifier)(**{"learner": "boosted"} | settings)
    estimator.fit(table.filter(~is_test), "label")
    test = table.filter(is_test)
    return estimator.predict(test) if regression else estimator.predict_proba(test)[:, 1]


PEERS = {
    "LightGBM": lambda *data: lightgbm(*data, stopped=False),
    "Stopped": lambda *data: lightgbm(*data, stopped=True),
    "CatBoost": catboost,
}


def measure(learner, table: pa.Table, regression: bool) -> list[float]:
    """The loss on the test rows, and the CPU seconds of training and scoring."""
    labels = table["label"].to_numpy()
    labels = labels.astype(float) if regression else np.unique(labels, return_inverse=True)[1]
    is_test = np.arange(len(table)) % 5 == 4
    started = time.process_time()
    predicted = learner(table, labels, is_test, regression)
    seconds = time.process_time() - started
    return [float((root_mean_squared_error if regression else log_loss)(labels[is_test], predicted)), seconds]


def night_by_night(
    table: pa.Table, labels: np.ndarray, is_test: np.ndarray, regression: bool, nights: int, **settings: object
) -> np.ndarray:
    """The training rows come in their order, as one file a night."""
    from incdt_core import load_model
    from incdt_pipelines.cli import app

    table = table.set_column(table.schema.get_field_index("label"), "label", pa.array(labels))
    settings = {"learner": "boosted", "task": "regression" if regression else "classification"} | settings
    first = ["--label=label", *(f"--set={name}={value}" for name, value in settings.items())]
    with tempfile.TemporaryDirectory() as folder:
        days, model = Path(folder, "days"), Path(folder, "model")
        days.mkdir()
        for night, rows in enumerate(np.array_split(np.flatnonzero(~is_test), nights)):
            pq.write_table(table.take(rows), days / f"{night:04}.parquet")
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                status = app.run(["retrain" if night else "train", str(days), f"--model={model}", *first * (not night)])
            if status:
                print(f"Night {night + 1} ended with status {status}", file=sys.stderr)
        return load_model(model).scores(table.filter(is_test))[:, -1]


def compare_nights(folder: Path, names: list[str], nights: int, settings: dict[str, str]) -> None:
    print(f"| Table | One training | {nights} nights | Behind by |\n{'|---' * 4}|")
    for name in names:
        table = pq.read_table(folder / f"{name}.parquet")
        once, nightly = (
            measure(functools.partial(night_by_night, nights=count, **settings), table, name in REGRESSIONS)
            for count in (1, nights)
        )
        cells = " | ".join(f"{loss:.5g} ({seconds:.1f})" for loss, seconds in (once, nightly))
        print(f"| {name} | {cells} | {nightly[0] / once[0] - 1:.1%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="TABLES", help="holds NAME.parquet, with the target in `label`")
    parser.add_argument("--tables", nargs="+", default=TABLES, metavar="NAME")
    parser.add_argument("--peers", type=Path, metavar="FILE", help="JSON that keeps the peers' results")
    parser.add_argument("--only-peers", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting of ours")
    parser.add_argument("--nights", type=int, metavar="N")
    arguments = parser.parse_args()
    settings = dict(setting.split("=", 1) for setting in arguments.set)
    if arguments.nights:
        compare_nights(arguments.folder, arguments.tables, arguments.nights, settings)
        return
    kept = json.loads(arguments.peers.read_text()) if arguments.peers and arguments.peers.exists() else {}
    leads = []
    print(f"| Table | `boosted` | {' | '.join(PEERS)} | Ahead of the best | Time, to CatBoost's |\n{'|---' * 7}|")
    for name in arguments.tables:
        table = pq.read_table(arguments.folder / f"{name}.parquet")
        regression = name in REGRESSIONS
        if name not in kept:
            kept[name] = {peer: measure(learner, table, regression) for peer, learner in PEERS.items()}
            if arguments.peers:
                arguments.peers.write_text(json.dumps(kept, indent=1))
        if arguments.only_peers:
            continue
        if not leads:
            # Loads the kernels, which is no part of a training's time.
            measure(lambda *data: ours(*data, **settings), table[:2000], regression)
        loss, seconds = measure(lambda *data: ours(*data, **settings), table, regression)
        leads.append(1 - loss / min(peer_loss for peer_loss, _ in kept[name].values()))
        cells = " | ".join(f"{each:.5g} ({spent:.1f})" for each, spent in [(loss, seconds), *kept[name].values()])
        print(f"| {name} | {cells} | {leads[-1]:.1%} | {seconds / kept[name]['CatBoost'][1]:.2f} |", flush=True)
    if leads:
        print(f"\nAhead of the best peer by {statistics.mean(leads):.1%} on the mean")


if __name__ == "__main__":
    main()
