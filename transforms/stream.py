"""Learns from an unbounded PCollection inside a user's own pipeline."""

import os
from collections.abc import Sequence
from typing import Any

import apache_beam as beam

from incdt_core.training.streams.job import PCOLLECTION
from incdt_core.training.streams.start_checks import new_job
from incdt_schemas.errors import InputError
from incdt_schemas.records.settings import column_names
from incdt_schemas.storage import files
from incdt_transforms.stages.elements import InBatches
from incdt_transforms.stages.inbox import LearnInbox, Spool
from incdt_transforms.stages.placement import Keyed


class LearnStream(beam.PTransform):
    """Scores rows as they come and then learns from them, as `incdt stream` does. Emits the numbers of new versions.

    It takes Arrow batches, dictionaries or `beam.Row`s, in any windows.

    No row is lost: each is in a file of `private_dir` before the runner lets go of it. It is learnt and predicted
    once where the runner never repeats a finished bundle, as on Dataflow. A Flink job that goes back to a checkpoint
    repeats the rows since then, and they count again.

    Parameters
    ----------
    model : str or path
        The model's folder.
    label : str
        The column to predict.
    output : str or path, optional
        A folder for the predictions, as Parquet.
    keep : sequence of str, optional
        Columns to copy to the output. By default, the id.
    interval : float, optional
        For regression, adds `lower` and `upper` to the output, which hold this share of the labels between them.
    publish_every : float, default=10
        Seconds between new versions.
    private_dir : str or path, optional
        A folder for raw rows, which stay out of the model's. By default, the model's with ".private" added.
    **settings
        The keys of `incdt train --set`. A model that exists keeps its own.

    Examples
    --------
    >>> rows = [{"days_idle": days, "leaves": days >= 150} for days in range(200)]
    >>> with beam.Pipeline("FnApiRunner") as pipeline:
    ...     _ = pipeline | beam.Create(rows) | LearnStream("churn", label="leaves")
    >>> from incdt_core import load_model
    >>> load_model("churn").classes
    [False, True]
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        label: str,
        output: str | os.PathLike[str] | None = None,
        keep: Sequence[str] | None = None,
        interval: float | None = None,
        publish_every: float = 10,
        private_dir: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        files.require_claims(files.absolute(model))
        if settings.get("where"):
            raise InputError("A PCollection has no partitions. Leave out where.")
        if keep and output is None:
            raise InputError("keep was given without output. Pass a folder for the predictions.")
        if not publish_every >= 0:
            raise InputError(f"publish_every is {publish_every}. Pass 0 or more.")
        kept = None if keep is None else column_names(keep)
        fields = {"source": PCOLLECTION, "publish_seconds": publish_every, "poll_seconds": 0, "private": private_dir}
        folder = None if output is None else os.fspath(output)
        self._job = new_job(model, {"label": label, **settings}, folder, kept, interval=interval, **fields)

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        return (
            rows
            | "Unwindow" >> beam.WindowInto(beam.window.GlobalWindows())
            | "Batch" >> beam.ParDo(InBatches())
            | "Drop empty" >> beam.Filter(len)
            | Spool(self._job)
            | "To one key" >> beam.Map(lambda name: (0, name)).with_output_types(Keyed)
            | "Learn" >> beam.ParDo(LearnInbox(self._job, rows.is_bounded)).with_output_types(int)
        )
