"""The whole job of `incdt retrain`: find what is new, learn it, judge the result, and publish."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from incdt_core.learners.registry import changed_settings, refuse_unknown
from incdt_core.store import column_changes, ledger, promotion
from incdt_core.store.lineage import settled_positive
from incdt_core.store.versions import ModelStore, ModelVersion
from incdt_pipelines.console import say
from incdt_pipelines.jobs import train
from incdt_pipelines.jobs.checksums import read_checksums
from incdt_pipelines.jobs.new_files import Choice, choose
from incdt_pipelines.jobs.night import Night, Request
from incdt_pipelines.jobs.rolling_window import window_filter
from incdt_pipelines.jobs.runner import Runner
from incdt_pipelines.jobs.work_folders import remove_old_work, resumable_job, work_folder
from incdt_schemas.errors import CorrectionError, InputError, NoRowsError, listing, quoted
from incdt_schemas.records.manifest import Event, Manifest
from incdt_schemas.records.settings import ReadSettings, TrainSettings, rejoined
from incdt_schemas.sources.inputs import Inputs, find_inputs

# The settings that decide nothing about what is learnt, so that they can change on any night.
CHANGEABLE = (
    "gate_metric",
    "gate_tolerance",
    "on_drift",
    "on_correction",
    "keep_versions",
    "reservoir",
    "threshold",
    "cost",
    *ReadSettings.model_fields,
)
# These alter what a version predicts or holds, and so are worth one with no new rows.
_CHANGE_A_VERSION = ("threshold", "cost", "reservoir")


class Outcome(NamedTuple):
    status: Literal["nothing new", "promoted", "stored", "held back"]
    # The version that was made, or the current one if none was.
    manifest: Manifest
    files: ledger.SortedFiles
    # All the input files that are in quarantine, and what this run has put there.
    quarantined: Sequence[str]
    set_aside: Event | None = None
    pruned: Sequence[int] = ()


def retrain_model(request: Request, store: ModelStore, runner: Runner) -> Outcome:
    # Before the lock, which would make the folder of a model that is not there.
    store.manifest()
    with store.writing():
        current, events = ModelVersion(store.folder), store.events()
        if request.last is not None:
            request = _as_window(request, current.manifest.training.settings)
        settings = _settings(current, request)
        found = _find(request, settings)
        found_validation = find_inputs(request.validation) if request.validation else None
        try:
            before = None if request.is_full else current.manifest.training
            found = found.for_training(settings, before, rows_are_new=request.rows_are_new)
            choice = _choose(request, found, current, events, runner)
        except CorrectionError as error:
            if settings.on_correction != "rebuild":
                raise
            if lost := ledger.left_out(current.manifest.training, found.files, partial(read_checksums, runner)):
                raise InputError(
                    f"{error} No rebuild was made, since these inputs lack the learnt {listing(lost, 3)}."
                ) from error
            say(f"{error.cause}. Rebuilding, as on_correction asks.")
            request = dataclasses.replace(request, is_full=True)
            settings = settings.model_copy(update={} if request.where is None else {"where": request.where})
            found = found.for_training(settings)
            choice = _choose(request, found, current, events, runner)
        parent = work_folder(store, request.work_dir, runner)
        if not choice.chosen:
            remove_old_work(store, parent)
            return _nothing_new(request, store, current, settings, choice)
        asked = dataclasses.replace(request, inputs=(), work_dir=None)
        identity = (choice.chosen, settings.model_dump_json(), current.version, asked, found_validation, len(events))
        with resumable_job(store, parent, identity) as job:
            night = Night(request, job, runner, choice, current)
            try:
                night.plan(found, settings)
            except NoRowsError:
                if request.is_full:
                    raise
                # A day with no rows is no fault.
                return _nothing_new(request, store, current, settings, choice)
            manifest = store.publish(night.learnt(found_validation), promote=False)
            read = partial(read_checksums, runner)
            if found_validation and (seen := ledger.learnt_among(found_validation.files, manifest, read)):
                say(f"Warning: the model has learnt {listing(seen, 3)}, so --validation flatters it.")
            # First, so that a kill cannot leave a broken file unreported.
            if set_aside := night.quarantine(store, manifest):
                store.log(set_aside)
            status = train.decide(store, manifest, current.version, promotes=request.promotes, night=night.loss())
        pruned = promotion.prune(store, settings.keep_versions)
    learnt = {entry.checksum for entry in manifest.training.ledger}
    new = [file for file in (*choice.sorted_files.new, *choice.retried) if choice.checksums[file] in learnt]
    quarantined = [file.path for file in choice.quarantined if status != "promoted" or file not in new]
    quarantined += [file.path for file in set_aside.files] if set_aside else []
    return Outcome(
        status, manifest, choice.sorted_files._replace(new=sorted(new)), sorted(quarantined), set_aside, pruned
    )


def _nothing_new(
    request: Request, store: ModelStore, current: ModelVersion, settings: TrainSettings, choice: Choice
) -> Outcome:
    """A setting that decides nothing about learning needs no rows to change."""
    if request.new_names or request.ignored:
        say("--rename and --ignore are stored only with a new version, so pass them again with new files.")
    before, quarantined = current.manifest.training, [file.path for file in choice.quarantined]
    changes = {
        key: getattr(settings, key) for key in CHANGEABLE if getattr(settings, key) != getattr(before.settings, key)
    }
    if changes.keys().isdisjoint(_CHANGE_A_VERSION):
        if changes:
            say(f"With no new files, {listing(changes)} will not be stored. Pass the same with new files.")
        return Outcome("nothing new", current.manifest, choice.sorted_files, quarantined)
    if settings.decision_threshold is not None:
        changes["positive"] = settled_positive(current.model, before)
    training = before.replace(
        settings=before.settings.model_copy(update=changes), parent=current.version, drift=None, gate=None
    )
    manifest = store.publish(dataclasses.replace(store.trained(current.manifest), training=training), promote=False)
    status = train.decide(store, manifest, current.version, promotes=request.promotes, reason="Only settings changed.")
    pruned = promotion.prune(store, settings.keep_versions)
    return Outcome(status, manifest, choice.sorted_files._replace(new=[]), quarantined, pruned=pruned)


def _settings(current: ModelVersion, request: Request) -> TrainSettings:
    before = current.manifest.training.settings
    refuse_unknown(request.changes.get("learner", before.learner), request.changes)
    if not request.is_full and (fixed := [key for key in request.changes if key not in CHANGEABLE]):
        raise InputError(
            f"retrain keeps the stored settings, and can set only {listing(CHANGEABLE)}. "
            f"To change {quoted(fixed[0])}, pass --full too."
        )
    columns = list(current.model.encoding.inputs)
    training = current.manifest.training
    known = [*columns, *training.settings.ignore, *(notice.column or "" for notice in training.notices)]
    stored = column_changes.amended_settings(training, columns, request.new_names, rejoined(request.ignored, known))
    window = {"where": request.where} if request.is_full else {}
    replaced = {"threshold": None, "cost": None} if {"threshold", "cost"} & request.changes.keys() else {}
    if request.changes.keys() <= set(CHANGEABLE):
        return TrainSettings.parse({**stored.model_dump(), **replaced, **request.changes, **window})
    return changed_settings(stored, {**replaced, **window, **request.changes})


def _find(request: Request, settings: TrainSettings) -> Inputs:
    if request.where is None and settings.where:
        say(f"Keeping to the stored --where {quoted(settings.where)}. Pass another to widen it.")
    return find_inputs(request.inputs, (settings.where if request.where is None else request.where) or None)


def _as_window(request: Request, stored: TrainSettings) -> Request:
    assert request.last is not None
    if request.changes.get("time", stored.time) is not None:
        return dataclasses.replace(
            request, where=stored.where if request.where is None else request.where, is_full=True
        )
    is_stored = request.where is None
    where = window_filter(
        request.inputs, request.last, stored.where if is_stored else request.where, is_stored=is_stored
    )
    say(f"The last {request.last} are the partitions where {where}.")
    return dataclasses.replace(request, where=where, is_full=True)


def _choose(request: Request, found: Inputs, current: ModelVersion, events: Sequence[Event], runner: Runner) -> Choice:
    before, read = current.manifest.training, partial(read_checksums, runner)
    choice = choose(
        found, before, events, read, is_full=request.is_full, rows_are_new=request.rows_are_new, accepts=request.accepts
    )
    is_same = {choice.checksums[file] for file in choice.chosen} == {entry.checksum for entry in before.ledger}
    is_asked = request.new_names or request.ignored or request.changes.keys() - set(CHANGEABLE)
    # Where rows and not files make the window, it may be another length tonight.
    is_by_files = request.last is not None and before.settings.time is None
    return choice._replace(chosen=[]) if is_by_files and is_same and not is_asked else choice
