"""Folders and globs over a store that has only a flat list of names."""

import abc
import contextlib
import fnmatch
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from incdt_schemas.storage.file_system import FileInfo, FileSystem

_WILDCARD = re.compile(r"[*?[]")


class FlatFileSystem(FileSystem):
    @abc.abstractmethod
    def starting_with(self, prefix: str) -> list[FileInfo]: ...

    @abc.abstractmethod
    def upload(self, local_path: Path, path: str) -> None:
        """The file appears only once all of it has arrived."""

    def list_files(self, folder: str) -> list[FileInfo]:
        return self.starting_with(folder.rstrip("/") + "/")

    def remove_folder(self, folder: str) -> None:
        self.remove_all([file.path for file in self.list_files(folder)])

    def match(self, pattern: str) -> list[FileInfo]:
        wildcard = _WILDCARD.search(pattern)
        if not wildcard:
            file = self.info(pattern)
            return [file] if file else self.list_files(pattern)
        parts = pattern.split("/")
        candidates = self.starting_with(pattern[: wildcard.start()])
        return [file for file in candidates if _matches(parts, file.path.split("/"))]

    @contextlib.contextmanager
    def writing(self, path: str, durable: bool) -> Iterator[BinaryIO]:
        # The content is finished on local disk first, so that an error in the caller publishes nothing.
        with tempfile.TemporaryDirectory(prefix="incdt-upload-") as folder:
            spool = Path(folder, "content")
            with spool.open("wb") as file:
                yield file
            self.upload(spool, path)


def _matches(parts: list[str], names: list[str]) -> bool:
    """Whether `glob` would match the file, or a folder above it. As on disk, wildcards pass over hidden names."""
    if parts == [""]:  # A final slash asks for folders.
        return bool(names)
    if not parts or not names:
        return not parts
    part, name = parts[0], names[0]
    visible = not name.startswith(".") or part.startswith(".")
    if part == "**":
        return _matches(parts[1:], names) or (visible and _matches(parts, names[1:]))
    return visible and fnmatch.fnmatchcase(name, part) and _matches(parts[1:], names[1:])
