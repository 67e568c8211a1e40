"""A version's ledger lists the files that it has learnt. This sorts a run's files into learnt, excluded and new."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from incdt_schemas.errors import CorrectionError, listing
from incdt_schemas.records.manifest import LedgerEntry, Manifest, Training
from incdt_schemas.sources.databases.source import is_database
from incdt_schemas.sources.lakes.source import Pin
from incdt_schemas.sources.source import Part
from incdt_schemas.storage import files

# Gives the checksum of each file. A job may spread that reading over workers.
Checksummer = Callable[[Sequence[Part]], list[str]]


def checksums_of(found: Sequence[Part], ledger: Sequence[LedgerEntry], read: Checksummer) -> dict[Part, str]:
    """Reads only the files that the ledger does not know by path, size and time."""
    cached = {(entry.path, entry.size, entry.modified): entry.checksum for entry in ledger}
    unknown = [file for file in found if file[:3] not in cached]
    cached |= zip((file[:3] for file in unknown), read(unknown), strict=True)
    return {file: cached[file[:3]] for file in found}


def learnt_among(found: Sequence[Part], manifest: Manifest, read: Checksummer) -> list[str]:
    """The paths of the files that a version has learnt. A file whose size none of those has is not read."""
    ledger = manifest.training.ledger
    sizes, learnt = {entry.size for entry in ledger}, {entry.checksum for entry in ledger if entry.rows}
    checksums = checksums_of([file for file in found if file.size in sizes], ledger, read)
    compacted = {f"{each.path}/{name}" for each in manifest.training.snapshots for name in each.learnt_files}
    return [file.path for file in found if checksums.get(file) in learnt or file.path in compacted]


class SortedFiles(NamedTuple):
    new: list[Part]
    learnt: list[Part]
    excluded: list[Part]
    # New files with the bytes of another new file.
    copies: list[Part]


def sort_files(checksums: Mapping[Part, str], ledger: Sequence[LedgerEntry], excluded: Collection[str]) -> SortedFiles:
    learnt, taken = {entry.checksum for entry in ledger}, set()
    kinds = SortedFiles([], [], [], [])
    for file, checksum in checksums.items():
        if checksum in excluded:
            kinds.excluded.append(file)
        elif checksum in learnt:
            kinds.learnt.append(file)
        else:
            (kinds.copies if checksum in taken else kinds.new).append(file)
            taken.add(checksum)
    return kinds


def relocated(ledger: Sequence[LedgerEntry], checksums: Mapping[Part, str]) -> tuple[LedgerEntry, ...]:
    """The ledger with each file where it stands now, so that a moved table is read only once more."""
    places: dict[str, dict[str, Part]] = {}
    for file, checksum in checksums.items():
        places.setdefault(checksum, {})[file.path] = file
    entries = []
    for entry in ledger:
        if by_path := places.get(entry.checksum):
            file = by_path.pop(entry.path if entry.path in by_path else min(by_path))
            entry = entry.replace(path=file.path, size=file.size, modified=file.modified)
        entries.append(entry)
    return tuple(entries)


def refuse_rewritten(new: Sequence[Part], ledger: Sequence[LedgerEntry]) -> None:
    learnt_paths = {entry.path for entry in ledger}
    if rewritten := [file.path for file in new if file.path in learnt_paths]:
        raise CorrectionError(
            f"The content of {listing(rewritten, 3)} has changed since it was learnt",
            "After a correction, pass --full. If every row in it is new, pass --rows-are-new.",
        )


def vanished_beside(new: Sequence[Part], ledger: Sequence[LedgerEntry], found: Collection[Part]) -> list[str]:
    """Learnt files that are gone from a folder that has new ones, which is what a compaction looks like."""
    folders, paths = {_folder(file.path) for file in new if not file.pin}, {file.path for file in found}
    absent = (entry.path for entry in ledger if entry.path not in paths and _folder(entry.path) in folders)
    return [path for path in absent if not (is_database(path) or files.exists(path))]


def replacements(kinds: SortedFiles, ledger: Sequence[LedgerEntry]) -> set[str]:
    """The paths of the new files that may hold learnt rows, as after a correction or a compaction."""
    learnt, found = {entry.path for entry in ledger}, [*kinds.new, *kinds.learnt, *kinds.excluded]
    emptied = set(map(_folder, vanished_beside(kinds.new, ledger, found)))
    # A lake keeps the files that its snapshot has dropped.
    dropped_from = set(map(_folder, learnt - {file.path for file in found}))
    return {
        file.path
        for file in kinds.new
        if file.path in learnt or _folder(file.path) in (dropped_from if file.pin else emptied)
    }


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def left_out(training: Training, found: Sequence[Part], read: Checksummer) -> list[str]:
    """The learnt files and tables that a fresh start from these parts would lose."""
    paths, checksums = {file.path for file in found}, set(checksums_of(found, training.ledger, read).values())
    lakes = {lake.root: lake for lake in (Pin.of(file).lake for file in found if file.pin)}
    roots = tuple(f"{each.path}/" for each in training.snapshots)
    plain = (entry for entry in training.ledger if not entry.path.startswith(roots))
    lost = [entry.path for entry in plain if entry.path not in paths and entry.checksum not in checksums]
    # A database's later reads have its path, and a mark after a #.
    lost = [path for path in lost if not (is_database(path) and path.rpartition("#")[0] in paths)]
    for table in training.snapshots:
        if lake := lakes.get(table.path):
            live = lake.data_files(lake.snapshot)
            lost += [live[name].path for name in table.learnt_files if name in live and live[name].path not in paths]
        else:
            lost.append(table.path)
    return lost
