"""Looks after the current version for the merger: promotes, holds, logs, and notices what a person has chosen."""

from collections.abc import Iterable

from incdt_core.store import promotion
from incdt_core.store.stream_log import STREAM_METRICS
from incdt_core.store.stream_units import Commit
from incdt_core.store.versions import ModelVersion, Trained
from incdt_core.training.streams.gate import StreamGate
from incdt_core.training.streams.job import Notes, StreamJob
from incdt_schemas.errors import InputError
from incdt_schemas.records.manifest import LedgerEntry, LoggedFile, Training
from incdt_schemas.records.quality import Verdict


class Promoter:
    def __init__(self, job: StreamJob, commit: Commit | None, start: int | None) -> None:
        self._job, self._store, self._notes = job, job.store, Notes(job)
        # Without promotions there is nothing to hold.
        self.mode = "warn" if job.gate == "hold" and not job.promotes else job.gate
        self.current = self._store.current_version()
        self.holds, self.last_good = (commit.holds, commit.last_good) if commit else (0, None)
        self._previous = promotion.rollback_target(self._store, self._store.events()) if self.current else None
        # What the log says of the next promotion, if it is no routine one.
        self._remark = ""
        self._is_hold_logged = False
        verdict = self._store.manifest(start).training.gate if start and start != self.current else None
        alarm = verdict if verdict and not verdict.passed and self.mode == "hold" and self.current else None
        self._highest = max(self._store.versions(), default=0)
        self.gate = self._new_gate(self.current if alarm else start, first_judged=0)
        if alarm and start:
            self.gate.alarm, self._is_hold_logged = alarm, True
            self.gate.fault = alarm.fault or "harm"
            self.gate.held(start)
        # Whether the newest version is held.
        self.is_holding = bool(alarm)

    @property
    def protected(self) -> set[int]:
        return {self._previous or 0, self.last_good or 0}

    def chosen_by_hand(self, newest: int | None) -> int | None:
        """Follows a promotion or a rollback. Returns the version to learn on from, if that is not the newest."""
        chosen = self._store.current_version()
        if chosen == self.current:
            return None
        self._job.require_ownership()
        if chosen is None or chosen > self._highest:
            raise InputError(f"Another job is writing to {self._job.model}, and has moved its current version.")
        training = self._store.manifest(chosen).training
        is_own = STREAM_METRICS in training.metrics
        is_held = self.is_holding and training.gate is not None and chosen > (self.current or 0)
        is_candidate = is_own and (is_held or not self._job.promotes)
        self._previous, self.current = self.current, chosen
        self.is_holding = self._is_hold_logged = False
        self.gate = self._new_gate(chosen, first_judged=chosen if is_candidate else self._highest + 1)
        self._notes.once(f"Version {chosen} was made current, and the stream goes on from it.", f"at {self._highest}")
        return None if is_candidate or chosen == newest else chosen

    @property
    def is_alarmed(self) -> bool:
        """Whether the rows that come now may have to be unlearnt."""
        return self.mode == "hold" and self.gate.alarm is not None and self.current is not None

    def should_go_back(self) -> bool:
        """Ends a hold once the rows are calm again, or have changed for good. Returns whether its rows are dropped."""
        gate = self.gate
        if not (self.is_alarmed and (gate.is_calm or gate.is_change)):
            return False
        self.is_holding = self._is_hold_logged = False
        if gate.is_change:
            self._remark = (
                "The hold is over. The change is real, since the held version predicts the later rows better."
            )
            self.gate = self._new_gate(None, first_judged=self._highest + 1)
        elif (trial := gate.trial()) and trial.passed:
            self._remark = f"The hold is over. {trial.reason}"
            gate.release()
        else:
            gate.release()
            return True
        self._notes.once(self._remark, f"release at {self._highest}")
        return False

    def went_back(self, rows: int, folder: str, unlearnt: Iterable[LedgerEntry]) -> None:
        """`rows` were broken, and now lie in `folder`. They were all the rows of the `unlearnt` files."""
        reason = (
            f"The rows are normal again. The good ones are learnt, and {rows:,} broken ones are set aside in {folder}"
        )
        if logged := tuple(
            LoggedFile(checksum=each.checksum, path=each.path, fault=self.gate.fault) for each in unlearnt
        ):
            self._store.log(self._store.event("quarantine", reason="The stream found them broken.", files=logged))
        self._store.log(self._store.event("resume", version=self.current, reason=reason))
        self._notes.once(f"Going on from version {self.current}. {reason}", f"back at {self._highest}")

    def judged(self, trained: Trained) -> Training:
        """The record of the version that is about to be published."""
        alarm, training = self.gate.alarm, trained.training
        self.is_holding = self.is_alarmed
        if self.is_holding:
            return training.replace(gate=alarm and alarm.replace(fault=self.gate.fault), periods=(), levels=())
        if alarm:
            self._warn(alarm)
        self.gate.follow(trained.model, training)
        return training.replace(periods=self.gate.periods, levels=self.gate.levels)

    def published(self, version: int) -> None:
        self._highest = version
        if not (self.is_holding and self.gate.alarm):
            return
        self.gate.held(version)
        self.holds += 1
        if not self._is_hold_logged:
            self._store.log(self._store.event("hold", version=version, reason=self.gate.alarm.reason))
            self._is_hold_logged = True
        self._notes.now_and_then(
            f"Warning: version {version} is held back, and version {self.current} stays current. "
            f"{self.gate.alarm.reason} If the change is real, run `incdt promote {version}`.",
            "hold",
        )

    def promote(self, version: int) -> bool:
        """The caller holds the store's `choosing`. Returns whether the current version has moved."""
        if not self._job.promotes or self.is_holding or version == self.current:
            return False
        # A choice made in this very moment stands, and the next tick follows it.
        if self._store.current_version() != self.current:
            return False
        usual = "The gate is switched off." if self.mode == "off" else "The model scored as usual on the new rows."
        event = self._store.event("promote", version=version, reason=self._remark or usual, is_routine=not self._remark)
        self._store.promote(version, event)
        self._previous, self.current, self._remark = self.current, version, ""
        return True

    def _warn(self, alarm: Verdict) -> None:
        self.last_good = self.current
        self._remark = f"Promoted with a warning. {alarm.reason}"
        undo = f" `incdt rollback --version {self.current}` goes back." if self._job.promotes else ""
        self._notes.now_and_then(f"Warning: {alarm.reason} The stream goes on learning.{undo}", "collapse")
        self.gate = self._new_gate(None, first_judged=self._highest + 1)

    def _new_gate(self, version: int | None, first_judged: int) -> StreamGate:
        return StreamGate(self._job.settings, ModelVersion(self._job.model, version) if version else None, first_judged)
