"""Large public tables, whole process against whole process. INCDT_THREADS holds both sides to that many threads."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.metrics import log_loss
from speed.tables import public
from speed.timing import own_peak_bytes

from incdt_core import load_model
from incdt_pipelines.reports.charts.axes import Axis
from incdt_pipelines.reports.charts.drawing import Panel, Series, chart

from . import peers

WORK = Path(os.environ.get("BENCHMARK_DIR", tempfile.gettempdir()), "incdt-boosting")
# The peers get the same columns.
BOOSTED = ["--label", "label", "--learner", "boosted", "--set", "derive=off"]
_TIMES = {"flights_3m": "date", "grocery_promos": "week"}


class Run(NamedTuple):
    output: bytes
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def measured(*command: object) -> Run:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {command}")
    return Run(output, time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def trained(rows: Path, model: str, *options: object) -> Run:
    return measured("-m", "incdt_pipelines", "train", rows, "--model", model, "--json", *BOOSTED, *options)


def parted(variant: str) -> tuple[Path, Path]:
    """The files of the rows to learn and of those to score. Every twentieth is held out, or the latest tenth."""
    name, *changes = variant.split("+")
    learnt, test = WORK / variant / "learnt.parquet", WORK / variant / "test.parquet"
    if test.exists():
        return learnt, test
    table = public(name)
    if "hour" in changes:
        hour = pc.add(pc.hour(table["date"]), pc.divide(pc.minute(table["date"]), 60.0))
        table = table.append_column("weekday", pc.day_of_week(table["date"])).append_column("hour", hour)
    rows = np.arange(len(table))
    is_test = rows >= 0.9 * len(table) if "later" in changes else rows % 20 == 19
    share = 1 / 20 if "twentieth" in changes else 1 / 4 if "quarter" in changes else 1
    is_drawn = np.random.default_rng(0).random(len(table)) < share
    learnt.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.filter(~is_test & is_drawn), learnt, row_group_size=500_000)
    pq.write_table(table.filter(is_test), test)
    return learnt, test


def real(variant: str, *names: str) -> None:
    # A child's peak memory starts from its parent's.
    measured("-c", f"from boosting.real import parted; parted({variant!r})")
    (learnt, test), is_later = parted(variant), "later" in variant.split("+")
    print("| Table | Learner | Log loss | CPU seconds | Seconds | Peak GB |\n|---|---|---|---|---|---|")
    for name in names or ("boosted", "lightgbm_large"):
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            model, (learner, *settings) = f"{folder}/model", name.split("+")
            if learner == "boosted":
                options = [f"--{each}" if each.startswith("shards=") else f"--set={each}" for each in settings]
                run = trained(learnt, model, *options, *["--time", _TIMES[variant.split("+")[0]]] * is_later)
                facts, rows = json.loads(run.output), pq.read_table(test)
                curve = [(run.cpu_seconds, log_loss(rows["label"], load_model(model).predict_proba(rows)))]
                own = facts["learner_facts"]
                size = f"{own['trees']:,} trees, {facts['leaves']:,} leaves, {own.get('passes', 1)} passes"
                size += f", {facts['fingerprint'][:8]}"
            else:
                run = measured(peers.__file__, "lightgbm_on_frame", learnt, model, learner, "later" * is_later)
                curve, size = _peers_curve(model, pq.read_table(test), json.loads(run.output))
                curve[-1] = run.cpu_seconds, curve[-1][1]
        (learnt.parent / f"{name}.json").write_text(json.dumps(curve))
        costs = f"{run.cpu_seconds:.0f} | {run.seconds:.0f} | {run.peak_bytes / 1e9:.2f}"
        print(f"| {variant} | {name}, {size} | {curve[-1][1]:.5f} | {costs} |", flush=True)


def _peers_curve(model: str, test: pa.Table, seconds: list[float]) -> tuple[list[tuple[float, float]], str]:
    """`seconds` are the process's CPU time after each tree."""
    import lightgbm

    booster, (frame, labels) = lightgbm.Booster(model_file=model), peers.frame_of(test)
    margins, done, curve = np.zeros(len(labels)), 0, []
    for trees in np.unique(np.geomspace(10, booster.num_trees(), 10).round().astype(int)).tolist():
        margins += booster.predict(frame, done, trees - done, raw_score=True, num_threads=peers.CORES)
        curve.append((seconds[trees - 1], log_loss(labels, 1 / (1 + np.exp(-margins)))))
        done = trees
    return curve, f"{done:,} trees"


def draw(path: str, *variants: str) -> None:
    """From what `real` has measured. Each of our points is a whole run."""
    panels = []
    for variant in variants:
        curves: dict[str, list[list[float]]] = {}
        for result in sorted((WORK / variant).glob("*.json")):
            name = result.stem.split("+")[0].replace("lightgbm_", "LightGBM, ")
            curves.setdefault(name, []).extend(json.loads(result.read_text()))
        series = [Series(name, *np.transpose(sorted(points))) for name, points in curves.items()]
        panels.append(Panel(variant, series, Axis("CPU seconds", low=0), Axis("Held-out log loss")))
    Path(path).write_text(chart(panels, columns=2))


def cluster(variant: str = "grocery_promos") -> None:
    """With PYTHONPATH=../scripts, after `scripts/install_services.sh cluster`. Each task manager has its own core."""
    import services
    from services.hosts import Host, move_into_private_network

    learnt, cores = parted(variant)[0], sorted(os.sched_getaffinity(0))
    move_into_private_network()
    print("| Task managers | Seconds | Fingerprint |\n|---|---|---|")
    for count in 1, 2:
        hosts = [Host().on_core(core) for core in cores[:count]]
        with tempfile.TemporaryDirectory(dir=WORK) as folder, services.flink_cluster(hosts) as flink:
            run = trained(learnt, f"{folder}/model", "--", *flink.flags)
        print(f"| {count} | {run.seconds:.0f} | {json.loads(run.output)['fingerprint'][:8]} |", flush=True)


def serial(variant: str) -> None:
    """The share of one thread's run that a cluster cannot divide: all but the steps' tasks and the rounds' counting."""
    from incdt_core.learners.boosted.snapshot import EnsembleSnapshot
    from incdt_core.training.tables import deriving, encode, profile, survey, whole_columns
    from incdt_pipelines.cli import app

    os.environ["INCDT_THREADS"], (learnt, test), divided = "1", parted(variant), []

    def timing(owner: object, name: str) -> None:
        method = getattr(owner, name)

        def timed(*arguments: object) -> object:
            started = time.process_time()
            result = method(*arguments)
            divided.append(time.process_time() - started)
            return result

        setattr(owner, name, timed)

    timing(EnsembleSnapshot, "count")
    # A cluster's tasks call these.
    timing(whole_columns, "_add_counts")
    timing(deriving, "_add_rows")
    for step in survey.SurveyStep, profile.ProfileStep, encode.EncodeStep:
        timing(step, "run")
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        app.run(["train", str(learnt), "--model", f"{folder}/model", *BOOSTED])
        total, peak, rows = time.process_time(), own_peak_bytes(), pq.read_table(test)
        loss = log_loss(rows["label"], load_model(f"{folder}/model").predict_proba(rows))
    share = 1 - sum(divided) / total
    gains = ", ".join(f"{1 / (share + (1 - share) / workers):.1f} times with {workers}" for workers in (2, 10, 100))
    print(f"Log loss {loss:.5f} in {total:.0f} CPU s and {peak / 1e9:.2f} GB. {share:.0%} is serial: {gains} workers")
