"""Which of a retraining's input files it learns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from incdt_core.store import ledger, promotion
from incdt_core.store.quarantine import quarantined_files, retried_files
from incdt_core.store.versions import ModelVersion
from incdt_core.training.tables.row_sample import RowSample
from incdt_pipelines.console import say
from incdt_pipelines.jobs import train
from incdt_schemas.errors import CorrectionError, listing
from incdt_schemas.records.manifest import Event, LedgerEntry, Snapshot, Training
from incdt_schemas.sources.inputs import Inputs
from incdt_schemas.sources.lakes.snapshots import follow
from incdt_schemas.sources.source import Part

_LEAST_KNOWN_SHARE = 0.2


class Choice(NamedTuple):
    chosen: list[Part]
    sorted_files: ledger.SortedFiles
    checksums: dict[Part, str]
    # What the new version builds on. Afresh, these are empty.
    entries: Sequence[LedgerEntry]
    snapshots: Sequence[Snapshot]
    quarantined: list[Part]
    # Those of them that are judged again.
    retried: list[Part]
    # Learnt files that are gone from beside the new ones.
    vanished: list[LedgerEntry]


def choose(
    found: Inputs,
    before: Training,
    events: Sequence[Event],
    read: ledger.Checksummer,
    *,
    is_full: bool,
    rows_are_new: bool,
    accepts: bool,
) -> Choice:
    followed = follow(found.files, () if is_full else before.snapshots, rows_are_new=rows_are_new)
    checksums = ledger.checksums_of(followed.parts, before.ledger, read)
    entries = ledger.relocated(before.ledger, checksums)
    kinds = ledger.sort_files(checksums, entries, promotion.excluded_files(events))
    kinds.learnt.extend(followed.learnt)
    if kinds.copies:
        say(f"Passing over copies of other new files: {listing((file.path for file in kinds.copies), 3)}")
    # By checksum alone, since a rewritten file is in quarantine at a path that was learnt.
    set_aside, again = {} if accepts else quarantined_files(events, ()), retried_files(events)
    quarantined = [file for file in kinds.new if checksums[file] in set_aside]
    kinds = kinds._replace(new=[file for file in kinds.new if checksums[file] not in set_aside])
    retried = [file for file in quarantined if checksums[file] in again]
    if is_full:
        if not (kinds.new or kinds.learnt):
            raise train.all_excluded()
        return Choice(
            sorted([*kinds.new, *kinds.learnt]), kinds, checksums, (), followed.snapshots, quarantined, retried, []
        )
    gone: set[str] = set()
    if not rows_are_new:
        ledger.refuse_rewritten(kinds.new, entries)
        gone = set(ledger.vanished_beside(kinds.new, entries, [*kinds.learnt, *kinds.excluded]))
    vanished = [entry for entry in entries if entry.path in gone and entry.rows]
    return Choice(kinds.new, kinds, checksums, entries, followed.snapshots, quarantined, retried, vanished)


def refuse_learnt_without_files(current: ModelVersion, sample: RowSample, new_rows: int) -> None:
    """A model from a frame, a pipeline or messages has no ledger, so only the rows can show what it has learnt."""
    training = current.manifest.training
    if not training.ledger and _come_again(current, sample, new_rows, training.rows):
        raise CorrectionError(
            f"Version {current.version} was not trained from files, and seems to have learnt these files' rows, "
            "which would count twice",
            "Pass only the new files, or --full. If every row in them is new, pass --rows-are-new.",
        )


def refuse_compacted(choice: Choice, current: ModelVersion, sample: RowSample, file_rows: list[int]) -> None:
    """Old files may also just have expired. What tells the two apart is whether their rows have come again."""
    if not choice.vanished:
        return
    new_rows = sum(file_rows)
    # Files that expired long ago are gone too, so the merged ones are the latest.
    merged_rows = np.cumsum([entry.rows for entry in reversed(choice.vanished)])
    is_merged = np.isin(file_rows, merged_rows[1:]).any() or new_rows in merged_rows[len(file_rows) :]
    if is_merged or _come_again(current, sample, new_rows, choice.vanished[-1].rows):
        raise CorrectionError(
            f"The learnt {listing((entry.path for entry in choice.vanished), 3)} seem to have been compacted into the "
            "new files, so their rows would count twice",
            "Pass --full to count each row once. If every row in the new files is new, pass --rows-are-new.",
        )


def _come_again(current: ModelVersion, sample: RowSample, new_rows: int, learnt_rows: int) -> bool:
    """Whether the new rows repeat most of these learnt ones, or are mostly repeats themselves."""
    known = sample.take(sample.is_fair).share_learnt_by(current)
    return known >= _LEAST_KNOWN_SHARE and 2 * known * new_rows >= min(learnt_rows, new_rows)
