"""Named arrays as bytes: NumPy's .npz, which holds data and never code."""

import io
import math
import zipfile
from collections.abc import Mapping
from tokenize import TokenError
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]

_BLOCK_BYTES = 1 << 26


def pack(arrays: Mapping[str, Array]) -> bytes:
    buffer = io.BytesIO()
    # NumPy's own `allow_pickle` for this came only in 2.2.
    require(not any(np.asarray(array).dtype.hasobject for array in arrays.values()), "an array holds Python objects")
    np.savez(buffer, **cast(dict[str, Any], arrays))
    return buffer.getvalue()


def unpack(content: bytes) -> Arrays:
    """Raises ValueError for anything but arrays of numbers, and never allocates more than the content's size."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            is_stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
            if not is_stored or sum(member.file_size for member in members) > len(content):
                raise ValueError("its arrays are compressed or overlap")
            return {member.filename.removesuffix(".npy"): _read_array(archive, member) for member in members}
    # RuntimeError is zipfile's for what it does not support, and NumPy parses a header as Python does.
    except (zipfile.BadZipFile, EOFError, RuntimeError, OverflowError, SyntaxError, TokenError, TypeError) as error:
        raise ValueError(f"its arrays cannot be unpacked: {error}") from error


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) != (1, 0):
            raise ValueError("an array has an unknown format")
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.kind not in "biuf" or not dtype.isnative or math.prod(shape) * dtype.itemsize > member.file_size:
            raise ValueError("an array has a wrong type or size")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def compress(content: bytes) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(content)
    return sink.getvalue().to_pybytes()


def decompress(content: bytes, most_bytes: int = 2**62) -> bytes:
    """Raises ValueError for damage, or for more than `most_bytes`."""
    try:
        # Measured before it is held, since a few bytes can stand for terabytes.
        stream, size = pa.CompressedInputStream(pa.BufferReader(content), "zstd"), 0
        while size <= most_bytes and (block := stream.read(_BLOCK_BYTES)):
            if not size and len(block) < min(_BLOCK_BYTES, most_bytes):
                return block
            size += len(block)
        if size > most_bytes:
            raise ValueError(f"it unpacks to more than the limit of {most_bytes:,} bytes")
        return pa.CompressedInputStream(pa.BufferReader(content), "zstd").read(size)
    except OSError as error:
        raise ValueError(f"it cannot be decompressed: {error}") from error


def narrowed(counts: Array) -> Array:
    """Counts in the narrowest integers that hold them, and that add to int64 without turning into floats."""
    # Read without its sign, a negative sum is too large to be narrowed.
    narrowest = np.min_scalar_type(counts.view(f"u{counts.itemsize}").max(initial=0))
    return counts.astype(narrowest, copy=False) if narrowest.itemsize < 8 else counts


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def require(holds: object, fault: str) -> None:
    if not np.all(np.asarray(holds)):
        raise ValueError(fault)


def within(array: Array, lowest: float | Array, limit: float | Array) -> Array:
    return (array >= lowest) & (array < limit)


def stored_array(arrays: Arrays, name: str, dtype: type, shape: tuple[int | None, ...]) -> Array:
    """A copy of one that was read. None in `shape` allows any length. Raises ValueError if it is amiss."""
    array = arrays.get(name, np.zeros(0, np.bytes_))
    require(array.dtype == dtype and array.ndim == len(shape), f"{name} is lost or mistyped")
    require([wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)], f"{name} is misshapen")
    return array.copy()


def offsets_of(counts: Array) -> Array:
    """int64 [counts + 1]: where each of these runs starts, and where the last one ends."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=offsets[1:])
    return offsets
