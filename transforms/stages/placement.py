"""Keys that spread work evenly over a runner's workers.

A runner places a key by its hash, so half of the time two keys meet on one of two workers. A batch job on Flink has a
fixed number of slots and a known hash, so there each key is chosen to land on the slot whose turn it is. Under any
other hash these keys do as well as any.
"""

import functools
import itertools
from typing import Any, NamedTuple, Self

import apache_beam as beam
from apache_beam.options.pipeline_options import FlinkRunnerOptions

Keyed = tuple[int, Any]

_MOST_PLACES = 1 << 20
_WORD = 0xFFFFFFFF


class Placement(NamedTuple):
    slots: int

    @classmethod
    def of(cls, pipeline: beam.Pipeline) -> Self:
        return cls(max(pipeline.options.view_as(FlinkRunnerOptions).parallelism, 1))

    def key(self, place: int) -> int:
        """For the shard, block or group with this number."""
        return place if self.slots == 1 else _key(place, self.slots)


def place_of(key: int) -> int:
    return key % _MOST_PLACES


@functools.cache
def _key(place: int, slots: int) -> int:
    return next(key for key in itertools.count(place, _MOST_PLACES) if _flinks_hash(key) % slots == place % slots)


def _flinks_hash(key: int) -> int:
    """Java's `Arrays.hashCode` of the encoded key, scrambled by Flink's `MathUtils.murmurHash`."""
    code = 1
    for byte in memoryview(beam.coders.VarIntCoder().encode(key)).cast("b"):
        code = (31 * code + byte) & _WORD
    code = _rotated(_rotated(code * 0xCC9E2D51, 15) * 0x1B873593, 13)
    code = ((code * 5 + 0xE6546B64) & _WORD) ^ 4
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        code = ((code ^ code >> shift) * factor) & _WORD
    return min(code, _WORD + 1 - code) % (1 << 31)


def _rotated(word: int, bits: int) -> int:
    word &= _WORD
    return (word << bits | word >> (32 - bits)) & _WORD
