"""What comes before a stream's first unit, for the command and for `LearnStream`."""

import json
import os
import re
import uuid
from collections.abc import Sequence
from typing import Any, Literal

from incdt_core.learners.registry import follows_drift, resolve_settings
from incdt_core.models.model import check_kept
from incdt_core.store.stream_log import StreamLog
from incdt_core.store.versions import ModelStore
from incdt_core.training.streams.job import OWNER_FILE, StreamJob
from incdt_core.training.streams.shard import OUTPUT_COLUMNS
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.storage import files


def new_job(
    model: str | os.PathLike[str], asked: dict[str, Any], output: str | None, keep: Sequence[str] | None, **fields: Any
) -> StreamJob:
    """`asked` are settings. `fields` are the job's own, and None leaves one at its default."""
    store = ModelStore(model)
    settings = _stream_settings(store, asked)
    kept = filter(None, [settings.id]) if keep is None else keep
    defaults: dict[str, Any] = {"gate": _usual_gate(settings), "dead_letters": files.join(store.folder, "dead-letters")}
    return StreamJob(
        run=uuid.uuid4().hex,
        model=store.folder,
        settings=settings,
        output=output and files.absolute(output),
        keep=tuple(kept) if output else (),
        **defaults | {name: value for name, value in fields.items() if value is not None},
    )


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


def _stored_settings(stored: TrainSettings, asked: dict[str, Any], folder: str) -> TrainSettings:
    """The model's own settings, which the options may repeat and may not change."""
    before = stored.flat()
    # Another learner would refuse the stored learner's own settings.
    is_same_learner = asked.get("learner", stored.learner) == stored.learner
    settings = resolve_settings((before if is_same_learner else {"label": stored.label}) | asked)
    for key, value in settings.flat().items():
        if key in before and value != before[key]:
            raise InputError(
                f"The model in {folder} has {key} = {before[key]!r}, and a stream cannot change that to {value!r}. "
                "Leave the setting out, or pass a new --model."
            )
    return settings


def _check_start(job: StreamJob) -> None:
    # Any class may come later.
    check_kept(job.keep, [*OUTPUT_COLUMNS, *(name for name in job.keep if name.startswith("probability_"))])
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
    identity = job.path("identity")
    files.create_if_absent(identity, uuid.uuid4().hex.encode())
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
