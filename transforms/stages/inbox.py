"""Records that cannot be read twice are gathered into files of the model's inbox, and learnt from there."""

import contextlib
import logging
import random
import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.userstate import BagStateSpec, ReadModifyWriteStateSpec, TimerSpec, on_timer
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.timestamp import Timestamp

from incdt_core.training.streams.inbox_learner import InboxLearner
from incdt_core.training.streams.job import StreamJob
from incdt_core.training.streams.sources.inbox import wait_for_room, write_to_inbox
from incdt_core.training.streams.start_checks import begin
from incdt_schemas.sources.text.json_lines import MESSAGE
from incdt_schemas.storage import files
from incdt_transforms.stages.elements import InBatches
from incdt_transforms.stages.metrics import count_added
from incdt_transforms.stages.placement import Keyed
from incdt_transforms.stages.worker_cache import cached_stage, release

_FILE_BYTES = 2_000_000
_WAITING_SECONDS = 2.0

_logger = logging.getLogger(__name__)


class BatchMessages(InBatches):
    def row(self, element: Any) -> Any:
        return element

    def table(self, rows: list[Any]) -> pa.Table:
        return pa.table({MESSAGE: pa.array(rows, pa.binary())})


class Spool(beam.PTransform):
    """From Arrow tables to the names of inbox files. A bundle may hold one message, so small tables wait in state."""

    def __init__(self, job: StreamJob) -> None:
        super().__init__()
        self._job = job

    def expand(self, tables: beam.PCollection) -> beam.PCollection:
        shards = self._job.shards
        return (
            tables
            | "Key" >> beam.Map(lambda table: (random.randrange(shards), table)).with_output_types(Keyed)
            | "Write" >> beam.ParDo(_WriteFiles(self._job, tables.is_bounded))
        )


class _WriteFiles(beam.DoFn):
    TABLES = BagStateSpec("tables", beam.coders.PickleCoder())
    # The tables' bytes, and when the first of them came.
    WAITING = ReadModifyWriteStateSpec("waiting", beam.coders.PickleCoder())
    LATER = TimerSpec("later", beam.TimeDomain.REAL_TIME)
    END = TimerSpec("end", beam.TimeDomain.WATERMARK)

    def __init__(self, job: StreamJob, is_bounded: bool) -> None:
        self._job, self._is_bounded = job, is_bounded

    def process(
        self,
        element: Keyed,
        tables: Any = beam.DoFn.StateParam(TABLES),
        waiting: Any = beam.DoFn.StateParam(WAITING),
        later: Any = beam.DoFn.TimerParam(LATER),
        end: Any = beam.DoFn.TimerParam(END),
    ) -> Iterator[str]:
        table, before = element[1], waiting.read()
        size, since = before or (0, time.time())
        tables.add(table)
        # The local runner fires no timer until a bundle ends, so the time is checked here too.
        if size + table.nbytes >= _FILE_BYTES or time.time() - since >= _WAITING_SECONDS:
            yield from self._write(tables, waiting)
            return
        waiting.write((size + table.nbytes, since))
        if not before:
            end.set(GlobalWindow().max_timestamp())
            if not self._is_bounded:
                later.set(Timestamp.of(since + _WAITING_SECONDS))

    @on_timer(LATER)
    def _on_time(
        self, tables: Any = beam.DoFn.StateParam(TABLES), waiting: Any = beam.DoFn.StateParam(WAITING)
    ) -> Iterator[str]:
        yield from self._write(tables, waiting)

    @on_timer(END)
    def _on_end(
        self,
        tables: Any = beam.DoFn.StateParam(TABLES),
        waiting: Any = beam.DoFn.StateParam(WAITING),
        later: Any = beam.DoFn.TimerParam(LATER),
    ) -> Iterator[str]:
        # Flink fires no timer of the clock once its input has ended, and would wait for this one for ever.
        later.clear()
        yield from self._write(tables, waiting)

    def _write(self, tables: Any, waiting: Any) -> Iterator[str]:
        held = list(tables.read())
        # A pipeline's own files are learnt by a later stage, which waiting here could hold up for ever.
        if held and self._job.is_from_pubsub:
            wait_for_room(self._job)
        tables.clear()
        waiting.clear()
        yield from write_to_inbox(self._job, held)


class LearnInbox(beam.DoFn):
    """Takes the names of inbox files under one key, and emits the number of each version that is new."""

    INCARNATION = ReadModifyWriteStateSpec("incarnation", beam.coders.StrUtf8Coder())
    EMITTED = ReadModifyWriteStateSpec("emitted", beam.coders.VarIntCoder())
    # Named apart from the writer's, since the local runner mixes up timers of one name in a stage.
    LATER = TimerSpec("publish_later", beam.TimeDomain.REAL_TIME)
    END = TimerSpec("publish_at_end", beam.TimeDomain.WATERMARK)

    def __init__(self, job: StreamJob, is_bounded: bool) -> None:
        self._job, self._is_bounded = job, is_bounded

    def process(
        self,
        element: Keyed,
        incarnation: Any = beam.DoFn.StateParam(INCARNATION),
        emitted: Any = beam.DoFn.StateParam(EMITTED),
        later: Any = beam.DoFn.TimerParam(LATER),
        end: Any = beam.DoFn.TimerParam(END),
    ) -> Iterator[int]:
        end.set(GlobalWindow().max_timestamp())
        if not self._is_bounded:
            later.set(Timestamp.of(time.time() + self._job.publish_seconds))
        yield from self._learn(element[1], incarnation, emitted)

    @on_timer(LATER)
    def _on_quiet(
        self, incarnation: Any = beam.DoFn.StateParam(INCARNATION), emitted: Any = beam.DoFn.StateParam(EMITTED)
    ) -> Iterator[int]:
        yield from self._learn(None, incarnation, emitted)

    @on_timer(END)
    def _on_end(
        self,
        incarnation: Any = beam.DoFn.StateParam(INCARNATION),
        emitted: Any = beam.DoFn.StateParam(EMITTED),
        later: Any = beam.DoFn.TimerParam(LATER),
    ) -> Iterator[int]:
        later.clear()
        yield from self._learn(None, incarnation, emitted)
        release(self._job)

    def _learn(self, name: str | None, incarnation: Any, emitted: Any) -> list[int]:
        """With no name, it publishes what has been learnt."""
        job = self._job
        # Only a local disk has a lock to hold.
        lock = contextlib.nullcontext() if files.is_remote(job.model) else job.store.writing()
        with lock, cached_stage(job, "learner") as cache:
            if incarnation.read() is None:
                begin(job)
                emitted.write(job.log.starting_version(job.log.commit()) or 0)
            learner = cache.current(incarnation, lambda: InboxLearner(job))
            learner.learn(name)
            if name is None:
                learner.merger.flush()
            count_added(learner.merger.added)
            version = learner.merger.status.version or 0
        if version != emitted.read() or name is None:
            for note in job.take_notes():
                _logger.warning("%s", note)
        if version == emitted.read():
            return []
        emitted.write(version)
        return [version]
