"""Replays real tables night by night, with `incdt retrain` and with LightGBM refitted on all earlier rows.

    python benchmarks/nightly.py DATA [--tables electricity,bank] [--runs boosted,boosted+time,lightgbm]

DATA holds NAME.parquet for each table, with the column `label`. A table is cut, in its row order, into 20 periods. The
first four are the first training. Each later one is scored, and then learnt. The figure is the log loss on those 16.

A run is a learner's name, with `+time` to pass the row's number as --time, `+broken` to put broken days among the good
ones, or `+change` to relate the columns to the label in another way from the twelfth period on. `lightgbm` runs the
peers.
"""

import argparse
import contextlib
import io
import itertools
import json
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.metrics import log_loss

from incdt_core import load_model
from incdt_pipelines.cli import app

FIRST_SHARE = 1 / 5
STRIDES = {"acs_employment": 3}
HALF_LIVES = (np.inf, 4, 1)
BROKEN_NIGHTS = {6: "flipped", 9: "shuffled", 12: "unit", 15: "emptied"}
CHANGED_FROM = 11


def incdt(*arguments: object) -> tuple[int, dict[str, Any]]:
    """In this process, so that the CPU time leaves the imports out, as it does for the peer."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = app.run([*map(str, arguments), "--json"])
    if status not in (0, 3):
        raise SystemExit(err.getvalue())
    return status, json.loads(out.getvalue())


def with_column(table: pa.Table, name: str, cells: Any) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, cells)


def most_used(table: pa.Table, importances: dict[str, float], *, is_measure: bool = False) -> list[str]:
    names = [name for name in sorted(importances, key=lambda name: -importances[name]) if name != "row"]
    numbers = (
        name for name in names if pa.types.is_integer(table[name].type) or pa.types.is_floating(table[name].type)
    )
    return [name for name in numbers if len(pc.unique(table[name])) > 64] if is_measure else names


def broken(table: pa.Table, kind: str, importances: dict[str, float]) -> pa.Table:
    labels = table["label"].combine_chunks()
    if kind == "flipped":
        classes = pc.unique(labels)
        return with_column(table, "label", classes.take(1 - pc.index_in(labels, classes).to_numpy()))
    if kind == "shuffled":
        return with_column(table, "label", labels.take(np.random.default_rng(0).permutation(len(labels))))
    name = most_used(table, importances, is_measure=kind == "unit")[0]
    cells = (
        pc.multiply(table[name].cast(pa.float64()), 100) if kind == "unit" else pa.nulls(len(table), table[name].type)
    )
    return with_column(table, name, cells)


def changed(table: pa.Table, names: list[str], whole: pa.Table) -> pa.Table:
    """Each of these columns keeps its values, which swap places in a fixed way."""
    for name in names:
        values = pc.unique(whole[name]).sort()
        table = with_column(
            table,
            name,
            values.take(np.roll(np.arange(len(values)), len(values) // 2)).take(pc.index_in(table[name], values)),
        )
    return table


def replay(periods: list[pa.Table], run: str) -> str:
    learner, *variants = run.split("+")
    first, losses, seconds, held, caught = round(len(periods) * FIRST_SHARE), [], [], [], []
    whole, constant = pa.concat_tables(periods), []
    with tempfile.TemporaryDirectory() as scratch:
        days, model = Path(scratch, "days"), Path(scratch, "model")
        days.mkdir()
        periods = [each if "time" in variants else each.drop_columns("row") for each in periods]
        for at, period in enumerate(periods[:first]):
            pq.write_table(period, days / f"{at:04d}.parquet")
        timed = ["--time", "row"] if "time" in variants else []
        importances = incdt("train", days, "--label", "label", "--learner", learner, "--model", model, *timed)[1][
            "importances"
        ]
        for at, period in enumerate(periods[first:], first):
            if "broken" in variants and at in BROKEN_NIGHTS:
                importances = load_model(model).importances
                pq.write_table(
                    broken(period, BROKEN_NIGHTS[at], importances), path := days / f"{at:04d}-broken.parquet"
                )
                status, facts = incdt("retrain", days, "--model", model)
                caught.append(
                    f"{BROKEN_NIGHTS[at]} {'caught' if status == 3 and str(path) in facts['quarantined'] else 'MISSED'}"
                )
            if "change" in variants and at >= CHANGED_FROM:
                period = changed(period, most_used(period, importances)[:5], whole)
            current = load_model(model)
            truths = current.encoding.label.positions(period["label"])
            losses.append(log_loss(truths, current.predict_proba(period), labels=[0, 1]))
            share = np.mean(current.encoding.label.positions(whole["label"][: sum(map(len, periods[:at]))]))
            constant.append(log_loss(truths, np.full(len(truths), share), labels=[0, 1]))
            pq.write_table(period, days / f"{at:04d}.parquet")
            started = time.process_time()
            status, facts = incdt("retrain", days, "--model", model)
            seconds.append(time.process_time() - started)
            held += [f"{at + 1}: {facts['gate']['reason']}"] if status else []
    by_fifth = " ".join(f"{part.mean():.2f}" for part in np.array_split(np.array(seconds), 5))
    details = [f"constant {np.mean(constant):.4f}", f"CPU seconds a night, by fifth: {by_fifth}", *caught, *held]
    details += [" ".join(f"{loss:.3f}" for loss in losses)] if len(losses) <= 20 else []
    return f"{np.mean(losses):.4f} | {len(held)} | {np.mean(seconds):.2f} | {'; '.join(details)}"


def peers(periods: list[pa.Table], chosen: list[str]) -> Iterator[tuple[str, str]]:
    """A recipe stops early on the latest half period, and is then refitted with it. Rows are weighted by age."""
    import lightgbm

    frame = pa.concat_tables(periods).drop_columns("row").to_pandas(strings_to_categorical=True)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("datetime"), "int64"))
    labels = np.unique(frame.pop("label"), return_inverse=True)[1]
    ends, first = np.cumsum([len(period) for period in periods]), round(len(periods) * FIRST_SHARE)
    plain = {"objective": "binary", "lambda_l2": 1, "verbose": -1, "num_threads": 1}

    def rows(start: int, stop: int, half_life: float = np.inf) -> Any:
        weights = np.exp2((np.arange(start, stop) - stop) / len(periods[0]) / half_life)
        return lightgbm.Dataset(frame[start:stop], labels[start:stop], weight=weights)

    def recipe(half_life: float) -> Callable[[int, Any], Any]:
        def fitted(at: int, _: Any) -> Any:
            settings, stop = plain | {"learning_rate": 0.05, "feature_fraction": 0.7}, ends[at - 1]
            learnt = rows(0, middle := stop - len(periods[0]) // 2, half_life)
            latest = lightgbm.Dataset(frame[middle:stop], labels[middle:stop], reference=learnt)
            trial = lightgbm.train(
                settings, learnt, 2000, [latest], callbacks=[lightgbm.early_stopping(50, verbose=False)]
            )
            return lightgbm.train(settings, rows(0, stop, half_life), trial.best_iteration)

        return fitted

    def afresh(at: int, _: Any) -> Any:
        return lightgbm.train(plain, rows(0, ends[at - 1]))

    def continued(at: int, model: Any) -> Any:
        return (
            lightgbm.train(plain, rows(ends[at - 2], ends[at - 1]), 20, init_model=model) if model else afresh(at, None)
        )

    def refitted(at: int, model: Any) -> Any:
        night = slice(ends[at - 2], ends[at - 1])
        return model.refit(frame[night], labels[night], num_threads=1) if model else afresh(at, None)

    ways = {"defaults": afresh, "init_model": continued, "refit": refitted}
    for name, fit in (ways | {f"half-life={each:g}": recipe(each) for each in HALF_LIVES}).items():
        if chosen and name not in chosen:
            continue
        model, losses, started = None, [], time.process_time()
        for at in range(first, len(periods)):
            model, night = fit(at, model), slice(ends[at - 1], ends[at])
            losses.append(log_loss(labels[night], model.predict(frame[night], num_threads=1), labels=[0, 1]))
        yield f"LightGBM, {name}", f"{np.mean(losses):.4f} | | {(time.process_time() - started) / len(losses):.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", default="electricity,bank,acs_employment,flights_3m")
    parser.add_argument(
        "--runs", default="boosted,boosted+time,hoeffding,lightgbm", help="lightgbm+refit runs one peer"
    )
    parser.add_argument("--periods", type=int, default=20)
    parser.add_argument("--stride", type=int, help="take every Nth row")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print("| Table | Run | Log loss | Nights not promoted | CPU seconds a night | Details |\n|---|---|---|---|---|---|")
    for name in options.tables.split(","):
        table = pq.read_table(options.data / f"{name}.parquet")
        table = table.take(np.arange(0, len(table), options.stride or STRIDES.get(name, 1)))
        table, bounds = (
            table.append_column("row", pa.array(np.arange(len(table)))),
            np.linspace(0, len(table), options.periods + 1),
        )
        periods = [table[int(start) : int(stop)] for start, stop in itertools.pairwise(bounds)]
        for run in options.runs.split(","):
            is_peer = run.startswith("lightgbm")
            for title, cells in peers(periods, run.split("+")[1:]) if is_peer else [(run, replay(periods, run))]:
                print(f"| {name} | {title} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
