"""Files by path or URL. `FileSystem` says what each operation promises."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO

import xxhash

from incdt_schemas.errors import InputError
from incdt_schemas.storage import local_disk
from incdt_schemas.storage.file_system import SECONDS_BETWEEN_WRITES, FileInfo, FileSystem

_SCHEME = re.compile(r"[a-zA-Z][-a-zA-Z0-9+.]*://")
_DATABASE = re.compile(r"(?i)(jdbc:|postgres|mysql|mariadb|mssql|oracle|redshift|snowflake|sqlite|duckdb)[\w+]*://")
_CACHED_BLOCK_BYTES = 1 << 19
_REMOTE_BLOCK_BYTES = 1 << 22


def is_remote(path: str) -> bool:
    return _SCHEME.match(path) is not None


def _system(path: str) -> FileSystem:
    if not is_remote(path):
        return local_disk
    # This imports Beam, which takes most of a second.
    from incdt_schemas.storage.remote import schemes

    return schemes.file_system_of(path)


def absolute(path: str | os.PathLike[str]) -> str:
    """A path that means the same to a worker with another working folder."""
    path = os.fspath(path).removeprefix("file://")
    if not path:
        raise InputError("A path is empty, as an unset variable would leave it. For the current folder, write `.`.")
    if _DATABASE.match(path):
        # The address may hold a password.
        raise InputError(
            f"A {path.partition('://')[0]}:// address cannot stand here. Only a command that reads a table takes a "
            "database, and only as postgresql://HOST/DATABASE?table=NAME or FILE.duckdb?table=NAME."
        )
    return path.rstrip("/") if is_remote(path) else os.path.abspath(os.path.expanduser(path))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def relative(path: str, folder: str) -> str:
    return path[len(folder.rstrip("/")) + 1 :] if folder else path


def common_folder(paths: Iterable[str]) -> str:
    """Below it, the files of partitions have different names."""
    folders = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    return "/".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, folders))


def is_within(path: str, folder: str) -> bool:
    """Whether the path is the folder, or lies below it."""
    return join(path, "").startswith(join(folder, ""))


def info(path: str) -> FileInfo | None:
    return _system(path).info(path)


def exists(path: str) -> bool:
    return info(path) is not None


def list_files(folder: str) -> list[FileInfo]:
    return sorted(_system(folder).list_files(folder))


def match(pattern: str) -> list[FileInfo]:
    return sorted(_system(pattern).match(pattern))


def reading(path: str) -> BinaryIO:
    return _system(path).reading(path)


def read(path: str, start: int = 0, length: int = -1) -> bytes:
    return _system(path).read(path, start, length)


def read_into(path: str, start: int, target: memoryview) -> bool:
    """Fills `target` with the bytes from `start` on. False where the file is too short."""
    if not is_remote(path):
        with open(path, "rb") as file:
            file.seek(start)
            return file.readinto(target) == len(target)
    content = read(path, start, len(target))
    target[: len(content)] = content
    return len(content) == len(target)


def writing(path: str, *, durable: bool = False) -> AbstractContextManager[BinaryIO]:
    return _system(path).writing(path, durable)


def write(path: str, content: bytes, *, durable: bool = False) -> None:
    with writing(path, durable=durable) as file:
        file.write(content)


def create_if_absent(path: str, content: bytes) -> bool:
    return _system(path).create_if_absent(path, content)


def require_claims(folder: str) -> None:
    """Refuses a folder in which `create_if_absent` would fail, before any work is spent."""
    if is_remote(folder):
        from incdt_schemas.storage.remote import schemes

        schemes.require_claims(folder)


def seconds_between_writes(path: str) -> float:
    """How long a file that has just been written makes its next writer wait."""
    return SECONDS_BETWEEN_WRITES.get(path.partition("://")[0], 0.0)


def rename(source: str, target: str) -> None:
    """Within one disk or bucket."""
    _system(source).rename(source, target)


def remove(path: str) -> None:
    _system(path).remove(path)


def remove_all(paths: Sequence[str]) -> None:
    """Within one disk or bucket, in any order."""
    if paths:
        _system(paths[0]).remove_all(paths)


def remove_folder(folder: str) -> None:
    _system(folder).remove_folder(folder)


def checksum(path: str) -> str:
    """The XXH3-128 of all of a file's bytes. SHA-256 would take as long as decoding the file."""
    return checksums(path, 0)[0]


def checksums(path: str, start_bytes: int) -> tuple[str, str]:
    """Of the whole file, and of its first bytes."""
    digest, block_bytes = xxhash.xxh3_128(), _REMOTE_BLOCK_BYTES if is_remote(path) else _CACHED_BLOCK_BYTES
    with reading(path) as file:
        while start_bytes and (block := file.read(min(start_bytes, block_bytes))):
            digest.update(block)
            start_bytes -= len(block)
        of_start = digest.hexdigest()
        while block := file.read(block_bytes):
            digest.update(block)
    return digest.hexdigest(), of_start
