"""Works out derived features from a batch's input columns, each of which it reads once."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from incdt_schemas.arrays import Array
from incdt_schemas.columns.derived.derivation import Derivation
from incdt_schemas.columns.derived.keys import LARGEST_NUMBER, MISSING_NAME, joined_key, keys_of, md5_keys
from incdt_schemas.columns.derived.label_statistics import Counts, LabelStatistics, word_score
from incdt_schemas.columns.derived.words import ROWS_AT_ONCE, Terms
from incdt_schemas.columns.values import by_name, to_text

Cells: TypeAlias = pa.Array | pa.ChunkedArray
# Takes some keys and the row of each, and gives `LabelStatistics.values` for them.
LookUp = Callable[[Counts, Array, Array], Array]


class Input(Protocol):
    @property
    def is_categorical(self) -> bool: ...

    def values(self, cells: Cells) -> Array: ...


class Sources:
    """It looks keys up as scoring does, unless it is given another way."""

    def __init__(
        self,
        columns: Mapping[str, Input],
        cells_of: Callable[[str], Cells],
        statistics: LabelStatistics | None,
        look_up: LookUp | None = None,
    ) -> None:
        self._columns = columns
        self._cells_of = cells_of
        self._statistics = statistics
        self._look_up = look_up or self._as_scored
        self._keys: dict[tuple[str, object], Array] = {}
        self._looked_up: dict[object, Array] = {}
        self._terms: dict[str, list[tuple[int, Terms]]] = {}

    def looking_up(self, look_up: LookUp) -> "Sources":
        """With the keys and terms that it has found so far."""
        other = copy.copy(self)
        other._look_up, other._looked_up = look_up, {}
        return other

    def keep_terms(self, name: str) -> None:
        """For a sample, whose terms are few enough to hold at once."""
        self._terms[name] = list(self.terms(name))

    def feature(self, derivation: Derivation) -> Array:
        """float64 [rows]."""
        if derivation.is_arithmetic:
            return derivation.values([self.numbers(name) for name in derivation.sources])
        assert self._statistics
        counts = self._statistics.counts_of(derivation)
        if counts.subject not in self._looked_up:
            self._looked_up[counts.subject] = self.looked_up(counts)
        return self._looked_up[counts.subject][:, self._statistics.output_of(derivation)]

    def looked_up(self, counts: Counts) -> Array:
        """float64 [rows, 1 + outcomes]: the frequency and the means, or the word count and the word scores."""
        if not counts.of_words:
            keys = self.keys(counts.sources)
            return self._look_up(counts, keys, np.arange(len(keys)))
        parts = []
        for first, terms in self.terms(counts.sources[0]):
            weights = self._look_up(counts, terms.keys, first + terms.rows)[:, 1:]
            sums = (np.bincount(terms.rows, each, len(terms.word_counts)) for each in weights.T)
            parts.append(np.column_stack([terms.word_counts, *(word_score(each, terms.word_counts) for each in sums)]))
        return np.vstack(parts)

    def numbers(self, name: str) -> Array:
        return self._columns[name].values(self._cells_of(name))

    def keys(self, names: Sequence[str], hashed: Callable[[pa.Array], Array] = md5_keys) -> Array:
        """int64 [rows]: of the rows' values in these columns together."""
        for name in names:
            if (name, hashed) not in self._keys:
                self._keys[name, hashed] = self._column_keys(name, hashed)
        return joined_key([self._keys[name, hashed] for name in names])

    def terms(self, name: str) -> Iterator[tuple[int, Terms]]:
        """For a stretch of rows at a time, with the first of them."""
        cells = self._cells_of(name)
        firsts = range(0, len(cells) or 1, ROWS_AT_ONCE)
        return iter(self._terms.get(name) or ((at, Terms.of(to_text(cells[at : at + ROWS_AT_ONCE]))) for at in firsts))

    def names(self, name: str) -> pa.DictionaryArray:
        """The text that is hashed for each row's value."""
        cells = self._cells_of(name)
        if not self._columns[name].is_categorical:
            numbers = self.numbers(name)
            is_named = (np.abs(numbers) < LARGEST_NUMBER) & (numbers == np.floor(numbers))
            cells = pa.array(np.where(is_named, numbers, 0).astype(np.int64), mask=~is_named)
        return by_name(cells)

    def _column_keys(self, name: str, hashed: Callable[[pa.Array], Array]) -> Array:
        coded = self.names(name)
        names = coded.dictionary
        indices = coded.indices
        if indices.null_count:
            indices = indices.fill_null(len(names))
            names = pa.concat_arrays([names, pa.array([MISSING_NAME], pa.string())])
        return keys_of(names, hashed)[indices.to_numpy()]

    def _as_scored(self, counts: Counts, keys: Array, rows: Array) -> Array:
        assert self._statistics
        lookup = self._statistics.lookup(counts)
        return lookup.values[lookup.positions(keys)]
