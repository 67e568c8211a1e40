"""The hashes that stand for values and words in label statistics, so that a model names no rare one.

A *key* is the first 56 bits of the MD5 of a value's text, since MD5 is the one hash that all SQL engines have.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.arrays import Array

KEY_BITS = 56
KEY_DIGITS = KEY_BITS // 4
# A missing value is counted under this name.
MISSING_NAME = "<missing>"
# Whole numbers below this in size are named by their digits. Any other number counts as missing.
LARGEST_NUMBER = 2.0**62
# Starts what a stored sample holds in place of a rare value. Its key and its ONNX key follow, in hexadecimal.
PSEUDONYM = "\x01#"
_STARTS_AS_A_PSEUDONYM = pc.MatchSubstringOptions(PSEUDONYM)


def key_of(name: str) -> int:
    return int.from_bytes(hashlib.md5(name.encode(), usedforsecurity=False).digest()[: KEY_BITS // 8])


def md5_keys(names: pa.Array) -> Array:
    digests = [hashlib.md5(name.encode(), usedforsecurity=False).digest() for name in names.to_pylist()]
    return (np.frombuffer(b"".join(digests), ">u8")[::2] >> np.uint64(64 - KEY_BITS)).astype(np.int64)


def keys_of(names: pa.Array, hashed: Callable[[pa.Array], Array] = md5_keys) -> Array:
    """int64 [names]."""
    names = names.fill_null(MISSING_NAME) if names.null_count else names
    keys, is_pseudonym = hashed(names), are_pseudonyms(names)
    if is_pseudonym.any():
        start = len(PSEUDONYM) + (0 if hashed is md5_keys else KEY_DIGITS)
        keys[is_pseudonym] = [int(name[start : start + KEY_DIGITS], 16) for name in names.filter(is_pseudonym).tolist()]
    return keys


def are_pseudonyms(names: pa.Array) -> Array:
    # For a few names, compiling the pattern would take longer than hashing them.
    if not pc.call_function("starts_with", [names], _STARTS_AS_A_PSEUDONYM).true_count:
        return np.zeros(len(names), np.bool_)
    matches = pc.match_substring_regex(names, f"^{PSEUDONYM}[0-9a-f]{{{2 * KEY_DIGITS}}}$")
    return np.asarray(matches.fill_null(False))


def joined_key(keys: Sequence[Any] | Array) -> Any:
    """Of a pair of values or of words, for integers of numpy, SQL or ONNX. No step passes 63 bits."""
    joined = keys[0]
    for key in keys[1:]:
        joined = (joined * 3 + key) % 2**KEY_BITS
    return joined
