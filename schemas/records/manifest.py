"""The JSON of a stored model. docs/reference/model-format.md describes each field."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from incdt_schemas.limits import MOST_ROWS
from incdt_schemas.records.held_out import HeldOutErrors
from incdt_schemas.records.notices import Notice, with_cause
from incdt_schemas.records.quality import Blend, CurvePoint, Drift, Fault, Level, NightLoss, Period, Reference, Verdict
from incdt_schemas.records.record import Record
from incdt_schemas.records.reservoir_size import AUTO, USUAL_SIZE
from incdt_schemas.records.settings import TrainSettings

# The format that this release writes. It reads every earlier one too.
FORMAT = 3

Count = Annotated[int, Field(ge=0, le=MOST_ROWS)]
# As a database writes it. It goes into queries between quotes.
_Time = Annotated[str, Field(pattern=r"^[\w:.+() -]+$")]


class LedgerEntry(Record):
    """A file that a version has learnt. The checksum identifies it; path, size and time only cache the checksum."""

    number: Count
    checksum: str
    path: str
    size: int
    modified: float
    rows: Count


class Snapshot(Record):
    """The state of a Delta or Iceberg table that a version has learnt."""

    format: str
    path: str
    table_id: str
    # Delta's version, or Iceberg's snapshot id.
    snapshot: int
    # The names of the snapshot's files whose rows have been learnt, from them or before a compaction.
    learnt_files: tuple[str, ...]
    # Those of them that also hold rows which --where left out, with that filter.
    partly_learnt: dict[str, str] = Field(default_factory=dict)


class Watermark(Record):
    """How far a version has learnt a database's table."""

    path: str
    # The column.
    time: str
    # The latest time that was read, and the one above which `hashes` has each labelled row.
    last: _Time | None
    floor: _Time | None
    # The other labelled rows.
    older_rows: Count
    # Base64 of little-endian uint64.
    hashes: str


class Training(Record):
    """What a learner's run has to say about the model that it made."""

    settings: TrainSettings
    rows: Count
    skipped_rows: Count
    memory_bytes: int
    positive: str
    state_format: int
    design_effect: float = 1.0
    rounds: int = 0
    parent: int | None = None
    ledger: tuple[LedgerEntry, ...] = ()
    snapshots: tuple[Snapshot, ...] = ()
    watermarks: tuple[Watermark, ...] = ()
    notices: tuple[Annotated[Notice, BeforeValidator(with_cause)], ...] = ()
    learner_facts: dict[str, int | float | str] = Field(default_factory=dict)
    metrics: dict[str, Any] = Field(default_factory=dict)
    curve: tuple[CurvePoint, ...] = ()
    reference: Reference | None = None
    errors: HeldOutErrors | None = None
    # What the gate expects of the next rows.
    periods: tuple[Period, ...] = ()
    levels: tuple[Level, ...] = ()
    # By column, the rows that were learnt before it had any value.
    filled_late: dict[str, Count] = Field(default_factory=dict)
    blend: Blend | None = None
    # The columns of an estimator's X, in order, so that a loaded one takes the same arrays.
    frame_columns: tuple[str, ...] = ()
    # These two belong to the run that made the version: a `retrain`, or a stream that held it back.
    drift: Drift | None = None
    gate: Verdict | None = None


class Manifest(Record):
    format: int
    version: int
    created: datetime
    software: str
    fingerprint: str
    training: Training
    checksums: dict[str, str]

    @model_validator(mode="before")
    @classmethod
    def _with_earlier_defaults(cls, stored: Any) -> Any:
        match stored:
            case {"format": 1 | 2, "training": {"settings": dict() as settings}}:
                settings["derive"] = "off"
                # They spelt out the default size, which must not pass for a request to store raw rows.
                if settings.get("reservoir") == USUAL_SIZE:
                    settings["reservoir"] = AUTO
        return stored


class LoggedFile(Record):
    checksum: str
    path: str
    # For a file in quarantine.
    fault: Fault | None = None


class Event(Record):
    """An entry in a store's log."""

    time: datetime
    action: Literal["promote", "rollback", "hold", "quarantine", "resume", "exclude", "include"]
    version: int | None = None
    # The version that was current.
    previous: int | None = None
    reason: str = ""
    files: tuple[LoggedFile, ...] = ()
    # A stream's ordinary promotion. The log keeps only the latest of these.
    is_routine: bool = False
    # The run of `Train` that made the entry, so that a repeated step does not promote twice.
    run: str | None = None
    # For a retraining's promotion or hold.
    night: NightLoss | None = None


class Pointer(Record):
    format: int
    version: int
    # The entry that moved the pointer stands here until it next moves, so that one write does both.
    event: Event | None = None
