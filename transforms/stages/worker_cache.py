"""Where a worker keeps a stream's stages between bundles.

They are caches of the store: open connections, the scoring model, and the tree as it has grown since the last commit.
A runner would encode them with every bundle if they were state, and any of them can be made again from the store.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from incdt_core.training.streams.job import StreamJob
from incdt_schemas.errors import InputError


@dataclass
class StageCache:
    """Holds a stage in a worker. A runner may make many copies of a DoFn there, and throw any of them away."""

    stage: Any = None
    # For the planner: the turn that it expects next.
    turn: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def clear(self) -> None:
        stage, self.stage = self.stage, None
        if hasattr(stage, "close"):
            stage.close()

    def current(self, incarnation: Any, make: Callable[[], Any]) -> Any:
        """If the state names another incarnation, this one has missed units while its key was on another worker."""
        if self.stage is None or self.stage.incarnation != incarnation.read():
            self.clear()
            self.stage = make()
            incarnation.write(self.stage.incarnation)
        return self.stage


_caches: dict[tuple[str, str | int], StageCache] = {}


@contextlib.contextmanager
def cached_stage(job: StreamJob, name: str | int) -> Iterator[StageCache]:
    cache = _caches.setdefault((job.run, name), StageCache())
    with cache.lock:
        try:
            yield cache
        except Exception as error:
            # It may have stopped halfway through a change.
            cache.clear()
            if isinstance(error, InputError):
                job.fail(str(error))
            raise


def release(job: StreamJob) -> None:
    """Frees what a finished run has left in this process."""
    for key in [key for key in _caches if key[0] == job.run]:
        _caches.pop(key).clear()
