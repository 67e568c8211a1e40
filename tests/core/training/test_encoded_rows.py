"""The files of encoded rows, and the batches in which they are counted, never change the model."""

import pyarrow as pa

from incdt_core.learners.hoeffding import leaf_counts
from incdt_core.learners.registry import resolve_settings
from incdt_core.research.generators import make_generator
from incdt_core.training.tables import encode
from incdt_core.training.tables.in_process import train_frame
from incdt_schemas.sources import table


def test_small_batches_and_files_give_the_same_model(monkeypatch):
    rows = pa.Table.from_batches(make_generator("customers", 0, {"churn_rate": 0.2}).batches(range(12_000)))
    labels = [None if row % 7 == 0 else label for row, label in enumerate(rows["label"].to_pylist())]
    rows = rows.set_column(rows.schema.get_field_index("label"), "label", pa.array(labels))
    settings = resolve_settings({"label": "label", "ignore": "customer_id", "head_rows": 1000, "derive": "off"})
    whole = train_frame(rows, settings)
    monkeypatch.setattr(table, "_MOST_BATCH_ROWS", 700)
    monkeypatch.setattr(encode, "CHUNK_BYTES", 40_000)
    monkeypatch.setattr(leaf_counts, "COUNTED_BYTES_AT_ONCE", 1000)
    cut = train_frame(rows, settings)
    assert whole.training.rounds > 3 and whole.model.size.leaves > 5
    assert cut.model.fingerprint == whole.model.fingerprint
