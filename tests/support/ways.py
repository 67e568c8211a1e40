"""Learns a table in each of the ways that a user can: in rounds, in order, as a sharded stream and night by night."""

import pyarrow as pa

from incdt_core import TreeClassifier
from support import command
from support.streams import put
from support.tables import write


def in_rounds(table, folder, **settings):
    return TreeClassifier(**{"head_rows": table.num_rows // 3, **settings}).fit(table, "label")


def in_order(table, folder, **settings):
    return TreeClassifier(**settings).partial_fit(table, "label")


def as_sharded_stream(table, folder, **settings):
    # Small files bound the rows in flight, on which the tree would otherwise depend by timing.
    for start in range(0, len(table), 4000):
        put(folder / f"input/{start:09d}.parquet", table[start : start + 4000])
    options = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    options += ["--label", "label", "--shards", 2, "--stop-after-idle", 0, "--poll-every", 0.01]
    command.succeed("stream", folder / "input", "--model", folder / "model", *options)
    return TreeClassifier.load(folder / "model")


def night_by_night(table, folder, nights=3, **settings):
    rows = -(-table.num_rows // nights)
    write(folder / "days/0.parquet", table[:rows])
    command.train(folder / "days", folder / "model", **{"head_rows": rows // 2, "gate_metric": "none", **settings})
    for night in range(1, nights):
        write(folder / f"days/{night}.parquet", table.slice(night * rows, rows))
        command.succeed("retrain", folder / "days", "--model", folder / "model")
    return TreeClassifier.load(folder / "model")


WAYS = [in_rounds, in_order, as_sharded_stream, night_by_night]


def positive_scores(estimator, table: pa.Table):
    return estimator.model_.predict_proba(table)[:, 1]
