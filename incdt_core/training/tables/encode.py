"""Reads the table once, and writes its rows encoded and ordered by round.

The draft's pass also inspects the rows. Only where they show that its profile was misled does the job make another.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from incdt_core.features.batch_encoder import BatchEncoder
from incdt_core.features.profile_check import Spans
from incdt_core.rows.clusters import COPY_SAMPLE_FILE, ClusterSample
from incdt_core.rows.reservoir import RESERVOIR_FILE
from incdt_core.runtime.compilation import kernel
from incdt_core.runtime.hashing import hash_limit
from incdt_core.runtime.steps import Step, release_freed_memory, threads_within
from incdt_core.runtime.threads import meanwhile
from incdt_core.training.tables.checkpoints import START, Checkpoint, copy_start
from incdt_core.training.tables.deriving import Learnt, regrown_hashes
from incdt_core.training.tables.encoded_rows import row_bytes, tail_cells, tail_of
from incdt_core.training.tables.job import Chunk, Chunks, Inspection, TrainingJob
from incdt_core.training.tables.profile import SPANS_FILE
from incdt_core.training.tables.sample import input_changed, merged_samples, sampled_batches
from incdt_core.training.tables.whole_columns import Folding, regrown_folds
from incdt_schemas import arrays
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.columns.label import NO_LABEL
from incdt_schemas.sources.table import Slice
from incdt_schemas.storage import disk_hints, files

READING = "reading"
CHUNK_BYTES = 32_000_000
# Fewer encoded bytes are likely to be deleted before the system writes them.
_BYTES_THAT_REACH_THE_DISK = 1_000_000_000
_LEADING_BITS = 10


@dataclass
class EncodeStep(Step[tuple[int, list[Slice]], Chunks]):
    job: TrainingJob

    @property
    def name(self) -> str:
        return "DraftEncode" if self.job.is_draft else "Encode"

    @property
    def most_threads(self) -> int:
        plan = self.job.plan
        return threads_within(plan.settings.memory, plan.table.reading_bytes(len(plan.features)) + 2 * CHUNK_BYTES)

    def is_done(self) -> bool:
        return self.job.has(Chunks)

    def tasks(self) -> list[tuple[int, list[Slice]]]:
        return list(enumerate(self.job.plan.table.tasks(len(self.job.encoding.columns))))

    def run(self, task: tuple[int, list[Slice]]) -> Chunks:
        number, slices = task
        if self.job.has(Chunks, f"-{number}"):
            return self.job.load(Chunks, f"-{number}")
        if not number:
            # The profile's results outlive its own step.
            release_freed_memory()
        capacity = min(sum(len(piece.rows) for piece in slices), max(CHUNK_BYTES // row_bytes(self.job), 1))
        spans = self._spans() if self.job.is_draft else None
        encoder, copies = BatchEncoder(self.job.encoding, self.job.layout, spans), ClusterSample(COPY_SAMPLE_FILE)
        chunks = self._chunks(number, self._encoded_batches(number, slices, capacity, encoder, copies), capacity)
        # The checksums mostly wait for the disk or the network, and bring local files into the system's cache.
        with meanwhile(lambda: self.job.plan.checksums_of(slices)) as checksums:
            written = Chunks(chunks=tuple(chunks), checksums=checksums.result())
        if self.job.is_draft:
            sample = np.frombuffer(copies.to_bytes(self.job.plan.rows_so_far), np.uint8)
            found = {"outliers": arrays.narrowed(encoder.outliers), "copies": sample}
            files.write(self.job.path("inspected", number), arrays.pack(found))
        self.job.progress.mark(READING, number, sum(len(piece.rows) for piece in slices))
        self.job.save(written, f"-{number}")
        return written

    def finish(self, results: list[Chunks]) -> None:
        chunks = tuple(chunk for result in results for chunk in result.chunks)
        if sum(sum(chunk.rows_by_round) for chunk in chunks) != self.job.survey.rows:
            raise input_changed()
        release_freed_memory()
        files.write(self.job.path(RESERVOIR_FILE), merged_samples(self.job, len(results)).to_bytes())
        checksums = {file: checksum for result in results for file, checksum in result.checksums.items()}
        whole = Chunks(chunks=(*self._regrown_chunks(), *chunks), checksums=checksums)
        if self.job.is_draft:
            self._hand_over(whole, self._inspection(len(results)))
        self.job.save(whole)
        release_freed_memory()

    def _spans(self) -> Spans:
        job, stored = self.job, Spans(**arrays.unpack(files.read(self.job.path(SPANS_FILE))))
        by_name = {name: Spans(*(array[at : at + 1] for array in stored)) for at, name in enumerate(job.plan.features)}
        code_count = int(np.diff(job.encoding.code_offsets).max(initial=0))
        return Spans.joined([by_name.get(column.name) for column in job.encoding.columns], code_count)

    def _inspection(self, task_count: int) -> Inspection:
        job, encoding, spans = self.job, self.job.encoding, self._spans()
        outliers: Array = np.zeros(spans.low.shape, np.int64)
        samples = []
        for content in job.fetched(files.read, (job.path("inspected", task) for task in range(task_count))):
            found = arrays.unpack(content)
            outliers += found["outliers"][:, : spans.low.shape[1]]
            samples.append(ClusterSample.from_bytes(COPY_SAMPLE_FILE, found["copies"].tobytes(), encoding.label))
        copies = job.joined_sample(COPY_SAMPLE_FILE, samples, encoding.label).copy_effect(
            encoding, job.plan.rows_so_far
        )
        misled = np.flatnonzero(spans.is_misled(outliers, job.survey.rows))
        return Inspection(misled=tuple(encoding.columns[at].name for at in misled), copies=copies)

    def _hand_over(self, chunks: Chunks, inspection: Inspection) -> None:
        """The job's own profiling and encoding then find their work done, unless the draft was misled."""
        job = TrainingJob(self.job.folder)
        job.save(inspection)
        if not inspection.misled:
            if not self.job.plan.has_head:
                copy_start(self.job, job, START)
            job.save(self.job.profile)
            job.save(chunks)

    def _encoded_batches(
        self, task: int, slices: list[Slice], most_rows: int, encoder: BatchEncoder, copies: ClusterSample
    ) -> Iterator[tuple[Array, Array]]:
        """Rows in the table's order, with the round of each. A row with no label is in the round after the last."""
        plan, encoding, width = self.job.plan, self.job.encoding, row_bytes(self.job)
        limits = np.array([hash_limit(share) for share in plan.shares])
        stored = Checkpoint.load(self.job, START)[1] if "node" in plan.row_fields else None
        classes, copy_limit = pa.array(encoding.label.strata.classes, pa.string()), copies.limit(plan.rows_so_far)
        for place, whole in sampled_batches(self.job, task, slices):
            for start in range(0, len(whole.labels), most_rows):
                batch, labels, hashes, is_judged, tail = whole.slice(start, most_rows)
                rows = np.zeros((batch.num_rows, width), np.uint8)
                rounds = np.empty(batch.num_rows, np.uint8)
                contents = encoder.encode(batch.remove_column(0), rows, labels, place.rows[start])
                (sampled,) = ((contents <= copy_limit) & (labels != NO_LABEL)).nonzero()
                strata = (tail["target"] > 0).astype(np.int32) if encoding.label.regression else labels
                copies.add(contents[sampled], classes.take(strata[sampled]), plan.rows_so_far)
                tail |= {"class": labels} | ({"node": stored.start_nodes(batch)} if stored else {})
                self._fill_tail(rows, tail)
                _find_rounds(hashes, limits, int(not plan.has_head), rounds)
                rounds[is_judged] = plan.judged_round
                rounds[labels == NO_LABEL] = plan.judged_round + 1
                yield rows, rounds

    def _regrown_chunks(self) -> list[Chunk]:
        """Where the tree is grown again, the rows that were learnt before join the head."""
        job, encoding, label = self.job, self.job.encoding, self.job.encoding.label
        if job.regrown_rows is None:
            return []
        regrown = Learnt(job).regrown()
        rows = np.zeros((regrown.num_rows, row_bytes(job)), np.uint8)
        encoder, folding = BatchEncoder(encoding, job.layout), Folding.load(job)
        folds = regrown_folds(job, job.profile.fold_key)
        filled = 0
        for batch in regrown.select([column.sample_name for column in encoding.columns]).to_batches():
            part = slice(filled, filled := filled + batch.num_rows)
            encoder.encode(folding.applied(batch, folds[part]), rows[part])
        labels = label.positions(regrown[label.name])
        targets, weights = label.outcomes(regrown, labels).T
        self._fill_tail(rows, {"class": labels, "target": targets, "weight": weights, "fold": regrown_hashes(job)})
        return list(self._chunks("regrown", [(rows, np.zeros(len(rows), np.uint8))], len(rows)))

    def _fill_tail(self, rows: Array, fields: Arrays) -> None:
        tail = tail_cells(tail_of(self.job), rows)
        for name in tail.dtype.names or ():
            tail[name] = fields[name]

    def _chunks(self, stem: int | str, batches: Iterable[tuple[Array, Array]], capacity: int) -> Iterator[Chunk]:
        """Writes rows by their rounds. Each batch is put in order while the processor's cache still holds it."""
        ordered = np.empty((capacity, row_bytes(self.job)), np.uint8)
        names = (self.job.own(f"{stem}-{at}") for at in itertools.count())
        held: list[list[Array]] = []
        filled = 0
        for rows, rounds in batches:
            if filled + len(rows) > capacity:
                yield self._write(next(names), held)
                held = []
                filled = 0
            room = ordered[filled : filled + len(rows)]
            bounds = arrays.offsets_of(np.bincount(rounds, minlength=self.job.plan.judged_round + 2))
            _order_by_round(rows.view(np.uint64), rounds, bounds.copy(), room.view(np.uint64))
            held.append([room[start:stop] for start, stop in itertools.pairwise(bounds[:-1].tolist())])
            filled += len(rows)
        yield self._write(next(names), held)

    def _write(self, name: str, batches: list[list[Array]]) -> Chunk:
        """Each batch has its rows of each round."""
        by_round = list(zip(*batches, strict=True))
        with files.writing(self.job.path("rows", name)) as file:
            for rows in itertools.chain.from_iterable(by_round):
                file.write(rows.reshape(-1).data)
        if self.job.survey.rows * row_bytes(self.job) > _BYTES_THAT_REACH_THE_DISK:
            disk_hints.write_soon(self.job.path("rows", name))
        return Chunk(name=name, rows_by_round=tuple(sum(map(len, of_round)) for of_round in by_round))


@kernel
def _find_rounds(hashes: Array, limits: Array, first_round: int, rounds: Array) -> None:
    """The first round whose limit a hash does not pass. Its leading bits nearly always settle that."""
    shift = np.uint64(64 - _LEADING_BITS)
    earliest, found = np.empty(1 << _LEADING_BITS, np.int64), 0
    for leading in range(len(earliest)):
        while limits[found] < np.uint64(leading) << shift:
            found += 1
        earliest[leading] = found
    for row in range(len(hashes)):
        found = earliest[hashes[row] >> shift]
        while limits[found] < hashes[row]:
            found += 1
        rounds[row] = max(found, first_round)


@kernel
def _order_by_round(words: Array, rounds: Array, next_row: Array, ordered: Array) -> None:
    """A stable counting sort into `ordered`. Overwrites `next_row`, which says where each round starts."""
    for row in range(len(rounds)):
        target = np.uint64(next_row[rounds[row]])
        next_row[rounds[row]] += 1
        for word in range(words.shape[1]):
            ordered[target, word] = words[row, word]
