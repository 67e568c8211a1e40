"""The rows that the work folder holds.

An encoded row is whole words long: its cells, padding, and a *tail* that ends with its class as two bytes. Before the
class stand the fields that the run needs: a regression target, a weight, and the learner's `row_fields`.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from incdt_core.features.row_layout import WORD_BYTES
from incdt_core.learners.rounds import CodedRows, RowRun
from incdt_core.runtime.hashing import value_hashes
from incdt_core.training.tables.job import Plan, TrainingJob
from incdt_schemas.arrays import Array, Arrays, pack, unpack
from incdt_schemas.errors import InputError
from incdt_schemas.storage import disk_hints, files

_HASHED_CELLS_AT_ONCE = 200_000


class Piece(NamedTuple):
    """Some rows of one chunk."""

    chunk: str
    rows: range


def pass_name(plan: Plan, number: int) -> str:
    return f"pass {number - plan.passes.start + 2}"


def tail_of(job: TrainingJob) -> np.dtype:
    label, own = job.encoding.label, job.plan.row_fields
    fields = [
        ("target", "<f8", label.regression),
        ("weight", "<f4", label.weights),
        ("fold", "u1", "fold" in own),
        ("node", "<i4", "node" in own),
        ("class", "<u2", True),
    ]
    return np.dtype([(name, dtype) for name, dtype, is_kept in fields if is_kept])


def row_bytes(job: TrainingJob) -> int:
    used = job.layout.cell_count + tail_of(job).itemsize
    return used + -used % WORD_BYTES


def tail_cells(tail: np.dtype, rows: Array) -> Array:
    """A view of what follows each row's cells, by name."""
    return rows[:, -tail.itemsize :].view(tail)[:, 0]


@dataclass
class StoredRows(RowRun):
    job: TrainingJob
    pieces: list[Piece]
    position: int = 0
    # The rows of the earlier rounds, which come before these in a pass.
    offset: int = 0
    # Names the further pass that reads them, if one does.
    stage: str = ""

    def __post_init__(self) -> None:
        self.count = sum(len(piece.rows) for piece in self.pieces)
        self.row_bytes = row_bytes(self.job)
        self.is_remote = files.is_remote(self.job.folder)

    @classmethod
    def of(cls, job: TrainingJob, rounds: Iterable[int]) -> Self:
        pieces = []
        for number, chunk in itertools.product(rounds, job.chunks):
            start = sum(chunk.rows_by_round[:number])
            pieces.append(Piece(chunk.name, range(start, start + chunk.rows_by_round[number])))
        return cls(job, [piece for piece in pieces if piece.rows])

    @classmethod
    def of_round(cls, job: TrainingJob, number: int) -> Self:
        plan = job.plan
        if number not in plan.passes:
            offset = sum(sum(chunk.rows_by_round[:number]) for chunk in job.chunks)
            return replace(cls.of(job, [min(number, plan.judged_round)]), offset=offset)
        return replace(cls.of(job, range(plan.passes.start)), stage=pass_name(plan, number))

    def cut(self, parts: int) -> list[Self]:
        return self._between([self.count * run // parts for run in range(parts + 1)])

    def aligned_runs(self, most_rows: int) -> list[Self]:
        first = most_rows - (self.offset + self.position) % most_rows
        return self._between([0, *range(first, self.count, most_rows), self.count])

    def _between(self, bounds: list[int]) -> list[Self]:
        remaining = self.pieces[::-1]

        def take(rows: int) -> Iterator[Piece]:
            while rows:
                chunk, available = remaining.pop()
                yield Piece(chunk, available[:rows])
                if len(available) > rows:
                    remaining.append(Piece(chunk, available[rows:]))
                rows -= min(len(available), rows)

        runs = itertools.pairwise(bounds)
        return [replace(self, pieces=list(take(stop - start)), position=self.position + start) for start, stop in runs]

    def read(self, room: Array | None = None) -> CodedRows:
        job, width = self.job, self.row_bytes
        rows = np.empty((self.count, width), np.uint8) if room is None else room[: self.count]

        def read_piece(placed: tuple[Piece, int]) -> bool:
            (chunk, wanted), first = placed
            target = rows[first : first + len(wanted)].reshape(-1).data
            return files.read_into(job.path("rows", chunk), wanted.start * width, target)

        firsts = itertools.accumulate((len(piece.rows) for piece in self.pieces), initial=0)
        if not all(job.fetched(read_piece, zip(self.pieces, firsts, strict=False))):
            raise InputError(f"The work folder {job.folder} is damaged. Delete it, and run again.")
        tail, fields = tail_cells(tail_of(job), rows), job.plan.row_fields
        folds = self._folds(rows, tail) if "fold" in fields else None
        return CodedRows(rows, self._targets(tail), self.position, folds, tail["node"] if "node" in fields else None)

    def read_soon(self) -> None:
        width = self.row_bytes
        for chunk, wanted in self.pieces:
            disk_hints.read_soon(self.job.path("rows", chunk), wanted.start * width, len(wanted) * width)

    def cache(self, arrays: Arrays) -> None:
        files.write(self._cache_path, pack(arrays))

    def mark_counted(self) -> None:
        if self.stage:
            self.job.progress.mark(self.stage, self.position, self.count)

    def cached(self) -> Arrays:
        return unpack(files.read(self._cache_path)) if self.stage and files.exists(self._cache_path) else {}

    @property
    def _cache_path(self) -> str:
        return self.job.path("rows", "cached", f"{self.offset + self.position}-{self.count}")

    def _targets(self, tail: Array) -> Array:
        label = self.job.encoding.label
        if label.is_plain:
            return tail["class"].astype(np.int32)
        outcomes = np.ones((len(tail), 2))
        outcomes[:, 0] = tail["target" if label.regression else "class"]
        if label.weights:
            outcomes[:, 1] = tail["weight"]
        return outcomes

    def _folds(self, rows: Array, tail: Array) -> Array:
        job = self.job
        if job.inspection.copies == 1 or job.plan.settings.id is not None:
            return tail["fold"]
        # The copies of a row must share a fold.
        count, columns = len(job.encoding.columns), np.flatnonzero(job.encoding.identifying)
        step = _HASHED_CELLS_AT_ONCE // (count + 1)
        starts = range(0, len(rows) or 1, step)
        parts = (rows[start : start + step, :count].T.astype(np.float64) for start in starts)
        return np.concatenate([value_hashes(part, columns) for part in parts]).astype(np.uint8)


def remove_encoded_rows(job: TrainingJob) -> None:
    """Once the last round is saved."""
    files.remove_folder(job.path("rows"))
