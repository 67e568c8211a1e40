"""Opens the input of a job. Text files are converted on the job's workers."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from pydantic import TypeAdapter

from incdt_core.runtime.steps import MOST_READING_THREADS, Step
from incdt_core.runtime.threads import thread_count
from incdt_pipelines.console import counted, say
from incdt_pipelines.jobs.runner import Runner
from incdt_schemas.errors import listing
from incdt_schemas.sources.databases.source import Read
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.inputs import Inputs
from incdt_schemas.sources.registry import part_id
from incdt_schemas.sources.source import Part
from incdt_schemas.sources.table import Table
from incdt_schemas.sources.text.conversion import Conversion, Converted, convert, reconcile, with_kinds_of_parquet
from incdt_schemas.sources.text.evidence import ColumnType
from incdt_schemas.sources.text.source import TEXT_FORMATS
from incdt_schemas.storage import files

_CONVERSION = TypeAdapter(Conversion)
_FILE = "conversion.json"


@dataclass
class ConvertTextStep(Step[int, Converted]):
    text_files: list[Part]
    folder: str
    expected: Expected
    # For a second pass: the files whose columns turned out to need other types, by position.
    retyped: dict[int, dict[str, ColumnType]] = field(default_factory=dict)

    def target(self, number: int) -> str:
        return files.join(self.folder, f"{number}.parquet")

    @cached_property
    def _total_bytes(self) -> int:
        return sum(file.size for file in self.text_files)

    def tasks(self) -> list[int]:
        return list(self.retyped or range(len(self.text_files)))

    def run(self, task: int) -> Converted:
        # Files are converted side by side, so each gets the share of the cores that it has of the bytes.
        share = self.text_files[task].size / max(self._total_bytes, 1)
        threads = min(max(math.ceil(share * thread_count()), 1), MOST_READING_THREADS)
        return convert(self.text_files[task], self.target(task), self.expected, threads, self.retyped.get(task))

    def finish(self, results: list[Converted]) -> None:
        if not self.retyped:
            files.write(files.join(self.folder, _FILE), _CONVERSION.dump_json(reconcile(results, self.expected)))


def open_table(inputs: Inputs, scratch: str, runner: Runner, expected: Expected) -> Table:
    if inputs.passed_over:
        say(f"Passing over files in no known format: {listing(inputs.passed_over, 3)}")
    inputs = inputs._replace(files=[_copied(file, inputs.reads.get(file), scratch) for file in inputs.files])
    text_files = [file for file in inputs.files if file.format in TEXT_FORMATS]
    if not text_files:
        return Table.open(inputs.files, expected)
    say(f"converting: {counted(len(text_files), 'text file')}")
    step = ConvertTextStep(text_files, files.join(scratch, "converted"), with_kinds_of_parquet(expected, inputs.files))
    runner.run_step(step)
    conversion = _CONVERSION.validate_json(files.read(files.join(step.folder, _FILE)))
    for line in conversion.lines:
        say(line)
    if conversion.retyped:
        runner.run_step(replace(step, retyped=conversion.retyped))
    targets = {file: step.target(number) for number, file in enumerate(text_files)}
    parts = [file._replace(parquet_path=targets.get(file, file.parquet_path)) for file in inputs.files]
    return Table.open(parts, expected, conversion.faults)


def _copied(part: Part, read: Read | None, scratch: str) -> Part:
    if read is None:
        return part
    say(f"copying: {read.address.path}")
    target = files.join(scratch, "copied", f"{part_id(part)}.parquet")
    for warning in read.copy(target):
        say(f"Warning: {warning}")
    return part._replace(parquet_path=target)
