"""A shard reads a unit, writes its predictions and dead letters, and only then passes its rows on."""

import dataclasses
import json
import pickle
import time
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from incdt_core.models.intervals import INTERVAL_NAMES, are_enough
from incdt_core.quality.metrics import merged, tally_of
from incdt_core.runtime.hashing import row_hashes
from incdt_core.store.stream_units import Unit
from incdt_core.store.versions import MANIFEST, ModelVersion
from incdt_core.training.streams.gate import evidence_of
from incdt_core.training.streams.job import Notes, StreamJob
from incdt_core.training.streams.late_labels import LabelTyper, waiting_rows
from incdt_core.training.streams.messages import Assignment, Message, Pooled, Tick, Work
from incdt_core.training.streams.recent_quality import Scored
from incdt_core.training.streams.shard_counts import ROUTING, Routing
from incdt_core.training.streams.sources.interface import GivenUpError, Records, UnreadableError
from incdt_core.training.streams.sources.registry import open_source
from incdt_core.training.streams.typed_rows import RowTyper, TypedRows
from incdt_schemas.arrays import Array
from incdt_schemas.columns.label import MOST_CLASSES, Label
from incdt_schemas.columns.values import is_present, to_text
from incdt_schemas.errors import quoted
from incdt_schemas.storage import files

OUTPUT_COLUMNS = ("prediction", "model_version", "source_name", "source_position")

# Messages are in no file, so for the row hash each unit counts as one, numbered beyond any ledger.
_FIRST_UNIT_FILE = 1 << 40
# Bounds the probabilities that are made at once, for a model with very many classes.
_MOST_SCORES_AT_ONCE = 4_000_000
# A shard has this many units in flight, so it could wait for no more.
_POOLED_UNITS = 2
# State is written with every bundle and every checkpoint. Larger units are worth a message of their own.
_MOST_POOLED_BYTES = 1_000_000
_SPARSE_SHARE = 1 / 4


class Shard:
    def __init__(self, job: StreamJob) -> None:
        self._job, self._source = job, open_source(job)
        self._id = job.settings.id if job.labels else None
        self._typer = RowTyper(job.replace(keep=(*job.keep, self._id)) if self._id else job)
        self._label_typer, self._notes = LabelTyper(job) if job.labels else None, Notes(job)
        self._challenger: ModelVersion | None = None
        self._stored: ModelVersion | None = None
        self._routing: tuple[bytes, Routing | None] = b"", None

    def take(self, message: Assignment | Tick, held: Pooled | None) -> tuple[list[Message], Pooled | None]:
        """What to send to the merger, and the statistics to hold until the next unit or tick."""
        flushed: list[Message] = [held] if held else []
        if isinstance(message, Tick):
            return [*flushed, message], None
        work = self.work(message)
        # The merger cannot take a pool apart, so units that it may have had already go alone.
        if isinstance(work, Tick) or message.is_repeat or not _is_small(work):
            return [*flushed, work], None
        if not (held and (joined := self._joined(held, work))):
            return flushed, Pooled([work])
        return ([joined], None) if len(joined.works) >= _POOLED_UNITS else ([], joined)

    def _joined(self, held: Pooled, work: Work) -> Pooled | None:
        """None where the two were not counted alike."""
        first, *others = held.works
        ours, theirs, routing = first.share, work.share, self._routing[1]
        assert ours and ours.shipment and theirs and theirs.shipment and routing
        is_held = any(each.unit.number == work.unit.number for each in held.works)
        if is_held or ours.origin != theirs.origin:
            return None
        first = dataclasses.replace(
            first, share=ours._replace(shipment=routing.snapshot.merge([ours.shipment, theirs.shipment]))
        )
        return Pooled([first, *others, dataclasses.replace(work, share=theirs._replace(shipment=None))])

    def work(self, assignment: Assignment) -> Work | Tick:
        unit, status = assignment.unit, assignment.status
        stored = self._scoring_version(unit.version, status.version)
        of_labels = self._label_typer if unit.is_labels else None
        try:
            records = self._source.read(unit, of_labels.wanted if of_labels else self._typer.wanted(status))
            rows = (of_labels or self._typer).typed(records, status, stored.model.encoding if stored else None)
        except GivenUpError:
            return Tick(is_last=True)
        except UnreadableError as error:
            return self._lost(unit, str(error))
        work = Work(
            unit, len(rows.faults), record_bytes=None if of_labels else records.size / max(len(records.positions), 1)
        )
        work.is_sparse = len(records.positions) < _SPARSE_SHARE * sum(part.stop - part.start for part in unit.offsets)
        letters = [
            _letter(records.sources[place].as_py(), int(records.positions[place]), reason, records.content(place))
            for place, reason in sorted(rows.faults.items())
        ]
        self._write_letters(unit, letters)
        if not rows.table.num_rows:
            return work
        if of_labels:
            work.arrivals = of_labels.arrivals(rows)
            return work
        (work.scored, scores), work.notices = self._score(unit, records, rows, stored), rows.notices
        table, hashes = rows.table, self._hashes(unit, len(records.positions))[rows.places]
        is_labelled = is_present(table.column(0))
        work.skipped_rows = int((~is_labelled).sum())
        if self._id and (waits := ~is_labelled & is_present(ids := rows.kept[self._id])).any():
            own_scores = None if scores is None else scores[waits]
            work.arrivals = waiting_rows(table.filter(waits), ids.filter(waits), hashes[waits], stored, own_scores)
            work.skipped_rows -= int(waits.sum())
        if not is_labelled.all():
            table, hashes = table.filter(is_labelled), hashes[is_labelled]
            scores = None if scores is None else scores[is_labelled]
        if stored and self._job.gate != "off":
            work.evidence = evidence_of(stored, self._challenging(unit.challenger), table, hashes, scores)
        if table.num_rows and (routing := self._latest_routing()) and self._can_count(routing):
            work.share, left = routing.count(table, hashes, self._job.settings)
            table, hashes = table.take(left), hashes[left]
        work.rows = (table, hashes) if table.num_rows else None
        return work

    def close(self) -> None:
        self._source.close()

    def _scoring_version(self, logged: int | None, latest: int | None) -> ModelVersion | None:
        """The latest stands in for a version that is gone. It has not learnt the unit either, or the unit is done."""
        if self._stored and self._stored.version == logged:
            return self._stored
        for version in filter(None, [logged, latest]):
            if files.exists(self._job.store.path(version, MANIFEST)):
                self._stored = ModelVersion(self._job.model, version)
                break
        return self._stored

    def _challenging(self, version: int | None) -> ModelVersion | None:
        if not (self._challenger and self._challenger.version == version):
            is_stored = version and files.exists(self._job.store.path(version, MANIFEST))
            self._challenger = ModelVersion(self._job.model, version) if is_stored else None
        return self._challenger

    def _latest_routing(self) -> Routing | None:
        if self._job.shards > 1 and (content := files.read(self._job.run_path(ROUTING))) != self._routing[0]:
            self._routing = (
                content,
                Routing.from_bytes(content, self._job.settings, self._routing[1]) if content else None,
            )
        return self._routing[1]

    def _can_count(self, routing: Routing) -> bool:
        """Not if the snapshot knows columns, or kinds of columns, that the scoring version did not."""
        scoring = self._stored.model.encoding.inputs if self._stored else {}
        return all(
            name in scoring and scoring[name].kind is each.kind for name, each in routing.encoding.inputs.items()
        )

    def _hashes(self, unit: Unit, count: int) -> Array:
        if unit.rows and not self._job.has_inbox:
            return row_hashes(self._job.settings.seed, unit.rows.file.number, range(unit.rows.start, unit.rows.stop))
        return row_hashes(self._job.settings.seed, _FIRST_UNIT_FILE + unit.number, range(count))

    def _score(
        self, unit: Unit, records: Records, rows: TypedRows, stored: ModelVersion | None
    ) -> tuple[Scored, Array | None]:
        table, scored, all_scores = rows.table, Scored(rows.table.num_rows, None), []
        if stored:
            model, step = stored.model, _MOST_SCORES_AT_ONCE // stored.model.encoding.class_count
            label, positive = model.encoding.label, stored.manifest.training.positive
            predictions, tallies = [], []
            for part in (table.slice(start, step) for start in range(0, table.num_rows, step)):
                predictions.append(model.predictions(part, scores := model.scores(part)))
                all_scores.append(scores)
                tallies.append(
                    tally_of(model, scores, part.column(0), np.ones(len(scores)), label.classes.index(positive))
                )
            output = pa.concat_tables(predictions)
            for warning in model.unseen(table).warnings(model.encoding):
                self._notes.now_and_then(warning, "unseen")
            scored = scored._replace(tally=merged(tallies), classes=label.classes, positive=positive)
        else:
            is_regression = self._job.settings.task == "regression"
            output = (
                pa.table({"prediction": pa.nulls(table.num_rows, pa.float64())})
                if is_regression
                else _without_model(table.column(0))
            )
        if coverage := self._job.interval:
            if stored and are_enough(stored.model.errors, coverage):
                output = stored.model.with_interval(output, coverage)
            else:
                output = pa.table(
                    [output[0], *[pa.nulls(len(output), pa.float64())] * 2], ["prediction", *INTERVAL_NAMES]
                )
        if self._job.output:
            origin = [
                pa.repeat(pa.scalar(stored and stored.version, pa.int64()), table.num_rows),
                records.sources.take(rows.places),
                records.positions[rows.places],
            ]
            kept = {name: rows.kept[name] for name in self._job.keep}
            names = [*kept, *output.schema.names, *OUTPUT_COLUMNS[1:]]
            whole = pa.table([*kept.values(), *output.columns, *origin], names=names)
            repetitive = [name for name in names if name not in kept and name != OUTPUT_COLUMNS[-1]]
            _write_once(
                files.join(self._job.output, f"part-{unit.number:012d}.parquet"),
                lambda sink: pq.write_table(whole, sink, use_dictionary=repetitive, store_schema=False),
            )
        scored = scored._replace(delay_seconds=records.arrived and max(time.time() - records.arrived, 0))
        return scored, np.concatenate(all_scores) if all_scores else None

    def _lost(self, unit: Unit, reason: str) -> Work:
        assert unit.rows
        span = {} if unit.rows.fault else {"first_record": unit.rows.start + 1, "last_record": unit.rows.stop}
        if self._job.has_inbox and files.exists(path := files.join(self._job.watched_folder, unit.rows.name)):
            # The inbox is about to lose the only copy.
            files.write(files.join(self._job.dead_records, unit.rows.name), files.read(path), durable=True)
        self._write_letters(unit, [_letter(unit.rows.name, None, reason, None) | span])
        return Work(unit, dead_letters=1, is_lost=True)

    def _write_letters(self, unit: Unit, letters: list[dict[str, Any]]) -> None:
        if not letters:
            return
        name = f"part-{unit.number:012d}.jsonl"
        _write_lines(path := files.join(self._job.dead_records, name), letters)
        if self._job.dead_records != self._job.dead_letters:
            _write_lines(files.join(self._job.dead_letters, name), [letter | {"record": None} for letter in letters])
        first = letters[0]
        place = quoted(first["source"]) + ("" if first["position"] is None else f" at {first['position']}")
        self._notes.now_and_then(f"Cannot read {place}: {first['reason'].rstrip('.')}. See {path}", "dead letters")


def _is_small(work: Work) -> bool:
    shipment = work.share.shipment if work.share else None
    return shipment is not None and shipment.size < _MOST_POOLED_BYTES and len(pickle.dumps(work)) < _MOST_POOLED_BYTES


def _letter(source: str, position: int | None, reason: str, record: Any) -> dict[str, Any]:
    if isinstance(record, dict):
        # JSON has no spelling for these.
        record = {
            name: str(cell) if isinstance(cell, float) and not np.isfinite(cell) else cell
            for name, cell in record.items()
        }
    return {"source": source, "position": position, "reason": reason, "record": record}


def _write_lines(path: str, letters: list[dict[str, Any]]) -> None:
    content = "".join(json.dumps(letter, default=str) + "\n" for letter in letters).encode()
    _write_once(path, lambda sink: sink.write(content))


def _write_once(path: str, write: Callable[[BinaryIO], object]) -> None:
    """A replay leaves the file alone, since a reader may have taken it already."""
    if not files.exists(path):
        with files.writing(path, durable=True) as sink:
            write(sink)


def _without_model(labels: pa.ChunkedArray) -> pa.Table:
    """Empty predictions, in the columns that later ones will have, so that the output reads as one table."""
    classes = pc.unique(to_text(labels)).drop_null().to_pylist()[:MOST_CLASSES]
    label = Label.of("", labels.type if classes else pa.string(), classes)
    probabilities = {f"probability_{name}": pa.nulls(len(labels), pa.float64()) for name in label.classes}
    return pa.table({"prediction": pa.nulls(len(labels), label.arrow_type), **probabilities})
