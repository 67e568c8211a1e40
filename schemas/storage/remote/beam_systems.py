"""Beam's own file systems, for Azure, HDFS and any scheme that a user registers, and the flags that they are given."""

import functools
import glob
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from apache_beam.io.filesystem import BeamIOError, CompressionTypes
from apache_beam.io.filesystems import FileSystems
from apache_beam.io.localfilesystem import LocalFileSystem
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, S3Options

from incdt_schemas.errors import InputError
from incdt_schemas.storage.file_system import FileInfo
from incdt_schemas.storage.remote.object_store import FlatFileSystem

_COPY_BYTES = 1 << 24


class FlagReceiver(LocalFileSystem):
    """Beam has no getter for the options of its file systems, but hands them to any file system that it builds."""

    def __init__(self, pipeline_options: Any) -> None:
        super().__init__(pipeline_options)
        self.options = pipeline_options

    @classmethod
    def scheme(cls) -> str:
        return "incdt-flags"


class StoreFlags(NamedTuple):
    """Beam's flags that bear on a bucket."""

    s3_access_key_id: str | None
    s3_secret_access_key: str | None
    s3_session_token: str | None
    s3_endpoint_url: str | None
    s3_region_name: str | None
    s3_api_version: str | None
    s3_verify: str | bool | None
    s3_disable_ssl: bool | None
    impersonate_service_account: str | None
    gcp_oauth_scopes: tuple[str, ...]


def current_flags() -> StoreFlags:
    """Those of the last pipeline that this process built, or of the one that it works for."""
    options = FileSystems.get_filesystem(f"{FlagReceiver.scheme()}://").options or {}
    values = _values_of(options) if isinstance(options, PipelineOptions) else options
    flags: dict[str, Any] = {name: values.get(name) for name in StoreFlags._fields}
    flags["gcp_oauth_scopes"] = tuple(flags["gcp_oauth_scopes"] or GoogleCloudOptions.OAUTH_SCOPES)
    return StoreFlags(**flags)


@functools.lru_cache(maxsize=4)
def _values_of(options: PipelineOptions) -> dict[str, Any]:
    s3, google = options.view_as(S3Options), options.view_as(GoogleCloudOptions)
    return {name: getattr(s3 if name.startswith("s3_") else google, name) for name in StoreFlags._fields}


class BeamFileSystem(FlatFileSystem):
    def __init__(self, path: str) -> None:
        try:
            self._system = FileSystems.get_filesystem(path)
        except (ValueError, BeamIOError) as error:
            raise InputError(
                f"Beam has no file system for {path}. Check the scheme, and install apache-beam's gcp or azure extra."
            ) from error

    def info(self, path: str) -> FileInfo | None:
        if not self._system.exists(path):
            return None
        file = self._system.metadata(path)
        return FileInfo(path, file.size_in_bytes, file.last_updated_in_seconds)

    def starting_with(self, prefix: str) -> list[FileInfo]:
        matched = self._system.match([glob.escape(prefix) + "**"])[0].metadata_list
        return [
            FileInfo(file.path, file.size_in_bytes, file.last_updated_in_seconds)
            for file in matched
            if not file.path.endswith("/")
        ]

    def reading(self, path: str) -> BinaryIO:
        if not self._system.exists(path):
            raise FileNotFoundError(path)
        return self._system.open(path, compression_type=CompressionTypes.UNCOMPRESSED)

    def read(self, path: str, start: int, length: int) -> bytes:
        with self.reading(path) as file:
            file.seek(start)
            return file.read(length)

    def upload(self, local_path: Path, path: str) -> None:
        folder, _, name = path.rpartition("/")
        target = f"{folder}/.{name}.{uuid.uuid4().hex}.tmp" if self._system.has_dirs() else path
        with local_path.open("rb") as source:
            writer = self._system.create(target, compression_type=CompressionTypes.UNCOMPRESSED)
            shutil.copyfileobj(source, writer, _COPY_BYTES)
            # Closing publishes the object, so it is not closed after an error.
            writer.close()
        if target != path:
            self.rename(target, path)

    def create_if_absent(self, path: str, content: bytes) -> bool:
        raise no_claims(path)

    def rename(self, source: str, target: str) -> None:
        self._system.rename([source], [target])

    def remove(self, path: str) -> None:
        # Some file systems refuse to delete what is not there.
        if self._system.exists(path):
            self._system.delete([path])

    def remove_all(self, paths: Sequence[str]) -> None:
        try:
            self._system.delete(list(paths))
        except BeamIOError:
            for path in paths:
                self.remove(path)


def no_claims(path: str) -> InputError:
    return InputError(
        f"A model cannot be stored in {path}: its file system has no conditional write. Use a local folder, "
        "or s3:// or gs:// with no empty folder name in the path, from a process that was not forked."
    )
