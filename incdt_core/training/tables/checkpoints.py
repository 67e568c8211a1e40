"""What one round leaves in the work folder for the next.

carried/N/state   the learner after round N
carried/N/B       what its block B carries
snapshots/N       what the shards of round N + 1 count on. It is written last, and marks round N as done.
"""

from typing import NamedTuple, Self

import numpy as np

from incdt_core.learners.rounds import RoundsLearner, Snapshot
from incdt_core.runtime.steps import MOST_READING_THREADS
from incdt_core.runtime.threads import map_in_threads
from incdt_core.training.tables.encoded_rows import StoredRows
from incdt_core.training.tables.job import TrainingJob
from incdt_schemas import arrays
from incdt_schemas.arrays import Arrays
from incdt_schemas.storage import files

LEARNING = "learning"
# As a round's number: the stored model that a run with no head goes on from. Encoding needs it before round 0 is done.
START = -1
_BLOCK_BYTES = 16_000_000
# A block is one record in Flink's sorters, which get a few megabytes each on a task manager of the default size.
_SHUFFLED_BLOCK_BYTES = 4_000_000
# Every shard ships to every block, so a block for each shard would cost the square of the cluster.
MOST_BLOCKS_FOR_SHARDS = 64


class Checkpoint(NamedTuple):
    job: TrainingJob
    number: int
    # It never changes the result.
    block_count: int

    @classmethod
    def first(cls, job: TrainingJob, learner: RoundsLearner, shards: int) -> Self:
        block_bytes = _BLOCK_BYTES if shards == 1 else _SHUFFLED_BLOCK_BYTES
        needed = -(-learner.statistics_bytes(job.plan.rounds) // block_bytes)
        return cls(job, 0, max(min(shards, MOST_BLOCKS_FOR_SHARDS), needed))

    @classmethod
    def load(cls, job: TrainingJob, number: int) -> tuple[Self, Snapshot | None]:
        """The last round leaves no snapshot."""
        stored = arrays.unpack(files.read(_snapshot_path(job, number)))
        checkpoint = cls(job, max(number, 0), int(stored.pop("block_count")))
        return checkpoint, job.rounds_learner.restore_snapshot(job.setup, job.layout, stored) if stored else None

    def following(self) -> Self:
        return self._replace(number=self.number + 1)

    def carried(self, block: int | str) -> Arrays:
        return arrays.unpack(files.read(self.job.path("carried", self.number, block)))

    def carry(self, block: int | str, carried: Arrays) -> None:
        files.write(self.job.path("carried", self.number, block), arrays.pack(carried))

    def learner(self, *, with_blocks: bool = True) -> RoundsLearner:
        job = self.job
        blocks = job.fetched(self.carried, range(self.block_count)) if with_blocks else None
        return job.rounds_learner.from_checkpoint(job.setup, self.carried("state"), blocks)

    def save(self, learner: RoundsLearner, *, with_blocks: bool = True) -> None:
        def save_block(block: int) -> None:
            self.carry(block, learner.carried(block, self.block_count))

        map_in_threads(save_block, range(self.block_count * with_blocks), MOST_READING_THREADS)
        self.carry("state", learner.checkpoint())

    def mark_done(self, learner: RoundsLearner) -> None:
        job, following = self.job, self.number + 1
        snapshot = learner.snapshot(StoredRows.of_round(job, following).count) if following <= job.plan.rounds else None
        self.write_snapshot(self.number, snapshot)

    def write_snapshot(self, number: int, snapshot: Snapshot | None) -> None:
        stored = (snapshot.to_arrays() if snapshot else {}) | {"block_count": np.array(self.block_count)}
        files.write(_snapshot_path(self.job, number), arrays.pack(stored))


def copy_start(source: TrainingJob, job: TrainingJob, number: int) -> None:
    files.write(_snapshot_path(job, number), files.read(_snapshot_path(source, START)))


def _snapshot_path(job: TrainingJob, number: int) -> str:
    return job.path(job.own("start")) if number == START else job.path("snapshots", number)


def is_round_done(job: TrainingJob, number: int) -> bool:
    return files.exists(_snapshot_path(job, number))


def rounds_done(job: TrainingJob) -> int:
    """The head counts as one."""
    names = (file.path.rpartition("/")[2] for file in files.list_files(job.path("snapshots")))
    return 1 + max((int(name) for name in names if name.isdecimal()), default=-1)


def remove_spent_files(job: TrainingJob) -> None:
    """Between pipelines only: within one, a runner may repeat a round that has finished."""
    folder, last = job.path("carried"), rounds_done(job) - 1
    paths = (file.path for file in files.list_files(folder))
    files.remove_all([path for path in paths if int(files.relative(path, folder).partition("/")[0]) < last])
