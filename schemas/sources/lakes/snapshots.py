"""What a table has gained since the snapshot that a version learnt."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from incdt_schemas.errors import CorrectionError
from incdt_schemas.records.manifest import Snapshot
from incdt_schemas.sources.lakes.interface import Lake, LostHistoryError
from incdt_schemas.sources.lakes.source import Pin
from incdt_schemas.sources.source import Part
from incdt_schemas.storage import files


class Followed(NamedTuple):
    # With the new files that compactions have taken in.
    parts: list[Part]
    # The live files that bring no row beyond those and the ones learnt before.
    learnt: list[Part]
    # Each table as it stands now.
    snapshots: tuple[Snapshot, ...]


def snapshots_of(learnt: Iterable[Part], known: Iterable[Snapshot] = ()) -> tuple[Snapshot, ...]:
    """Adds files that have been learnt to the tables that they are live in."""
    snapshots = {each.table_id: each for each in known}
    for pin, parts in _by_table(learnt).items():
        before = snapshots.get(pin.table_id)
        names = {pin.lake.name_of(part.path) for part in parts}
        snapshots[pin.table_id] = _snapshot(pin, {*names, *(before.learnt_files if before else ())})
    return tuple(snapshots.values())


def follow(parts: Sequence[Part], before: Sequence[Snapshot], *, rows_are_new: bool = False) -> Followed:
    """Raises CorrectionError if rows that were learnt may have been deleted or updated."""
    snapshots, taken_in, spent = {each.table_id: each for each in before}, [], set()
    for pin in _by_table(parts):
        lake, known = pin.lake, snapshots.get(pin.table_id)
        if known is None:
            if not rows_are_new and any(each.path == lake.root for each in before):
                raise CorrectionError(f"The table {lake.root} was made again since it was learnt")
            continue
        live, learnt = lake.data_files(pin.snapshot), set(known.learnt_files)
        if not learnt <= live.keys() and not rows_are_new:
            learnt, gone = _through_compactions(pin, known)
            taken_in += gone
        spent |= {live[name].path for name in learnt & live.keys()}
        snapshots[pin.table_id] = _snapshot(pin, learnt)
    others = sorted([*(part for part in parts if part.path not in spent), *taken_in])
    return Followed(others, [part for part in parts if part.path in spent], tuple(snapshots.values()))


def _through_compactions(pin: Pin, known: Snapshot) -> tuple[set[str], list[Part]]:
    """The files whose rows will all have been learnt, once the parts that come with them are."""
    lake, learnt, taken_in = pin.lake, set(known.learnt_files), []
    try:
        for change in lake.changes_since(known.snapshot):
            if learnt.isdisjoint(change.removed) and not change.may_delete_anywhere:
                continue
            if not change.is_compaction:
                raise CorrectionError(
                    f"Snapshot {change.snapshot} of {lake.root} ({change.operation}) deleted or updated rows in files "
                    "that the model has learnt"
                )
            for name in sorted({*change.removed} - learnt):
                file = lake.data_files(change.parent)[name]
                if not files.exists(file.path):
                    raise LostHistoryError
                taken_in.append(pin._replace(listed_in=change.parent).part(file))
            learnt = learnt.difference(change.removed).union(change.added)
    except LostHistoryError:
        raise _lost_history(lake, known) from None
    return learnt, taken_in


def _lost_history(lake: Lake, known: Snapshot) -> CorrectionError:
    return CorrectionError(
        f"Files that the model has learnt are gone from {lake.root}, and so is the history since snapshot "
        f"{known.snapshot} that would tell its old rows from its new ones"
    )


def _by_table(parts: Iterable[Part]) -> dict[Pin, list[Part]]:
    tables: dict[Pin, list[Part]] = {}
    for part in (part for part in parts if part.pin):
        pin = Pin.of(part)
        tables.setdefault(pin._replace(listed_in=pin.snapshot), []).append(part)
    return tables


def _snapshot(pin: Pin, learnt: set[str]) -> Snapshot:
    live = tuple(sorted(learnt & pin.lake.data_files(pin.snapshot).keys()))
    return Snapshot(
        format=pin.format, path=pin.lake.root, table_id=pin.table_id, snapshot=pin.snapshot, learnt_files=live
    )
