"""Progress of a running job, with rows a second and time left: a live bar on a terminal, and lines in a log."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from numba.core import event

from incdt_core.runtime.kernel_cache import WAITING_EVENT
from incdt_pipelines.console import duration_text, say
from incdt_schemas.storage import files

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 5
_LOCAL_POLL_SECONDS = 0.2


@dataclass
class Stage:
    name: str
    total_rows: int
    # For a stage that goes on after its last rows, or may be skipped.
    has_ended: Callable[[], bool] | None = None


class _Compiling(event.Listener):
    """How many kernels this process is compiling or waiting for. One that is found in the cache does not count."""

    kernels = 0

    def on_start(self, _: event.Event) -> None:
        self.kernels += 1

    def on_end(self, _: event.Event) -> None:
        self.kernels -= 1


def poll_seconds_for(folder: str) -> float:
    """Each look at a remote folder is a request."""
    return 5 if files.is_remote(folder) else _LOCAL_POLL_SECONDS


@contextlib.contextmanager
def showing_progress(stages: Sequence[Stage], rows_done: Callable[[str], int], poll_seconds: float) -> Iterator[None]:
    """Follows the stages in order on another thread. `rows_done` takes a stage's name."""
    bar = _bar() if sys.stderr.isatty() else None
    stopping, compiling = threading.Event(), _Compiling()
    # Read before the job goes on, so that rows from an earlier run do not count towards the rate.
    resumed = {stage.name: rows_done(stage.name) for stage in stages}

    def follow() -> None:
        for stage in stages:
            started = last_line = time.monotonic()
            if bar:
                task = bar.add_task(stage.name, total=stage.total_rows)
            while True:
                has_ended, done = _poll(rows_done, stage)
                if has_ended:
                    break
                if stopping.is_set():
                    return
                status = _status(stage, done, resumed[stage.name], time.monotonic() - started)
                if done >= stage.total_rows:
                    status = f"{stage.name}: growing trees"
                if compiling.kernels:
                    status = f"{stage.name}: compiling code, which is kept for later runs"
                if bar:
                    bar.update(task, completed=done, description=status)
                elif time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                    say(status)
                    last_line = time.monotonic()
                stopping.wait(poll_seconds)
            if bar:
                bar.remove_task(task)
            if resumed[stage.name] < min(done, stage.total_rows):
                say(
                    _status(
                        Stage(stage.name, min(done, stage.total_rows)),
                        done,
                        resumed[stage.name],
                        time.monotonic() - started,
                    )
                )

    follower = threading.Thread(target=follow, daemon=True)
    with (
        bar or contextlib.nullcontext(),
        event.install_listener("numba:compile", compiling),
        event.install_listener(WAITING_EVENT, compiling),
    ):
        follower.start()
        try:
            yield
        finally:
            stopping.set()
            follower.join()


def _bar() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    text = TextColumn("{task.description}", markup=False)
    return Progress(text, BarColumn(), console=Console(stderr=True), transient=True)


def showing_rows(name: str, total_rows: int, rows_done: Callable[[], int]) -> contextlib.AbstractContextManager[None]:
    """For one stage that runs in this process."""
    return showing_progress([Stage(name, total_rows)], lambda _: rows_done(), _LOCAL_POLL_SECONDS)


def _poll(rows_done: Callable[[str], int], stage: Stage) -> tuple[bool, int]:
    """Whether the stage has ended, and its rows."""
    try:
        has_ended = stage.has_ended and stage.has_ended()
        done = rows_done(stage.name)
        return done >= stage.total_rows if has_ended is None else has_ended, done
    except (OSError, ValueError):
        # A store that cannot be reached fails the job itself, with the reason.
        return False, 0


def _status(stage: Stage, done: int, resumed: int, seconds: float) -> str:
    rate = (done - resumed) / seconds if seconds > 0.05 else 0
    if done >= stage.total_rows:
        return f"{stage.name}: {done:,} rows" + (f" in {duration_text(seconds)}, {rate:,.0f} rows/s" if rate else "")
    pace = f", {rate:,.0f} rows/s, {duration_text((stage.total_rows - done) / rate)} left" if rate else ""
    return f"{stage.name}: {done:,} of {stage.total_rows:,} rows{pace}"
