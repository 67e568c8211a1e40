"""Which version is current, which are kept, and which files are shut out. Each change goes to the store's log.

Whatever changes the store is called inside `ModelStore.writing`, or `choosing_by_hand`.
"""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from incdt_core.store.measures import measures_of
from incdt_core.store.quarantine import quarantined_files
from incdt_core.store.stream_log import StreamLog
from incdt_core.store.versions import ModelStore
from incdt_schemas.errors import InputError
from incdt_schemas.records.manifest import Event, LedgerEntry, LoggedFile, Manifest
from incdt_schemas.records.quality import NightLoss
from incdt_schemas.sources.databases.source import is_database


def promote(store: ModelStore, version: int, reason: str, night: NightLoss | None = None) -> Event:
    event = store.event("promote", version=version, reason=reason, night=night)
    store.promote(version, event)
    return event


def hold(store: ModelStore, manifest: Manifest, reason: str, night: NightLoss | None = None) -> None:
    blamed = blamed_files(store, manifest)
    store.log(store.event("hold", version=manifest.version, reason=reason, files=blamed, night=night))


def roll_back(store: ModelStore, version: int | None, reason: str, *, exclude: bool) -> Event:
    """Makes an earlier version current. The event lists the files that this takes out of the model."""
    current = store.current_version() or store.manifest().version
    target = rollback_target(store, store.events()) if version is None else version
    if target is None:
        raise InputError(
            f"No version that was current before version {current} is stored. "
            "`incdt versions` lists the others, and `incdt promote` takes any of them."
        )
    if target >= current and version is not None:
        raise InputError(f"Version {target} is not older than the current one, {current}. Use `incdt promote`.")
    restored = whole_version(store, target)
    unlearnt: tuple[LoggedFile, ...] = ()
    # A damaged current version is a reason to go back, and must not prevent it.
    with contextlib.suppress(InputError):
        unlearnt = files_beyond(store.manifest(current), restored)
    # First, so that a kill cannot leave the files free to be learnt again.
    if exclude and unlearnt:
        set_excluded(store, unlearnt, f"rolled back with version {current}", excluded=True)
    event = store.event("rollback", version=target, reason=reason, files=unlearnt)
    store.promote(target, event)
    return event


def whole_version(store: ModelStore, version: int) -> Manifest:
    """Refuses a version that could not score or go on learning."""
    if version not in store.versions():
        store.manifest()
        raise InputError(f"The model in {store.folder} has no version {version}. `incdt versions` lists those it has.")
    manifest = store.manifest(version)
    store.trained(manifest)
    return manifest


def rollback_target(store: ModelStore, events: Sequence[Event]) -> int | None:
    """The version that was current before this one was promoted. A second rollback goes further back."""
    current, stored = store.current_version() or 0, store.versions()
    for event in reversed(events):
        if event.action == "promote" and event.version == current and event.previous in stored:
            return event.previous
    # The log keeps only a stream's latest promotions.
    passed_over = {event.previous for event in events if event.action == "rollback"}
    for version in reversed(stored):
        if version < current and version not in passed_over:
            was_promoted = any(event.action == "promote" and event.version == version for event in events)
            if was_promoted or store.manifest(version).training.gate is None:
                return version
    return None


def prune(store: ModelStore, keep: int) -> list[int]:
    """A run of versions that are held back never pushes out the one to roll back to."""
    return store.prune(keep, {rollback_target(store, store.events()) or 0, *StreamLog(store).needed_versions()})


def files_beyond(manifest: Manifest, other: Manifest | None) -> tuple[LoggedFile, ...]:
    """The files that one version has learnt and the other has not."""
    known = {entry.checksum for entry in other.training.ledger} if other else set()
    return tuple(
        LoggedFile(checksum=entry.checksum, path=entry.path)
        for entry in manifest.training.ledger
        if entry.checksum not in known
    )


def blamed_files(store: ModelStore, manifest: Manifest) -> tuple[LoggedFile, ...]:
    """The files that the gate blamed for a version, or else all that it has learnt beyond the current one."""
    gate, beyond = manifest.training.gate, files_beyond(manifest, store.manifest())
    return tuple(file for file in beyond if file.checksum in gate.blamed) if gate and gate.blamed else beyond


def set_excluded(store: ModelStore, chosen: Iterable[LoggedFile], reason: str, *, excluded: bool) -> Event:
    event = store.event("exclude" if excluded else "include", reason=reason, files=tuple(chosen))
    if any(is_database(file.path) for file in event.files):
        raise InputError("Only files can be excluded. Correct or delete a database's bad rows in its table.")
    store.log(event)
    return event


def excluded_files(events: Iterable[Event]) -> dict[str, str]:
    """Paths by checksum. The checksum is what counts, so a corrected file at the same path is learnt."""
    excluded: dict[str, str] = {}
    for event in events:
        for file in event.files:
            if event.action == "exclude":
                excluded[file.checksum] = file.path
            elif event.action == "include":
                excluded.pop(file.checksum, None)
    return excluded


def history(store: ModelStore) -> dict[str, Any]:
    """What `incdt versions` shows."""
    stored, current, events = store.versions(), store.current_version(), store.events()
    if not stored:
        store.manifest()
    states: dict[int | None, str] = {}
    for event in events:
        if event.action in ("promote", "rollback"):
            states[event.previous] = "rolled back" if event.action == "rollback" else "replaced"
            # Unless it is still current. The log may have forgotten the stream's promotion that replaced it.
            states[event.version] = "replaced"
    states[current] = "current"
    ledger: Sequence[LedgerEntry] = ()
    # A damaged current version is listed as such.
    with contextlib.suppress(InputError):
        ledger = store.manifest().training.ledger
    return {
        "current": current,
        "versions": [_version_entry(store, version, states.get(version)) for version in stored],
        "excluded": [{"checksum": checksum, "path": path} for checksum, path in excluded_files(events).items()],
        "quarantined": [file.model_dump() for file in quarantined_files(events, ledger).values()],
        "log": [event.model_dump(mode="json") for event in events],
    }


def _version_entry(store: ModelStore, version: int, state: str | None) -> dict[str, Any]:
    try:
        manifest = store.manifest(version)
    except InputError as error:
        return {"version": version, "state": "damaged", "reason": str(error)}
    training, gate = manifest.training, manifest.training.gate
    return {
        "version": version,
        "state": state or ("stored" if gate is None or gate.passed else "held back"),
        "created": manifest.created.isoformat(timespec="seconds"),
        "parent": training.parent,
        "learner": training.settings.learner,
        "rows": training.rows,
        "files": len(training.ledger),
        "fingerprint": manifest.fingerprint,
        "measures": measures_of(training),
        "reason": gate and gate.reason,
        "gate": gate and gate.model_dump(mode="json"),
    }
