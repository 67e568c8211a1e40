"""The `FileSystem` of one bucket, through obstore, which sends and retries every request."""

import contextlib
import errno
import functools
import io
import itertools
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, ParamSpec, TypeVar

from obstore import exceptions

from incdt_schemas.errors import InputError
from incdt_schemas.storage.file_system import SECONDS_BETWEEN_WRITES, AccessRefusedError, FileInfo, TransientStoreError
from incdt_schemas.storage.remote.beam_systems import BeamFileSystem
from incdt_schemas.storage.remote.object_store import FlatFileSystem
from incdt_schemas.storage.remote.services import RETRIES, Service

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta
    from obstore.store import ObjectStore

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_READ_AHEAD_BYTES = 1 << 18
_MULTIPART_BYTES = 1 << 25
_PART_BYTES = 1 << 23
_MOST_PARTS = 10_000
_MOST_COPIED_BYTES = 5 << 30
_THREADS = 16
# obstore has one class for most failures, and gives the answer's status and code only in its text.
_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"(?:<Code>|\(code: )(\w+)")
_UNNAMEABLE_KEY = re.compile(r"InvalidPath|EmptySegment|BadSegment")


def _repeated(operation: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """obstore gives up on a listing that breaks off, and on a write whose answer is lost. Ours are safe to repeat."""

    @functools.wraps(operation)
    def repeating(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        deadline, backoff = time.monotonic() + RETRIES["retry_timeout"].total_seconds(), RETRIES["backoff"]
        for attempt in range(RETRIES["max_retries"]):
            try:
                return operation(*arguments, **options)
            except TransientStoreError:
                if time.monotonic() > deadline:
                    raise
            pause = backoff["init_backoff"].total_seconds() * backoff["base"] ** attempt
            time.sleep(min(pause, backoff["max_backoff"].total_seconds()))
        return operation(*arguments, **options)

    return repeating


class Bucket(FlatFileSystem):
    def __init__(self, service: Service, store: "ObjectStore") -> None:
        self._service, self._store = service, store
        # A stream lists the same folder again and again.
        self._is_object = functools.lru_cache(maxsize=1 << 16)(lambda file: self.info(file.path) is not None)
        self._written_at: dict[str, float] = {}

    def info(self, path: str) -> FileInfo | None:
        if not _key(path) or path.endswith("/"):
            return None
        try:
            return self._file(self._head(path))
        except FileNotFoundError:
            return None
        except AccessRefusedError:
            # Keys that are confined to `team/` may not ask about `team`.
            if self._may_list(path) and not self._may_list(path.rpartition("/")[0]):
                return None
            raise

    @_repeated
    def starting_with(self, prefix: str) -> list[FileInfo]:
        with self._explaining(prefix):
            try:
                found = set(map(self._file, self._entries(_key(prefix))))
            except (exceptions.BaseError, ValueError) as error:
                if _UNNAMEABLE_KEY.search(str(error)):
                    return BeamFileSystem(prefix).starting_with(prefix)
                raise
        # Consoles and Hadoop mark a folder with an empty object `name/`, which obstore lists as `name`.
        parents = {file.path.rpartition("/")[0] for file in found}
        doubtful = [file for file in found if not file.size and file.path not in parents]
        with ThreadPoolExecutor(_THREADS) as threads:
            empty_files = list(itertools.compress(doubtful, threads.map(self._is_object, doubtful)))
        return [file for file in found if file.size] + empty_files

    def reading(self, path: str) -> BinaryIO:
        return io.BufferedReader(_RangeReader(self, path, self._head(path)), _READ_AHEAD_BYTES)

    @_repeated
    def read(self, path: str, start: int, length: int, e_tag: str | None = None) -> bytes:
        """One request for just these bytes. With an `e_tag`, it fails if the object has been replaced."""
        if length == 0:
            self._head(path)
            return b""
        options: GetOptions = {"if_match": e_tag} if e_tag else {}
        if start or length > 0:
            options["range"] = (start, start + length) if length > 0 else {"offset": start}
        with self._explaining(path):
            try:
                return self._store.get(_key(path), options=options).bytes().to_bytes()
            except exceptions.PreconditionError:
                raise InputError(f"{path} was replaced while it was being read. Run again once it is final.") from None
            except exceptions.GenericError as error:
                if _status(error) == 416:  # The range starts past the end.
                    return b""
                raise

    @_repeated
    def upload(self, local_path: Path, path: str) -> None:
        size = local_path.stat().st_size
        part_bytes = max(_PART_BYTES, size // _MOST_PARTS + 1)
        with self._paced(path), self._explaining(path):
            self._store.put(_key(path), local_path, use_multipart=size >= _MULTIPART_BYTES, chunk_size=part_bytes)

    def create_if_absent(self, path: str, content: bytes) -> bool:
        return self._claim(path, content, writer=uuid.uuid4().hex)

    @_repeated
    def _claim(self, path: str, content: bytes, writer: str) -> bool:
        with self._explaining(path):
            with contextlib.suppress(exceptions.AlreadyExistsError):
                self._store.put(_key(path), content, mode="create", attributes={"writer": writer})
                return True
            # After a lost answer, a retry meets the object that its own first attempt wrote.
            # If there is no object, the refusal was for another writer's attempt, which may yet fail.
            with contextlib.suppress(FileNotFoundError):
                return writer in self._store.get(_key(path), options={"head": True}).attributes.values()
        raise TransientStoreError(f"{self._service.name} kept reporting conflicting writes to {path}. Run again.")

    def rename(self, source: str, target: str) -> None:
        size = self._head(source)["size"]
        if source == target:
            return
        if size <= _MOST_COPIED_BYTES:
            self._copy(source, target)
        else:
            with self.reading(source) as old, self.writing(target, durable=True) as new:
                shutil.copyfileobj(old, new, _PART_BYTES)
        self.remove(source)

    @_repeated
    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._explaining(path):
            self._store.delete(_key(path))

    @_repeated
    def remove_all(self, paths: Sequence[str]) -> None:
        if not paths:
            return
        try:
            with self._explaining(paths[0]):
                self._store.delete([_key(path) for path in paths])
        except FileNotFoundError:
            # Google Cloud Storage stops at a file that another process has removed.
            with ThreadPoolExecutor(_THREADS) as threads:
                list(threads.map(self.remove, paths))

    @_repeated
    def _copy(self, source: str, target: str) -> None:
        with self._explaining(target):
            self._store.copy(_key(source), _key(target))

    def _may_list(self, folder: str) -> bool:
        try:
            with self._explaining(folder):
                next(iter(self._store.list(_key(folder), chunk_size=1)), None)
        except AccessRefusedError:
            return False
        return True

    @contextlib.contextmanager
    def _paced(self, path: str) -> Iterator[None]:
        """Keeps this process's writes to one name as far apart as the store asks."""
        gap = SECONDS_BETWEEN_WRITES.get(path.partition("://")[0], 0.0)
        if path in (recent := self._written_at):
            time.sleep(max(recent[path] + gap - time.monotonic(), 0))
        yield
        if gap:
            now = time.monotonic()
            self._written_at = {name: at for name, at in self._written_at.items() if at + gap > now} | {path: now}

    def _entries(self, start: str) -> Iterator["ObjectMeta"]:
        """obstore lists only whole folders, so the start of a name is looked up in the folder above."""
        folder, _, name = start.rpartition("/")
        folders = [folder]
        if name:
            beside = self._store.list_with_delimiter(folder)
            yield from (entry for entry in beside["objects"] if entry["path"].startswith(start))
            folders = [each for each in beside["common_prefixes"] if each.startswith(start)]
        for each in folders:
            yield from self._store.list(each).collect()

    @_repeated
    def _head(self, path: str) -> "ObjectMeta":
        with self._explaining(path):
            return self._store.head(_key(path))

    def _file(self, entry: "ObjectMeta") -> FileInfo:
        # Listings can be more precise than HEAD, and the two must agree.
        modified = entry["last_modified"].replace(microsecond=0).timestamp()
        return FileInfo(f"{self._service.root}/{entry['path']}", entry["size"], modified)

    @contextlib.contextmanager
    def _explaining(self, path: str) -> Iterator[None]:
        """Rewords obstore's errors. The originals are dropped, since they can quote keys and URLs."""
        try:
            yield
        except (exceptions.BaseError, FileNotFoundError) as error:
            code = _CODE.search(str(error))
            status = 404 if isinstance(error, FileNotFoundError) else _status(error)
            raise self._service.failure(path, status, code[1] if code else None) from None


def _key(path: str) -> str:
    return path.partition("://")[2].partition("/")[2]


def _status(error: Exception) -> int | None:
    found = _STATUS.search(str(error))
    return int(found[1]) if found else None


class _RangeReader(io.RawIOBase):
    """obstore's own reader would join the bytes of two versions if the object were replaced meanwhile."""

    def __init__(self, bucket: Bucket, path: str, head: "ObjectMeta") -> None:
        self.name = path
        self._bucket, self._size, self._e_tag = bucket, head["size"], head["e_tag"]
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self.name)
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        content = self._take(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return self._take(self._size)

    def _take(self, length: int) -> bytes:
        length = min(length, self._size - self._position)
        content = self._bucket.read(self.name, self._position, length, self._e_tag) if length > 0 else b""
        self._position += len(content)
        return content
