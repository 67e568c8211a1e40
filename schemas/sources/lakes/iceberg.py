"""An Iceberg table, through pyiceberg. It is opened by its metadata file, so no catalog is asked."""

import collections
import contextlib
import re
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from incdt_schemas.columns.values import Kind, kind_of
from incdt_schemas.errors import InputError, listing
from incdt_schemas.sources.lakes.interface import Change, DataFile, Lake, LostHistoryError, PartitionKey
from incdt_schemas.storage import files

try:
    from pyiceberg import manifest
    from pyiceberg.exceptions import ValidationError
    from pyiceberg.io import FileIO, InputFile
    from pyiceberg.io.pyarrow import schema_to_pyarrow
    from pyiceberg.partitioning import PartitionField
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import DataScan
    from pyiceberg.transforms import IdentityTransform, TimeTransform, UnknownTransform, VoidTransform
    from pyiceberg.types import FloatType
except ImportError as error:
    raise InputError("An Iceberg table needs pyiceberg. Install it with `pip install pyiceberg`.") from error

_METADATA = re.compile(r"/v?([0-9]+)[^/]*\.metadata\.json$")
_FIELD_ID = b"PARQUET:field_id"
_REWRITE = "Apply them with rewrite_data_files, and run again."


def _path(uri: str) -> str:
    return re.sub(r"^s3[an]:", "s3:", re.sub(r"^file:/+", "/", uri))


class _Input(InputFile):
    def __len__(self) -> int:
        found = files.info(_path(self.location))
        return found.size if found else 0

    def exists(self) -> bool:
        return files.exists(_path(self.location))

    def open(self, seekable: bool = True) -> Any:
        return pa.BufferReader(files.read(_path(self.location)))


class _Files(FileIO):
    """Reaches the metadata with the same keys and retries as any other file."""

    def new_input(self, location: str) -> InputFile:
        return _Input(location)

    def new_output(self, location: str) -> NoReturn:
        raise PermissionError("incdt never writes to a table")

    def delete(self, location: Any) -> NoReturn:
        raise PermissionError("incdt never writes to a table")


class IcebergLake(Lake):
    title = "Iceberg"

    def __init__(self, location: str, snapshot: int | None = None) -> None:
        """A metadata file never changes, so it fixes the snapshot."""
        self.location = location if location.endswith(".metadata.json") else _newest_metadata(location)
        self.root, self._io = self.location.rpartition("/metadata/")[0], _Files()
        with self._refusing_damage():
            self._metadata = FromInputFile.table_metadata(_Input(self.location))
            self.schema = schema_to_pyarrow(self._metadata.schema(), include_field_ids=False)
        self.table_id = str(self._metadata.table_uuid)
        self.snapshot = self._metadata.current_snapshot_id or 0
        self._files: dict[int, dict[str, DataFile]] = {0: {}}
        self._fields = self._partition_fields()
        self.keys = {name: self._key(field) for name, field in self._fields.items()}

    def name_of(self, path: str) -> str:
        return path.removeprefix(f"{_path(self._metadata.location)}/")

    def data_files(self, snapshot: int) -> dict[str, DataFile]:
        if snapshot not in self._files:
            if self._metadata.snapshot_by_id(snapshot) is None:
                raise LostHistoryError
            with self._refusing_damage():
                tasks = list(DataScan(self._metadata, self._io, snapshot_id=snapshot).plan_files())
            if any(task.delete_files for task in tasks):
                raise self.unsupported("position deletes or deletion vectors", _REWRITE)
            found = [self._data_file(task.file) for task in tasks]
            self._files[snapshot] = {self.name_of(file.path): file for file in found}
        return self._files[snapshot]

    def changes_since(self, snapshot: int) -> Iterator[Change]:
        commits, at = [], self.snapshot
        while at != snapshot:
            if (commit := self._metadata.snapshot_by_id(at)) is None:
                raise LostHistoryError
            commits.append(commit)
            at = commit.parent_snapshot_id or 0
        with self._refusing_damage():
            yield from map(self._change, reversed(commits))

    def stored_names(self, stored: pa.Schema) -> dict[str, str]:
        """By field id, so that a column may be renamed, or dropped and added again."""
        by_id = {int(field.metadata[_FIELD_ID]): field.name for field in stored if _FIELD_ID in (field.metadata or {})}
        if not by_id:
            if not (mapping := self._metadata.name_mapping()):
                return super().stored_names(stored)
            by_id = {field.field_id or 0: name for field in mapping for name in field.names if name in stored.names}
        return {each.name: by_id[each.field_id] for each in self._metadata.schema().fields if each.field_id in by_id}

    def _partition_fields(self) -> dict[str, PartitionField]:
        """Of every partitioning, unless their column is gone. A name has its latest meaning."""
        names = {column.field_id: column.name for column in self._metadata.schema().fields}
        specs = [*self._metadata.partition_specs, self._metadata.spec()]
        fields = [each for spec in specs for each in spec.fields if each.source_id in self._metadata.schema().field_ids]
        fields = [each for each in fields if not isinstance(each.transform, VoidTransform | UnknownTransform)]
        # A renamed column's partition field keeps the old name.
        plain = (each for each in fields if isinstance(each.transform, IdentityTransform) and each.source_id in names)
        return {names[each.source_id]: each for each in plain} | {each.name: each for each in fields}

    def _key(self, field: PartitionField) -> PartitionKey:
        schema, transform = self._metadata.schema(), field.transform
        source_type = schema.find_type(field.source_id)
        result_type = schema_to_pyarrow(transform.result_type(source_type), include_field_ids=False)
        kind = Kind.TIMESTAMP if isinstance(transform, TimeTransform) else kind_of(result_type)
        if kind is None or pa.types.is_time(result_type):
            kind = Kind.CATEGORY

        def spelled(cells: pa.Array) -> list[str | None]:
            if pa.types.is_temporal(cells.type):
                cells = cells.view(pa.int32() if cells.type.bit_width == 32 else pa.int64())
            values = list(map(transform.transform(source_type), cells.to_pylist()))
            return list(map({value: self._spelled(field, value) for value in set(values)}.get, values))

        return PartitionKey(schema.find_column_name(field.source_id) or "", kind, spelled)

    def _spelled(self, field: PartitionField, value: Any) -> str | None:
        result_type = field.transform.result_type(self._metadata.schema().find_type(field.source_id))
        if value is None:
            return None
        return (
            str(np.float32(value))
            if result_type == FloatType()
            else field.transform.to_human_string(result_type, value)
        )

    def _data_file(self, file: manifest.DataFile) -> DataFile:
        if file.file_format != manifest.FileFormat.PARQUET:
            raise self.unsupported(f"{file.file_format.value} data files", "Rewrite them as Parquet.")
        schema, spec = self._metadata.schema(), self._metadata.specs()[file.spec_id]
        names = {field.field_id: field.name for field in schema.fields}
        constants = {field.name: field.initial_default for field in schema.fields if field.initial_default is not None}
        for at, field in enumerate(spec.fields):
            if isinstance(field.transform, IdentityTransform) and field.source_id in names:
                constants[names[field.source_id]] = file.partition[at]
        held = {(field.source_id, field.transform): file.partition[at] for at, field in enumerate(spec.fields)}
        partition = {
            name: self._spelled(field, held[field.source_id, field.transform])
            for name, field in self._fields.items()
            if (field.source_id, field.transform) in held
        }
        return DataFile(_path(file.file_path), file.file_size_in_bytes, partition, constants)

    def _change(self, commit: Any) -> Change:
        own = [each for each in commit.manifests(self._io) if each.added_snapshot_id == commit.snapshot_id]
        entries = [entry for each in own for entry in each.fetch_manifest_entry(self._io, discard_deleted=False)]
        added, removed = (
            [entry.data_file for entry in entries if (entry.snapshot_id, entry.status) == (commit.snapshot_id, status)]
            for status in (manifest.ManifestEntryStatus.ADDED, manifest.ManifestEntryStatus.DELETED)
        )
        new, gone = (
            [self.name_of(_path(file.file_path)) for file in some if file.content == manifest.DataFileContent.DATA]
            for some in (added, removed)
        )
        operation = commit.summary.operation.value if commit.summary else "a change"
        is_compaction = operation == "replace"
        marks_rows = len(new) < len(added) and not is_compaction
        return Change(commit.snapshot_id, commit.parent_snapshot_id, operation, new, gone, is_compaction, marks_rows)

    @contextlib.contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (ValueError, ValidationError, EOFError, FileNotFoundError, NotImplementedError) as error:
            if "equality delete" in str(error):
                raise self.unsupported("equality deletes", _REWRITE) from error
            raise self.unreadable(error) from error


def _of_latest_table(numbers: dict[str, int]) -> dict[str, int]:
    """A dropped table leaves its metadata beside its successor's, whose numbers start again."""

    def stamp(path: str) -> tuple[int, str]:
        try:
            metadata = FromInputFile.table_metadata(_Input(path))
        except (ValueError, ValidationError, EOFError, FileNotFoundError):
            # It is being written or removed. If it is the newest, opening it says so.
            return 0, ""
        return metadata.last_updated_ms, str(metadata.table_uuid)

    ordered, uses = sorted(numbers, key=numbers.__getitem__), collections.Counter(numbers.values())
    telling = {*ordered[:1], *ordered[-1:], *(path for path in ordered if uses[numbers[path]] > 1)}
    if len({table for _, table in map(stamp, telling)} - {""}) < 2:
        return numbers
    stamps = {path: stamp(path) for path in numbers}
    _, latest = max(stamps.values())
    return {path: number for path, number in numbers.items() if stamps[path][1] == latest}


def _newest_metadata(root: str) -> str:
    paths = [file.path for file in files.list_files(files.join(root, "metadata"))]
    numbers = {path: int(found[1]) for path in paths if (found := _METADATA.search(path))}
    numbers = _of_latest_table(numbers)
    highest = max(numbers.values(), default=0)
    newest = [path for path, number in numbers.items() if number == highest]
    if len(newest) != 1:
        rivals = f" among {listing((path.rpartition('/')[2] for path in newest), 3)}" if newest else ""
        raise InputError(
            f"Only its catalog knows the current metadata of the Iceberg table {root}{rivals}. "
            "Pass the .metadata.json file that the catalog names."
        )
    return newest[0]
