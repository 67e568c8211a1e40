"""The operations of `files` on Beam's file systems: S3, Google Cloud Storage, Azure and HDFS."""

import contextlib
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any, BinaryIO

from apache_beam.io.filesystem import BeamIOError, CompressionTypes
from apache_beam.io.filesystems import FileSystems

from incdt_schemas.errors import InputError
from incdt_schemas.files import FileInfo, join

_COPY_BYTES = 1 << 24


def _file_system(path: str) -> Any:
    try:
        return FileSystems.get_filesystem(path)
    except (ValueError, BeamIOError) as error:
        raise InputError(
            f"Beam has no file system for {path}. Check the scheme, and install apache-beam's aws, gcp or azure extra."
        ) from error


def _matching(pattern: str) -> list[FileInfo]:
    matched = _file_system(pattern).match([pattern])[0].metadata_list
    return [
        FileInfo(file.path, file.size_in_bytes, file.last_updated_in_seconds)
        for file in matched
        if not file.path.endswith("/")
    ]


def info(path: str) -> FileInfo | None:
    file_system = _file_system(path)
    if not file_system.exists(path):
        return None
    file = file_system.metadata(path)
    return FileInfo(path, file.size_in_bytes, file.last_updated_in_seconds)


def list_files(folder: str) -> list[FileInfo]:
    return _matching(join(folder, "**"))


def match(pattern: str) -> set[FileInfo]:
    return {*_matching(pattern), *list_files(pattern)}


def reading(path: str) -> BinaryIO:
    return _file_system(path).open(path, compression_type=CompressionTypes.UNCOMPRESSED)


@contextlib.contextmanager
def writing(path: str) -> Iterator[BinaryIO]:
    # Closing an upload publishes it, even after an error, so the content is finished on local disk first.
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        file_system = _file_system(path)
        folder, name = file_system.split(path)
        target = join(folder, f".{name}.{uuid.uuid4().hex}.tmp") if file_system.has_dirs() else path
        upload = file_system.create(target, compression_type=CompressionTypes.UNCOMPRESSED)
        shutil.copyfileobj(spool, upload, _COPY_BYTES)
        upload.close()
        if target != path:
            rename(target, path)


def rename(source: str, target: str) -> None:
    _file_system(source).rename([source], [target])


def remove(paths: list[str]) -> None:
    if paths:
        _file_system(paths[0]).delete(paths)
