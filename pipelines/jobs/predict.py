"""The whole job of `incdt predict`."""

import dataclasses
import json
import re
import shutil
import uuid
from collections.abc import Sequence
from typing import Any

from incdt_core.scoring.csv_output import check_writable
from incdt_core.scoring.evaluation import check_columns
from incdt_core.scoring.predictor import Predictor
from incdt_core.scoring.table_steps import PredictStep
from incdt_core.training.streams.job import OWNER_FILE
from incdt_pipelines.console import say
from incdt_pipelines.jobs.scoring_input import ScoringInput
from incdt_schemas.errors import InputError
from incdt_schemas.records.settings import rejoined
from incdt_schemas.sources.databases.connections import address_of
from incdt_schemas.sources.inputs import Inputs, is_hidden
from incdt_schemas.storage import files

MANIFEST = "_manifest.json"
SUCCESS = "_SUCCESS"
_UNFINISHED = "_temporary"
_PART = re.compile(r"part-[^/]*\.parquet")


def predict_files(
    rows: ScoringInput, predictor: Predictor, output: str, extension: str, *, overwrite: bool
) -> dict[str, Any]:
    """Returns the output's manifest. Earlier output stays until the new one is complete."""
    output = files.absolute(output)
    stored = predictor.stored
    as_csv = extension == "csv"
    predictor.check()
    if as_csv:
        _check_file(output, rows.found, overwrite)
    earlier = [] if as_csv else _earlier_output(output, rows.found, overwrite)
    _warn_if_inside(output, [path for path in rows.paths if not address_of(path)])
    with rows.opened(stored, copied=predictor.keep) as (table, scratch):
        predictor = dataclasses.replace(predictor, keep=rejoined(predictor.keep, table.fields))
        table.require(predictor.keep, "named in --keep", may_lack=True)
        check_columns(table, stored.model)
        for name in predictor.keep if as_csv else ():
            check_writable(table.fields[name])
        temporary = files.join(scratch if as_csv else output, _UNFINISHED)
        parts = files.join(temporary, uuid.uuid4().hex)
        try:
            written = PredictStep(predictor, parts, extension).result_on(table, scratch, rows.runner.run_scoring)
            if as_csv:
                _concatenate([files.join(parts, name) for name in written["files"]], output)
                written["files"] = [output]
            else:
                for path in earlier:
                    files.remove(path)
                for name in written["files"]:
                    files.rename(files.join(parts, name), files.join(output, name))
        finally:
            files.remove_folder(temporary)
    for warning in written["warnings"]:
        say(f"Warning: {warning}")
    manifest = {
        "model": stored.store.folder,
        "version": stored.version,
        "fingerprint": stored.manifest.fingerprint,
        "inputs": [file.path for file in rows.found.files],
        **written,
    }
    if not as_csv:
        files.write(files.join(output, MANIFEST), json.dumps(manifest, indent=1).encode())
        files.write(files.join(output, SUCCESS), b"")
    return manifest


def _concatenate(parts: Sequence[str], output: str) -> None:
    with files.writing(output) as sink:
        for path in parts:
            with files.reading(path) as part:
                shutil.copyfileobj(part, sink)


def _warn_if_inside(output: str, inputs: Sequence[str]) -> None:
    for folder in map(files.absolute, inputs):
        if files.is_within(output, folder) and not is_hidden(files.relative(output, folder)):
            say(f"Warning: --output is inside {folder}, so the next job that reads it will take predictions for rows.")


def _check_file(output: str, found: Inputs, overwrite: bool) -> None:
    if any(file.path == output for file in found.files):
        raise InputError(f"{output} is among the input. Pass another file as --output.")
    if files.exists(output) and not overwrite:
        raise InputError(f"{output} already exists. Pass --overwrite to replace it, or another --output.")


def _earlier_output(output: str, found: Inputs, overwrite: bool) -> list[str]:
    """The files to replace, the mark of success first."""
    if files.exists(output):
        raise InputError(f"{output} is a file. Pass a folder as --output.")
    if any(files.is_within(file.path, output) for file in found.files):
        raise InputError(f"{output} holds the input. Pass another folder as --output.")
    names = [files.relative(file.path, output) for file in files.list_files(output)]
    names = [name for name in names if not name.startswith((".", f"{_UNFINISHED}/"))]
    if OWNER_FILE in names:
        raise InputError(f"{output} holds a stream's predictions, which cannot be made again. Pass another --output.")
    if names and not overwrite:
        raise InputError(f"{output} already holds files. Pass --overwrite to replace them, or another --output.")
    return [files.join(output, name) for name in [SUCCESS, MANIFEST, *filter(_PART.fullmatch, names)]]
