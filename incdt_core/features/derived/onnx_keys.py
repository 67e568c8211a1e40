"""A second key for each value. ONNX has no MD5, and the one hash of text in ONNX Runtime is MurmurHash3."""

import numpy as np
import pyarrow as pa

from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_schemas.arrays import Array

_WORD = 0xFFFFFFFF


def murmur_keys(names: pa.Array) -> Array:
    """int64 [names]: the 32 bits of the hash with the seed 0, and then the first 24 of that with the seed 1."""
    text = names.cast(pa.large_string())
    _, offsets, characters = text.buffers()
    bounds = np.frombuffer(offsets or bytes(8), np.int64)[text.offset : text.offset + len(text) + 1]
    return _murmur_keys(bounds.copy(), np.frombuffer(characters or b"", np.uint8).copy())


@inlined_kernel
def _rotated(word: int, bits: int) -> int:
    return ((word << bits) | (word >> (32 - bits))) & _WORD


@kernel
def _murmur_keys(bounds: Array, characters: Array) -> Array:
    keys = np.zeros(len(bounds) - 1, np.int64)
    for row in range(len(keys)):
        start, stop = bounds[row], bounds[row + 1]
        for seed in range(2):
            state = seed
            for at in range(start, stop, 4):
                block = 0
                for byte in range(min(4, stop - at)):
                    block |= int(np.int64(characters[at + byte])) << (8 * byte)
                state ^= _rotated(block * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD
                if at + 4 <= stop:
                    state = (_rotated(state, 13) * 5 + 0xE6546B64) & _WORD
            state ^= stop - start
            state = (state ^ (state >> 16)) * 0x85EBCA6B & _WORD
            state = (state ^ (state >> 13)) * 0xC2B2AE35 & _WORD
            state ^= state >> 16
            keys[row] |= state >> 8 if seed else state << 24
    return keys
