"""A Delta table, through deltalake."""

import contextlib
import json
import re
import tempfile
from collections.abc import Iterator
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.columns.values import Kind, kind_of, to_text
from incdt_schemas.errors import InputError
from incdt_schemas.sources.lakes.interface import Change, DataFile, Lake, LostHistoryError, PartitionKey
from incdt_schemas.storage import files

try:
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError
except ImportError as error:
    raise InputError("A Delta Lake table needs deltalake. Install it with `pip install deltalake`.") from error

_LOG = "_delta_log"
# These leave a live file plain Parquet, or are looked at more closely.
_KNOWN_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
_KNOWN_FEATURES |= {"variantType", "variantType-preview"}
_COPY = "Write its rows to a table without that feature, or to plain Parquet."


class DeltaLake(Lake):
    title = "Delta Lake"

    def __init__(self, location: str, snapshot: int | None = None) -> None:
        self.root = self.location = location
        with self._opened(snapshot) as table:
            self.table_id, self.snapshot = str(table.metadata().id), table.version()
            self.schema = pa.schema(table.schema().to_arrow())
            self.keys = {
                key: PartitionKey(key, kind_of(self.schema.field(key).type) or Kind.CATEGORY, _spelled)
                for key in table.metadata().partition_columns
            }
            self._check_features(table)
            self._files = {self.snapshot: self._listed(table)}

    def data_files(self, snapshot: int) -> dict[str, DataFile]:
        if snapshot not in self._files:
            with self._opened(snapshot) as table:
                self._files[snapshot] = self._listed(table)
        return self._files[snapshot]

    def changes_since(self, snapshot: int) -> Iterator[Change]:
        """From the commits themselves, since deltalake does not give their `dataChange`."""
        if snapshot > self.snapshot:
            raise LostHistoryError
        for version in range(snapshot + 1, self.snapshot + 1):
            if not files.exists(path := files.join(self.root, _LOG, f"{version:020d}.json")):
                raise LostHistoryError
            actions = [json.loads(line) for line in files.read(path).splitlines() if line.strip()]
            added, removed, told = (
                [action[kind] for action in actions if action.get(kind)] for kind in ("add", "remove", "commitInfo")
            )
            yield Change(
                version,
                version - 1,
                told[0].get("operation", "a change") if told else "a change",
                [self.name_of(self._path(file["path"])) for file in added],
                [self.name_of(self._path(file["path"])) for file in removed],
                is_compaction=not any(file.get("dataChange", True) for file in [*added, *removed]),
                with_dead_rows={
                    self.name_of(self._path(file["path"])) for file in removed if file.get("deletionVector")
                },
            )

    def _listed(self, table: DeltaTable) -> dict[str, DataFile]:
        # Flattening fails where only some files have a deletion vector.
        actions, keys = pa.table(table.get_add_actions(flatten=False)), table.metadata().partition_columns
        if not actions.num_rows:
            return {}
        cells = {key: pc.struct_field(actions["partition"], [key]) for key in keys}
        spelled = {key: _spelled(cells[key]) for key in keys}
        listed = {}
        for at, action in enumerate(actions.select(["path", "size_bytes"]).to_pylist()):
            path, values = self._path(action["path"]), {key: cells[key][at].as_py() for key in keys}
            partition = {key: spelled[key][at] for key in keys}
            listed[self.name_of(path)] = DataFile(path, action["size_bytes"], partition, values)
        return listed

    def _check_features(self, table: DeltaTable) -> None:
        features = set(table.protocol().reader_features or ())
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise self.unsupported("column mapping", _COPY)
        if unknown := sorted(features - _KNOWN_FEATURES):
            raise self.unsupported(f"the feature {unknown[0]}", _COPY)
        if "deletionVectors" in features:
            try:
                has_vectors = any(batch.num_rows for batch in table.deletion_vectors())
            except Exception:
                # Only a table that has vectors makes it read beyond the log, and its errors have no common class.
                has_vectors = True
            if has_vectors:
                raise self.unsupported("deletion vectors", "Run REORG TABLE ... APPLY (PURGE) on it.")

    def _path(self, uri: str) -> str:
        path = re.sub(r"^file:/+", "/", unquote(uri))
        return path if path.startswith("/") or "://" in path else files.join(self.root, path)

    @contextlib.contextmanager
    def _opened(self, version: int | None) -> Iterator[DeltaTable]:
        """A remote log is copied first, so that it is reached with the same keys and retries as any other file."""
        with tempfile.TemporaryDirectory() as copy:
            if files.is_remote(self.root):
                for path in self._needed_log(version):
                    files.write(files.join(copy, files.relative(path, self.root)), files.read(path))
            try:
                yield DeltaTable(copy if files.is_remote(self.root) else self.root, version)
            except DeltaError as error:
                raise self.unreadable(error) from error

    def _needed_log(self, version: int | None) -> list[str]:
        """From the last checkpoint but one, since the last may be half written."""
        log = files.join(self.root, _LOG)
        names = [files.relative(file.path, log) for file in files.list_files(log)]
        numbers = {name: int(name[:20]) for name in names if re.match(r"[0-9]{20}\.", name)}
        numbers = {name: number for name, number in numbers.items() if version is None or number <= version}
        first = [0, 0, *sorted({number for name, number in numbers.items() if ".checkpoint." in name})][-2]
        needed = [name for name in names if numbers.get(name, -1) >= first or name.startswith("_sidecars/")]
        return [files.join(log, name) for name in needed]


def _spelled(cells: pa.Array) -> list[str | None]:
    return to_text(cells).to_pylist()
