"""A version's latest raw rows, kept in the private folder so that a restart gives the same model.

Without them, as in a copy of the model's folder, the stream goes on from the version's binned rows.
"""

import dataclasses

from incdt_core.rows.recent_rows import RECENT_ROWS_FILE
from incdt_core.store.versions import Trained
from incdt_core.training.streams.job import StreamJob
from incdt_schemas.records.manifest import Manifest
from incdt_schemas.storage import files

_FOLDER = "recent-rows"


def save(job: StreamJob, manifest: Manifest, trained: Trained) -> None:
    if RECENT_ROWS_FILE not in manifest.checksums and (rows := trained.raw_rows.get(RECENT_ROWS_FILE)):
        files.write(_path(job, manifest), rows, durable=True)


def restored(job: StreamJob, manifest: Manifest) -> Trained:
    """The version to go on from, with the job's setting for the reservoir."""
    trained, path = job.store.trained(manifest), _path(job, manifest)
    settings = trained.training.settings.model_copy(update={"reservoir": job.settings.reservoir})
    raw_rows = {**trained.raw_rows, RECENT_ROWS_FILE: files.read(path)} if files.exists(path) else trained.raw_rows
    return dataclasses.replace(trained, training=trained.training.replace(settings=settings), raw_rows=raw_rows)


def prune(job: StreamJob) -> None:
    folder, stored = job.private_path(_FOLDER), tuple(f"{version:06d}-" for version in job.store.versions())
    paths = (file.path for file in files.list_files(folder))
    files.remove_all([path for path in paths if not files.relative(path, folder).startswith(stored)])


def _path(job: StreamJob, manifest: Manifest) -> str:
    # A folder that is restored from a backup uses its numbers again.
    return job.private_path(_FOLDER, f"{manifest.version:06d}-{manifest.created:%Y%m%dT%H%M%S.%f}.arrow")
