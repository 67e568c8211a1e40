"""Each peer from Parquet files to a stored model, in a process of its own: python peers.py NAME TABLE MODEL [ROWS]"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

CORES = int(os.environ.get("INCDT_THREADS") or len(os.sched_getaffinity(0)))


def matrix(paths: list[Path], most_rows: int = sys.maxsize) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """float32 values, filled a file at a time so that little else is held; the labels; the columns of categories."""
    schema = pq.read_schema(paths[0])
    text = [at for at, field in enumerate(schema) if field.type == pa.string()]
    rows, filled = min(sum(pq.read_metadata(path).num_rows for path in paths), most_rows), 0
    cells = np.empty((rows, len(schema)), np.float32, order="F")
    for path in paths:
        table = pq.read_table(path, read_dictionary=[schema.names[at] for at in text])[: rows - filled]
        for at, column in enumerate(table.unify_dictionaries().combine_chunks().columns if len(table) else ()):
            if at in text:
                column = (
                    pc.replace_substring_regex(column.chunk(0).dictionary, r"\D", "")
                    .cast(pa.float32())
                    .take(column.chunk(0).indices)
                )
            cells[filled : filled + len(table), at] = column.cast(pa.float32()).to_numpy(zero_copy_only=False)
        if (filled := filled + len(table)) == rows:
            break
    return cells[:, :-1], cells[:, -1], text


def lightgbm_default(paths: list[Path], model: str) -> None:
    import lightgbm

    values, labels, text = matrix(paths)
    settings = {"objective": "binary", "num_threads": CORES, "verbose": -1}
    lightgbm.train(settings, lightgbm.Dataset(values, labels, categorical_feature=text)).save_model(model)


def lightgbm_stopped(paths: list[Path], model: str, rows: str) -> None:
    """Up to 3,000 trees, stopped on a tenth of the rows."""
    import lightgbm

    values, labels, text = matrix(paths, int(rows))
    whole = lightgbm.Dataset(values, labels, categorical_feature=text, params={"verbose": -1}).construct()
    del values
    learnt, held_out = (whole.subset(part) for part in np.split(np.arange(len(labels)), [len(labels) * 9 // 10]))
    settings = {"objective": "binary", "learning_rate": 0.05, "lambda_l2": 1, "feature_fraction": 0.7}
    stop = lightgbm.early_stopping(50, verbose=False)
    lightgbm.train(
        settings | {"num_threads": CORES, "verbose": -1}, learnt, 3000, [held_out], callbacks=[stop]
    ).save_model(model)


def frame_of(table: pa.Table) -> tuple[Any, np.ndarray]:
    """Text as categories and dates as numbers, and the labels."""
    frame = table.to_pandas(strings_to_categorical=True)
    labels = frame.pop("label").to_numpy()
    return frame.astype(dict.fromkeys(frame.select_dtypes("datetime"), "int64")), labels


def lightgbm_on_frame(paths: list[Path], model: str, name: str, later: str) -> None:
    """The large one stops on every thirtieth row, or on the latest. Prints the CPU seconds after each tree."""
    import lightgbm

    frame, labels = frame_of(pq.read_table(paths[0]))
    settings, seconds = {"objective": "binary", "num_threads": CORES, "verbose": -1}, []
    callbacks: list[Any] = [lambda _: seconds.append(time.process_time())]
    if name == "lightgbm_large":
        rows = np.arange(len(labels))
        is_held = rows >= len(rows) * 29 / 30 if later else rows % 30 == 29
        learnt = lightgbm.Dataset(frame[~is_held], labels[~is_held])
        held_out = lightgbm.Dataset(frame[is_held], labels[is_held], reference=learnt)
        settings |= {"num_leaves": 255, "lambda_l2": 10}
        callbacks.append(lightgbm.early_stopping(30, verbose=False))
        booster = lightgbm.train(settings, learnt, 1000, [held_out], callbacks=callbacks)
    else:
        booster = lightgbm.train(settings, lightgbm.Dataset(frame, labels), callbacks=callbacks)
    booster.save_model(model)
    print(json.dumps(seconds))


def xgboost_external(paths: list[Path], model: str) -> None:
    """Its defaults and 100 trees, with the binned rows on disk."""
    import xgboost

    class Files(xgboost.DataIter):
        position = 0

        def reset(self) -> None:
            self.position = 0

        def next(self, take) -> bool:
            if self.position == len(paths):
                return False
            values, labels, text = matrix([paths[self.position]])
            take(data=values, label=labels, feature_types=["c" if at in text else "q" for at in range(values.shape[1])])
            self.position += 1
            return True

    rows = xgboost.ExtMemQuantileDMatrix(Files(cache_prefix=f"{model}-cache"), enable_categorical=True, nthread=CORES)
    xgboost.train({"objective": "binary:logistic", "nthread": CORES}, rows, 100).save_model(model)


def scores(name: str, model: str, values: np.ndarray) -> np.ndarray:
    if name.startswith("lightgbm"):
        import lightgbm

        return lightgbm.Booster(model_file=model).predict(values)
    import xgboost

    return xgboost.Booster(model_file=model).inplace_predict(values)


if __name__ == "__main__":
    source = Path(sys.argv[2])
    globals()[sys.argv[1]](sorted(source.iterdir()) if source.is_dir() else [source], *sys.argv[3:])
