"""Runs the core's steps on Beam.

A job is one chain: each step takes the single element that the step before it emits, and emits one when it is done.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from incdt_core.runtime.steps import Step
from incdt_core.runtime.threads import map_in_threads
from incdt_transforms.stages.placement import Keyed, Placement

_MOST_TASKS_A_GROUP = 64


def start(pipeline: beam.Pipeline) -> beam.PCollection:
    return pipeline | "Start" >> beam.Create([None])


class RunStep(beam.PTransform):
    """Deals a step's tasks into groups. A group runs on threads, which is all the parallelism that a local run has."""

    def __init__(self, step: Step[Any, Any], shards: int) -> None:
        super().__init__(step.name)
        self._step, self._shards = step, shards

    def expand(self, previous: beam.PCollection) -> beam.PCollection:
        step, shards, placement = self._step, self._shards, Placement.of(previous.pipeline)
        # Beam infers a lambda's type by following its code, and reads the attributes that it meets. A job's attributes
        # load files, so the work hides behind `partial`, which Beam does not enter.
        deal, run, finish = partial(_deal, step, shards, placement), partial(_run, step), partial(_finish, step)
        return (
            previous
            | "Deal" >> beam.FlatMap(lambda _: deal()).with_output_types(Keyed)
            | "Spread" >> beam.GroupByKey()
            | "Run" >> beam.FlatMapTuple(lambda _, groups: run(groups)).with_output_types(Keyed)
            | "Gather" >> beam.GroupByKey()
            | "Finish" >> beam.MapTuple(lambda _, groups: finish(list(groups)))
        )


def _deal(step: Step[Any, Any], shards: int, placement: Placement) -> list[Keyed]:
    if step.is_done():
        return [(0, None)]
    tasks = list(enumerate(step.tasks()))
    count = max(min(shards, len(tasks)), -(-len(tasks) // _MOST_TASKS_A_GROUP), 1)
    count = max(min(count + -count % placement.slots, len(tasks)), 1)
    return [(placement.key(group), tasks[group::count]) for group in range(count)]


def _run(step: Step[Any, Any], groups: Iterable[Any]) -> Iterator[Keyed]:
    for tasks in groups:
        if tasks is None:
            yield 0, None
        else:
            yield 0, map_in_threads(lambda task: (task[0], step.run(task[1])), tasks, step.most_threads)


def _finish(step: Step[Any, Any], groups: list[Any]) -> None:
    if None not in groups:
        numbered = sorted((result for group in groups for result in group), key=lambda result: result[0])
        step.finish([result for _, result in numbered])
