"""Runs pipelines where Beam's flags say."""

import contextlib
import hashlib
import signal
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners import create_runner

from incdt_core.runtime.steps import ProgressMarks, Step
from incdt_core.scoring.table_steps import SCORING, ScoringStep
from incdt_pipelines.console import say
from incdt_pipelines.jobs import flink_jobs
from incdt_pipelines.jobs.beam_flags import parse_flags
from incdt_pipelines.jobs.failures import explained
from incdt_pipelines.jobs.running_pipeline import RunningPipeline
from incdt_pipelines.progress import Stage, poll_seconds_for, showing_progress
from incdt_schemas.errors import InputError, JobError
from incdt_schemas.storage import files
from incdt_transforms.stages.steps import RunStep, start

# The DirectRunner first tries to download Prism. This is its own Python engine, which needs no network.
_LOCAL_RUNNER = "FnApiRunner"
# Flink fails a batch job when a task manager dies. Dataflow repeats the lost work by itself.
_FLINK_ATTEMPTS = 4
_ASSUMED_WORKERS = 8
# Runners place keys by hash, so one shard a worker would leave some workers idle and others with three.
_SHARDS_A_WORKER = 4


class _LocalOptions(PipelineOptions):
    """Beam asks for a view several times for each transform, and would build a parser for every one."""

    def view_as(self, cls: type[PipelineOptions]) -> PipelineOptions:
        # All views share their values, so one of each kind is enough.
        views: dict[type, PipelineOptions] = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]

    def __getstate__(self) -> dict[str, Any]:
        """A copy has values of its own, and so needs views of its own."""
        return {name: value for name, value in super().__getstate__().items() if name != "_views"}


class Runner:
    def __init__(self, flags: Sequence[str] = (), shards: int | None = None) -> None:
        self._values = parse_flags(flags)
        self.is_local = (self._values.runner or "direct").lower() in ("direct", "directrunner", _LOCAL_RUNNER.lower())
        self._flags = [*flags, f"--runner={_LOCAL_RUNNER}"] if self.is_local else list(flags)
        if not self.is_local:
            _check_runner(self._values.runner)
        self.is_dataflow = "dataflow" in (self._values.runner or "").lower()
        self.chose_shards = not shards
        self.shards = shards or self._default_shards()
        self._tag = ""
        # For this process's own reads and writes. Workers get the options from the runner.
        FileSystems.set_options(PipelineOptions(self._flags))

    def _default_shards(self) -> int:
        if self.is_local:
            return 1
        # `Placement` gives each of a batch job's slots on Flink one shard.
        if self._values.parallelism > 0 and self._values.use_data_stream_for_batch is None:
            return self._values.parallelism
        given = (self._values.parallelism, self._values.max_num_workers, self._values.num_workers)
        return _SHARDS_A_WORKER * next((workers for workers in given if workers and workers > 0), _ASSUMED_WORKERS)

    def require_reachable(self, *paths: str) -> None:
        """Flink's workers may share a mounted disk with this machine. Dataflow's never do."""
        for path in paths:
            if self.is_dataflow and not files.is_remote(path):
                raise InputError(f"Dataflow's workers cannot reach {path}. Use a path such as gs://bucket/folder.")

    @property
    def temp_location(self) -> str | None:
        return self._values.temp_location and files.absolute(self._values.temp_location)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[str]:
        """A folder that workers can reach, which is removed afterwards."""
        if not (self.temp_location or self.is_local or self._values.environment_type == "LOOPBACK"):
            raise InputError("Workers need a shared folder. Pass --temp_location among Beam's flags.")
        if self.temp_location:
            folder = files.join(self.temp_location, f"incdt-{uuid.uuid4().hex}")
        else:
            folder = tempfile.mkdtemp(prefix="incdt-")
        try:
            yield folder
        finally:
            files.remove_folder(folder)

    def take_over(self, folder: str) -> None:
        """Cancels the Flink jobs that earlier launchers left at work on a folder, since they hold their slots."""
        self._tag = f"-{hashlib.sha256(folder.encode()).hexdigest()[:12]}"
        if not self.is_local and flink_jobs.is_known(self._values.flink_master):
            # A Flink that cannot be reached fails the new job, with the reason.
            with contextlib.suppress(OSError, ValueError):
                for name, was_going in flink_jobs.cancel_jobs(self._values.flink_master, f"{self._tag}-").items():
                    if was_going:
                        say(f"Cancelling the earlier job {name}.")

    def run(self, build: Callable[[beam.Pipeline], Any]) -> None:
        """Runs a pipeline to its end. A worker's InputError is raised again here."""
        if not self.is_local:
            self._run_on_cluster(build)
            return
        try:
            with beam.Pipeline(options=self.options()) as pipeline:
                build(pipeline)
        except Exception as error:
            raise explained(error) from error

    def _run_on_cluster(self, build: Callable[[beam.Pipeline], Any]) -> None:
        """Every stage may be repeated, and passes over what it has finished."""
        has_own_retries = self.is_dataflow or self._values.number_of_execution_retries is not None
        for attempts_left in reversed(range(1 if has_own_retries else _FLINK_ATTEMPTS)):
            pipeline = self._run_unless_signalled(build)
            try:
                pipeline.raise_failure()
                return
            except JobError as error:
                if not (attempts_left and pipeline.has_broken_off):
                    raise
                say(f"{error} Going on in a new job.")

    def _run_unless_signalled(self, build: Callable[[beam.Pipeline], Any]) -> RunningPipeline:
        """A signal cancels the job, and then does what it would have done. A second one does so at once."""
        received: list[int] = []
        with on_first_signal(received.append):
            pipeline = self.start(build)
            while not (received or pipeline.wait(0.2)):
                pass
        if received:
            say("Cancelling the job.")
            pipeline.cancel()
            signal.raise_signal(received[0])
        return pipeline

    def run_step(self, step: Step[Any, Any]) -> None:
        self.run(lambda pipeline: start(pipeline) | RunStep(step, self.shards))

    def run_scoring(self, step: ScoringStep[Any]) -> None:
        marks = ProgressMarks(step.folder)
        with showing_progress([Stage(SCORING, step.table.rows)], marks.rows, poll_seconds_for(step.folder)):
            self.run_step(step)

    def start(self, build: Callable[[beam.Pipeline], Any], defaults: Sequence[str] = ()) -> RunningPipeline:
        """The user's flags override the defaults."""
        return RunningPipeline(build, self.options(defaults), self.is_local)

    def options(self, defaults: Sequence[str] = ()) -> PipelineOptions:
        # A Flink job is found by its name, so no two may share one.
        name = f"--job_name={self._values.job_name or 'incdt'}{self._tag}-{uuid.uuid4().hex[:8]}"
        is_named = self.is_dataflow and self._values.job_name
        return (_LocalOptions if self.is_local else PipelineOptions)(
            [*defaults, *self._flags, *([] if is_named else [name])]
        )


@contextlib.contextmanager
def on_first_signal(react: Callable[[int], None]) -> Iterator[None]:
    """For Ctrl-C and SIGTERM. Only the main thread can catch them."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def handle(number: int, _: object) -> None:
        restore()
        react(number)

    for number in numbers:
        signal.signal(number, handle)
    try:
        yield
    finally:
        restore()


def _check_runner(name: str) -> None:
    try:
        create_runner(name)
    except (ValueError, ImportError) as error:
        raise InputError(f"Beam has no runner {name!r} installed. Pass FlinkRunner or DataflowRunner.") from error
