"""What comes before a stream's first unit, for the command and for `LearnStream`."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Sequence
from typing import Any, Literal

from incdt_core.learners.registry import follows_drift, resolve_settings
from incdt_core.models.intervals import INTERVAL_NAMES, check_coverage
from incdt_core.models.model import check_kept
from incdt_core.store.stream_log import STREAM_FOLDER, StreamLog
from incdt_core.store.versions import ModelStore
from incdt_core.training.streams.job import DEAD_LETTERS, INBOX, OWNER_FILE, StreamJob
from incdt_core.training.streams.late_labels import WAITING_FILE
from incdt_core.training.streams.shard import OUTPUT_COLUMNS
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.storage import files

_IDENTITY = "identity"


def new_job(
    model: str | os.PathLike[str], asked: dict[str, Any], output: str | None, keep: Sequence[str] | None, **fields: Any
) -> StreamJob:
    """`asked` are settings. `fields` are the job's own, and None leaves one at its default."""
    store = ModelStore(model)
    settings = _stream_settings(store, asked)
    kept = filter(None, [settings.id]) if keep is None else keep
    private = _private_folder(store, fields.pop("private", None))
    defaults: dict[str, Any] = {
        "gate": _usual_gate(settings),
        "dead_letters": files.join(store.folder, DEAD_LETTERS),
        "dead_records": fields.get("dead_letters") or files.join(private, DEAD_LETTERS),
    }
    return StreamJob(
        run=uuid.uuid4().hex,
        model=store.folder,
        private=private,
        settings=settings,
        output=output and files.absolute(output),
        keep=tuple(kept) if output else (),
        **defaults | {name: value for name, value in fields.items() if value is not None},
    )


def _private_folder(store: ModelStore, asked: str | os.PathLike[str] | None) -> str:
    """It is named by the stream's identity, so that a new model of the same name meets no earlier one's rows."""
    parent = store.private_folder if asked is None else files.absolute(asked)
    if parent is None:
        raise InputError(
            f"A stream keeps raw rows in a folder beside the model's, and there is no place for one beside "
            f"{store.folder}. Pass --private-dir, or a --model one level further down."
        )
    path = files.join(store.folder, STREAM_FOLDER, _IDENTITY)
    return files.join(parent, files.read(path).decode() if files.exists(path) else uuid.uuid4().hex)


def _stream_settings(store: ModelStore, asked: dict[str, Any]) -> TrainSettings:
    log = StreamLog(store)
    if (start := log.starting_version(log.commit())) is None:
        (settings := resolve_settings(asked)).refuse_holdout("A stream")
        return settings
    return _stored_settings(store.manifest(start).training.settings, asked, store.folder)


def _usual_gate(settings: TrainSettings) -> Literal["hold", "warn", "off"]:
    """A learner that is made for drift must follow a real change, which no gate can tell from bad labels."""
    return "off" if settings.gate_metric == "none" else "warn" if follows_drift(settings) else "hold"


def begin(job: StreamJob) -> None:
    """The caller is inside the store's `writing`."""
    _check_start(job)
    _claim_folders(job)
    job.take_over()
    _move_raw_rows(job)


def _move_raw_rows(job: StreamJob) -> None:
    """Out of the model's folder, where earlier releases kept them."""
    for file in files.list_files(job.path()):
        name = files.relative(file.path, job.path())
        if name.startswith((f"{INBOX}/", "staged/", WAITING_FILE)):
            with files.reading(file.path) as source, files.writing(job.private_path(name), durable=True) as sink:
                shutil.copyfileobj(source, sink)
            files.remove(file.path)


def _stored_settings(stored: TrainSettings, asked: dict[str, Any], folder: str) -> TrainSettings:
    """The model's own settings, which the options may repeat. They may change only which rows are stored."""
    before = stored.flat()
    # Another learner would refuse the stored learner's own settings.
    is_same_learner = asked.get("learner", stored.learner) == stored.learner
    settings = resolve_settings((before if is_same_learner else {"label": stored.label}) | asked)
    for key, value in settings.flat().items():
        if key in before and value != before[key] and key != "reservoir":
            raise InputError(
                f"The model in {folder} has {key} = {before[key]!r}, and a stream cannot change that to {value!r}. "
                "Leave the setting out, or pass a new --model."
            )
    return settings


def _check_start(job: StreamJob) -> None:
    # Any class may come later.
    check_kept(job.keep, [*OUTPUT_COLUMNS, *(name for name in job.keep if name.startswith("probability_"))])
    if job.interval is not None:
        if job.settings.task != "regression" or not job.output:
            raise InputError("An interval is for a regression's predictions. Pass --task regression and --output.")
        check_coverage(job.interval)
        check_kept(job.keep, INTERVAL_NAMES)
    commit = job.log.commit()
    for unit in job.log.units_after(commit.position.unit if commit else 0):
        if unit.is_labels and not job.labels:
            raise InputError(f"A stream with --labels into {job.model} was cut short. Pass --labels again.")
        own = job.of_labels if unit.is_labels else job
        topic = own.source.rstrip("/").rpartition("/")[2] if own.is_from_kafka else None
        if (logged_topic := unit.offsets[0].topic if unit.offsets else None) != topic:
            earlier = f"the topic {quoted(logged_topic)}" if logged_topic else "a folder"
            raise InputError(
                f"A stream from {earlier} into {job.model} was cut short. "
                "Run it again with --stop-after-idle 0 before you change the source, or pass another --model."
            )


def _claim_folders(job: StreamJob) -> None:
    """Files are named by unit, so those of two streams must never share a folder."""
    identity = job.path(_IDENTITY)
    files.create_if_absent(identity, job.private.rpartition("/")[2].encode())
    claim = json.dumps({"stream": files.read(identity).decode()}).encode()
    for option, folder in (("--output", job.output), ("--dead-letters", job.dead_letters)):
        if folder is None or files.is_within(folder, job.model):
            continue
        if files.exists(folder):
            raise InputError(f"{folder} is a file. Pass a folder as {option}.")
        marker = files.join(folder, OWNER_FILE)
        held = {files.relative(file.path, folder) for file in files.list_files(folder)}
        # What a kill left half written.
        for name in [name for name in held if re.fullmatch(r"\.(part-\d+|_stream)\.\w+\.\w+\.tmp", name)]:
            files.remove(files.join(folder, name))
            held.remove(name)
        if not held:
            files.create_if_absent(marker, claim)
        if not files.exists(marker) or files.read(marker) != claim:
            raise InputError(f"{folder} holds files that this model's stream did not write. Pass a new {option}.")
