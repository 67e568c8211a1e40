"""A watched folder of Parquet, CSV and JSON-lines files, taken in the order of their paths."""

import abc
import collections
import os
import time
from collections.abc import Collection, Sequence
from typing import Any

from incdt_core.store.stream_units import FileRows, Position, Unit
from incdt_core.training.streams.job import Backlog, StreamJob
from incdt_core.training.streams.sources import file_records
from incdt_core.training.streams.sources.interface import Records, Source, UnreadableError
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.manifest import LedgerEntry
from incdt_schemas.sources.inputs import is_hidden
from incdt_schemas.sources.partitions import parse_where, partition_of
from incdt_schemas.sources.table_formats import refuse_table_format, refuse_table_format_above
from incdt_schemas.storage import files
from incdt_schemas.storage.file_system import FileInfo

# Text has no footer to say that it is whole. Rows that are appended later are still learnt.
SETTLE_SECONDS = 1.0
# A last line without its line break may be half a record.
OPEN_LINE_SECONDS = 30.0
# After this long without a change, a Parquet file that has no footer is given up.
FOOTER_SECONDS = 600.0
# Listing takes no more than about a tenth of the time.
_WAIT_A_LISTING = 10


class FileSource(Source):
    """Cuts files into units, one file after another."""

    def __init__(self, job: StreamJob) -> None:
        super().__init__(job)
        self._folder = job.watched_folder
        self._reader = file_records.FileReader(job, self._folder)
        self._queue: collections.deque[Any] = collections.deque()

    def cut(self, position: Position, most_rows: int) -> Unit | None:
        unfinished, number = position.unfinished, position.unit + 1
        rows = unfinished.replace(start=unfinished.stop) if unfinished else self._next_file(position)
        self.backlog = Backlog(files=len(self._queue))
        if rows is None:
            return None
        stop = rows.file.rows if rows.fault else self._reader.end_of_unit(rows, most_rows)
        return Unit(number=number, shard=number % self.job.shards, rows=rows.replace(stop=stop))

    def read(self, unit: Unit, columns: Collection[str] | None) -> Records:
        assert unit.rows
        return self._reader.read(unit.rows, columns)

    def close(self) -> None:
        self._reader.close()

    @abc.abstractmethod
    def _next_file(self, position: Position) -> FileRows | None:
        """The new rows of the next file, with no end yet."""


class FolderSource(FileSource):
    _queue: collections.deque[FileInfo]

    def __init__(self, job: StreamJob) -> None:
        super().__init__(job)
        self._conditions = parse_where(job.where) if job.where else []
        self._by_path: dict[str, LedgerEntry] = {}
        self._by_checksum: dict[str, LedgerEntry] = {}
        # Files that need no second look while they stay as they are.
        self._done: set[FileInfo] = set()
        self._first_seen: dict[FileInfo, float] = {}
        self._next_listing = self._listing_seconds = 0.0
        self._next_number = 0

    def know(self, ledger: Sequence[LedgerEntry], position: Position) -> None:
        for entry in (*ledger, *position.files.values()):
            self._remember(entry)

    def _remember(self, entry: LedgerEntry) -> None:
        self._done.add(FileInfo(entry.path, entry.size, entry.modified))
        if entry.checksum:
            self._by_path[entry.path] = self._by_checksum[entry.checksum] = entry
            self._next_number = max(self._next_number, entry.number + 1)

    def _next_file(self, position: Position) -> FileRows | None:
        self.has_looked = not self._queue and time.monotonic() >= self._next_listing
        if self.has_looked:
            self._list()
        while self._queue:
            file = self._queue.popleft()
            try:
                rows = self._admit(file)
            except FileNotFoundError:
                continue
            except PermissionError:
                self.notes.once(f"{quoted(file.path)} may not be read, and is waited for. Check its permissions.")
                continue
            if rows:
                self._remember(rows.file)
                return rows
        return None

    def _list(self) -> None:
        started = time.monotonic()
        listed = files.list_files(self._folder)
        self._done.intersection_update(listed)
        new = [file for file in listed if file not in self._done]
        self._first_seen = {file: self._first_seen.get(file, started) for file in new}
        self._queue.extend(new)
        self.is_expecting = False
        # The quicker of the last two, since one that met an outage says nothing of the next.
        earlier, self._listing_seconds = self._listing_seconds, time.monotonic() - started
        self._next_listing = started + _WAIT_A_LISTING * min(earlier, self._listing_seconds)

    def _admit(self, file: FileInfo) -> FileRows | None:
        """The file's new rows, with no end yet. None for a file that has none, or that must be waited for."""
        name = files.relative(file.path, self._folder)
        if is_hidden(name) or not self._is_selected(file):
            self._done.add(file)
            return None
        if not file.size:
            return None
        if (file_format := file_records.format_of(file)) is None:
            self._done.add(file)
            self.notes.now_and_then(f"Passing over {quoted(name)}, which is in no known format.", "format")
            return None
        if not self._is_whole(file, file_format):
            return None
        earlier = self._by_path.get(file.path)
        checksum, of_start = files.checksums(file.path, earlier.size if earlier else 0)
        if checksum in self.job.excluded:
            self._done.add(file)
            return None
        if same := self._by_checksum.get(checksum):
            self._done.add(file)
            if same.path != file.path:
                self.notes.now_and_then(f"Passing over {quoted(name)}: it was learnt as {quoted(same.path)}.", "copy")
            return None
        number = earlier.number if earlier else self._next_number
        entry = LedgerEntry(number=number, checksum=checksum, **file._asdict(), rows=0)
        rows = FileRows(file=entry, name=name, start=earlier.rows if earlier else 0, stop=0)
        try:
            if earlier and (of_start != earlier.checksum or file_format == file_records.PARQUET):
                raise UnreadableError(
                    "This file has changed since it was read, and rows cannot be unlearnt. "
                    "If its rows are new, give the file a new name."
                )
            rows = rows.replace(file=entry.replace(rows=self._reader.prepare(rows)))
        except UnreadableError as error:
            # With no checksum, the same content is still taken under another name, and this name once it is mended.
            rows = rows.replace(file=entry.replace(checksum=""), start=0, fault=str(error))
        if files.info(file.path) != file:
            self.is_expecting = True
        elif rows.start >= rows.file.rows and not rows.fault:
            self._done.add(file)
        else:
            return rows
        self._reader.close()
        files.remove(file_records.staged_path(self.job, checksum))
        return None

    def _is_selected(self, file: FileInfo) -> bool:
        partition = partition_of(file.path)
        for key in {condition.key for condition in self._conditions} - partition.keys():
            self.notes.once(f"Passing over files that have no partition key {quoted(key)}, which --where names.")
        return all(condition.holds(partition) for condition in self._conditions)

    def _is_whole(self, file: FileInfo, file_format: str) -> bool:
        unchanged = max(time.time() - file.modified, time.monotonic() - self._first_seen[file])
        ending = files.read(file.path, max(file.size - 4, 0), 4)
        if file_format == file_records.PARQUET:
            if ending == b"PAR1" and file.size > 4:
                return True
            patience = FOOTER_SECONDS
        elif files.is_remote(file.path):
            # An object appears whole or not at all.
            return True
        else:
            patience = SETTLE_SECONDS if ending.endswith((b"\n", b"\r")) else OPEN_LINE_SECONDS
            if unchanged < patience:
                self.is_expecting = True
            if patience == SETTLE_SECONDS and unchanged < patience:
                # The files after it wait too, so that the order does not depend on the moment of the listing.
                self._queue.clear()
        if SETTLE_SECONDS <= unchanged < patience:
            self.notes.once(f"Waiting for {quoted(file.path)}, which looks half written.")
        return unchanged >= patience


def require_folder(job: StreamJob) -> None:
    if files.exists(job.source):
        raise InputError(f"{job.source} is a file. Pass the folder that files arrive in, or use `incdt train`.")
    if not files.is_remote(job.source) and not os.path.isdir(job.source):
        raise InputError(f"There is no folder {job.source}. Check the path, or create it.")
    remedy = "A stream cannot follow its log. Run `incdt retrain` on the table instead."
    refuse_table_format((file.path for file in files.list_files(job.source)), remedy)
    refuse_table_format_above([files.join(job.source, "file")], remedy)
    own = {"--model": job.model, "--output": job.output, "--dead-letters": job.dead_letters, "--work-dir": job.work_dir}
    for option, folder in (own | {"--private-dir": job.private}).items():
        if folder and files.is_within(folder, job.source) and not is_hidden(files.relative(folder, job.source)):
            raise InputError(f"{option} is inside the watched folder, so the stream would read it. Move it out.")
