"""Fills the cache of compiled kernels by running each job on a small table. Only a job knows all that it calls."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from incdt_core.learners.registry import learner_type
from incdt_core.research.generators import make_generator
from incdt_core.runtime.kernel_cache import cache_folder, is_cache_shared
from incdt_core.runtime.threads import map_in_threads
from incdt_pipelines.console import say
from incdt_schemas.errors import InputError, JobError

# Each takes about 500 MB.
_MOST_PROCESSES = 6
_DAYS = ("first", "second", "third")
_ROWS_A_DAY = 4000
# Enough for flags to be packed into bits, which has kernels of its own.
_FLAGS = 8
_TARGETS = {
    "classes": ("", "--label label --ignore amount"),
    "regression": ("regression", "--label amount --task regression --ignore label"),
    "weighted classes": ("weights", "--label label --weight amount"),
}
# A retraining that is held back, with status 3, has still called its kernels.
_RUN_COMMANDS = """
import sys
from incdt_pipelines.cli.app import run
from incdt_core.store.versions import ModelVersion
from incdt_core.store.following import ready_model
if any(run(line.split()) not in (0, 3) for line in sys.argv[1:]):
    sys.exit(1)
# No command scores one dictionary.
if (last := sys.argv[-1].split())[0] == "predict":
    ready_model(ModelVersion(last[last.index("--model") + 1]))
"""


class _DryRun(NamedTuple):
    """Commands that follow each other in one process."""

    title: str
    commands: list[str]


def compile_learners(learners: list[str]) -> str:
    """Returns the cache's folder."""
    dry_runs = [dry_run for learner in learners for dry_run in _dry_runs(learner)]
    if not is_cache_shared():
        raise InputError("The cache of compiled code cannot be written. Name a folder that can in NUMBA_CACHE_DIR.")
    with tempfile.TemporaryDirectory(prefix="incdt-") as folder:
        for seed, day in enumerate(_DAYS):
            Path(folder, day).mkdir()
            pq.write_table(_rows(seed), Path(folder, day, "rows.parquet"))
        map_in_threads(lambda dry_run: _run(dry_run, folder), dry_runs, _MOST_PROCESSES)
    return str(cache_folder())


def _dry_runs(learner: str) -> list[_DryRun]:
    abilities, found = learner_type(learner).abilities | {""}, []
    for number, (target, (ability, options)) in enumerate(_TARGETS.items()):
        if ability not in abilities:
            continue
        name, training = f"{learner}-{number}", f"{options} --id customer_id --learner {learner}"
        # A table that is learnt all at once has kernels of its own.
        tables, idle = [f"train {' '.join(_DAYS)} {training} --model {name}-whole"], "--stop-after-idle 0"
        # So has the head's trial, which is left out where customers have several rows.
        tables.append(f"train first {options} --learner {learner} --model {name}-tried")
        for shards in 1, 2:
            model, rounds = f"--model {name}-{shards} --shards {shards}", f"--set head_rows={_ROWS_A_DAY * 3 // 4}"
            tables += [
                f"train first {training} {model} {rounds} --validation second",
                f"retrain second {model} --set gate_tolerance=1",
                f"stream third {model} {idle}",
            ]
        streams = [
            f"stream third {training} --model {name} {idle}",
            f"predict first --model {name} --output {name}-scores",
            f"predict first --model {name} --output {name}-reasons --explain",
        ]
        found += [
            _DryRun(f"{learner}, tables of {target}", tables),
            _DryRun(f"{learner}, streams of {target}", streams),
        ]
    return found


def _rows(seed: int) -> pa.Table:
    rows = pa.Table.from_batches(make_generator("customers", seed, {"churn_rate": 0.2}).batches(range(_ROWS_A_DAY)))
    random = np.random.default_rng(seed)
    for flag in range(_FLAGS):
        rows = rows.append_column(f"flag_{flag}", pa.array(random.integers(2, size=_ROWS_A_DAY)))
    has_churned = np.equal(rows["label"].to_pylist(), "churned")
    return rows.append_column("amount", pa.array(1 + has_churned + random.random(_ROWS_A_DAY)))


def _run(dry_run: _DryRun, folder: str) -> None:
    say(f"compiling: {dry_run.title}")
    command = [sys.executable, "-c", _RUN_COMMANDS, *dry_run.commands]
    # The dry runs themselves fill the cores. The cache's path may be relative to this process's folder.
    environment = os.environ | {"INCDT_THREADS": "1", "NUMBA_CACHE_DIR": str(cache_folder().absolute().parent)}
    finished = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if finished.returncode:
        reason = finished.stderr.strip().rpartition("\n")[2] or f"exit status {finished.returncode}"
        raise JobError(f"Compiling for {dry_run.title} stopped: {reason}")
