"""The rows of a hold. If the stream goes back, the good ones are learnt again and the others are set aside."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from incdt_core.rows.reservoir import HASH_COLUMN
from incdt_core.store.stream_units import Unit
from incdt_core.training.streams.job import StreamJob
from incdt_schemas.arrays import Array
from incdt_schemas.storage import files

_GOOD, _BROKEN = "good", "broken"


class HeldRows:
    """A file for each block, named by its unit, its place there, and the checksum of the file that it came from."""

    def __init__(self, job: StreamJob, committed_unit: int) -> None:
        self._job, self._folder = job, job.private_path("held")
        # Later units come again.
        files.remove_all(
            [path for kind in (_GOOD, _BROKEN) for path in self._paths(kind) if _unit_of(path) > committed_unit]
        )
        self._open: list[str] = []
        self._last = 0, 0
        self._is_used = bool(files.list_files(self._folder))

    def add(self, unit: Unit, table: pa.Table, hashes: Array, is_good: bool | None) -> None:
        """`is_good` speaks of all the rows since the last block for which it was not None."""
        self._last = unit.number, self._last[1] + 1 if self._last[0] == unit.number else 0
        self._open.append(
            f"{unit.number:012d}-{self._last[1]:06d}-{unit.rows.file.checksum if unit.rows else ''}.parquet"
        )
        self._is_used = True
        with files.writing(files.join(self._folder, _GOOD, self._open[-1]), durable=True) as sink:
            pq.write_table(table.append_column(HASH_COLUMN, pa.array(hashes)), sink)
        for name in self._open if is_good is False else ():
            files.write(
                files.join(self._folder, _BROKEN, name),
                files.read(path := files.join(self._folder, _GOOD, name)),
                durable=True,
            )
            files.remove(path)
        if is_good is not None:
            self._open = []

    def good(self) -> Iterator[tuple[str, pa.Table, Array]]:
        """With the checksum of each one's file."""
        for path in self._paths(_GOOD):
            table = _read(path)
            checksum = path.rpartition("/")[2].split("-", 2)[2].removesuffix(".parquet")
            yield checksum, table.drop_columns(HASH_COLUMN), table[HASH_COLUMN].to_numpy()

    def set_aside(self) -> tuple[int, str]:
        """How many rows were broken, and where they now are."""
        folder, rows = self._job.private_path("quarantine"), 0
        for path in self._paths(_BROKEN):
            table = _read(path).drop_columns(HASH_COLUMN)
            name = "-".join(path.rpartition("/")[2].split("-")[:2])
            with files.writing(files.join(folder, f"part-{name}.parquet"), durable=True) as sink:
                pq.write_table(table, sink)
            rows += table.num_rows
        return rows, folder

    def clear(self) -> None:
        """Once a commit has ended the hold."""
        if self._is_used:
            files.remove_folder(self._folder)
        self._open, self._is_used = [], False

    def _paths(self, kind: str) -> list[str]:
        return sorted(
            file.path for file in files.list_files(files.join(self._folder, kind)) if file.path.endswith(".parquet")
        )


def _unit_of(path: str) -> int:
    return int(path.rpartition("/")[2].partition("-")[0])


def _read(path: str) -> pa.Table:
    return pq.read_table(pa.BufferReader(files.read(path)))
