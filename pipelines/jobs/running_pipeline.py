"""A pipeline that has been started: its id, its end, and how to cancel it."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import FlinkRunnerOptions, GoogleCloudOptions, PipelineOptions

from incdt_pipelines.console import say
from incdt_pipelines.jobs import flink_jobs
from incdt_pipelines.jobs.failures import explained

_ENDING_SECONDS = 30
_POLL_SECONDS = 0.25


class RunningPipeline:
    """It is waited for on a thread of its own. A local one also runs there, since `run` does all of its work."""

    def __init__(self, build: Callable[[beam.Pipeline], Any], options: PipelineOptions, is_local: bool) -> None:
        self._is_local = is_local
        self._name = options.view_as(GoogleCloudOptions).job_name
        self._flink_master = options.view_as(FlinkRunnerOptions).flink_master
        self._result: Any = None
        self._error: Exception | None = None
        if not is_local:
            self._submit(build, options)
        self._thread = threading.Thread(target=self._run, args=(build, options), daemon=True)
        self._thread.start()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether it has ended."""
        self._thread.join(seconds)
        return not self._thread.is_alive()

    @property
    def has_broken_off(self) -> bool:
        """Whether a runner took the job and then failed it, and nobody had cancelled it."""
        is_cancelled = any(mark in str(self._error) for mark in ("JobCancellationException", "in state CANCELLED"))
        return self._result is not None and self._error is not None and not is_cancelled

    def raise_failure(self) -> None:
        if self._error:
            raise explained(self._error) from self._error

    def cancel(self) -> None:
        """Ends a job on a cluster. A local pipeline cannot be cancelled, and is only waited for."""
        is_going = not self._is_local and self._result is not None and self._thread.is_alive()
        if is_going and (hasattr(self._result, "job_id") or not self._cancel_on_flink()):
            # It may have ended in the meantime.
            with contextlib.suppress(Exception):
                self._result.cancel()
        self._thread.join(_ENDING_SECONDS)

    def _submit(self, build: Callable[[beam.Pipeline], Any], options: PipelineOptions) -> None:
        """On the caller's thread: a runner that starts its own job server sets a handler for Ctrl-C."""
        handler = signal.getsignal(signal.SIGINT)
        try:
            self._result = _started(build, options)
            say(f"Started the job {self._id()}.")
        except Exception as error:
            self._error = error
        if signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)

    def _run(self, build: Callable[[beam.Pipeline], Any], options: PipelineOptions) -> None:
        try:
            if self._is_local:
                self._result = _started(build, options)
            if self._result is not None:
                self._result.wait_until_finish()
        except Exception as error:
            self._error = error

    def _id(self) -> str:
        """Dataflow's own, or the name under which Flink lists the job."""
        return self._result.job_id() if hasattr(self._result, "job_id") else self._name

    def _cancel_on_flink(self) -> bool:
        """Whether Flink has said that the job is over."""
        deadline = time.monotonic() + _ENDING_SECONDS
        # The job server may not have handed the job on yet.
        while flink_jobs.is_known(self._flink_master) and time.monotonic() < deadline:
            with contextlib.suppress(OSError, ValueError):
                listed = flink_jobs.cancel_jobs(self._flink_master, self._name)
                if not any(listed.values()) and (listed or not self._thread.is_alive()):
                    return True
            time.sleep(_POLL_SECONDS)
        remedy = "" if flink_jobs.is_known(self._flink_master) else " With --flink_master, incdt can do that."
        say(f"If Flink still lists the job {self._name}, cancel it there.{remedy}")
        return False


def _started(build: Callable[[beam.Pipeline], Any], options: PipelineOptions) -> Any:
    pipeline = beam.Pipeline(options=options)
    build(pipeline)
    return pipeline.run()
