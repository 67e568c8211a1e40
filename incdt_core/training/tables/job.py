"""A training run's work folder, and the records that its steps leave there for each other."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from typing import Any, Literal, Self, TypeVar, cast

import numpy as np
import pyarrow as pa

from incdt_core.features.derived.ordering import Ordering
from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.protocols import Learner, Setup
from incdt_core.learners.registry import learner_type, learns_in_rounds
from incdt_core.learners.rounds import RoundsLearner
from incdt_core.models.kinds import MODEL_KINDS
from incdt_core.models.model import Model
from incdt_core.rows.clusters import ClusterSample
from incdt_core.rows.id_correlation import allowing_for_copies
from incdt_core.rows.reservoir import RESERVOIR_FILE, Reservoir, with_columns
from incdt_core.runtime.hashing import hash_limit, id_hashes, row_hashes
from incdt_core.runtime.steps import ProgressMarks
from incdt_core.runtime.threads import Item, Result, fetched
from incdt_core.store.versions import ModelVersion
from incdt_schemas import arrays
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.derived.label_statistics import Counts, LabelStatistics
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.times import latest_of, length_of, times_of
from incdt_schemas.errors import InputError
from incdt_schemas.records.held_out import HeldOutErrors
from incdt_schemas.records.notices import Notice
from incdt_schemas.records.quality import CurvePoint
from incdt_schemas.records.record import Record
from incdt_schemas.records.reservoir_size import ReservoirSize
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.examining import examine
from incdt_schemas.sources.holdout import Holdout
from incdt_schemas.sources.table import Slice, Table
from incdt_schemas.storage import files

Stored = TypeVar("Stored", bound=Record)

HEAD_BYTES = 256_000_000
# A small budget leaves the process no room for a whole head and the copies that learning makes of it.
_LEAST_HEAD_BYTES = 96_000_000
_TIMED_STRETCHES = 200
_TIMED_ROWS = 2048
_HOLDOUT_SALT = 0x686F6C646F7574


class Retraining(Record):
    """What sets a run that follows a stored version apart from a first one."""

    store: str
    # The version that was current when the run began.
    version: int
    # "regrow" starts from the version's reservoir, which holds all its rows, and "continue" from its tree.
    start: Literal["afresh", "regrow", "continue"]
    # What the run builds on. Afresh, these are 0.
    rows_before: int = 0
    skipped_before: int = 0
    first_file_number: int = 0
    # The positions in the table of the files that the version has not learnt.
    new_files: tuple[int, ...]
    # Those of them that replace learnt files. The version has seen their rows, so comparing on them would favour it.
    replacing_files: tuple[int, ...] = ()
    # The share of the other new rows that the gate judges on, and that is learnt last.
    judged_share: float
    # For a fresh start with no time column: each file's place in the order in which the files came.
    nights: tuple[int, ...] = ()


class Plan(Record):
    settings: TrainSettings
    table: Table
    features: tuple[str, ...]
    notices: tuple[Notice, ...]
    retraining: Retraining | None = None

    @classmethod
    def of(cls, settings: TrainSettings, table: Table, known_as_text: Collection[str] = ()) -> Self:
        settings = settings.among(table.fields)
        table, features, notices = examine(table, settings, known_as_text)
        return cls(settings=settings, table=table, features=tuple(features), notices=tuple(notices))

    def holding_out(self) -> Self:
        """For a first training, whose rows the setting `holdout` divides."""
        settings = self.settings
        if settings.holdout is None:
            return self
        holdout = Holdout(label=settings.label, id=settings.id, share=settings.holdout, seed=settings.seed)
        if settings.time is not None:
            times = np.sort(self.some_times())
            since = times[min(int(len(times) * (1 - settings.holdout)), len(times) - 1)]
            # Rows of one time stay together, and the oldest ones are always learnt.
            since = since if since > times[0] or times[0] == times[-1] else times[times > since][0]
            holdout = holdout.replace(id=None, time=settings.time, since=max(since, -1e300))
        return self.replace(table=self.table.replace(holdout=holdout))

    def within_last(self, length: str) -> Self:
        """Without the rows that are older than this, counted back from the latest."""
        settings, name = self.settings, str(self.settings.time)
        since = latest_of(self.some_times()) - length_of(length, self.table.fields[name].type, "--last")
        first = float(np.nextafter(since, np.inf))
        window = Holdout(label=settings.label, id=None, share=1, seed=0, time=name, since=first, shows_held=True)
        return self.replace(table=self.table.replace(holdout=window))

    def some_times(self) -> Array:
        """Those of all rows, or of evenly spaced stretches of a long table."""
        name, rows = str(self.settings.time), self.table.rows
        starts = range(0, rows, max(rows // _TIMED_STRETCHES, _TIMED_ROWS))
        slices = [piece for start in starts for piece in self.table.first_rows(start + _TIMED_ROWS, start)]
        slices += self.table.first_rows(rows, max(rows - _TIMED_ROWS, starts[-1] + _TIMED_ROWS))
        return np.concatenate([times_of(batch.column(0), name) for _, batch in self.table.read(slices, [name])])

    @property
    def learner_type(self) -> type[Learner]:
        return learner_type(self.settings.learner)

    @property
    def keeps_order(self) -> bool:
        return self.learner_type.keeps_order(self.settings)

    @cached_property
    def rounds_learner(self) -> type[RoundsLearner] | None:
        """None for a run in order, and for a learner of the reservoir."""
        return cast(type[RoundsLearner], self.learner_type) if learns_in_rounds(self.settings) else None

    @property
    def head_rows(self) -> int:
        head_bytes = min(HEAD_BYTES, _LEAST_HEAD_BYTES + self.settings.memory)
        return min(self.settings.head_rows, head_bytes // (len(self.features) + 2))

    @property
    def builds_on_version(self) -> bool:
        return self.retraining is not None and self.retraining.start != "afresh"

    @property
    def continues(self) -> bool:
        return self.retraining is not None and self.retraining.start == "continue"

    @property
    def has_head(self) -> bool:
        return self.rounds_learner is not None and self.rounds_learner.takes_head(continues=self.continues)

    @cached_property
    def row_fields(self) -> tuple[str, ...]:
        return self.rounds_learner.row_fields(continues=self.continues) if self.rounds_learner else ()

    @property
    def rows_before(self) -> int:
        return self.retraining.rows_before if self.retraining else 0

    @property
    def skipped_before(self) -> int:
        return self.retraining.skipped_before if self.retraining else 0

    @property
    def rows_so_far(self) -> int:
        """With a label or without, in this run and in those that it builds on."""
        return self.rows_before + self.skipped_before + self.table.rows

    @property
    def judged_share(self) -> float:
        return self.retraining.judged_share if self.retraining else 0.0

    @cached_property
    def shares(self) -> list[float]:
        """The share of the table's rows that has been seen after the head, and after each round."""
        before, rows = self.rows_before, self.table.rows
        first = max(before * self.continues, self.head_rows * self.has_head) / (before + rows)
        if first >= 1 or not self.rounds_learner:
            return [1.0]
        rounds = min(math.ceil(-math.log(first) / math.log1p(self.settings.round_growth)), self.settings.max_rounds)
        seen = (first ** (1 - done / rounds) * (1 + before / rows) - before / rows for done in range(rounds))
        # Rounded, so that the last digit of a logarithm cannot move a row to another round.
        return [*(float(f"{max(share, 0):.9e}") for share in seen), 1.0]

    @property
    def judged_round(self) -> int:
        """The round of the rows that the gate judges on. Where the head takes all other rows, it takes these too."""
        return len(self.shares)

    @cached_property
    def passes(self) -> range:
        """The rounds that go over the table again, for as long as the learner asks. The judged rows come after them."""
        first, learner = len(self.shares), self.rounds_learner
        count = learner.most_passes(self.settings) if learner and first > 1 and not self.builds_on_version else 1
        return range(first, first + count - 1)

    @property
    def rounds(self) -> int:
        """With every pass that may come."""
        return 0 if len(self.shares) == 1 else self.passes.stop - (not self.judged_share)

    @property
    def fresh_rounds(self) -> int:
        return self.rounds - len(self.passes)

    def file_number(self, position: int) -> int:
        return position + (self.retraining.first_file_number if self.retraining else 0)

    def checksums_of(self, task: list[Slice]) -> dict[int, str]:
        """For the files that start in a task."""
        return {file: self.table.part_id(file) for file, rows in task if rows.start == 0}

    def row_hashes(self, place: Slice) -> Array:
        return row_hashes(self.settings.seed, self.file_number(place.file), place.rows)

    def holdout_hashes(self, place: Slice, batch: pa.RecordBatch) -> Array:
        """uint64 [rows]: the same for all rows of an id, and unrelated to the rounds."""
        hashes = row_hashes(self.settings.seed ^ _HOLDOUT_SALT, self.file_number(place.file), place.rows)
        if self.settings.id not in batch.schema.names:
            return hashes
        ids = batch.column(self.settings.id)
        return np.where(ids.is_valid().to_numpy(zero_copy_only=False), id_hashes(self.settings.seed, ids), hashes)

    def is_judged(self, files: Array | int, positions: Array, holdout_hashes: Array) -> Array:
        """bool [rows]. Where the order of rows matters it is kept, so the last rows are the ones judged."""
        is_compared = np.isin(files, list(self._compared_files)) & (self.judged_share > 0)
        if self.keeps_order:
            return is_compared & (positions + np.take(self.file_starts, files) >= self.judged_from)
        return is_compared & (holdout_hashes <= hash_limit(self.judged_share))

    @cached_property
    def judged_from(self) -> int:
        """For learning in order: the table's row at which the judged rows start."""
        compared_rows = sum(self.table.files[at].rows for at in self._compared_files)
        return self.table.rows - round(self.judged_share * compared_rows)

    @cached_property
    def _compared_files(self) -> set[int]:
        return {*self.retraining.new_files} - {*self.retraining.replacing_files} if self.retraining else set()

    @cached_property
    def file_starts(self) -> list[int]:
        """The table's row at which each file starts, and then the table's end."""
        return list(itertools.accumulate((file.rows for file in self.table.files), initial=0))


class Survey(Record):
    """What the label and id columns say, read in full."""

    label: Label
    rows: int
    # The file and row at which each class first occurs, rarest class first.
    first_rows: tuple[tuple[int, int], ...]
    # By the file's position in the table. `Chunks` has the others.
    checksums: dict[int, str]
    design_effect: float
    notices: tuple[Notice, ...]


class Profile(Record):
    encoding: Encoding
    notices: tuple[Notice, ...]
    # The columns whose rows are learnt in groups by fold, and the column that the folds follow.
    folded: tuple[str, ...] = ()
    fold_key: Column | None = None
    ordering: Ordering = Ordering()


class Outline(Record):
    """A profile that waits for counts over all rows."""

    profile: Profile
    # The columns of categories whose values must be counted.
    counted: tuple[str, ...] = ()
    # The rows on which to try derived features, and then those of the sample that was drawn. 0 for none.
    sample_rows: int = 0
    # What that sample has shown of the label statistics that are new.
    sampled: tuple[Counts, ...] = ()
    # The share of each slice of the statistics that its age leaves.
    shares: tuple[float, ...] = ()


class Inspection(Record):
    """What encoding every row with the draft profile has shown."""

    # The columns whose windows missed a part of the table.
    misled: tuple[str, ...]
    # How many times a typical row occurs.
    copies: float


class Chunk(Record):
    """A file of encoded rows, in the order of their rounds. Round 0 is the head."""

    name: str
    rows_by_round: tuple[int, ...]


class Chunks(Record):
    chunks: tuple[Chunk, ...]
    checksums: dict[int, str]


class RoundRecord(Record):
    """What one round has added."""

    points: tuple[CurvePoint, ...] = ()
    rows: int = 0
    splits: int = 0
    errors: HeldOutErrors | None = None


class TrainingJob:
    """Only the folder's name travels through the pipeline; each worker reads what it needs.

    Its `draft` profiles and encodes the table first. Most often that work stands, and the job adopts it.
    """

    def __init__(self, folder: str, is_draft: bool = False) -> None:
        self.folder, self.is_draft = folder, is_draft

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainingJob, (self.folder, self.is_draft)

    @cached_property
    def draft(self) -> "TrainingJob":
        draft = TrainingJob(self.folder, is_draft=True)
        if "plan" in vars(self):
            # The plan of a frame is never saved.
            draft.plan = self.plan
        return draft

    def path(self, *names: str | int) -> str:
        return files.join(self.folder, *map(str, names))

    def own(self, name: str) -> str:
        """The name of something that the draft and the job may each make."""
        return f"{name}-draft" if self.is_draft else name

    def profiled_path(self, folder: str, name: str | int) -> str:
        """Of a file that the profile has made. The draft's serve the job too, unless it makes its own."""
        return self.path(folder if self.inspection.misled else f"{folder}-draft", name)

    def has(self, record_type: type[Record], name: str = "") -> bool:
        return files.exists(self._record_path(record_type, name))

    def save(self, record: Record, name: str = "") -> None:
        files.write(self._record_path(type(record), name), record.model_dump_json().encode())

    def load(self, record_type: type[Stored], name: str = "") -> Stored:
        return record_type.model_validate_json(files.read(self._record_path(record_type, name)))

    def fetched(self, fetch: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """For many reads from the folder."""
        return fetched(fetch, items, is_remote=files.is_remote(self.folder))

    def remove(self) -> None:
        # The plan goes first: a folder without one is never resumed.
        files.remove(self._record_path(Plan, ""))
        files.remove_folder(self.folder)

    def _record_path(self, record_type: type[Record], name: str) -> str:
        stem = f"{record_type.__name__.lower()}{name}"
        return self.path("records", f"{self.own(stem) if record_type in (Profile, Chunks) else stem}.json")

    def save_candidate(self, model: Model) -> None:
        """The model that the gate judges."""
        files.write(self.path("candidate-kind"), model.kind.encode())
        files.write(self.path("candidate.npz"), arrays.pack(model.to_arrays()))
        encoding = model.encoding
        if encoding.statistics and self.plan.rounds_learner:
            unjudged = LabelStatistics.model_validate_json(files.read(self.profiled_path("counted", "unjudged")))
            encoding = encoding.replace(statistics=unjudged)
        self.save(encoding, "-candidate")

    def save_unjudged(self, statistics: LabelStatistics) -> None:
        """Those of the candidate, which must not hold the labels that it is judged on."""
        files.write(self.profiled_path("counted", "unjudged"), statistics.model_dump_json().encode())

    def load_candidate(self) -> Model:
        encoding = self.load(Encoding, "-candidate")
        kind = MODEL_KINDS[files.read(self.path("candidate-kind")).decode()]
        return kind.from_arrays(encoding, arrays.unpack(files.read(self.path("candidate.npz"))))

    @cached_property
    def current(self) -> ModelVersion:
        """In a retraining, the version that was current when the run began."""
        assert self.plan.retraining
        return ModelVersion(self.plan.retraining.store, self.plan.retraining.version)

    def earlier_raw_rows(self, name: str) -> bytes | None:
        """An optional file of the version that the run builds on."""
        return self.current.store.read_optional(self.current.manifest, name) if self.plan.builds_on_version else None

    def joined_sample(self, name: str, samples: Iterable[ClusterSample], label: Label) -> ClusterSample:
        """The tasks' samples, with that of the version which the run builds on. Leaves it in the work folder."""
        joined = ClusterSample.from_bytes(name, self.earlier_raw_rows(name), label)
        for sample in samples:
            joined.merge(sample)
        files.write(self.path(name), joined.to_bytes(self.plan.rows_so_far))
        return joined

    @cached_property
    def regrown_rows(self) -> pa.Table | None:
        """The rows that were learnt before, where the tree is grown again."""
        if self.plan.continues or not self.plan.builds_on_version:
            return None
        reservoir = Reservoir.from_bytes(ReservoirSize(), self.earlier_raw_rows(RESERVOIR_FILE))
        if not reservoir.holds_all(self.plan.rows_before):
            raise InputError(f"The model's {RESERVOIR_FILE} was deleted during the run. Run again.")
        return with_columns(reservoir.table, self.plan.features)

    @property
    def progress(self) -> ProgressMarks:
        return ProgressMarks(self.folder)

    @cached_property
    def plan(self) -> Plan:
        return self.load(Plan)

    @cached_property
    def survey(self) -> Survey:
        return self.load(Survey)

    @cached_property
    def profile(self) -> Profile:
        return self.load(Profile)

    @property
    def encoding(self) -> Encoding:
        return self.profile.encoding

    @cached_property
    def layout(self) -> RowLayout:
        return self.rounds_learner.row_layout(self.encoding)

    @cached_property
    def chunks(self) -> tuple[Chunk, ...]:
        return self.load(Chunks).chunks

    @cached_property
    def checksums(self) -> tuple[str, ...]:
        """Of each of the table's files, once they have been read."""
        found = self.survey.checksums | (self.load(Chunks).checksums if self.has(Chunks) else {})
        return tuple(found[position] for position in range(len(self.plan.table.files)))

    @property
    def skipped_rows(self) -> int:
        return self.plan.skipped_before + self.plan.table.rows - self.survey.rows

    @cached_property
    def inspection(self) -> Inspection:
        """Empty for the draft, which has yet to make it, and for a run with no rounds, which has no draft."""
        is_made = not self.is_draft and self.plan.rounds_learner
        return self.load(Inspection) if is_made else Inspection(misled=(), copies=1.0)

    @property
    def setup(self) -> Setup:
        copies = self.inspection.copies
        effect = max(self.survey.design_effect, copies)
        return Setup(allowing_for_copies(self.encoding, copies, effect), self.plan.settings, effect)

    @property
    def rounds_learner(self) -> type[RoundsLearner]:
        assert self.plan.rounds_learner
        return self.plan.rounds_learner

    def round_records(self, rounds: range) -> list[RoundRecord]:
        return list(self.fetched(lambda number: self.load(RoundRecord, f"-{number}"), rounds))
