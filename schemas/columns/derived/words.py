"""Cuts text into *terms*: its words, and each pair of neighbouring words.

Letters and case are spelt out as code points, since engines and locales disagree on both and SQL must find the same
words.
"""

import itertools
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.arrays import Array
from incdt_schemas.columns.derived.keys import are_pseudonyms, joined_key, key_of, md5_keys
from incdt_schemas.columns.values import Kind, kind_of, to_text

# Only the start of a cell is read.
MOST_CHARACTERS = 2000
# Bounds the terms that are held at once.
ROWS_AT_ONCE = 2048
_JUDGED_CELLS = 256
_LEAST_SHARE_OF_PHRASES = 0.25
# Scripts that put spaces between words, without their punctuation.
_LETTERS = (
    "0-9A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u037d\u0388-\u0559\u0560-\u0588\u0591-\u05f2\u0620-\u0669"
    "\u066e-\u06d3\u06d5-\u0963\u0966-\u0dff\u0386\u10a0-\u135f\u1369-\u177f\u1800-\u1fff\u2c00-\u2dff\uac00-\ud7a3"
)
# Each of these is a word: marks of tone, emoji, and the letters of scripts that have no spaces.
_ALONE = "!?\u0e00-\u109f\u1780-\u17ff\u2600-\u27bf\u3040-\u9fff\uff01\uff1f\uff66-\uff9f\U0001f300-\U0001faff"
SEPARATORS = f"[^{_LETTERS}{_ALONE}]+"
STANDS_ALONE = f"([{_ALONE}])"
# Latin, Greek, Cyrillic and Armenian. Unicode has not changed their case since long before Python 3.11.
_CASED = (*range(0x41, 0x180), *range(0x1A0, 0x21C), *range(0x386, 0x3AC), *range(0x400, 0x557), *range(0x1EA0, 0x1EFA))
UPPER_CASE = "".join(each for each in map(chr, _CASED) if each.lower() != each and len(each.lower()) == 1)
LOWER_CASE = "".join(map(str.lower, UPPER_CASE))
_LOWERING = str.maketrans(UPPER_CASE, LOWER_CASE)


class Terms(NamedTuple):
    """Each distinct term of each cell, in the order of the cells."""

    rows: Array
    keys: Array
    # int64 [cells]: how many words each has.
    word_counts: Array
    # int64 [terms, 2]: positions among the `words`. The first is -1 for a term of one word.
    parts: Array
    words: pa.Array

    @classmethod
    def of(cls, text: pa.Array) -> "Terms":
        """For no more than `ROWS_AT_ONCE` cells."""
        split = words_in(text)
        spelt = split.flatten().dictionary_encode()
        lowered = pa.array([word.translate(_LOWERING) for word in spelt.dictionary.to_pylist()], pa.string())
        lowered = lowered.dictionary_encode()
        # Splitting leaves an empty word where a cell starts or ends with a space.
        is_word = np.asarray(pc.not_equal(spelt.dictionary, ""))[spelt.indices.to_numpy()]
        words = lowered.indices.to_numpy()[spelt.indices.to_numpy()[is_word]].astype(np.int64)
        rows = pc.list_parent_indices(split).to_numpy()[is_word]
        size = len(lowered.dictionary) + 1
        alone = rows * size**2 + words
        paired = (alone[1:] + (words[:-1] + 1) * size)[rows[1:] == rows[:-1]]
        found = np.sort(np.concatenate([alone, paired]))
        found = found[np.diff(found, prepend=-1) != 0]
        parts = np.column_stack([found // size % size - 1, found % size])
        # The appended 0 stands before a word that is alone, and leaves its key as it is.
        keys = joined_key(np.append(md5_keys(lowered.dictionary), 0)[parts.T])
        return cls(found // size**2, keys, np.bincount(rows, minlength=len(text)), parts, lowered.dictionary)

    def names(self, positions: Array) -> list[str]:
        words = self.words.to_pylist()
        return [" ".join(words[at] for at in pair if at >= 0) for pair in self.parts[positions].tolist()]


def words_in(text: pa.Array) -> pa.ListArray:
    text = pc.utf8_slice_codeunits(pc.if_else(are_pseudonyms(text), "", text.fill_null("")), 0, MOST_CHARACTERS)
    text = pc.replace_substring_regex(pc.replace_substring_regex(text, SEPARATORS, " "), STANDS_ALONE, r" \1 ")
    return pc.ascii_split_whitespace(text)


def keys_in(text: str) -> tuple[Array, int]:
    """The keys and the word count of `Terms`, for one cell."""
    spaced = re.sub(STANDS_ALONE, r" \1 ", re.sub(SEPARATORS, " ", text[:MOST_CHARACTERS]))
    words = [key_of(word) for word in spaced.translate(_LOWERING).split(" ") if word]
    return np.array([*{*words, *map(joined_key, itertools.pairwise(words))}], np.int64), len(words)


def has_phrases(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether a column looks like text. A code or an email address is one word, whatever marks it holds."""
    if kind_of(cells.type) is not Kind.CATEGORY:
        return False
    names = pc.unique(to_text(cells[-16 * _JUDGED_CELLS :])).drop_null()
    names = pc.utf8_slice_codeunits(names.filter(~are_pseudonyms(names))[:_JUDGED_CELLS], 0, 200)
    phrases = pc.match_substring_regex(names, rf"\pL.*\s\S|\S\s+\pL|{STANDS_ALONE}\pL").true_count
    return phrases > _LEAST_SHARE_OF_PHRASES * len(names)


def term_keys(names: list[str]) -> Array:
    return np.array([joined_key(md5_keys(pa.array(name.split(" ")))) for name in names], np.int64)
