"""Named arrays as bytes: NumPy's .npz, which holds data and never code."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


def pack(arrays: Mapping[str, Array]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack(content: bytes) -> Arrays:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return {name: archive[name] for name in archive.files}


def compress(content: bytes) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(content)
    return sink.getvalue().to_pybytes()


def decompress(content: bytes) -> bytes:
    return pa.CompressedInputStream(pa.BufferReader(content), "zstd").read()


def narrowed(counts: Array) -> Array:
    """Counts in the narrowest integers that hold them, and that add to int64 without turning into floats."""
    narrowest = np.min_scalar_type(counts.max(initial=0))
    return counts.astype(narrowest) if narrowest.itemsize < 8 else counts
