"""From the files, folders and globs that a user names to a sorted list of parts."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.manifest import Training
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.databases.connections import address_of
from incdt_schemas.sources.databases.source import Read
from incdt_schemas.sources.lakes.source import filtered, lake_parts, partition_keys
from incdt_schemas.sources.parquet import PARQUET
from incdt_schemas.sources.partitions import parse_where, require_keys
from incdt_schemas.sources.registry import format_of
from incdt_schemas.sources.source import Part
from incdt_schemas.sources.table_formats import refuse_table_format, refuse_table_format_above
from incdt_schemas.sources.text import c45_names
from incdt_schemas.sources.text.source import sniffed_format
from incdt_schemas.storage import files

_GLOB = re.compile(r"[*?\[]")


class Inputs(NamedTuple):
    files: list[Part]
    # Visible files in the folders that are in no format that we read.
    passed_over: list[str]
    # How to read each part that is a database's table. It holds passwords, and so stays with the launcher.
    reads: Mapping[Part, Read] = {}

    def for_training(
        self, settings: TrainSettings, before: Training | None = None, *, rows_are_new: bool = False
    ) -> "Inputs":
        """A database's table will leave a watermark, and give only the rows that came since `before`."""
        reads = [
            read.continued(settings, before.watermarks, rows_are_new=rows_are_new)
            if before
            else Read(read.address, settings)
            for part, read in self.reads.items()
            if part in self.files
        ]
        by_part = {read.part(): read for read in reads}
        others = (part for part in self.files if part not in self.reads)
        return self._replace(files=sorted([*others, *by_part]), reads=by_part)


def find_inputs(inputs: Sequence[str], where: str | None = None) -> Inputs:
    if not inputs:
        raise InputError("No input was given. Pass a file, a folder or a glob.")
    found: dict[str, Part] = {}
    passed_over: list[str] = []
    reads: dict[Part, Read] = {}
    for name in inputs:
        if address := address_of(name):
            found[address.path] = part = Read(address).part()
            reads[part] = Read(address)
            continue
        expanded = _expand(name)
        found |= {file.path: file for file in expanded.files}
        passed_over += expanded.passed_over
    data_files = sorted(found.values())
    if len(data_files) > 1 or not (reads or files.exists(files.absolute(inputs[0]))):
        refuse_table_format_above(file.path for file in data_files if file.format == PARQUET)
    return Inputs(data_files if where is None else _selected(data_files, where), passed_over, reads)


def _expand(name: str) -> Inputs:
    path = files.absolute(name)
    try:
        # A .names file stands for its rows.
        if file := files.info(c45_names.rows_path(path) if files.exists(path) else path):
            return Inputs(lake_parts(path, [file]) or [Part(*file, format_of(file) or sniffed_format(file.path))], [])
        root, candidates = path, files.list_files(path)
        if live := lake_parts(path, candidates):
            return Inputs(live, [])
        if not candidates and (wildcard := _GLOB.search(path)):
            root, candidates = path[: wildcard.start()].rpartition("/")[0], files.match(path)
        refuse_table_format(file.path for file in candidates)
        visible = [file for file in candidates if not is_hidden(files.relative(file.path, root))]
        # The rows of a .test file are held out, so they are read only where they are named.
        held_out = {file for file in visible if root == path and c45_names.is_held_out(file.path)}
        parts = [Part(*file, found) for file in visible if file not in held_out and (found := format_of(file))]
    except PermissionError as error:
        raise InputError(f"{error.filename} may not be read. Check its permissions.") from error
    if not visible:
        raise InputError(f"No file was found at {name}. Check the path.")
    if not parts:
        raise InputError(
            f"{name} holds no Parquet, CSV, Excel, JSON, ARFF or C4.5 file. Check the path, or name a file directly."
        )
    # Beside other data files, a .json file is a schema or a manifest more often than rows.
    # The same goes for a workbook, which is more often a description of the columns.
    data = [part for part in parts if not part.path.lower().endswith((".json", ".xlsx", ".xlsm"))]
    data = data or [part for part in parts if not part.path.lower().endswith(".json")] or parts
    others = {file.path for file in visible} - {part.path for part in data}
    return Inputs(data, [path for path in sorted(others) if not c45_names.is_header(path)])


def is_hidden(relative_path: str) -> bool:
    """Writers keep markers and unfinished files under names that start with `.` or `_`, and Excel a lock under `~$`."""
    return any(name.startswith((".", "_", "~$")) and "=" not in name for name in relative_path.split("/"))


def _selected(data_files: list[Part], where: str) -> list[Part]:
    conditions = parse_where(where)
    require_keys(conditions, {key for file in data_files for key in partition_keys(file)})
    selected = [part for file in data_files if (part := filtered(file, where))]
    if not selected:
        raise InputError(f"No partition matches --where {quoted(where)}. Widen the filter.")
    return selected
