"""Where training runs keep their work, who may use it, and when it is removed.

On a local disk the model's lock keeps other runs out. An object store has no lock, so there a run renews a mark in its
folder. A run of the same files and settings takes the folder over at once, and any other leaves a marked folder alone.
"""

import contextlib
import hashlib
import os
import threading
import time
import uuid
from collections.abc import Iterator

from incdt_core.store.versions import WORK, ModelStore, software_version
from incdt_core.training.tables.job import Plan, TrainingJob
from incdt_pipelines.console import say
from incdt_pipelines.jobs.runner import Runner
from incdt_schemas.errors import InputError, JobError
from incdt_schemas.storage import files
from incdt_schemas.storage.file_system import AccessRefusedError

_OWNER = "owner"
_ALIVE = "alive"
_SECONDS_BETWEEN_MARKS = 60
# Long enough for an outage, and for clocks that differ.
_SECONDS_UNTIL_DEAD = 3600


class RunFolder(TrainingJob):
    """As its launcher holds it."""

    def __init__(self, folder: str, is_locked: bool) -> None:
        super().__init__(folder)
        self._token = None if is_locked else uuid.uuid4().hex.encode()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        if self._token is None:
            yield
            return
        files.write(self.path(_OWNER), self._token)
        is_over = threading.Event()

        def mark() -> None:
            while not is_over.wait(_SECONDS_BETWEEN_MARKS):
                # A store that is out of reach fails the run itself, with the reason.
                with contextlib.suppress(OSError, InputError):
                    files.write(self.path(_ALIVE), b"")

        threading.Thread(target=mark, daemon=True).start()
        try:
            yield
        finally:
            is_over.set()

    def is_own(self) -> bool:
        try:
            return self._token is None or files.read(self.path(_OWNER)) == self._token
        except FileNotFoundError:
            return False

    def require_own(self) -> None:
        if not self.is_own():
            raise InputError("Another job is training on the same files, and has taken this run over.")


def work_folder(store: ModelStore, work_dir: str | None, runner: Runner) -> str:
    """Where the runs of one model keep their work."""
    chosen = work_dir or (None if runner.is_local else runner.temp_location)
    if not chosen:
        return store.work_folder
    return files.join(files.absolute(chosen), f"incdt-{_digest(store.folder)}")


@contextlib.contextmanager
def resumable_job(store: ModelStore, parent: str, identity: object) -> Iterator[RunFolder]:
    """The same files and settings lead to the same folder, which is how a killed job finds its work."""
    job = RunFolder(files.join(parent, f"run-{_digest(identity, software_version())}"), _is_locked(store))
    remove_old_work(store, parent, job)
    if job.has(Plan):
        say("Resuming an interrupted run.")
    else:
        job.remove()
    try:
        with job.held():
            yield job
    except AccessRefusedError:
        raise
    except InputError:
        job.require_own()
        # Running again would meet the same fault, so there is nothing to resume.
        _remove(job, store)
        raise
    except (FileNotFoundError, JobError):
        # A run that took over may have removed what this one was reading.
        job.require_own()
        raise
    if job.is_own():
        _remove(job, store)


def remove_old_work(store: ModelStore, parent: str, kept: TrainingJob | None = None) -> None:
    """What killed runs with other files or settings left."""
    if _is_locked(store) and parent != (inside := files.join(store.folder, WORK)):
        # Earlier releases worked there, and a killed run's files hold raw rows.
        files.remove_folder(inside)
    last_written: dict[str, float] = {}
    for file in files.list_files(parent):
        name = files.relative(file.path, parent).partition("/")[0]
        last_written[name] = max(last_written.get(name, 0), file.modified)
    for name, written in last_written.items():
        is_dead = _is_locked(store) or time.time() - written > _SECONDS_UNTIL_DEAD
        if name.startswith("run-") and is_dead and (kept is None or files.join(parent, name) != kept.folder):
            _remove(TrainingJob(files.join(parent, name)), store)


def _is_locked(store: ModelStore) -> bool:
    return not files.is_remote(store.folder)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _remove(job: TrainingJob, store: ModelStore) -> None:
    job.remove()
    parent = os.path.dirname(job.folder)
    if os.path.isdir(parent) and not os.listdir(parent):
        os.rmdir(parent)
    store.remove_empty_work_folder()
