"""One round of learning, for the tree and the ensemble alike: shard, count in Beam state, merge, advance.

    Deal      (shard, Portion)     the round's encoded rows, in equal shares
    Count     (block, Counted)     each shard adds its rows to per-leaf statistics, which it holds in state
    Merge     (block, Counted)     one CombineFn adds the shards' statistics up
    Propose   (0, proposal)        each block says what follows from its statistics, such as its leaves' splits
    Advance                        the model grows, and is saved for the next round

State belongs to one transform, so the snapshot and what the blocks carry between rounds are in the work folder.
"""

import collections
import itertools
import pickle
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec
from apache_beam.transforms.window import GlobalWindows

from incdt_core.learners.rounds import Statistics
from incdt_core.training.tables.rounds import Portion, Round
from incdt_schemas.storage import files
from incdt_transforms.stages.placement import Keyed, Placement, place_of

_SHIPMENTS_SUMMED_AT_ONCE = 16
# On an object store a block spends most of its time waiting for its two requests.
_REMOTE_BLOCKS_AT_ONCE = 16
_LENGTH_BYTES = 8


class Counted:
    """A block's statistics on their way through the shuffle. A round with nothing to do sends one that has none."""

    def __init__(self, shipment: Statistics | None = None) -> None:
        self.shipment = shipment


class LearnRound(beam.PTransform):
    def __init__(self, round_: Round, shards: int) -> None:
        super().__init__()
        self._round, self._shards = round_, shards

    def expand(self, previous: beam.PCollection) -> beam.PCollection:
        round_, shards, placement = self._round, self._shards, Placement.of(previous.pipeline)
        # Hidden from Beam's inference of types, as in `RunStep`.
        deal, advance = partial(_deal, round_, shards, placement), partial(_advance, round_)
        return (
            previous
            | "Deal" >> beam.FlatMap(lambda _: deal()).with_output_types(Keyed)
            | "Count" >> beam.ParDo(CountRows(round_, placement)).with_output_types(tuple[int, Counted])
            | "Merge" >> beam.CombinePerKey(MergeCounts(round_)).with_output_types(tuple[int, Counted])
            | "Propose" >> beam.ParDo(Propose(round_)).with_output_types(Keyed)
            | "Gather" >> beam.GroupByKey()
            | "Advance" >> beam.MapTuple(lambda _, blocks: advance(list(blocks)))
        )


def _deal(round_: Round, shards: int, placement: Placement) -> list[tuple[int, Portion | None]]:
    shares = enumerate(round_.deal(shards))
    return [(placement.key(shard), portion) for shard, portions in shares for portion in portions] or [(0, None)]


class CountRows(beam.DoFn):
    """Keyed by shard. Beam encodes the state only where a bundle ends before the shard's last rows have come."""

    STATISTICS = ReadModifyWriteStateSpec("statistics", beam.coders.PickleCoder())

    def __init__(self, round_: Round, placement: Placement) -> None:
        self._round, self._placement = round_, placement

    def process(self, element: Keyed, state: Any = beam.DoFn.StateParam(STATISTICS)) -> Iterator[tuple[int, Counted]]:
        _, portion = element
        if portion is None:
            yield 0, Counted()
            return
        statistics = self._round.count(portion, state.read())
        if statistics.rows_left:
            state.write(statistics)
            return
        state.clear()
        for block, shipment in enumerate(self._round.shipments(statistics)):
            yield self._placement.key(block), Counted(shipment)

    def finish_bundle(self) -> None:
        self._round.release()


class MergeCounts(beam.CombineFn):
    """Sums are integers, so any grouping of the shards gives the same sums."""

    def __init__(self, round_: Round) -> None:
        self._round = round_

    def create_accumulator(self) -> Counted:
        return Counted()

    def add_input(self, total: Counted, counted: Counted) -> Counted:
        return self.merge_accumulators([total, counted])

    def merge_accumulators(self, parts: Iterable[Counted]) -> Counted:
        shipments = (part.shipment for part in parts if part.shipment)
        total: list[Statistics] = []
        while some := list(itertools.islice(shipments, _SHIPMENTS_SUMMED_AT_ONCE)):
            total = [self._round.merge(total + some)]
        return Counted(*total)

    def extract_output(self, total: Counted) -> Counted:
        return total

    def get_accumulator_coder(self) -> beam.coders.Coder:
        return CountedCoder()


class Propose(beam.DoFn):
    def __init__(self, round_: Round) -> None:
        self._round = round_

    def start_bundle(self) -> None:
        self._at_once = _REMOTE_BLOCKS_AT_ONCE if files.is_remote(self._round.job.folder) else 1
        self._threads = ThreadPoolExecutor(self._at_once)
        self._proposing: collections.deque[Future[Any]] = collections.deque()

    def process(self, element: tuple[int, Counted]) -> Iterator[Keyed]:
        key, counted = element
        if counted.shipment is None:
            yield 0, None
            return
        self._proposing.append(self._threads.submit(self._round.propose, place_of(key), counted.shipment))
        if len(self._proposing) >= self._at_once:
            yield 0, self._proposing.popleft().result()

    def finish_bundle(self) -> Iterator[Any]:
        with self._threads:
            while self._proposing:
                yield GlobalWindows.windowed_value_at_end_of_window((0, self._proposing.popleft().result()))
        self._round.release()


def _advance(round_: Round, blocks: list[Any]) -> None:
    if proposals := [block for block in blocks if block is not None]:
        round_.advance(proposals)


class CountedCoder(beam.coders.Coder):
    """Compresses, since most counts are small. It also knows a size, for which Beam would encode elements twice."""

    def encode(self, counted: Counted) -> bytes:
        content = pickle.dumps(counted.shipment, pickle.HIGHEST_PROTOCOL)
        return len(content).to_bytes(_LENGTH_BYTES) + pa.Codec("zstd", -1).compress(content, asbytes=True)

    def decode(self, encoded: bytes) -> Counted:
        length, compressed = int.from_bytes(encoded[:_LENGTH_BYTES]), memoryview(encoded)[_LENGTH_BYTES:]
        return Counted(pickle.loads(pa.Codec("zstd").decompress(compressed, length)))

    def estimate_size(self, counted: Counted) -> int:
        return counted.shipment.size if counted.shipment else 0

    def to_type_hint(self) -> type:
        return Counted


beam.coders.registry.register_coder(Counted, CountedCoder)
