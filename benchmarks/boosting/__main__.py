"""Boosted trees beside LightGBM and XGBoost, which need `pip install lightgbm xgboost-cpu`.

python -m boosting quality                  the public tables
python -m boosting large ROWS [LEARNER...]  whole process against whole process, on generated rows
python -m boosting scoring                  rows a second, with as many trees and leaves
python -m boosting nights COUNT             nightly retraining against one training
python -m boosting real TABLE [LEARNER...]  whole process against whole process, on flights_3m or grocery_promos
python -m boosting draw FILE.svg TABLE...   loss against time, from the runs of `real`
python -m boosting serial TABLE             the share of a run that one worker must do
python -m boosting cluster TABLE            one of Flink's task managers against two

After a TABLE, +hour adds the hour and the weekday, +quarter and +twentieth take that share of the rows, and +later
holds out the latest tenth. A LEARNER is lightgbm_large, lightgbm_default, or boosted, as in boosted+passes=1.
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score, root_mean_squared_error
from speed.tables import public

from incdt_core import TreeClassifier, TreeRegressor, load_model
from incdt_pipelines.cli import app
from incdt_pipelines.jobs.compiling import compile_learners

from . import peers, tables
from .real import BOOSTED, WORK, cluster, draw, measured, real, serial, trained

# A generous count: on this many of these rows, LightGBM's process is already past 2 GB.
ROWS_IN_2_GB = 7_000_000
PEERS = {"lightgbm_default": [], "lightgbm_stopped": [str(ROWS_IN_2_GB)], "xgboost_external": []}


def quality() -> None:
    print("| Table | Measure | boosted | A tenth in the pool | One tree |\n|---|---|---|---|---|")
    measures = {
        "telco": "AUC",
        "adult": "AUC",
        "bank": "AUC",
        "covertype": "accuracy",
        "california": "RMSE",
        "diamonds": "RMSE",
    }
    for name, measure in measures.items():
        table = public(name)
        is_test = np.arange(len(table)) % 5 == 4
        learnt, test, figures = table.filter(~is_test), table.filter(is_test), []
        for settings in {"learner": "boosted"}, {"learner": "boosted", "head_rows": len(learnt) // 10}, {}:
            estimator = (TreeRegressor if measure == "RMSE" else TreeClassifier)(**settings).fit(learnt, "label")
            if measure == "AUC":
                figures.append(f"{roc_auc_score(test['label'], estimator.predict_proba(test)[:, 1]):.4f}")
            elif measure == "accuracy":
                figures.append(f"{accuracy_score(test['label'], estimator.predict(test)):.4f}")
            else:
                figures.append(f"{root_mean_squared_error(test['label'], estimator.predict(test)):,.0f}")
        print(f"| {name} | {measure} | {' | '.join(figures)} |", flush=True)


def large(rows: str, *names: str) -> None:
    table, test = tables.written(WORK / rows, int(rows)), tables.written(WORK / "test", 1_000_000, first_seed=0)
    labels = pq.read_table(test, columns=["label"])["label"]
    compile_learners(["boosted"])
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        print("| Learner | Log loss | CPU seconds | Seconds | Peak GB |\n|---|---|---|---|---|")
        for name in names or ["boosted", *PEERS]:
            model = f"{folder}/{name}"
            if name == "boosted":
                facts = json.loads((run := trained(table, model)).output)
                scores = load_model(model).predict_proba(pq.read_table(test))[:, 1]
                name += f", {facts['learner_facts']}, {facts['leaves']:,} leaves"
            else:
                run = measured(peers.__file__, name, table, f"{model}.json", *PEERS[name])
                scores = peers.scores(name, f"{model}.json", peers.matrix(sorted(test.iterdir()))[0])
            costs = f"{run.cpu_seconds:.0f} | {run.seconds:.0f} | {run.peak_bytes / 1e9:.2f}"
            print(f"| {name} | {log_loss(labels, scores):.5f} | {costs} |", flush=True)


def scoring() -> None:
    """Both score rows that are in memory, on every core. Ours also turns text into codes."""
    import lightgbm

    folder = tables.written(WORK / "scoring", 300_000)
    table, (values, labels, text) = pq.read_table(folder), peers.matrix(sorted(folder.iterdir()))
    model = (
        TreeClassifier("boosted", max_leaves=31, evidence=0, max_trees=200, learning_rate=0.02)
        .fit(table, "label")
        .model_
    )
    trees, values = model.trees.tree_count, np.ascontiguousarray(values)
    settings = {"objective": "binary", "learning_rate": 0.02, "num_threads": peers.CORES, "verbose": -1}
    peer = lightgbm.train(settings, lightgbm.Dataset(values, labels, categorical_feature=text), trees)
    model.predict_proba(table[:10])
    seconds = []
    for score in (lambda: model.predict_proba(table), lambda: peer.predict(values)) * 3:
        started = time.perf_counter()
        score()
        seconds.append(time.perf_counter() - started)
    ours, theirs = np.median(np.reshape(seconds, (3, 2)), axis=0)
    print(
        f"{trees} trees, {model.size.leaves:,} leaves: {len(table) / ours:,.0f} rows/s, "
        f"{theirs / ours:.1f} times LightGBM's"
    )


def nights(count: str, night_rows: str = "10000", pool_rows: str = "100000") -> None:
    test = tables.rows_of(300_000, 0)
    with tempfile.TemporaryDirectory() as folder:
        days, options = (
            Path(folder, "days"),
            [*BOOSTED, "--set", f"head_rows={pool_rows}"],
        )
        days.mkdir()

        def run(*arguments: object) -> float:
            started = time.process_time()
            with open(os.devnull, "w") as sink, contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
                app.run([*map(str, arguments)])
            return time.process_time() - started

        def described(name: str) -> str:
            model = load_model(f"{folder}/{name}")
            rows, loss = model.class_rows.sum(), log_loss(test["label"], model.predict_proba(test)[:, 1])
            return f"{rows:,} rows, log loss {loss:.5f}, {model.trees.tree_count} trees, {model.size.leaves:,} leaves"

        for night in range(int(count) + 1):
            pq.write_table(tables.rows_of(int(night_rows), 100 + night), days / f"{night:04}.parquet")
            seconds = run(
                "retrain" if night else "train", days, "--model", f"{folder}/nightly", *([] if night else options)
            )
            if night and night % 30 == 0:
                print(f"Night {night}: {described('nightly')}, {seconds:.1f} CPU s", flush=True)
            if night == 30:
                run("train", days, "--model", f"{folder}/once", *options)
                print(f"One training: {described('once')}", flush=True)


if __name__ == "__main__":
    commands = {
        function.__name__: function for function in (quality, large, scoring, nights, real, draw, serial, cluster)
    }
    if sys.argv[1:2] and sys.argv[1] in commands:
        commands[sys.argv[1]](*sys.argv[2:])
    else:
        sys.exit(__doc__)
