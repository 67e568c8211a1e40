"""One run of a stream: its options, and the files through which its stages and its launcher talk.

Beam has no cycles, so all feedback goes through the model's folder.
"""

import contextlib
import hashlib
import time
from typing import Any, Literal

from incdt_core.store.stream_log import STREAM_FOLDER, StreamLog, read_stream_record
from incdt_core.store.stream_units import JoinCounts
from incdt_core.store.versions import ModelStore
from incdt_schemas.errors import InputError
from incdt_schemas.records.record import Record
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.storage import files

KAFKA = "kafka://"
PUBSUB = "pubsub://"
# The source of `LearnStream`.
PCOLLECTION = "pcollection://"
# Marks a folder of predictions or dead letters as one stream's.
OWNER_FILE = "_stream.json"
DEAD_LETTERS = "dead-letters"
INBOX = "inbox"
_SECONDS_BETWEEN_REPEATS = 30


class Backlog(Record):
    """What waits in a source to be read."""

    files: int = 0
    messages: int = 0

    def __bool__(self) -> bool:
        return bool(self.files or self.messages)

    def __add__(self, other: "Backlog") -> "Backlog":
        return Backlog(files=self.files + other.files, messages=self.messages + other.messages)


class Status(Record):
    """What the merger tells the planner and the launcher."""

    # Changes whenever the merger starts again from the last commit, and so has forgotten the units after it.
    incarnation: str
    # Rises when the merger has had to drop units, and needs them again.
    resends: int = 0
    unit: int
    # The newest version, and the store's current one.
    version: int | None
    current: int | None = None
    # Whether the gate holds the newest back, so that the current one scores.
    is_held: bool = False
    rows: int
    skipped_rows: int
    features: tuple[str, ...]
    is_warming_up: bool
    # The size of a record in the last unit, by which the planner keeps units small enough.
    record_bytes: float | None
    # Whether most of the last unit's offsets had no message, as in a compacted topic.
    is_sparse: bool = False
    # Since the stream first started.
    scored_rows: int
    dead_letters: int
    holds: int = 0
    joins: JoinCounts | None = None
    window: dict[str, Any]
    backlog: Backlog
    is_finished: bool


class StreamJob(Record):
    """Holds no secret, since it travels in the job's graph."""

    run: str
    source: str
    model: str
    settings: TrainSettings
    # For raw rows, which must stay out of the model's folder: those that wait, and those that a restart needs.
    private: str
    # Dead letters in the model's folder lack their records, which are with the copies in `dead_records`.
    dead_letters: str
    dead_records: str
    where: str | None = None
    # Checksums of the files that `incdt exclude` keeps out of the model.
    excluded: frozenset[str] = frozenset()
    output: str | None = None
    keep: tuple[str, ...] = ()
    interval: float | None = None
    work_dir: str | None = None
    kafka_config: str | None = None
    shards: int = 1
    promotes: bool = True
    publish_seconds: float = 10.0
    poll_seconds: float = 0.2
    keep_versions: int = 10
    window_rows: int = 10_000
    idle_seconds: float | None = None
    gate: Literal["hold", "warn", "off"] = "off"
    # The source of labels that come apart from their rows.
    labels: str | None = None
    label_wait_seconds: float = 0.0

    @property
    def of_labels(self) -> "StreamJob":
        """The job as the source of labels sees it."""
        return self.replace(source=self.labels, where=None, excluded=frozenset())

    @property
    def store(self) -> ModelStore:
        return ModelStore(self.model)

    @property
    def log(self) -> StreamLog:
        return StreamLog(self.store)

    @property
    def is_from_kafka(self) -> bool:
        return self.source.startswith(KAFKA)

    @property
    def is_from_pubsub(self) -> bool:
        return self.source.startswith(PUBSUB)

    @property
    def has_inbox(self) -> bool:
        """Records that cannot be read twice are written to files in the private folder, and read from there."""
        return self.source.startswith((PUBSUB, PCOLLECTION))

    @property
    def watched_folder(self) -> str:
        return self.private_path(INBOX) if self.has_inbox else self.source

    def path(self, *names: str) -> str:
        return files.join(self.model, STREAM_FOLDER, *names)

    def private_path(self, *names: str) -> str:
        return files.join(self.private, *names)

    def run_path(self, *names: str) -> str:
        return self.path("runs", self.run, *names)

    def take_over(self) -> None:
        """Makes this the model's one stream. A job that a killed launcher left on a cluster sees that, and stops."""
        files.write(self.path("owner"), self.run.encode(), durable=True)
        # The earlier job may still be writing there.
        with contextlib.suppress(OSError):
            files.remove_folder(self.path("runs"))
        for file in [*files.list_files(self.path()), *files.list_files(self.private)]:
            if file.path.endswith(".tmp") and not files.is_within(file.path, self.private_path(INBOX)):
                files.remove(file.path)

    def require_ownership(self) -> None:
        if files.read(self.path("owner")).decode() != self.run:
            raise InputError(f"Another job is writing to {self.model}, and has taken this stream over.")

    def status(self) -> Status | None:
        return read_stream_record(Status, self.run_path("status.json"))

    def save_status(self, status: Status) -> None:
        files.write(self.run_path("status.json"), status.model_dump_json().encode())

    def ask_to_stop(self) -> None:
        files.write(self.run_path("stop"), b"")

    def is_asked_to_stop(self) -> bool:
        return files.exists(self.run_path("stop"))

    def fail(self, message: str) -> None:
        """For a fault that a retry would meet again. A cluster might retry it for ever."""
        files.write(self.run_path("failure"), message.encode())

    def failure(self) -> str | None:
        return files.read(self.run_path("failure")).decode() if files.exists(self.run_path("failure")) else None

    def take_notes(self) -> list[str]:
        notes = []
        for file in files.list_files(self.run_path("notes")):
            if file.path.endswith(".txt"):
                notes.append(files.read(file.path).decode())
                files.remove(file.path)
        return notes


class Notes:
    """Messages for the user, whom a worker's own log does not reach."""

    def __init__(self, job: StreamJob) -> None:
        self._job = job
        self._silent_until: dict[str, float] = {}

    def once(self, text: str, topic: str | None = None) -> None:
        self._say(text, topic or text, float("inf"))

    def now_and_then(self, text: str, topic: str) -> None:
        self._say(text, topic, _SECONDS_BETWEEN_REPEATS)

    def _say(self, text: str, topic: str, silence: float) -> None:
        if time.monotonic() >= self._silent_until.get(topic, 0):
            self._silent_until[topic] = time.monotonic() + silence
            content = text.encode(errors="replace")
            name = f"{time.time_ns()}-{hashlib.sha256(content).hexdigest()[:8]}.txt"
            files.write(self._job.run_path("notes", name), content)
