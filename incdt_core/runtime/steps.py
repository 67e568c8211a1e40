"""The shape of a job that Beam spreads over workers: list tasks, run each anywhere, finish in one place."""

import abc
from typing import Any, Generic, TypeVar

import pyarrow as pa

from incdt_core.runtime.threads import map_in_threads
from incdt_schemas.storage import files

Task = TypeVar("Task")
Result = TypeVar("Result")

# Decoding holds a batch for each thread, and shares the GIL, so more threads add memory and little speed.
MOST_READING_THREADS = 8
# A process may take 1 GB plus three budgets. This is what Python and the libraries leave of the first.
_BYTES_FOR_TASKS = 550_000_000


def threads_within(memory: int, task_bytes: int) -> int:
    return min(max((_BYTES_FOR_TASKS + 3 * memory) // task_bytes, 1), MOST_READING_THREADS)


class Step(abc.ABC, Generic[Task, Result]):
    """A runner may repeat any call, so each writes whole files under fixed names."""

    @property
    def name(self) -> str:
        """Its label in a pipeline."""
        return type(self).__name__.removesuffix("Step")

    @property
    def most_threads(self) -> int:
        """How many of its tasks one process may run at once."""
        return MOST_READING_THREADS

    def is_done(self) -> bool:
        """Whether an earlier run has finished this step."""
        return False

    @abc.abstractmethod
    def tasks(self) -> list[Task]: ...

    @abc.abstractmethod
    def run(self, task: Task) -> Result: ...

    @abc.abstractmethod
    def finish(self, results: list[Result]) -> Any:
        """The results come in the order of the tasks."""


def run_in_process(step: Step[Any, Any]) -> None:
    step.finish(map_in_threads(step.run, step.tasks(), step.most_threads))


def release_freed_memory() -> None:
    """Allocators keep what each thread has freed, and the next step's memory would come on top of that."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()


class ProgressMarks:
    """Workers leave empty files whose names say how far they are. Beam's metrics arrive too late on Flink."""

    def __init__(self, scratch: str) -> None:
        self._folder = files.join(scratch, "progress")

    def mark(self, stage: str, part: int | str, rows: int) -> None:
        files.write(files.join(self._folder, stage, f"{part}_{rows}"), b"")

    def rows(self, stage: str) -> int:
        names = (file.path.rpartition("/")[2] for file in files.list_files(files.join(self._folder, stage)))
        rows_by_part = dict(name.rsplit("_", 1) for name in names if not name.startswith("."))
        return sum(map(int, rows_by_part.values()))
