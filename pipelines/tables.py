"""Opens the input of a job. Text files are converted on the job's workers."""

from collections.abc import Collection
from dataclasses import dataclass

from incdt_core.steps import Step
from incdt_pipelines.console import counted, say
from incdt_pipelines.runner import Runner
from incdt_schemas import files
from incdt_schemas.errors import listing
from incdt_schemas.reading.inputs import PARQUET, InputFile, Inputs
from incdt_schemas.reading.staging import stage
from incdt_schemas.reading.table import Table
from incdt_transforms.steps import RunStep, start


@dataclass
class ConvertTextStep(Step[tuple[InputFile, str], None]):
    targets: dict[InputFile, str]
    verbatim: frozenset[str]

    def tasks(self) -> list[tuple[InputFile, str]]:
        return list(self.targets.items())

    def run(self, task: tuple[InputFile, str]) -> None:
        stage(*task, self.verbatim)

    def finish(self, results: list[None]) -> None:
        pass


def open_table(inputs: Inputs, scratch: str, runner: Runner, verbatim: Collection[str] = ()) -> Table:
    """Columns named in `verbatim` stay text in text files, whatever they look like."""
    if inputs.passed_over:
        say(f"Passing over files in no known format: {listing(inputs.passed_over, 3)}")
    targets = {
        file: files.join(scratch, "converted", f"{number}.parquet")
        for number, file in enumerate(inputs.files)
        if file.format != PARQUET
    }
    if targets:
        say(f"converting: {counted(len(targets), 'text file')}")
        step = ConvertTextStep(targets, frozenset(verbatim))
        runner.run(lambda pipeline: start(pipeline) | RunStep(step, runner.shards))
    return Table.open(inputs.files, [targets.get(file, file.path) for file in inputs.files])
