"""Short programs that are timed as whole processes: python programs.py NAME ROWS MODEL [ARGUMENT...]

Those of LightGBM also print the seconds of their work on rows in memory.
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

CORES = len(os.sched_getaffinity(0))


@contextlib.contextmanager
def read_table(rows: str) -> Iterator[Any]:
    import apache_beam as beam

    from incdt_transforms import ReadTable

    with beam.Pipeline("FnApiRunner") as pipeline:
        yield pipeline | ReadTable(rows)


def beam_train(rows: str, model: str, learner: str) -> None:
    from incdt_transforms import Train

    with read_table(rows) as batches:
        _ = batches | Train(model, label="label", learner=learner)


def beam_predict(rows: str, model: str, output: str, explain: bool = False) -> None:
    import apache_beam as beam

    from incdt_transforms import Predict

    with read_table(rows) as batches:
        _ = batches | Predict(model, explain=explain) | beam.Map(pq.write_to_dataset, output)


def beam_explain(rows: str, model: str, output: str) -> None:
    beam_predict(rows, model, output, explain=True)


def beam_evaluate(rows: str, model: str, _: str) -> None:
    from incdt_transforms import Evaluate

    with read_table(rows) as batches:
        batches |= Evaluate(model)


def beam_stream(rows: str, model: str, output: str) -> None:
    from incdt_transforms import LearnStream

    with read_table(rows) as batches:
        _ = batches | LearnStream(model, label="label", output=output)


@contextlib.contextmanager
def in_memory(rows: str) -> Iterator[tuple[Any, Any]]:
    from boosting.peers import frame_of

    frame, labels = frame_of(pyarrow.csv.read_csv(rows) if rows.endswith(".csv") else pq.read_table(rows))
    labels = labels == labels.max()
    started = time.perf_counter()
    yield frame, labels
    print(time.perf_counter() - started)


def lightgbm_train(rows: str, model: str, trees: str = "100", leaves: str = "31") -> None:
    import lightgbm

    settings = {"objective": "binary", "num_leaves": max(int(leaves), 2), "num_threads": CORES, "verbose": -1}
    with in_memory(rows) as (frame, labels):
        booster = lightgbm.train(settings, lightgbm.Dataset(frame, labels), int(trees))
    booster.save_model(model)


def lightgbm_predict(rows: str, model: str, output: str, explain: bool = False) -> None:
    import lightgbm

    booster = lightgbm.Booster(model_file=model)
    with in_memory(rows) as (frame, _):
        scores = booster.predict(frame, pred_contrib=explain, num_threads=CORES)
    pq.write_table(pa.table({str(at): cells for at, cells in enumerate(scores.reshape(len(frame), -1).T)}), output)


def lightgbm_explain(rows: str, model: str, output: str) -> None:
    lightgbm_predict(rows, model, output, explain=True)


def lightgbm_evaluate(rows: str, model: str, _: str) -> None:
    import lightgbm
    from sklearn.metrics import roc_auc_score

    booster = lightgbm.Booster(model_file=model)
    with in_memory(rows) as (frame, labels):
        scores = booster.predict(frame, num_threads=CORES)
    roc_auc_score(labels, scores)


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])
    globals()[sys.argv[1]](*sys.argv[2:])
