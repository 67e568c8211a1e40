"""Which of a table's rows are kept from training, to validate on."""

import numpy as np
import pyarrow as pa

from incdt_schemas.arrays import Array
from incdt_schemas.columns.times import times_of
from incdt_schemas.columns.values import to_text
from incdt_schemas.records.record import Record

_ODD_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)


class Holdout(Record):
    """The rows of one side lose their label, and every job passes over such rows. So no row is copied or moved.

    The hash is unrelated to those that deal rows into rounds and folds, which must stay even on each side.
    """

    label: str
    id: str | None
    share: float
    seed: int
    # With a time, the held rows are those from `since` on.
    time: str | None = None
    since: float = 0.0
    # Whether the rows that keep their label are the held ones.
    shows_held: bool = False

    @property
    def columns(self) -> list[str]:
        """Those that decide a row's side."""
        return [name for name in (self.id, self.time) if name is not None]

    def applied(self, batch: pa.RecordBatch, rows: range, file_rows: int) -> pa.RecordBatch:
        """`batch` holds the label and the `columns` of these rows of a file. A file's name and place decide nothing."""
        is_hidden = self._is_held(batch, rows, file_rows) != self.shows_held
        position = batch.schema.get_field_index(self.label)
        labels = batch.column(position).take(pa.array(np.arange(len(rows)), mask=is_hidden))
        return batch.set_column(position, batch.schema.field(position).with_nullable(True), labels)

    def _is_held(self, batch: pa.RecordBatch, rows: range, file_rows: int) -> Array:
        if self.time is not None:
            return times_of(batch.column(self.time), self.time) >= self.since
        start = _mixed(_mixed(np.array([self.seed], np.uint64)) + np.uint64(file_rows))
        hashes = _mixed(start + np.arange(rows.start, rows.stop, dtype=np.uint64))
        if self.id is not None:
            ids = to_text(batch.column(self.id))
            hashes = np.where(np.asarray(ids.is_valid()), _text_hashes(ids, self.seed), hashes)
        return hashes / 2**64 < self.share


def _mixed(words: Array) -> Array:
    for _ in range(3):
        words = ((words ^ (words >> np.uint64(32))) + np.uint64(1)) * _ODD_MULTIPLIER
    return words ^ (words >> np.uint64(32))


def _text_hashes(texts: pa.Array, seed: int) -> Array:
    """Sums a hash of each byte and its place in its text."""
    texts = texts.fill_null("").cast(pa.large_string())
    _, offsets, content = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    characters, bounds = np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]
    places = np.arange(len(characters)) - bounds[:-1].repeat(np.diff(bounds))
    sums = np.zeros(len(characters) + 1, np.uint64)
    np.cumsum(_mixed((256 * places + characters).astype(np.uint64)), out=sums[1:])
    return _mixed(np.diff(sums[bounds]) + _mixed(np.array([seed], np.uint64)))
