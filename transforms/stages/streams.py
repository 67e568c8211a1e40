"""A stream's stages on Beam: one splittable DoFn that plans, a stateful one for each shard, and one that merges.

Nothing stands between them, since an unbounded pipeline flows on the local runner only while it fuses into one stage.
A shard holds its per-leaf statistics in Beam state, and sends them on after a count of units or at the next tick.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec
from apache_beam.utils.timestamp import Duration

from incdt_core.training.streams.job import PUBSUB, StreamJob
from incdt_core.training.streams.merger import Merger
from incdt_core.training.streams.messages import Assignment, Message, Tick
from incdt_core.training.streams.planner import Planner
from incdt_core.training.streams.shard import Shard
from incdt_schemas.storage import files
from incdt_transforms.stages.inbox import BatchMessages, Spool
from incdt_transforms.stages.metrics import count_added
from incdt_transforms.stages.placement import Keyed
from incdt_transforms.stages.worker_cache import cached_stage

_NAP_SECONDS = 0.02
# Each turn is a request there.
_REMOTE_NAP_SECONDS = 0.1


class _Turns(beam.RestrictionProvider):
    """The restriction only counts turns. Positions are in the store, which may be ahead of any checkpoint."""

    def initial_restriction(self, element: Any) -> OffsetRange:
        return OffsetRange(0, 2**62)

    def create_tracker(self, restriction: OffsetRange) -> OffsetRestrictionTracker:
        return _TurnTracker(restriction)

    def restriction_size(self, element: Any, restriction: OffsetRange) -> int:
        return 1


class _TurnTracker(OffsetRestrictionTracker):
    def try_split(self, fraction_of_remainder: float) -> Any:
        # A checkpoint is allowed, but not a second planner.
        return None if fraction_of_remainder else super().try_split(0)

    def is_bounded(self) -> bool:
        return False


_TURNS = _Turns()


class PlanUnits(beam.DoFn):
    def __init__(self, job: StreamJob, is_local: bool) -> None:
        self._job, self._is_local = job, is_local

    @beam.DoFn.unbounded_per_element()
    def process(self, element: Any, tracker: Any = beam.DoFn.RestrictionParam(_TURNS)) -> Iterator[Keyed]:
        turn = tracker.current_restriction().start
        while tracker.try_claim(turn):
            with cached_stage(self._job, "planner") as cache:
                if cache.turn != turn:
                    # The runner went back to a checkpoint, so what was sent since may be lost.
                    cache.clear()
                has_failed = cache.stage is None and self._job.failure() is not None
                cache.stage = cache.stage or (None if has_failed else Planner(self._job))
                message = cache.stage and cache.stage.step()
                is_over = has_failed or cache.stage.is_finished
                turn = cache.turn = turn + 1
            if is_over:
                tracker.try_claim(tracker.current_restriction().stop)
                return
            if isinstance(message, Assignment):
                yield message.unit.shard % self._job.shards, message
                continue
            if message:
                # To every shard: Flink can hold back a bundle's output at a checkpoint until the next element comes.
                yield from ((shard, message) for shard in range(self._job.shards))
                continue
            # Neither the local runner nor Flink waits as long as it is asked to.
            time.sleep(_REMOTE_NAP_SECONDS if files.is_remote(self._job.model) else _NAP_SECONDS)
            # The local runner leaks memory with each bundle and has no checkpoints, so there one bundle lasts for ever.
            if not self._is_local:
                tracker.defer_remainder(Duration(micros=int(_NAP_SECONDS * 1e6)))
                return


class WorkOnUnits(beam.DoFn):
    """Keyed by shard. A unit whose state is lost is sent again, since the merger has not reported it."""

    STATISTICS = ReadModifyWriteStateSpec("statistics", beam.coders.PickleCoder())

    def __init__(self, job: StreamJob) -> None:
        self._job = job

    def process(self, element: Keyed, state: Any = beam.DoFn.StateParam(STATISTICS)) -> Iterator[Keyed]:
        (shard, message), held = element, state.read()
        with cached_stage(self._job, shard) as cache:
            cache.stage = cache.stage or Shard(self._job)
            outgoing, now_held = cache.stage.take(message, held)
        if now_held:
            state.write(now_held)
        elif held:
            state.clear()
        # Every shard gets the planner's ticks, and the merger needs each once.
        yield from ((0, each) for each in outgoing if each is not message or shard == 0)


class _OverlappedMerger:
    """Learns one unit while the next is read and scored. The local runner would do those in turn."""

    def __init__(self, job: StreamJob) -> None:
        self._merger, self._thread = Merger(job), ThreadPoolExecutor(1)
        self._learning: Future[None] | None = None
        self.incarnation, self.added = self._merger.incarnation, self._merger.added

    def receive(self, message: Message) -> None:
        if self._learning:
            self._learning.result()
        self._learning = self._thread.submit(self._merger.receive, message)
        if isinstance(message, Tick) and message.is_last:
            self._learning.result()

    def close(self) -> None:
        self._thread.shutdown()
        self._merger.close()


class MergeUnits(beam.DoFn):
    INCARNATION = ReadModifyWriteStateSpec("incarnation", beam.coders.StrUtf8Coder())

    def __init__(self, job: StreamJob, is_local: bool) -> None:
        self._job, self._is_local = job, is_local

    def process(self, element: Keyed, incarnation: Any = beam.DoFn.StateParam(INCARNATION)) -> None:
        with cached_stage(self._job, "merger") as cache:
            make = _OverlappedMerger if self._is_local else Merger
            merger = cache.current(incarnation, lambda: make(self._job))
            merger.receive(element[1])
            count_added(merger.added)


def add_stages(pipeline: beam.Pipeline, job: StreamJob, is_local: bool) -> None:
    (
        pipeline
        | "Start" >> beam.Impulse()
        | "Plan" >> beam.ParDo(PlanUnits(job, is_local)).with_output_types(Keyed)
        | "Work" >> beam.ParDo(WorkOnUnits(job)).with_output_types(Keyed)
        | "Merge" >> beam.ParDo(MergeUnits(job, is_local))
    )


def stream_pipeline(job: StreamJob, is_local: bool) -> Callable[[beam.Pipeline], None]:
    def build(pipeline: beam.Pipeline) -> None:
        if job.is_from_pubsub:
            read = beam.io.ReadFromPubSub(subscription=job.source.removeprefix(PUBSUB))
            pipeline | "Subscribe" >> read | "Batch" >> beam.ParDo(BatchMessages()) | Spool(job)
        add_stages(pipeline, job, is_local)

    return build
