"""What a table has gained since the snapshot that a version learnt."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from incdt_schemas.errors import CorrectionError
from incdt_schemas.records.manifest import Snapshot
from incdt_schemas.sources.lakes.interface import Change, Lake, LostHistoryError
from incdt_schemas.sources.lakes.source import Pin, filtered, kept_rows
from incdt_schemas.sources.source import Part
from incdt_schemas.storage import files

# By the name of a learnt file: the --where that chose only some of its rows, or "" if all were learnt.
_Filters: TypeAlias = dict[str, str]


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
        before = snapshots.get(pin.table_id) or _snapshot(pin, {})
        filters = {pin.lake.name_of(part.path): _filter_within(part) for part in parts}
        snapshots[pin.table_id] = _snapshot(pin, _filters(before) | filters)
    return tuple(snapshots.values())


def follow(parts: Sequence[Part], before: Sequence[Snapshot], *, rows_are_new: bool = False) -> Followed:
    """Raises CorrectionError if rows that were learnt may have been deleted or updated."""
    snapshots, taken_in, spent = {each.table_id: each for each in before}, [], set()
    for pin, selected in _by_table(parts).items():
        lake, known = pin.lake, snapshots.get(pin.table_id)
        if known is None:
            if not rows_are_new and any(each.path == lake.root for each in before):
                raise CorrectionError(f"The table {lake.root} was made again since it was learnt")
            continue
        live, learnt = lake.data_files(pin.snapshot), _filters(known)
        if not learnt.keys() <= live.keys() and not rows_are_new:
            learnt, gone = _through_compactions(pin, known)
            taken_in += gone
        for part in selected:
            if learnt.get(lake.name_of(part.path), "") not in ("", pin.where) and not rows_are_new:
                raise CorrectionError(f"Another --where chose the rows of {part.path} that the model has learnt")
        spent |= {live[name].path for name in learnt.keys() & live.keys()}
        snapshots[pin.table_id] = _snapshot(pin, learnt)
    others = sorted([*(part for part in parts if part.path not in spent), *taken_in])
    return Followed(others, [part for part in parts if part.path in spent], tuple(snapshots.values()))


def _through_compactions(pin: Pin, known: Snapshot) -> tuple[_Filters, list[Part]]:
    """The files whose rows will have been learnt, once the parts that come with them are."""
    lake, learnt, taken_in = pin.lake, _filters(known), []
    try:
        for change in lake.changes_since(known.snapshot):
            if learnt.keys().isdisjoint(change.removed) and not change.may_delete_anywhere:
                continue
            if not change.is_compaction:
                raise CorrectionError(
                    f"Snapshot {change.snapshot} of {lake.root} ({change.operation}) deleted or updated rows in files "
                    "that the model has learnt"
                )
            is_all_learnt = all(learnt.get(name) == "" for name in change.removed)
            for each in [change] if is_all_learnt else _by_partition(lake, change):
                if not learnt.keys().isdisjoint(each.removed):
                    taken_in += _compact(pin, each, learnt)
    except (LostHistoryError, FileNotFoundError):
        raise _lost_history(lake, known) from None
    return learnt, taken_in


def _by_partition(lake: Lake, change: Change) -> list[Change]:
    """One commit compacts many partitions, but mixes their rows only if it also changes the partitioning."""
    changes: dict[frozenset[tuple[str, str | None]], Change] = {}
    for side, snapshot in (("removed", change.parent), ("added", change.snapshot)):
        for name in getattr(change, side):
            partition = frozenset(lake.data_files(snapshot)[name].partition.items())
            getattr(changes.setdefault(partition, change._replace(added=[], removed=[])), side).append(name)
    is_same_partitioning = len({frozenset(dict(partition)) for partition in changes}) == 1
    return list(changes.values()) if is_same_partitioning else [change]


def _compact(pin: Pin, change: Change, learnt: _Filters) -> list[Part]:
    """Brings `learnt` up to date, and returns the new files that were compacted together with learnt ones."""

    def selected(name: str, snapshot: int) -> Part | None:
        part = pin._replace(listed_in=snapshot).part(pin.lake.data_files(snapshot)[name])
        return filtered(part, pin.where) if pin.where else part

    taken_in, filters = [], {learnt[name] for name in change.removed if name in learnt}
    for name in sorted({*change.removed} - learnt.keys()):
        part = selected(name, change.parent)
        filters.add(_filter_within(part) if part else pin.where)
        if part and name in change.with_dead_rows:
            raise CorrectionError(
                f"New rows of {pin.lake.root} were partly deleted and then compacted with learnt ones"
            )
        if part and not files.exists(part.path):
            raise LostHistoryError
        taken_in += [part] if part else []
    whole = [name for name in change.removed if learnt.pop(name, None) == ""]
    if filters == {""}:
        learnt |= dict.fromkeys(change.added, "")
        return taken_in
    if filters - {""} != {pin.where}:
        raise CorrectionError(f"Rows that another --where chose were compacted with others in {pin.lake.root}")
    parts = {name: selected(name, change.snapshot) for name in change.added}
    if any(not (part := selected(name, change.parent)) or _filter_within(part) for name in whole):
        # Rows outside the filter are now in one file whether learnt or not, so no wider filter can tell them apart.
        learnt |= dict.fromkeys(change.added, pin.where)
    learnt |= {name: _filter_within(part) for name, part in parts.items() if part}
    return taken_in


def _filter_within(part: Part) -> str:
    return "" if kept_rows(part) is None else Pin.of(part).where


def _filters(snapshot: Snapshot) -> _Filters:
    return dict.fromkeys(snapshot.learnt_files, "") | snapshot.partly_learnt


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


def _snapshot(pin: Pin, learnt: _Filters) -> Snapshot:
    live = tuple(sorted(learnt.keys() & pin.lake.data_files(pin.snapshot).keys()))
    return Snapshot(
        format=pin.format,
        path=pin.lake.root,
        table_id=pin.table_id,
        snapshot=pin.snapshot,
        learnt_files=live,
        partly_learnt={name: learnt[name] for name in live if learnt[name]},
    )
