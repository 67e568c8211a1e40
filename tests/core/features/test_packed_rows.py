"""Encoding from Arrow's buffers, and routing and counting packed rows, against plain numpy."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from incdt_core.features.batch_encoder import BatchEncoder
from incdt_core.features.row_layout import RowLayout
from incdt_core.models.tree import LEAF
from incdt_core.statistics.counting import GroupedRows, count_groups
from incdt_core.statistics.routing import CellTests, route
from incdt_core.statistics.shipments import Packer, unpack
from incdt_core.statistics.targets import Classes
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import kind_of, to_numbers

NUMBER_TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "int64", "float32", "float64", "date32"]
EXTREMES = [-np.inf, -1.7e308, -5e-324, 0.0, 5e-324, 1.7e308, np.inf, np.nan]


def random_column(random, name, rows):
    """Cells with gaps, a column that codes them, and the code of each."""
    is_missing = random.random(rows) < random.choice([0, 0.3])
    if random.random() < 0.25:
        known = [f"v{number}" for number in range(random.choice([1, 2, 3, 40]))]
        drawn = random.integers(0, len(known) + 2, rows)
        cells = pa.array([f"v{number}" for number in drawn], mask=is_missing)
        column = Column(name=name, kind="category", source_kind="category", categories=known)
        codes = np.where(is_missing, 0, np.where(drawn < len(known), drawn + 2, 1))
        return cells.dictionary_encode() if random.random() < 0.7 else cells, column, codes
    arrow_type = pa.type_for_alias(random.choice(NUMBER_TYPES))
    numbers = random.lognormal(0, random.choice([1, 20]), rows) * random.choice([-1, 1], rows)
    if arrow_type == pa.float64():
        numbers[random.integers(0, rows, 20)] = random.choice(EXTREMES, 20)
    elif not pa.types.is_floating(arrow_type):
        numbers = random.integers(-300, 300, rows, dtype=np.int32) * (random.random(rows) < 0.7)
    cells = pa.array(numbers, mask=is_missing).cast(arrow_type, safe=False)
    values, kind = to_numbers(cells), kind_of(arrow_type)
    edges = np.unique(random.choice(values[np.isfinite(values)], random.choice([0, 1, 1, 2, 3, 4, 12, 14, 254])))
    column = Column(name=name, kind=kind, source_kind=kind, edges=edges.tolist())
    return cells, column, np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values))


def encoded(random, rows, column_count):
    cells, columns, codes = zip(*(random_column(random, f"c{at}", rows) for at in range(column_count)), strict=True)
    encoding = Encoding(label=Label.of("label", pa.int8(), ["0"]), columns=columns)
    layout, batch = RowLayout.packed(encoding.code_offsets), pa.record_batch(list(cells), [c.name for c in columns])
    packed, encoder = np.zeros((rows, layout.cell_count // 8 * 8 + 8), np.uint8), BatchEncoder(encoding, layout)
    # A slice starts in the middle of a byte of Arrow's bits.
    cut = int(random.integers(1, 100))
    encoder.encode(batch.slice(0, cut), packed[:cut])
    encoder.encode(batch.slice(cut), packed[cut:])
    return packed, layout, np.column_stack(codes)


@pytest.mark.parametrize(
    ("seed", "rows", "column_count"), [(0, 150_000, 24), (1, 2500, 3), (2, 2500, 300), (3, 999, 70)]
)
@pytest.mark.parametrize("threads", ["1", "5"])
def test_packed_rows_give_the_histograms_of_their_codes(monkeypatch, threads, seed, rows, column_count):
    monkeypatch.setenv("INCDT_THREADS", threads)
    random = np.random.default_rng(seed)
    packed, layout, codes = encoded(random, rows, column_count)
    assert (layout.packed_count > 0) == (column_count > 8)
    # One leaf and class get more rows than a 16-bit counter holds.
    labels, leaves = (random.choice(3, rows, p=[0.9, 0.09, 0.01]).astype(np.int32) for _ in range(2))
    histograms = np.zeros((3, layout.offsets[-1], 3), np.int64)
    count_groups(GroupedRows.of(packed, labels, leaves, np.arange(3), 3), layout, histograms)

    expected = np.zeros_like(histograms)
    np.add.at(expected, (leaves[:, None], layout.offsets[:-1] + codes, labels[:, None]), 1)
    assert np.array_equal(histograms, expected)


@pytest.mark.parametrize("arrow_type", ["int8", "int32", "int64"])
def test_whole_numbers_fall_on_the_right_side_of_any_one_edge(arrow_type):
    edges = [-1e300, -200.5, -128.0, -1.5, -0.5, 0.0, 0.5, 126.9, 127.0, 2.0**31, 2.0**62]
    limits = np.iinfo(arrow_type)
    numbers = np.array([limits.min, *range(-128, 128), limits.max], arrow_type)
    columns = [Column(name=str(edge), kind="number", source_kind="number", edges=[edge]) for edge in edges]
    encoding = Encoding(label=Label.of("label", pa.int8(), ["0"]), columns=columns)
    rows = np.zeros((len(numbers), 8), np.uint8)
    batch = pa.record_batch({column.name: numbers for column in columns})
    BatchEncoder(encoding, RowLayout.packed(encoding.code_offsets)).encode(batch, rows)

    bits = np.unpackbits(rows, axis=1, bitorder="little")[:, : 2 * len(edges)]
    is_above = numbers.astype(np.float64)[:, None] > edges
    assert np.array_equal(bits[:, 1::2], is_above)
    assert np.array_equal(bits[:, ::2], ~is_above)


@pytest.mark.parametrize("seed", range(3))
def test_packed_rows_reach_the_leaves_that_their_codes_do(seed):
    random, inner = np.random.default_rng(seed), 255
    packed, layout, codes = encoded(random, 1500, 60)
    column = np.append(random.integers(0, 60, inner), [LEAF] * (inner + 1)).astype(np.int32)
    left_child = 2 * np.arange(len(column), dtype=np.int32) + 1
    goes_right = random.integers(0, 2, (len(column), 256))

    expected = np.zeros(len(codes), np.int64)
    for _ in range(8):
        expected = left_child[expected] + goes_right[expected, codes[np.arange(len(codes)), column[expected]]]
    tests = CellTests.of(layout, column, np.packbits(goes_right, axis=1, bitorder="little"))
    assert np.array_equal(route(packed, tests, left_child), expected)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_shipments_add_up_to_the_histograms_and_take_the_smaller_form(is_sorted):
    random, row_count, slot_count = np.random.default_rng(0), 20_000, 300
    rows, layout, codes = encoded(random, row_count, 30)
    labels = random.integers(0, 3, row_count, np.int32)
    # A few leaves hold most rows. Sorted, those come last, so the first batches mislead.
    leaves = slot_count - np.minimum(random.zipf(1.4, row_count), slot_count).astype(np.int32)
    leaves = np.sort(leaves) if is_sorted else leaves

    active, target, counts = np.arange(slot_count), Classes(3), np.zeros((slot_count, 3), np.int64)
    tree = SimpleNamespace(target=target, active_leaves=lambda: active, node_count=slot_count, counts=counts)
    packer = Packer(tree, layout, row_count, block_count=3)
    for part in np.array_split(np.arange(row_count), 7):
        packer.add(GroupedRows.of(rows[part], labels[part], leaves[part], packer.slot_of_node, slot_count))
    histograms, parts = np.zeros((slot_count, layout.offsets[-1], 3), np.int64), [*map(packer.shipment, range(3))]
    unpack(parts, target, layout, active, histograms)

    expected = np.zeros_like(histograms)
    np.add.at(expected, (leaves[:, None], layout.offsets[:-1] + codes, labels[:, None]), 1)
    assert np.array_equal(histograms, expected)
    for block, part in enumerate(parts):
        assert set(part.row_leaves % 3) == set(part.dense_leaves % 3) == {block}
        assert len(part.dense_leaves) < slot_count / 12
        assert np.bincount(part.row_leaves).max() * rows.shape[1] <= 2 * histograms[0].size
    assert sum(part.rows.nbytes + part.histograms.nbytes for part in parts) < rows.nbytes
