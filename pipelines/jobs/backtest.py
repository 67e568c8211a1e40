"""The job of `incdt backtest`: cuts a table into periods, and retrains on each as a scheduled job would."""

import collections
import dataclasses
import datetime
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from incdt_core.scoring.evaluation import Evaluation
from incdt_core.store.versions import ModelStore, ModelVersion
from incdt_core.training.tables.job import Plan
from incdt_pipelines.console import say
from incdt_pipelines.jobs.night import Request
from incdt_pipelines.jobs.one_pass_input import planned_job
from incdt_pipelines.jobs.retrain import retrain_model
from incdt_pipelines.jobs.runner import Runner
from incdt_pipelines.jobs.train import train_table
from incdt_schemas.arrays import Array
from incdt_schemas.columns.times import length_of, times_of
from incdt_schemas.columns.values import Kind, is_present, kind_of
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.durations import DAY_SECONDS
from incdt_schemas.records.quality import OWN_LOSSES
from incdt_schemas.records.settings import TrainSettings

MOST_PERIODS = 1000
_FIRST_SHARE = 1 / 5
_BUFFER_BYTES = 128_000_000


@dataclasses.dataclass
class _Calendar:
    """The periods that have a labelled row. Rows with no time join the first."""

    start: float
    length: float
    is_dated: bool
    numbers: Array

    @classmethod
    def of(cls, plan: Plan, every: str) -> "_Calendar":
        name, table = str(plan.settings.time), plan.table

        def times() -> Iterator[Array]:
            for _, batch in table.read(table.everything, [plan.settings.label, name]):
                found = times_of(batch.column(1), name)
                yield found[np.isfinite(found) & is_present(batch.column(0))]

        time_type = table.fields[name].type
        start = min(float(each.min(initial=np.inf)) for each in times())
        calendar = cls(
            start, length_of(every, time_type, "--every"), kind_of(time_type) is not Kind.NUMBER, np.zeros(0)
        )
        if calendar.is_dated and math.isfinite(start):
            calendar.start -= start % min(calendar.length, 1e6 * DAY_SECONDS)
        for each in times():
            calendar.numbers = np.union1d(calendar.numbers, calendar.numbers_of(each))
            if len(calendar.numbers) > MOST_PERIODS:
                raise InputError(f"--every {every} cuts the table into more than {MOST_PERIODS:,} periods. Raise it.")
        if len(calendar.numbers) < 2:
            raise InputError(
                f"All labelled rows lie within {every} in {quoted(name)}, so none comes later. Lower --every."
            )
        return calendar

    def numbers_of(self, times: Array) -> Array:
        return np.floor(np.maximum(times - self.start, 0) / self.length)

    def start_of(self, position: int) -> str | float:
        time = self.start + float(self.numbers[position]) * self.length
        if not self.is_dated:
            return int(time) if time.is_integer() else time
        moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(microseconds=time)
        return moment.isoformat(" ", "seconds").removesuffix(" 00:00:00")


def backtest_table(
    inputs: Sequence[str], settings: TrainSettings, runner: Runner, every: str, first: int | None
) -> dict[str, Any]:
    """The first model learns the `first` periods."""
    if settings.time is None:
        raise InputError("backtest needs the column that orders the rows. Pass --time.")
    if not runner.is_local:
        raise InputError("backtest runs on this machine. Leave out Beam's --runner.")
    settings.refuse_holdout("backtest")
    with planned_job(inputs, settings, runner) as job, tempfile.TemporaryDirectory(prefix="incdt-") as scratch:
        plan, calendar = job.plan, _Calendar.of(job.plan, every)
        count = len(calendar.numbers)
        if (first := first or max(round(count * _FIRST_SHARE), 1)) >= count:
            raise InputError(f"--first {first} leaves none of the {count:,} periods to score. Lower it.")
        paths, store = _cut(plan, calendar, Path(scratch)), ModelStore(Path(scratch, "model"))
        kept: dict[str, Any] = {"columns": plan.features, "ignore": (), "where": None, "rename": {}, "keep_versions": 1}
        train_table(paths[:first], store, plan.settings.model_copy(update=kept), runner)
        frozen, periods = Evaluation(ModelVersion(store.folder), weight=settings.weight), []
        own_loss = next((name for name in OWN_LOSSES if name.startswith(f"{settings.loss}_")), "rmse")
        key = own_loss if settings.task == "regression" else "log_loss"
        for at in range(first, count):
            say(f"Period {at + 1:,} of {count:,}")
            now = frozen if at == first else Evaluation(ModelVersion(store.folder), weight=settings.weight)
            measures, of_frozen = (_measures(each, paths[at]) for each in (now, frozen))
            outcome = retrain_model(Request(paths[: at + 1]), store, runner)
            training, event = outcome.manifest.training, outcome.set_aside
            periods.append(
                {
                    "start": calendar.start_of(at),
                    "rows": measures["rows"],
                    "loss": measures[key],
                    "frozen_loss": of_frozen[key],
                    "auc": measures.get("auc"),
                    "status": outcome.status,
                    "fault": event and event.files[0].fault,
                    "reason": training.gate and training.gate.reason,
                    "blend": training.blend and training.blend.weights,
                }
            )
    return {
        "learner": settings.learner,
        "time": settings.time,
        "every": every,
        "first_periods": first,
        "metric": key,
        **{name: _overall(periods, name, 2 if key == "rmse" else 1) for name in ("loss", "frozen_loss")},
        "promoted": sum(period["status"] == "promoted" for period in periods),
        "periods": periods,
        "settings": settings.model_dump(mode="json"),
    }


def _cut(plan: Plan, calendar: _Calendar, scratch: Path) -> list[str]:
    """A Parquet file for each period. The table may be in any order, and larger than memory."""
    settings, table = plan.settings, plan.table
    waiting: dict[int, list[pa.RecordBatch]] = collections.defaultdict(list)
    pieces: dict[int, list[Path]] = collections.defaultdict(list)

    def spill() -> None:
        for at, batches in waiting.items():
            pieces[at].append(scratch / f"piece-{at}-{len(pieces[at])}")
            pq.write_table(pa.Table.from_batches(batches), pieces[at][-1])
        waiting.clear()

    size, columns = 0, list(dict.fromkeys([settings.label, *settings.side_columns, *plan.features]))
    for _, whole in table.read(table.everything, columns):
        batch = whole.filter(is_present(whole.column(0)))
        places = np.searchsorted(
            calendar.numbers, calendar.numbers_of(times_of(batch[settings.time], str(settings.time)))
        )
        order = np.argsort(places, kind="stable")
        ordered = batch.take(order)
        for at, start, rows in zip(*np.unique(places[order], return_index=True, return_counts=True), strict=True):
            waiting[int(at)].append(ordered.slice(start, rows))
        if (size := size + batch.nbytes) > _BUFFER_BYTES:
            spill()
            size = 0
    spill()
    paths = [str(scratch / f"period-{at + 1:04d}.parquet") for at in range(len(calendar.numbers))]
    for at, path in enumerate(paths):
        with pq.ParquetWriter(path, pq.read_schema(pieces[at][0])) as writer:
            for piece in pieces[at]:
                writer.write_table(pq.read_table(piece))
                piece.unlink()
    return paths


def _measures(evaluation: Evaluation, path: str) -> dict[str, Any]:
    with pq.ParquetFile(path) as file:
        tallies = evaluation.merge(map(evaluation.tally, file.iter_batches()))
    return evaluation.report(tallies, needs_labels=False)


def _overall(periods: list[dict[str, Any]], name: str, power: int) -> float | None:
    known = [period for period in periods if period[name] is not None]
    rows = sum(period["rows"] for period in known)
    return (
        (math.fsum(period["rows"] * period[name] ** power for period in known) / rows) ** (1 / power) if rows else None
    )
