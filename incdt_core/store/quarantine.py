"""The files that the gate has set aside. The store's log is the only record of them."""

from collections.abc import Iterable, Sequence

from incdt_schemas.records.manifest import Event, LedgerEntry, LoggedFile

# Files are judged again on a few later nights, in case they were the first of a real change.
_RETRIED_NIGHTS = 3
_RETRIED_UNTIL_PROMOTIONS = 5


def quarantined_files(events: Iterable[Event], ledger: Sequence[LedgerEntry]) -> dict[str, LoggedFile]:
    """By checksum. A file leaves once it, or a correction at its path, is learnt, or a person has ruled on it."""
    found: dict[str, LoggedFile] = {}
    learnt, written = {entry.checksum for entry in ledger}, {entry.path: entry.modified for entry in ledger}
    for event in events:
        for file in event.files:
            is_corrected = written.get(file.path, 0) > event.time.timestamp()
            if event.action == "quarantine" and not (is_corrected or file.checksum in learnt):
                found[file.checksum] = file
            elif event.action in ("exclude", "include"):
                found.pop(file.checksum, None)
    return found


def retried_files(events: Sequence[Event]) -> set[str]:
    """Checksums. Screening cannot clear a file that drifted, or that made a version worse."""
    promotions = [at for at, event in enumerate(events) if event.action == "promote"][-_RETRIED_UNTIL_PROMOTIONS:]
    since = promotions[0] if len(promotions) == _RETRIED_UNTIL_PROMOTIONS else 0
    latest = [event for event in events[since:] if event.action == "quarantine"][-_RETRIED_NIGHTS:]
    return {file.checksum for event in latest for file in event.files if file.fault not in ("drift", "harm")}
