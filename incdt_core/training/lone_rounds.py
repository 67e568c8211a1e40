"""The rounds of a run with one shard. They share a worker, so the histograms stay in its memory between them."""

import time

import numpy as np

from incdt_core.growth.counting import NO_SLOT
from incdt_core.steps import release_freed_memory
from incdt_core.training.checkpoints import Carried, Checkpoint, rounds_done
from incdt_core.training.encoded_rows import pieces_of_round
from incdt_core.training.job import TrainingJob
from incdt_core.training.rounds import Round
from incdt_schemas import files
from incdt_schemas.arrays import Array

# A killed run loses this much work, and the rest of a round.
_SECONDS_BETWEEN_SAVES = 60
_FREE = -1


def learn_rounds_alone(job: TrainingJob) -> None:
    """From the last round that was saved to the table's last."""
    saved, saved_at = rounds_done(job) - 1, time.monotonic()
    if saved >= job.plan.rounds:
        return
    checkpoint = Checkpoint.load(job, saved)
    held = _HeldStatistics(job, checkpoint, saved)
    for number in range(saved + 1, job.plan.rounds + 1):
        round_, tree = Round(job, number), checkpoint.tree
        histograms, dropped = held.in_use()
        counts = round_.add_rows(tree, pieces_of_round(job, number), held.slot_of_node, histograms)
        slots = held.slot_of_node[tree.active_leaves()]
        round_.advance(checkpoint, [round_.test(tree, counts, tree.active_leaves(), slots, histograms, dropped)])
        held.follow_tree()
        release_freed_memory()
        if number == job.plan.rounds or round_.ends_candidate or time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
            held.save(number)
            round_.save(checkpoint)
            files.remove_folder(job.path("carried", saved))
            saved, saved_at = number, time.monotonic()


class _HeldStatistics:
    """Each active leaf's histogram and dropped columns, in a slot that never moves."""

    def __init__(self, job: TrainingJob, checkpoint: Checkpoint, number: int) -> None:
        self._job, self._checkpoint = job, checkpoint
        tree, encoding = checkpoint.tree, job.encoding
        # A round at most doubles the leaves. The system commits memory only to slots that are used.
        reachable = min(len(tree.leaves()) * 2**job.plan.rounds, job.budget.active_leaves(1))
        most = max(min(reachable, len(tree.leaves()) + job.plan.table.rows), len(tree.active_leaves()))
        self._histograms = np.zeros((most, encoding.code_offsets[-1], encoding.class_count), np.int64)
        self._dropped = np.zeros((most, len(encoding.columns)), np.bool_)
        self._leaf_of_slot, self._slots_used = np.full(most, _FREE), 0
        self.follow_tree()
        for block in range(checkpoint.block_count):
            # The slots of a new pool stand in the order of their leaves.
            Carried.load(job, number, block).copy_into(tree.active_leaves(), self._histograms, self._dropped)

    def in_use(self) -> tuple[Array, Array]:
        return self._histograms[: self._slots_used], self._dropped[: self._slots_used]

    def follow_tree(self) -> None:
        """Takes the slots of leaves that are no longer active, and gives empty ones to those that have become so."""
        tree = self._checkpoint.tree
        active, owners = tree.active_leaves(), self._leaf_of_slot[: self._slots_used]
        owners[~np.isin(owners, active)] = _FREE
        started = active[~np.isin(active, owners)]
        reused = np.flatnonzero(owners == _FREE)[: len(started)]
        self._histograms[reused], self._dropped[reused] = 0, False
        fresh = np.arange(len(started) - len(reused)) + self._slots_used
        self._leaf_of_slot[np.concatenate([reused, fresh])] = started
        self._slots_used += len(fresh)
        (taken,) = (self._leaf_of_slot[: self._slots_used] != _FREE).nonzero()
        self.slot_of_node = np.full(tree.node_count, NO_SLOT)
        self.slot_of_node[self._leaf_of_slot[taken]] = taken

    def save(self, number: int) -> None:
        for block in range(self._checkpoint.block_count):
            leaves = self._checkpoint.active_leaves(block)
            slots = self.slot_of_node[leaves]
            Carried(leaves, self._histograms[slots], self._dropped[slots]).save(self._job, number, block)
