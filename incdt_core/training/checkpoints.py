"""What one round leaves for the next: the tree, and its active leaves' statistics in blocks."""

from typing import NamedTuple, Self

import numpy as np

from incdt_core.growth.growing_tree import GrowingTree
from incdt_core.training.job import TrainingJob
from incdt_schemas import arrays, files
from incdt_schemas.arrays import Array

LEARNING = "learning"
_BLOCK_BYTES = 32_000_000


class Carried(NamedTuple):
    """The statistics of one block's leaves, in the order of their numbers."""

    leaves: Array
    histograms: Array  # [leaves, codes, classes], in the narrowest integers that fit
    dropped: Array  # bool [leaves, columns]

    def save(self, job: TrainingJob, number: int, block: int) -> None:
        narrow = self._replace(histograms=arrays.narrowed(self.histograms))
        files.write(job.path("carried", number, block), arrays.pack(narrow._asdict()))

    @classmethod
    def load(cls, job: TrainingJob, number: int, block: int) -> Self:
        return cls(**arrays.unpack(files.read(job.path("carried", number, block))))

    def copy_into(self, leaves: Array, histograms: Array, dropped: Array) -> None:
        """Fills the entries of those of `leaves` that have stayed active."""
        _, targets, sources = np.intersect1d(leaves, self.leaves, assume_unique=True, return_indices=True)
        histograms[targets], dropped[targets] = self.histograms[sources], self.dropped[sources]


class Checkpoint(NamedTuple):
    tree: GrowingTree
    # Leaf i belongs to block i % block_count. The count never changes the result.
    block_count: int

    def save(self, job: TrainingJob, number: int) -> None:
        """Written last in a round, so it marks the round as done."""
        content = arrays.pack({**self.tree.to_arrays(), "block_count": np.array(self.block_count)})
        files.write(job.path("trees", number), content)

    @classmethod
    def load(cls, job: TrainingJob, number: int) -> Self:
        stored = arrays.unpack(files.read(job.path("trees", number)))
        return cls(GrowingTree(stored), int(stored["block_count"]))

    def active_leaves(self, block: int) -> Array:
        active = self.tree.active_leaves()
        return active[active % self.block_count == block]


def block_count(job: TrainingJob, tree: GrowingTree, shards: int) -> int:
    """Enough blocks for the histograms that the tree can reach: a round at most doubles its leaves."""
    reachable = len(tree.leaves()) * 2**job.plan.rounds * job.budget.histogram_bytes
    return max(shards, -(-min(reachable, job.budget.total_bytes) // _BLOCK_BYTES))


def is_round_done(job: TrainingJob, number: int) -> bool:
    return files.exists(job.path("trees", number))


def rounds_done(job: TrainingJob) -> int:
    """The head counts as one."""
    return sum(not file.path.rpartition("/")[2].startswith(".") for file in files.list_files(job.path("trees")))


def remove_spent_files(job: TrainingJob) -> None:
    """Between pipelines only: within one, a runner may repeat a round that has finished."""
    files.remove_folder(job.path("counted"))
    for number in range(rounds_done(job) - 1):
        files.remove_folder(job.path("carried", number))
