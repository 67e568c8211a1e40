"""A folder of immutable numbered versions, and a pointer to the current one that is written last."""

import contextlib
import copy
import fcntl
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from importlib import metadata
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from pydantic import ValidationError

from incdt_core.learners.registry import keeps_raw_rows
from incdt_core.models.cut_off import cut_off_of
from incdt_core.models.kinds import MODEL_KINDS
from incdt_core.models.model import Model
from incdt_core.quality.drift import reference_rows
from incdt_core.rows.binned_rows import BINNED_FILES, binned, unbinned
from incdt_core.rows.reservoir import RESERVOIR_FILE, first_rows_unless_whole
from incdt_schemas import arrays
from incdt_schemas.arrays import Arrays, require
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.errors import InputError
from incdt_schemas.limits import MOST_DEPTH, most_stored_bytes
from incdt_schemas.records.manifest import FORMAT, Event, Manifest, Pointer, Training
from incdt_schemas.records.record import Record
from incdt_schemas.records.reservoir_size import OFF
from incdt_schemas.storage import arrow_files, files

POINTER = "current.json"
MANIFEST = "manifest.json"
ENCODING = "encoding.json"
STATE = "state.npz.zst"
CLAIM = "claim"
LOG = "log"
WORK = "_work"
_LOG_THREADS = 16
_ROUTINE = "routine"
_PRIVATE = ".private"
_REMEDY = "Restore it from a copy, pass another --version, or train into a new folder."

Stored = TypeVar("Stored", bound=Record)


def software_version() -> str:
    return metadata.version("incdt")


@dataclass(frozen=True)
class Trained:
    """A model with all that its learner needs to go on: what a version holds."""

    model: Model
    training: Training
    state: Arrays
    # Files made from customers' rows, by name. A user may delete them, and the version still works.
    raw_rows: Mapping[str, bytes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", _as_trained(self.model, self.training))

    def without_rows(self) -> "Trained":
        """All that a child needs of its parent."""
        return Trained(self.model, self.training, {})


class ModelStore:
    def __init__(self, folder: str | os.PathLike[str], *, is_private: bool = False) -> None:
        """A store in a work folder `is_private`, and keeps rows raw so that its run can go on exactly."""
        self.folder = files.absolute(folder)
        self._is_private = is_private
        # The highest number that this writer has seen. If the store has a higher one, another job is writing.
        self._last_claim: int | None = None

    @property
    def private_folder(self) -> str | None:
        """For the raw rows that runs need for a while. It lies beside the model, where there is room for that."""
        if files.is_remote(self.folder):
            is_in_bucket = "/" in self.folder.partition("://")[2].strip("/")
            return self.folder.rstrip("/") + _PRIVATE if is_in_bucket else None
        folder = Path(self.folder).resolve()
        beside = Path(f"{folder}{_PRIVATE}")
        nearest = next(path for path in (beside, *beside.parents) if path.exists())
        # What lies beside a container's volume is lost with the container.
        return str(beside) if os.access(nearest, os.W_OK) and not folder.is_mount() else None

    @property
    def work_folder(self) -> str:
        """For local runs. On an object store, a job may have the right to the model's prefix alone."""
        return files.join((not files.is_remote(self.folder) and self.private_folder) or self.folder, WORK)

    def remove_empty_work_folder(self) -> None:
        # Only an empty folder can be removed so.
        for folder in filter(None, [self.work_folder, self.private_folder]):
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    def versions(self) -> list[int]:
        """The whole versions: a manifest is a version's last file."""
        return [number for number, name in self._version_files() if name == MANIFEST]

    def current_version(self) -> int | None:
        pointer = self._pointer()
        return pointer.version if pointer else None

    def manifest(self, version: int | None = None) -> Manifest:
        """The manifest of a version, or of the current one."""
        if not isinstance(version, Integral | None):
            raise InputError(f"The version is {version!r}. Pass a whole number, or None for the current one.")
        number = self.current_version() if version is None else version
        if number is not None and files.exists(self.path(number, MANIFEST)):
            manifest = self._parse(Manifest, self.path(number, MANIFEST))
            if manifest.version != number:
                raise self._damaged(f"the manifest of version {number} names version {manifest.version}")
            return manifest
        if version is None and number is not None:
            raise self._damaged(f"its current version, {number}, is lost")
        if not (stored := self.versions()):
            raise InputError(f"There is no model in {self.folder}. Check --model, or make one with `incdt train`.")
        if version is None:
            raise InputError(
                f"The model in {self.folder} has no current version. "
                f"Choose one with `incdt promote`; the newest is {stored[-1]}."
            )
        raise InputError(
            f"The model in {self.folder} has no version {version}. "
            f"Pass --version with one of {', '.join(map(str, stored))}."
        )

    def model(self, manifest: Manifest) -> Model:
        with self._refusing_damage(manifest):
            encoding = Encoding.model_validate_json(self.read(manifest, ENCODING))
            kinds = [kind for kind in MODEL_KINDS.values() if model_file(kind) in manifest.checksums]
            require(len(kinds) == 1, "it names no model that this release knows")
            model = kinds[0].from_arrays(encoding, arrays.unpack(self.read(manifest, model_file(kinds[0]))))
            encoding.label.typed_classes.validate()
            encoding.label.classes.index(manifest.training.positive)
            names = [encoding.label.name, *(column.name for column in encoding.columns)]
            require(len(set(names)) == len(names), "two columns have one name")
            encoding.check_derivations()
            require(len(set(encoding.label.classes)) == encoding.class_count, "two classes have one name")
            require(encoding.label.name == manifest.training.settings.label, "it names two labels")
        return _as_trained(model, manifest.training)

    def trained(self, manifest: Manifest) -> Trained:
        """A whole version, to go on learning from."""
        others = {ENCODING, STATE, *map(model_file, MODEL_KINDS.values()), *BINNED_FILES.values()}
        optional = sorted({*manifest.checksums, *BINNED_FILES} - others)
        raw_rows = {name: content for name in optional if (content := self.read_optional(manifest, name)) is not None}
        with self._refusing_damage(manifest):
            state = arrays.unpack(arrays.decompress(self.read(manifest, STATE), _most_bytes(manifest.training)))
        return Trained(self.model(manifest), manifest.training, state, raw_rows)

    def read_optional(self, manifest: Manifest, name: str) -> bytes | None:
        """A file of rows, decoded if it is binned. None where the version never had it, or a user has deleted it."""
        if name in BINNED_FILES and (codes := self.read_optional(manifest, BINNED_FILES[name])):
            try:
                return unbinned(codes, _most_bytes(manifest.training))
            except (ValueError, KeyError, OSError, pa.ArrowException) as error:
                raise arrow_files.damaged(BINNED_FILES[name]) from error
        if name not in manifest.checksums or not files.exists(self.path(manifest.version, name)):
            return None
        content, most_bytes = self.read(manifest, name), _most_bytes(manifest.training)
        try:
            size = arrow_files.unpacked_bytes(content)
        except ValueError as error:
            raise arrow_files.damaged(name) from error
        if size > most_bytes:
            raise InputError(
                f"The model's {name} unpacks to more than the limit of {most_bytes:,} bytes. Delete it, or restore it."
            )
        return content

    def read(self, manifest: Manifest, name: str) -> bytes:
        path = self.path(manifest.version, name)
        if not files.exists(path):
            raise self._damaged(f"version {manifest.version} has lost {name}")
        content = self._read(path, _most_bytes(manifest.training))
        if hashlib.sha256(content).hexdigest() != manifest.checksums.get(name):
            raise self._damaged(f"{name} of version {manifest.version} does not match its checksum")
        return content

    def path(self, version: int, name: str) -> str:
        if not re.fullmatch(r"\w[\w.-]{0,99}", name):
            raise self._damaged(f"version {version} names a file outside its folder")
        return files.join(self.version_folder(version), name)

    def version_folder(self, version: int) -> str:
        return files.join(self.folder, "versions", f"{version:06d}")

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Holds off other writers, in a way that never makes a restart wait.

        On local disk the system frees the lock when its holder dies. An object store has no lock, so of two writers
        the one that publishes second is refused.
        """
        files.require_claims(self.folder)
        if files.exists(self.folder):
            raise InputError(f"{self.folder} is a file. Pass a folder as --model.")
        # Refuses a store of a newer format, which this release might harm.
        self.current_version()
        if files.is_remote(self.folder):
            self._last_claim = self._highest_claim()
            yield
            return
        os.makedirs(self.folder, exist_ok=True)
        with open(files.join(self.folder, ".lock"), "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise self._in_use() from None
            self._last_claim = self._highest_claim()
            yield

    def publish(self, trained: Trained, *, promote: bool = True, version: int | None = None) -> Manifest:
        """Stores the next version. The caller is inside `writing`. Only a job's private store is told the `version`."""
        trained = trained if self._is_private else _as_stored(trained)
        contents = {
            ENCODING: trained.model.encoding.model_dump_json().encode(),
            model_file(type(trained.model)): arrays.pack(trained.model.to_arrays()),
            STATE: arrays.compress(arrays.pack(trained.state)),
            **trained.raw_rows,
        }
        _check_limits(trained, contents)
        version = version or self._claim()
        manifest = Manifest(
            format=FORMAT,
            version=version,
            created=datetime.now(UTC),
            software=software_version(),
            fingerprint=trained.model.fingerprint,
            training=trained.training,
            checksums={name: hashlib.sha256(content).hexdigest() for name, content in contents.items()},
        )
        for name, content in {**contents, MANIFEST: manifest.model_dump_json(indent=1).encode()}.items():
            files.write(self.path(version, name), content, durable=True)
        if promote:
            self.promote(version)
        return manifest

    def event(self, action: Any, **facts: Any) -> Event:
        """An entry for the log, of something about to be done."""
        return Event(time=datetime.now(UTC), action=action, previous=self.current_version(), **facts)

    def remove_damaged_pointer(self) -> None:
        """One of a newer format stays, since it is not damaged."""
        path = files.join(self.folder, POINTER)
        try:
            self._pointer()
        except InputError as error:
            if error.__cause__ is None:
                raise
            files.remove(path)

    def promote(self, version: int, event: Event | None = None) -> None:
        if (old := self._pointer()) and old.event:
            self.log(old.event)
        pointer = Pointer(format=FORMAT, version=version, event=event)
        files.write(files.join(self.folder, POINTER), pointer.model_dump_json().encode(), durable=True)

    def log(self, event: Event) -> None:
        """A file for each entry, since an object store cannot append. Writing one twice changes nothing."""
        name = f"{event.time:%Y%m%dT%H%M%S.%f}-{_ROUTINE if event.is_routine else event.action}.json"
        files.write(files.join(self.folder, LOG, name), event.model_dump_json().encode(), durable=True)

    def forget_routine_events(self, keep: int) -> None:
        logged = files.list_files(files.join(self.folder, LOG))
        files.remove_all(sorted(file.path for file in logged if file.path.endswith(f"-{_ROUTINE}.json"))[:-keep])

    def events(self) -> list[Event]:
        """The log, oldest first."""

        def read(path: str) -> Event | None:
            try:
                return Event.model_validate_json(self._read(path, most_stored_bytes(0)))
            except FileNotFoundError:
                # A running stream has just forgotten it.
                return None
            except ValidationError as error:
                raise InputError(f"The log entry {path} is damaged. Restore it, or delete it.") from error

        pointer = self._pointer()
        paths = [file.path for file in files.list_files(files.join(self.folder, LOG)) if file.path.endswith(".json")]
        with ThreadPoolExecutor(_LOG_THREADS) as threads:
            events = {*threads.map(read, paths), *([pointer.event] if pointer and pointer.event else [])}
        return sorted(filter(None, events), key=lambda event: event.time)

    def remove_version(self, version: int) -> None:
        # The manifest goes first, so that a kill leaves no version that only looks whole.
        files.remove(self.path(version, MANIFEST))
        files.remove_folder(self.version_folder(version))

    def prune(self, keep: int, protected: Collection[int] = ()) -> list[int]:
        """Removes all but the newest `keep` whole versions, the current one and the protected. Returns what went."""
        numbers = sorted({number for number, _ in self._version_files()})
        # The highest number stays even if it is half written, or it would be used again.
        kept = {*self.versions()[::-1][:keep], *numbers[-1:], self.current_version(), *protected}
        removed = [number for number in numbers if number not in kept]
        for number in removed:
            self.remove_version(number)
        return removed

    def _pointer(self) -> Pointer | None:
        path = files.join(self.folder, POINTER)
        remedy = "Choose the current version again with `incdt promote`."
        return self._parse(Pointer, path, remedy) if files.exists(path) else None

    def _claim(self) -> int:
        """The next number. That of a version which a killed job left half written is not used again."""
        highest = self._highest_claim()
        if self._last_claim not in (None, highest) or not files.create_if_absent(self.path(highest + 1, CLAIM), b""):
            raise self._in_use()
        self._last_claim = highest + 1
        return self._last_claim

    def _highest_claim(self) -> int:
        return max((number for number, _ in self._version_files()), default=0)

    def _in_use(self) -> InputError:
        return InputError(f"Another job is writing to {self.folder}. Wait for it to end, or pass another --model.")

    def _version_files(self) -> list[tuple[int, str]]:
        folder = files.join(self.folder, "versions")
        matches = (
            re.fullmatch(r"([0-9]+)/(.+)", files.relative(file.path, folder)) for file in files.list_files(folder)
        )
        return sorted((int(match[1]), match[2]) for match in matches if match)

    def _read(self, path: str, most_bytes: int) -> bytes:
        name = files.relative(path, self.folder)
        if not files.is_remote(path) and not Path(path).resolve().is_relative_to(Path(self.folder).resolve()):
            raise self._damaged(f"{name} is a link that leads out of its folder")
        if (file := files.info(path)) and file.size > most_bytes:
            raise self._damaged(f"{name} is larger than the limit of {most_bytes:,} bytes")
        return files.read(path)

    def _parse(self, record: type[Stored], path: str, remedy: str = _REMEDY) -> Stored:
        content = self._read(path, most_stored_bytes(0))
        try:
            stored_format = json.loads(content)["format"]
            if stored_format <= FORMAT:
                return record.model_validate_json(content)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise self._damaged(f"{files.relative(path, self.folder)} cannot be read", remedy) from error
        raise InputError(
            f"The model in {self.folder} has format {stored_format}, which is newer than this release's {FORMAT}. "
            "Upgrade incdt."
        )

    @contextlib.contextmanager
    def _refusing_damage(self, manifest: Manifest) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (ValueError, pa.ArrowException) as error:
            fault = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            raise self._damaged(f"version {manifest.version} is not valid ({fault})") from error

    def _damaged(self, fault: str, remedy: str = _REMEDY) -> InputError:
        return InputError(f"The model in {self.folder} is damaged: {fault}. {remedy}")


def _as_trained(model: Model, training: Training) -> Model:
    if model.errors != training.errors:
        model = copy.copy(model)
        model.errors = training.errors
    if training.settings.decision_threshold is None:
        return model.with_cut_off(None)
    return model.with_cut_off(cut_off_of(training.settings, model.encoding.label.classes.index(training.positive)))


def _as_stored(trained: Trained) -> Trained:
    """A model's folder gets copied to servers, so it holds raw rows only where they are needed or asked for."""
    settings, encoding = trained.training.settings, trained.model.encoding
    if settings.reservoir != OFF and keeps_raw_rows(settings):
        return trained
    stored = {name: content for name, content in trained.raw_rows.items() if name not in BINNED_FILES}
    for name, binned_name in BINNED_FILES.items():
        if settings.reservoir != OFF and (rows := trained.raw_rows.get(name)):
            if name == RESERVOIR_FILE:
                rows = first_rows_unless_whole(rows, trained.training.rows, reference_rows(len(encoding.columns)))
            stored[binned_name] = binned(rows, encoding)
    return replace(trained, raw_rows=stored)


def _most_bytes(training: Training) -> int:
    return most_stored_bytes(training.settings.memory)


def model_file(kind: type[Model]) -> str:
    return f"{kind.kind}.npz"


def _check_limits(trained: Trained, contents: Mapping[str, bytes]) -> None:
    """No version is stored that could not be loaded."""
    if trained.model.size.depth > MOST_DEPTH:
        raise InputError(
            f"The tree is {trained.model.size.depth:,} levels deep, and the limit is {MOST_DEPTH:,}. "
            "Leave out the column that numbers the rows, or choose another learner."
        )
    sizes = {name: len(content) for name, content in contents.items()}
    sizes |= {name: max(sizes[name], arrow_files.unpacked_bytes(rows)) for name, rows in trained.raw_rows.items()}
    for name, size in (sizes | {STATE: sum(array.nbytes + 1000 for array in trained.state.values())}).items():
        if size > _most_bytes(trained.training):
            raise InputError(
                f"The model's {name} would take {size:,} bytes, and the limit is {_most_bytes(trained.training):,}. "
                "Raise --memory, or lower the `reservoir` setting."
            )


class ModelVersion:
    """One version, fixed when this is made. Only its name is pickled, which keeps job graphs small."""

    def __init__(self, folder: str | os.PathLike[str], version: int | None = None) -> None:
        self.store = ModelStore(folder)
        self.version = self.store.manifest().version if version is None else version

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelVersion, (self.store.folder, self.version)

    @cached_property
    def manifest(self) -> Manifest:
        return self.store.manifest(self.version)

    @cached_property
    def model(self) -> Model:
        return self.store.model(self.manifest)
