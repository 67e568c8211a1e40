"""What a shard sends to wait for a join, and what the merger makes of a row and its label once they have met."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.quality.metrics import tally_of
from incdt_core.store.stream_units import Commit, JoinCounts
from incdt_core.store.versions import ModelVersion
from incdt_core.training.streams.gate import Evidence, evidence_of
from incdt_core.training.streams.job import Notes, Status, StreamJob
from incdt_core.training.streams.label_join_store import Arrivals, LabelJoinStore, storable
from incdt_core.training.streams.messages import Work
from incdt_core.training.streams.recent_quality import Scored
from incdt_core.training.streams.sources.interface import Records, UnreadableError
from incdt_core.training.streams.typed_rows import RowTyper, TypedRows
from incdt_schemas.arrays import Array
from incdt_schemas.columns.conforming import fit
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import is_present
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.notices import Notice
from incdt_schemas.records.settings import ReadSettings, TrainSettings
from incdt_schemas.sources.column_names import aligned, renamed
from incdt_schemas.sources.unifying import as_names

WAITING_FILE = "waiting.sqlite"
_OWN = "_incdt_"
_HASH = f"{_OWN}hash"
_SCORE = f"{_OWN}score_"


class Joined(NamedTuple):
    table: pa.Table
    hashes: Array
    scored: Scored | None
    evidence: list[Evidence]


class LabelTyper:
    """Reads the id and the label of a record as they would be read beside the features."""

    def __init__(self, job: StreamJob) -> None:
        assert job.settings.id
        self._id, self._label = job.settings.id, job.settings.label
        kept = job.settings.model_dump(include={"label", "task", "id", "rename", *ReadSettings.model_fields})
        kept["learner_settings"] = job.settings.learner_settings | {"loss": job.settings.loss}
        self._typer = RowTyper(job.replace(settings=TrainSettings.parse(kept), keep=(self._id,)))
        self.wanted = {self._id, self._label, *job.settings.rename}
        self._needed, self._renamed = {self._id, self._label}, job.settings.rename

    def typed(self, records: Records, status: Status, encoding: Encoding | None) -> TypedRows:
        own = records.table.schema.names
        names = renamed(aligned(own, self.wanted), self._renamed)
        if records.header is not None and (lost := sorted(self._needed - {*names})):
            # With no model yet the name may be mistyped, and the file must not be spent on that.
            fault = UnreadableError if encoding else InputError
            raise fault(f"The file of labels has no column {quoted(lost[0])}. Check it, --id and --label.")
        records.table = records.table.select([at for at, name in enumerate(names) if name in self._needed])
        records.header = records.header and records.table.schema.names
        bare = status.replace(features=(), is_warming_up=False)
        rows = self._typer.typed(records, bare, encoding and encoding.replace(columns=()))
        is_whole = is_present(rows.kept[self._id]) & is_present(rows.table.column(0))
        faults = rows.faults | dict.fromkeys(rows.places[~is_whole].tolist(), "it lacks the id or the label")
        kept = {self._id: rows.kept[self._id].filter(is_whole)}
        return TypedRows(rows.table.select([0]).filter(is_whole), kept, rows.places[is_whole], faults, [])

    def arrivals(self, rows: TypedRows) -> Arrivals:
        return Arrivals(True, as_names(rows.kept[self._id]), storable(rows.table))


def waiting_rows(
    table: pa.Table, ids: pa.Array, hashes: Array, stored: ModelVersion | None, scores: Array | None
) -> Arrivals:
    """`table` has the label, which is missing, and the features."""
    table = storable(table).remove_column(0).append_column(_HASH, pa.array(hashes))
    if stored and scores is not None:
        for name, cells in zip(stored.model.encoding.label.classes, scores.T, strict=True):
            table = table.append_column(f"{_SCORE}{name}", pa.array(cells))
    return Arrivals(False, as_names(ids), table)


def labelled(rows: pa.Table, labels: pa.Table, encoding: Encoding | None) -> tuple[pa.Table, Array]:
    """The label and the features, and the rows' hashes."""
    cells = labels.column(0).combine_chunks()
    if encoding and not encoding.label.regression and cells.type != encoding.label.arrow_type:
        # It was read before the model had settled the label's type.
        fitted = encoding.label.fit(cells)
        cells = cells if len(fitted.misfits) else fitted.cells
    features = rows.select([name for name in rows.schema.names if not name.startswith((_HASH, _SCORE))])
    return features.add_column(0, labels.schema.names[0], cells), rows[_HASH].to_numpy()


def scored_at_the_time(rows: pa.Table, labels: pa.ChunkedArray, stored: ModelVersion) -> Scored | None:
    """By the scores that were written for the rows. `stored` only names the classes that are known by now."""
    label, positive, present = stored.model.encoding.label, stored.manifest.training.positive, set(rows.schema.names)
    names = [f"{_SCORE}{name}" for name in label.classes]
    if present.isdisjoint(names):
        return None
    scores = np.column_stack([rows[name].to_numpy() if name in present else np.zeros(len(rows)) for name in names])
    tally = tally_of(stored.model, scores, labels, np.ones(len(scores)), label.classes.index(positive))
    return Scored(0, None, tally, label.classes, positive)


class Joiner:
    """The merger's side: joins what arrives, judges it, and hands it on to be learnt."""

    def __init__(self, job: StreamJob, commit: Commit | None) -> None:
        counts = commit and commit.joins
        self._job, self._notes, self._caught_up_at = job, Notes(job), 0.0
        self.room = LabelJoinStore(
            job.private_path(WAITING_FILE), commit.position.unit if commit else 0, counts or JoinCounts()
        )
        self._awaited: tuple[int, float] | None = None
        self._versions: dict[int, ModelVersion] = {}
        # Those of the latest rows, for the columns that joined rows bring.
        self.notices: list[Notice] = []

    def joined(self, work: Work, scoring: int | None, challenger: int | None) -> Iterator[Joined]:
        """Neither version has learnt these rows, so both can be judged on them."""
        self.notices = work.notices or self.notices
        if work.arrivals is None:
            return
        named = filter(None, [scoring, challenger])
        self._versions = {at: self._versions.get(at) or ModelVersion(self._job.model, at) for at in named}
        stored, counts = self._versions.get(scoring or 0), self.room.counts
        repeats = counts.repeated_rows + counts.repeated_labels
        for rows, labels in self.room.join(work.arrivals, work.unit.number):
            table, hashes = labelled(rows, labels, stored.model.encoding if stored else None)
            scored = scored_at_the_time(rows, table.column(0), stored) if stored else None
            evidence = []
            if stored and self._job.gate != "off":
                rival = self._versions.get(challenger or 0)
                evidence = evidence_of(stored, rival, _as_known(table, stored.model.encoding), hashes)
            yield Joined(table, hashes, scored, evidence)
        if counts.repeated_rows + counts.repeated_labels > repeats:
            self._notes.now_and_then(
                "Some ids have come again, and only the first row and label of an id are learnt. If a customer is "
                "scored more than once, give each row an id of its own.",
                "repeats",
            )

    def hear(self, caught_up: tuple[int, float] | None, learnt_unit: int) -> None:
        """Nothing is overdue while its partner may lie unread in a backlog."""
        for unit, at in filter(None, [self._awaited, caught_up]):
            if unit <= learnt_unit:
                self._caught_up_at = max(self._caught_up_at, at)
        if self._awaited is None or self._awaited[0] <= learnt_unit:
            self._awaited = caught_up

    def counts_to_commit(self) -> JoinCounts:
        self.room.expire(max(self._caught_up_at - self._job.label_wait_seconds, self.room.counts.expired_before))
        return self.room.counts.model_copy()


def _as_known(table: pa.Table, encoding: Encoding) -> pa.Table:
    """The rows were typed by an earlier version, or by none."""
    columns = dict(zip(table.schema.names, table.columns, strict=True))
    for column in encoding.inputs.values():
        columns[column.name] = fit(columns.get(column.name, pa.nulls(len(table))), column.kind).cells
    return pa.table(columns)
