"""Completes a profile with what only all rows can show: the counts of many-valued categories, then label statistics.

Each count is shared among workers where the table is long enough. Otherwise the step before it does it at once.
"""

import abc
import math
from dataclasses import dataclass
from functools import cached_property

from incdt_core.features.derived.upkeep import standing_notices
from incdt_core.runtime.steps import Step, release_freed_memory
from incdt_core.training.tables import deriving, whole_columns
from incdt_core.training.tables.job import Outline, Profile, TrainingJob
from incdt_schemas.records.notices import Notice
from incdt_schemas.sources.table import Slice

# Adding up one task's counts can cost as much as counting this many rows, and one worker adds up all.
_ROWS_LIKE_A_TASK = 1_000_000


@dataclass
class CountStep(Step[tuple[int, list[Slice]], None]):
    job: TrainingJob
    shards: int

    @property
    def name(self) -> str:
        return "Draft" * self.job.is_draft + super().name

    @property
    def most_threads(self) -> int:
        return 1

    def start(self, outline: Outline) -> None:
        if self.has_work(outline) and len(self.tasks()) > 1:
            self.job.save(outline, f"-{self.name}")
        else:
            self.complete(outline, 0)

    def is_done(self) -> bool:
        return self.job.has(Profile) or not self.job.has(Outline, f"-{self.name}")

    def tasks(self) -> list[tuple[int, list[Slice]]]:
        plan = self.job.plan
        pieces = plan.table.tasks(len(plan.features))
        count = min(self.shards, math.isqrt(plan.table.rows // _ROWS_LIKE_A_TASK), len(pieces))
        return [(task, [place for piece in pieces[task::count] for place in piece]) for task in range(count)]

    def finish(self, results: list[None]) -> None:
        self.complete(self._outline, len(results))

    @abc.abstractmethod
    def has_work(self, outline: Outline) -> bool: ...

    @abc.abstractmethod
    def complete(self, outline: Outline, task_count: int) -> None:
        """From what that many tasks have left in the work folder. With none, it counts the rows itself."""

    @cached_property
    def _outline(self) -> Outline:
        return self.job.load(Outline, f"-{self.name}")


class CountCategoriesStep(CountStep):
    def has_work(self, outline: Outline) -> bool:
        return bool(outline.counted)

    def run(self, task: tuple[int, list[Slice]]) -> None:
        whole_columns.leave_counts(self.job, self._outline, *task)

    def complete(self, outline: Outline, task_count: int) -> None:
        if outline.counted:
            outline = outline.replace(profile=whole_columns.code_by_counts(self.job, outline, task_count))
        if self.job.plan.settings.derives:
            outline = deriving.with_features(self.job, outline)
        CountLabelsStep(self.job, self.shards).start(outline)


class CountLabelsStep(CountStep):
    def has_work(self, outline: Outline) -> bool:
        return outline.profile.encoding.statistics is not None

    def run(self, task: tuple[int, list[Slice]]) -> None:
        deriving.leave_statistics(self.job, self._outline, *task)

    def complete(self, outline: Outline, task_count: int) -> None:
        job, profile = self.job, deriving.with_statistics(self.job, outline, task_count)
        job.plan.learner_type.require_room(job.plan.settings.memory, profile.encoding)
        notices = standing_notices([*_earlier_notices(job, profile), *profile.notices], profile.encoding)
        job.save(profile.replace(notices=notices))
        release_freed_memory()


def _earlier_notices(job: TrainingJob, profile: Profile) -> list[Notice]:
    """What was said of the version that the run builds on, and still holds."""
    if not job.plan.builds_on_version:
        return []
    pairs = zip(job.current.model.encoding.columns, profile.encoding.columns, strict=False)
    same = {now.name for was, now in pairs if was.code_count == now.code_count and job.plan.continues}
    profiled = set(job.plan.features) - same | {notice.column for notice in profile.notices if notice.column}
    return [notice for notice in job.current.manifest.training.notices if notice.column not in profiled]
