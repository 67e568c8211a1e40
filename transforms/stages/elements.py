"""What passes between stages, and how a user's rows become Arrow batches."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from incdt_core.models.one_row import require_keys
from incdt_core.store.versions import ModelVersion
from incdt_core.training.streams.sources.file_records import FROM_DICTIONARIES
from incdt_schemas.errors import InputError
from incdt_schemas.sources.frames import records_to_arrow

Row = Mapping[str, Any]

_BATCH_ROWS = 4096
# For the local runner, where a stream is one bundle that never ends.
_MOST_WAITING_SECONDS = 1.0


def is_batch(element: Any) -> bool:
    return isinstance(element, pa.Table | pa.RecordBatch)


def row_of(element: Any) -> Row:
    """From a dictionary, a `beam.Row` or a named tuple."""
    if not (isinstance(element, Mapping) or hasattr(element, "_asdict")):
        raise InputError(
            "incdt's transforms take Arrow tables, record batches, dictionaries, beam.Rows or named tuples, "
            f"not {type(element).__name__}. Map each element to one of those first."
        )
    row = element if isinstance(element, Mapping) else element._asdict()
    # Beam's schemas have their own type for times.
    if Timestamp not in map(type, row.values()):
        return row
    return {key: cell.to_utc_datetime(has_tz=True) if type(cell) is Timestamp else cell for key, cell in row.items()}


def table_of(rows: Sequence[Row]) -> pa.Table:
    """With a column for each key that any row has."""
    names = dict.fromkeys(name for row in rows for name in row)
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"A row has the key {name!r}. Name every column with text.")
    return records_to_arrow(rows, names).replace_schema_metadata({FROM_DICTIONARIES: b""})


def rows_to_score(rows: Sequence[Row], stored: ModelVersion, others: Sequence[str] = ()) -> pa.Table:
    """The columns that the model reads, and `others`, which a row may lack."""
    columns, reason = stored.model.columns, f"version {stored.version} tests"
    for row in rows:
        require_keys(row, columns, reason)
    return records_to_arrow(rows, dict.fromkeys([*columns, *others]))


class InBatches(beam.DoFn):
    """Gathers a bundle's rows into tables, window by window. Arrow batches pass through as tables."""

    def row(self, element: Any) -> Any:
        return row_of(element)

    def table(self, rows: list[Any]) -> pa.Table:
        return table_of(rows)

    def of_batch(self, batch: Any) -> Iterator[Any]:
        yield pa.table(batch)

    def of_rows(self, rows: list[WindowedValue]) -> Iterator[WindowedValue]:
        # No row's time is behind the watermark, and so neither is the earliest.
        yield min(rows, key=lambda row: row.timestamp_micros).with_value(self.table([row.value for row in rows]))

    def start_bundle(self) -> None:
        self._rows: dict[Any, list[WindowedValue]] = {}
        self._count, self._since = 0, 0.0

    def process(
        self,
        element: Any,
        timestamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterator[Any]:
        if is_batch(element):
            yield from self.of_batch(element)
            return
        self._rows.setdefault(window, []).append(WindowedValue(self.row(element), timestamp, (window,), pane))
        self._count, self._since = self._count + 1, self._since or time.monotonic()
        if self._count >= _BATCH_ROWS or time.monotonic() - self._since > _MOST_WAITING_SECONDS:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        by_window = self._rows
        self.start_bundle()
        for rows in by_window.values():
            yield from self.of_rows(rows)
