"""The merger learns whole units, once and in order, and publishes versions with the position that they have reached.

All that it holds in memory can be lost at any moment: a new merger starts from the last commit.
"""

import collections
import copy
import dataclasses
import math
import time
import uuid
from collections.abc import Iterator

from incdt_core.store.locks import choosing
from incdt_core.store.stream_log import STREAM_METRICS
from incdt_core.store.stream_units import Commit, FileRows, Position, Unit
from incdt_core.store.versions import Trained
from incdt_core.training.streams import restart_rows
from incdt_core.training.streams.held_rows import HeldRows
from incdt_core.training.streams.job import Backlog, Status, StreamJob
from incdt_core.training.streams.late_labels import Joined, Joiner
from incdt_core.training.streams.messages import Message, Pooled, Tick, Work
from incdt_core.training.streams.planner import units_in_flight
from incdt_core.training.streams.promoter import Promoter
from incdt_core.training.streams.recent_quality import RecentQuality
from incdt_core.training.streams.shard_counts import ROUTING
from incdt_core.training.streams.sources.file_records import staged_path
from incdt_core.training.streams.stream_learner import StreamLearner
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.manifest import LedgerEntry, Training
from incdt_schemas.records.notices import warning
from incdt_schemas.storage import files

# A young model improves fast, so it is also published whenever its rows have grown by this factor.
_GROWTH_A_VERSION = 1.25
# Publishing takes no more than about a tenth of the time, unless it is quick.
_WORKING_TIME_A_PUBLISH = 10
_QUICK_PUBLISH_SECONDS = 0.25
_MOST_UNTAKEN_COUNTS = 100_000
_ROUTINE_EVENTS_KEPT = 200


class Merger:
    def __init__(self, job: StreamJob) -> None:
        job.require_ownership()
        # The era changes too when it goes back to an earlier version, and the shards' counts no longer fit.
        self.incarnation = self._era = uuid.uuid4().hex
        self._job, self._store = job, job.store
        commit = job.log.commit()
        with choosing(self._store):
            self._version = job.log.starting_version(commit)
            self._promoter = Promoter(job, commit, self._version)
        self._joiner = Joiner(job, commit) if job.labels else None
        self._joins = commit.joins if commit else None
        self._position = commit.position if commit else Position()
        self._scored_rows, self._dead_letters = (commit.scored_rows, commit.dead_letters) if commit else (0, 0)
        self._held = HeldRows(job, self._position.unit)
        # Shards count nothing while this is set, since rows that may have to be learnt again must come as they are.
        self._needs_rows = False
        self._training: Training | None = None
        self._learner = StreamLearner(job.settings, [])
        # For a runner's metrics, which take them out. Splits are counted when they are published.
        self.added: collections.deque[tuple[str, int]] = collections.deque(maxlen=_MOST_UNTAKEN_COUNTS)
        self._leaves = 1
        self._ledger: dict[str, LedgerEntry] = {}
        if self._version is not None:
            self._load(self._version)
        if commit and commit.version == self._version:
            self._learner.skipped_rows = commit.skipped_rows
        # What `train` and `retrain` made is not the stream's to remove.
        self._foreign = {version for version in self._store.versions() if not self._is_streamed(version)}
        # Units that wait for earlier ones, each with the last unit of its pool.
        self._early: dict[int, tuple[Work, int]] = {}
        self._resends = 0
        self._quality = RecentQuality(job.window_rows)
        self._committed_unit, self._last_unit = self._position.unit, Unit(number=0)
        self._committed_at, self._publish_costs = time.monotonic(), [0.0, 0.0]
        self._spent: list[FileRows] = []
        self._encodings: dict[int, Encoding] = {}
        self._routed: object = None
        self._record_bytes: float | None = None
        self._backlog, self._is_finished, self._is_sparse = Backlog(), False, False
        if self._version is not None:
            self._commit()
        self._has_learnt = True
        self._report()

    def receive(self, message: Message) -> None:
        if self._is_finished:
            return
        if isinstance(message, Tick):
            self._backlog, self._is_finished = message.backlog, message.is_last
            self._follow_choice()
            if self._joiner:
                self._joiner.hear(message.caught_up, self._position.unit)
        else:
            self._accept(message.works if isinstance(message, Pooled) else [message])
            self._learn_whole_pools()
        if self._is_commit_due():
            self._publish()
        told, now = self._reported, (self._position.unit, self._backlog, self._resends, self._committed_at, self._era)
        may_write = time.monotonic() - self._reported_at >= files.seconds_between_writes(self._job.model)
        # What cannot be told yet goes with the next tick.
        if self._is_finished or (now != told and may_write):
            self._report()

    def flush(self) -> None:
        """Publishes all that has been learnt."""
        if self._learner.rows and self._position.unit > self._committed_unit:
            self._publish()

    def close(self) -> None:
        if self._joiner:
            self._joiner.room.close()

    @property
    def status(self) -> Status:
        return Status(
            incarnation=self._era,
            resends=self._resends,
            unit=self._position.unit,
            version=self._version,
            current=self._promoter.current,
            is_held=self._promoter.is_holding,
            holds=self._promoter.holds,
            joins=self._joiner.room.counts.model_copy() if self._joiner else None,
            rows=self._learner.rows,
            skipped_rows=self._learner.skipped_rows,
            features=tuple(self._learner.features),
            is_warming_up=self._learner.is_warming_up,
            record_bytes=self._record_bytes,
            is_sparse=self._is_sparse,
            scored_rows=self._scored_rows,
            dead_letters=self._dead_letters,
            window=self._quality.report(),
            backlog=self._backlog,
            is_finished=self._is_finished,
        )

    def _load(self, version: int) -> None:
        trained = restart_rows.restored(self._job, self._store.manifest(version))
        self._version, self._training, self._learner = version, trained.training, StreamLearner.resume(trained)
        self._leaves = trained.model.size.leaves
        self._ledger = {entry.checksum: entry for entry in trained.training.ledger}

    def _follow_choice(self) -> None:
        before = self._promoter.current
        if (chosen := self._promoter.chosen_by_hand(self._version)) is not None:
            self._go_back(chosen)
        if self._promoter.current != before:
            self._committed_at = time.monotonic()

    def _go_back(self, version: int) -> None:
        """Forgets what it has learnt since that version. The position stays, so those rows do not come again."""
        self._load(version)
        self._start_era()
        self._commit()
        self._committed_at = time.monotonic()

    def _start_era(self) -> None:
        """The planner then sends the open units again."""
        self._era, self._routed, self._has_learnt = uuid.uuid4().hex, None, True
        self._early.clear()

    def _end_hold(self) -> None:
        """Goes back to the current version, and learns the good rows again."""
        current, during = self._promoter.current, self._ledger
        assert current
        skipped_rows, notices = self._learner.skipped_rows, self._joiner.notices if self._joiner else ()
        self._load(current)
        self._learner.skipped_rows = skipped_rows
        for checksum, table, hashes in self._held.good():
            self._learner.take(table, hashes, notices)
            if entry := during.get(checksum):
                # A file that has grown takes the place of its shorter self.
                self._ledger = {key: each for key, each in self._ledger.items() if key in during} | {checksum: entry}
        unlearnt = [entry for checksum, entry in during.items() if checksum not in self._ledger]
        self._promoter.went_back(*self._held.set_aside(), unlearnt)

    def _accept(self, works: list[Work]) -> None:
        # Counts that were made for an earlier merger are dropped. The planner sends their units again.
        if works[0].share and works[0].share.incarnation != self._era:
            return
        numbers = [work.unit.number for work in works]
        is_new = [number > self._position.unit and number not in self._early for number in numbers]
        if all(is_new) and not (len(works) > 1 and any(self._is_known(work.unit) for work in works)):
            self._early |= {work.unit.number: (work, max(numbers)) for work in works}
        elif any(is_new):
            self._resends += 1

    def _learn_whole_pools(self) -> None:
        """A version never holds a part of a pool, since no position could name it."""
        number = last_needed = self._position.unit
        while (number := number + 1) in self._early:
            last_needed = max(last_needed, self._early[number][1])
            if number == last_needed:
                self._learn_pool([self._early.pop(each)[0] for each in range(self._position.unit + 1, number + 1)])

    def _learn_pool(self, works: list[Work]) -> None:
        """The gate speaks first, so that all that came before a broken block is in a version that is not held."""
        promoter, era, is_counted = self._promoter, self._era, any(work.share for work in works)
        if self._joiner:
            self._joins = self._joiner.room.counts.model_copy()
        joined = [] if self._joiner is None else [self._joined(work) for work in works]
        parts = [[Joined(*work.rows, None, work.evidence)] if work.rows else [] for work in works]
        blocks = [each for work in works for each in work.evidence]
        blocks += [each for some in joined for part in some for each in part.evidence]
        gate = copy.copy(promoter.gate)
        findings = [gate.add(each) for each in blocks]
        if (
            gate.alarm
            and promoter.mode == "hold"
            and not promoter.gate.alarm
            and self._position.unit > self._committed_unit
        ):
            self._publish(is_within_pool=True)
        if gate.alarm and promoter.mode == "hold" and is_counted:
            self._needs_rows = True
            self._start_era()
        if era != self._era:
            return
        promoter.gate, self._needs_rows = gate, False
        is_good = iter(findings)
        for at, work in enumerate(works):
            self._learn(work, [*parts[at], *(joined[at] if joined else ())], is_good)
        if promoter.is_alarmed and (gate.is_calm or gate.is_change):
            if promoter.should_go_back():
                self._end_hold()
            self._publish()

    def _is_known(self, unit: Unit) -> bool:
        """After a kill, `retrain` may have learnt a file that logged units still name."""
        known = self._ledger.get(unit.rows.file.checksum) if unit.rows else None
        return bool(unit.rows and known and known.rows >= unit.rows.stop)

    def _is_streamed(self, version: int) -> bool:
        try:
            return STREAM_METRICS in self._store.manifest(version).training.metrics
        except InputError:
            # An old version that is damaged is no reason to stop, and stays for its owner to look at.
            return False

    def _learn(self, work: Work, parts: list[Joined], is_good: Iterator[bool | None]) -> None:
        """`is_good` has the gate's finding for each block of the parts."""
        unit, learner, rows_before = work.unit, self._learner, self._learner.rows
        if not self._is_known(unit):
            if work.share:
                learner.merge(work.share, self._encodings[work.share.epoch])
            for part in parts:
                learner.take(part.table, part.hashes, self._joiner.notices if self._joiner else work.notices)
                if part.scored:
                    self._quality.add(part.scored)
                if self._promoter.is_alarmed:
                    self._hold(unit, part, is_good)
            learner.skipped_rows += work.skipped_rows
            # With late labels no file is ever learnt as a whole.
            if unit.rows and not (work.is_lost or self._job.has_inbox or self._joiner):
                self._enter(unit.rows)
        if unit.rows and unit.rows.stop == unit.rows.file.rows:
            self._spent.append(unit.rows)
        if work.scored:
            self._quality.add(work.scored)
            self._scored_rows += work.scored.rows
        self._dead_letters += work.dead_letters
        self._record_bytes = work.record_bytes or self._record_bytes
        self._last_unit = unit
        self._is_sparse, self._has_learnt = work.is_sparse, True
        scored, learnt = work.scored.rows if work.scored else 0, learner.rows - rows_before
        self.added += [("rows_learnt", learnt), ("rows_scored", scored), ("dead_letters", work.dead_letters)]
        self._position.advance(unit)

    def _hold(self, unit: Unit, part: Joined, is_good: Iterator[bool | None]) -> None:
        start = 0
        for rows, finding in [(each.rows, next(is_good)) for each in part.evidence] or [(part.table.num_rows, None)]:
            self._held.add(unit, part.table.slice(start, rows), part.hashes[start : start + rows], finding)
            start += rows

    def _joined(self, work: Work) -> list[Joined]:
        assert self._joiner
        promoter = self._promoter
        versions = (promoter.current, self._version) if promoter.is_holding else (self._version, None)
        return [] if self._is_known(work.unit) else list(self._joiner.joined(work, *versions))

    def _enter(self, rows: FileRows) -> None:
        if rows.start and (shorter := self._position.files.get(rows.name)):
            self._ledger.pop(shorter.checksum, None)
        self._ledger[rows.file.checksum] = rows.file.replace(rows=rows.stop)

    def _is_commit_due(self) -> bool:
        # With no model there is nothing to commit, so a run with a mistyped label consumes nothing.
        # Rows that wait for labels are another matter: their source may be gone before the first label comes.
        if not (self._learner.rows or (self._joiner and self._joiner.room.counts.waiting_rows)):
            return False
        if (self._training is None and self._learner.rows) or self._is_finished:
            return True
        cost, waited = min(self._publish_costs), time.monotonic() - self._committed_at
        if self._position.unit == self._committed_unit:
            return False
        if cost > _QUICK_PUBLISH_SECONDS and waited < _WORKING_TIME_A_PUBLISH * cost:
            return False
        has_grown = self._training is not None and self._learner.rows >= _GROWTH_A_VERSION * self._training.rows
        return waited >= self._job.publish_seconds or has_grown

    def _publish(self, *, is_within_pool: bool = False) -> None:
        """`is_within_pool` says that a pool's rows have been joined to their labels, and have yet to be learnt."""
        started, earlier_commit = time.monotonic(), self._committed_unit
        self._job.require_ownership()
        if not is_within_pool:
            self._follow_choice()
        learner, before = self._learner, self._training
        has_skipped = before and self._is_finished and learner.skipped_rows != before.skipped_rows
        if learner.rows != (before.rows if before else 0) or has_skipped or self._is_release_due:
            trained = self._with_history(learner.trained())
            self._training = self._promoter.judged(trained)
            stored = dataclasses.replace(trained, training=self._training)
            learner.parent = stored.without_rows()
            manifest = self._store.publish(stored, promote=False)
            restart_rows.save(self._job, manifest, stored)
            self._version = manifest.version
            self._promoter.published(self._version)
            self.added.append(("splits", max(trained.model.size.leaves - self._leaves, 0)))
            self._leaves = trained.model.size.leaves
        self._commit(is_within_pool)
        self._remove_spent(earlier_commit)
        self._committed_at = time.monotonic()
        self._publish_costs = [self._publish_costs[-1], self._committed_at - started]

    @property
    def _is_release_due(self) -> bool:
        """A version that says it is held is never promoted by the stream. One like it is published instead."""
        gate, promoter = self._training and self._training.gate, self._promoter
        is_waiting = self._job.promotes and not promoter.is_holding and self._version != promoter.current
        return bool(gate and not gate.passed and is_waiting)

    def _with_history(self, trained: Trained) -> Trained:
        notices = [notice for notice in trained.training.notices if notice.cause != "unfinished_file"]
        if rows := self._position.unfinished:
            text = f"The stream has learnt only the start of {quoted(rows.name)}. "
            text += "It learns the rest when it goes on; `retrain` does not"
            notices.append(warning(text, cause="unfinished_file"))
        training = trained.training.replace(
            parent=self._version,
            ledger=tuple(self._ledger.values()),
            notices=tuple(notices),
            metrics={STREAM_METRICS: self._quality.report()},
        )
        return dataclasses.replace(trained, training=training)

    def _commit(self, is_within_pool: bool = False) -> None:
        """The commit is the one write that counts. A version that it does not name is never learnt on from."""
        promoter = self._promoter
        commit = Commit(
            version=self._version,
            position=self._position,
            current=promoter.current,
            promotes=self._job.promotes,
            skipped_rows=self._learner.skipped_rows,
            scored_rows=self._scored_rows,
            dead_letters=self._dead_letters,
            holds=promoter.holds,
            last_good=promoter.last_good,
            joins=self._joiner.counts_to_commit() if self._joiner and not is_within_pool else self._joins,
        )
        self._job.log.save_commit(commit)
        self._committed_unit = self._position.unit
        if not promoter.is_alarmed:
            self._held.clear()
        if self._joiner:
            self._joiner.room.forget(self._committed_unit)
        with choosing(self._store):
            if self._version and not self._is_release_due and promoter.promote(self._version):
                # So that a rollback to the version before is not taken for a kill between the two writes.
                self._job.log.save_commit(commit.replace(current=promoter.current))

    def _remove_spent(self, earlier_commit: int) -> None:
        # One commit behind, for a stream that took over from this one a moment ago.
        self._job.log.forget_units(earlier_commit)
        if self._job.has_inbox:
            # By the position, so that files which a killed merger has left go too.
            unfinished = self._position.unfinished
            learnt = [name for name in self._position.files if not unfinished or name != unfinished.name]
            files.remove_all([files.join(self._job.watched_folder, name) for name in learnt])
            for name in learnt:
                del self._position.files[name]
        else:
            files.remove_all([staged_path(self._job, rows.file.checksum) for rows in self._spent if rows.file.checksum])
        self._spent.clear()
        # Units name ever newer versions, so no open unit names one before that of the last unit.
        last, is_over = self._last_unit, self._is_finished and not self._job.log.unit(self._position.unit + 1)
        oldest_named = math.inf if is_over else last.challenger or last.version or 0
        named = [version for version in self._store.versions() if version >= oldest_named]
        named += [last.version] if last.version and not is_over else []
        with choosing(self._store):
            kept = {*self._foreign, *named, *self._promoter.protected, self._version or 0}
            self._store.prune(self._job.keep_versions, kept)
        restart_rows.prune(self._job)
        self._store.forget_routine_events(_ROUTINE_EVENTS_KEPT)

    def _share_routing(self) -> None:
        if self._job.shards == 1:
            return
        epoch = max(self._encodings, default=0)
        # A unit whose rows have met their labels cannot be sent again.
        needs_rows = self._needs_rows or self._promoter.is_alarmed or self._joiner
        routing = None if needs_rows else self._learner.routing(self._era, epoch)
        state: object = ()
        if routing:
            if self._encodings.get(epoch) is not routing.encoding:
                routing = dataclasses.replace(routing, epoch=epoch + 1)
                self._encodings[routing.epoch] = routing.encoding
                self._encodings.pop(routing.epoch - 2 * units_in_flight(self._job) - 1, None)
            state = routing.epoch, routing.snapshot.identity, routing.sample_stride, routing.ceiling
        if state != self._routed:
            files.write(self._job.run_path(ROUTING), routing.to_bytes() if routing else b"")
            self._routed = state

    def _report(self) -> None:
        if self._has_learnt:
            self._share_routing()
        self._job.save_status(self.status)
        self._reported = self._position.unit, self._backlog, self._resends, self._committed_at, self._era
        self._reported_at, self._has_learnt = time.monotonic(), False
