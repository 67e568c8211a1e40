"""What the learnt rows say of each value, pair of values and term: sums of their weights and of their outcomes.

An *outcome* runs from 0 to 1. It says whether a row has a class, or where its target lies between two limits.
"""

from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
import pyarrow.compute as pc
from pydantic import ConfigDict, Field, model_validator

from incdt_schemas import arrays
from incdt_schemas.arrays import Array, require, stored_array
from incdt_schemas.columns.derived.derivation import OF_WORDS, Derivation, Transform
from incdt_schemas.columns.derived.keys import KEY_BITS, key_of
from incdt_schemas.records.record import Record

# Sums are integers, in which a row of the usual weight adds this much.
ONE_ROW = 4096
# Every row is also counted under this key.
ALL_ROWS = 0
# Terms have whole weights, so that every engine sums them alike. This many make one unit of log odds.
WEIGHTS_A_UNIT = 100
_MOST_UNPACKED_BYTES = 2**32


class Entries(NamedTuple):
    """In the order of their keys, and then of their parts."""

    keys: Array  # int64
    # uint8: which of the rows an entry has summed. `incdt_core.features.derived.ordering` gives their meaning.
    parts: Array
    # int64: the same values by the hash that ONNX Runtime has. They are 0 for terms.
    onnx_keys: Array
    sums: Array  # int64 [entries, 1 + outcomes]: the weights first

    @classmethod
    def empty(cls, outcome_count: int) -> Self:
        keys = np.zeros(0, np.int64)
        return cls(keys, np.zeros(0, np.uint8), keys, np.zeros((0, 1 + outcome_count), np.int64))

    @classmethod
    def unpacked(cls, content: bytes, outcome_count: int, most_bytes: int = _MOST_UNPACKED_BYTES) -> Self:
        """Raises ValueError for arrays that cannot be trusted."""
        if not content:
            return cls.empty(outcome_count)
        stored = arrays.unpack(arrays.decompress(content, most_bytes))
        keys = stored_array(stored, "keys", np.int64, (None,))
        parts = stored_array(stored, "parts", np.uint8, keys.shape)
        sums = stored_array(stored, "sums", np.int64, (len(keys), 1 + outcome_count))
        require(arrays.within(keys, 0, 2**KEY_BITS).all() and (np.diff(keys) >= 0).all(), "its keys are out of order")
        require((sums >= 0) & (sums <= sums[:, :1]), "a sum of its label statistics is out of range")
        return cls(keys, parts, stored_array(stored, "onnx_keys", np.int64, keys.shape), sums)

    def packed(self) -> bytes:
        return arrays.compress(arrays.pack(self._asdict()))

    def take(self, positions: Array | slice) -> "Entries":
        return Entries(*(array[positions] for array in self))

    def by_key(self) -> "Entries":
        """With each key's parts added up."""
        (starts,) = np.diff(self.keys, prepend=-1).nonzero()
        return (
            self
            if len(starts) == len(self.keys)
            else self.take(starts)._replace(sums=np.add.reduceat(self.sums, starts))
        )


class Counts(Record):
    """The statistics of one column's values or terms, or of several columns' values together."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    sources: tuple[str, ...]
    of_words: bool = False
    # Each key's rows are mixed with this many of the usual outcome.
    smoothing: Annotated[float, Field(ge=0.01, le=1e9)]
    # The terms or values that many rows share, and that say most. Only a report reads them.
    common_names: tuple[str, ...] = ()
    entries: Annotated[bytes, Field(repr=False)] = b""

    @property
    def subject(self) -> tuple[tuple[str, ...], bool]:
        return self.sources, self.of_words


class Lookup(NamedTuple):
    """What scoring reads."""

    keys: Array
    onnx_keys: Array
    # float64 [keys + 1, 1 + outcomes], as `LabelStatistics.values` gives them. The last row is for any other key.
    values: Array

    def positions(self, keys: Array) -> Array:
        found = self.keys.searchsorted(keys)
        return np.where(self.keys.take(found, mode="clip") == keys, found, -1) if len(self.keys) else found - 1

    def position(self, key: int) -> int:
        found = int(self.keys.searchsorted(key))
        return found if found < len(self.keys) and self.keys[found] == key else -1

    def holds(self, name: str) -> bool:
        return self.position(key_of(name)) >= 0


class LabelStatistics(Record):
    # One for each outcome. A regression has one outcome and no class.
    classes: tuple[str, ...]
    # The targets whose outcomes are 0 and 1. Those beyond count as these, so that no tail decides a mean.
    low: float = 0.0
    high: float = 1.0
    # The mean outcomes of the first rows, and their mean weight.
    usual: tuple[Annotated[float, Field(ge=0, le=1)], ...]
    usual_weight: Annotated[float, Field(gt=0)] = 1.0
    # Of the latest rows that were counted, where a half-life in time ages them.
    time: float | None = None
    counts: tuple[Counts, ...] = ()

    @model_validator(mode="after")
    def _check_outcomes(self) -> Self:
        if len(self.usual) != max(len(self.classes), 1):
            raise ValueError("each outcome must have a usual value")
        return self

    def counts_of(self, derivation: Derivation) -> Counts:
        subject = derivation.sources, derivation.transform in OF_WORDS
        for counts in self.counts:
            if counts.subject == subject:
                return counts
        raise ValueError("a feature has no label statistics")

    def output_of(self, derivation: Derivation) -> int:
        """Its column in `values`."""
        if derivation.transform in (Transform.FREQUENCY, Transform.WORD_COUNT):
            return 0
        return 1 if derivation.of_class is None else 1 + self.classes.index(derivation.of_class)

    def entries_of(self, counts: Counts) -> Entries:
        return Entries.unpacked(counts.entries, len(self.usual))

    def values(self, counts: Counts, sums: Array, totals: Array) -> Array:
        """float64 like `sums`, which are some keys'. `totals` are those of `ALL_ROWS` among the same rows.

        For values: the rows per million, and the smoothed mean of each outcome. For terms: 0, and each outcome's
        weight. A key with no rows gives the same as one that was never counted.
        """
        rows, hits = sums[:, :1] / ONE_ROW, sums[:, 1:] / ONE_ROW
        all_rows = totals[:, :1] / ONE_ROW
        usual = (totals[:, 1:] / ONE_ROW + 0.5) / (all_rows + 1)
        if counts.of_words:
            odds = (hits / usual + counts.smoothing) / ((rows - hits) / (1 - usual) + counts.smoothing)
            # Arrow's logarithm is the same on every processor.
            weights = np.rint(WEIGHTS_A_UNIT * pc.ln(odds.ravel()).to_numpy()).reshape(odds.shape)
            return np.hstack([np.zeros_like(rows), weights])
        means = np.round(np.add(self.usual, (hits - rows * usual) / (rows + counts.smoothing)), 5)
        return np.hstack([np.round(1e6 * rows / np.maximum(all_rows, 1), 2), self.low + (self.high - self.low) * means])

    def lookup(self, counts: Counts) -> Lookup:
        if counts.subject not in self._lookups:
            entries = self.entries_of(counts).by_key()
            totals = entries.sums[entries.keys == ALL_ROWS].sum(axis=0, keepdims=True)
            entries = entries.take(entries.keys != ALL_ROWS)
            values = self.values(counts, np.vstack([entries.sums, 0 * totals]), totals)
            self._lookups[counts.subject] = Lookup(entries.keys, entries.onnx_keys, values)
        return self._lookups[counts.subject]

    @cached_property
    def _lookups(self) -> dict[tuple[tuple[str, ...], bool], Lookup]:
        return {}


def word_score(weights: Array, word_counts: Array) -> Array:
    """Terms overlap in what they say, so their sum grows too fast with the length of a text."""
    return weights / (WEIGHTS_A_UNIT * np.sqrt(np.maximum(word_counts, 1)))
