"""When two spellings are one category or one class, and when a spelling is none. Every container gets these rules."""

import collections
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.columns import spellings
from incdt_schemas.columns.values import Kind, by_name, is_bytes, kind_of, plain
from incdt_schemas.errors import listing
from incdt_schemas.records.notices import Notice, warning

# What saving a file again changes in a name, in the order of undoing it.
_FOLDINGS = (
    ("[\u2018\u2019]", "'"),
    ("[\u201c\u201d]", '"'),
    ("[\u2013\u2014]", "-"),
    ("\xa0", " "),
    ("\r\n", "\n"),
    (r"^(?i:true)$", "true"),
    (r"^(?i:false)$", "false"),
    (r"^(-?[0-9]+)\.0+$", r"\1"),
    (r"^([0-9]{4}-[0-9]{2}-[0-9]{2})[ T]([0-9:]{8})(?:\.0+|(\.[0-9]*[1-9])0*)?(?:Z|\+00:?00)?$", r"\1 \2\3"),
    (r"^([0-9-]{10}) 00:00:00$", r"\1"),
)
# What a number loses once it is stored as one.
_AS_VALUES = (
    (r"^(?:\+|(-))?0*([0-9]+(?:\.[0-9]*)?)$", r"\1\2"),
    (r"^(-?[0-9]+)(?:\.0*|(\.[0-9]*[1-9])0*)$", r"\1\2"),
    ("^true$", "1"),
    ("^false$", "0"),
)
_TRUTH = dict.fromkeys(spellings.TRUE_WORDS, "1") | dict.fromkeys(spellings.FALSE_WORDS, "0")
_NO_CATEGORY = ("", *spellings.MISSING_TEXT)
_NO_CLASS = (*_NO_CATEGORY, *spellings.SPREADSHEET_ERRORS, "N/a", "n.a.", "Null", "NAN", "NaT")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")
# In shorter names case is often the whole difference, as between the letters `a` and `A` or the genes `Aa` and `aa`.
_LETTERS_TO_IGNORE_CASE = 3
# Tags, quotes and stops around a name, and what parts its words. Signs stay, since `A+` is not `A-`.
_DECORATION = re.compile(r"""</?[a-z]+>|^[\s"'*_]+|[\s"'*_.,;:!]+$|(?<=[^\W\d])[\s_-]+(?=[^\W\d])""")
_MOST_NOTICES = 10
# No folding changes such a name, unless it is a word for true or false, or a number with a leading zero.
_PLAIN_NAME = re.compile(r"\w([\w /&+-]*\w)?", re.ASCII)


def folded(names: pa.Array, *, as_values: bool = False) -> pa.Array:
    names = pc.utf8_normalize(pc.utf8_trim(names, spellings.PADDING + "\r"), "NFD")
    for pattern, replacement in (*_FOLDINGS, *(_AS_VALUES if as_values else ())):
        names = pc.replace_substring_regex(names, pattern, replacement)
    return names


def composed(names: pa.Array) -> pa.Array:
    """In the form that most files have. Arrow's own NFC does not compose."""
    return pa.array([name and unicodedata.normalize("NFC", name) for name in names.to_pylist()], pa.string())


def holds_values(arrow_type: pa.DataType) -> bool:
    """Whether its cells have no spelling of their own: the number 1234 may have been written `01234`."""
    return kind_of(arrow_type) is not Kind.CATEGORY and not is_bytes(arrow_type)


class Categories:
    """A column's known categories. They `are_values` if they were learnt from numbers, booleans or dates."""

    def __init__(self, names: Collection[str], *, are_values: bool = False) -> None:
        self._names, self._are_values = pa.array(list(names), pa.string()), are_values
        # A missing cell is not new either.
        self._known = frozenset([*names, None])
        self._by_key: dict[bool, tuple[pa.Array, pa.Array]] = {}
        self._key_sets: dict[bool, frozenset[str]] = {}

    def respelled(
        self, cells: pa.Array | pa.ChunkedArray, missing: Sequence[str] = _NO_CATEGORY, *, as_values: bool = False
    ) -> pa.DictionaryArray:
        """Each value as the category that it means. Any other keeps its spelling, unless that is `missing`."""
        coded = by_name(cells)
        names = coded.dictionary.to_pylist()
        if self.are_known(names):
            return coded
        as_values = as_values or self._are_values or holds_values(cells.type)
        if all(name not in missing and self.is_plainly_new(name, as_values) for name in set(names) - self._known):
            return coded
        is_new = pa.array([name not in self._known for name in names])
        new = coded.dictionary.filter(is_new)
        is_missing = pc.is_in(pc.utf8_trim(new, spellings.PADDING), pa.array(missing, pa.string()))
        keys, categories = self._keyed(as_values)
        meant = pc.coalesce(
            categories.take(pc.index_in(self._keys(new, as_values), keys)), pc.if_else(is_missing, None, new)
        )
        dictionary = pc.replace_with_mask(coded.dictionary, is_new, meant)
        return pa.DictionaryArray.from_arrays(coded.indices, dictionary, safe=False)

    def is_plainly_new(self, name: str, is_value: bool) -> bool:
        """Whether `respelled` is sure to keep a name that is no category. It spares compiling every folding."""
        as_values = self._are_values or is_value
        if not _PLAIN_NAME.fullmatch(name) or name.lower() in _TRUTH or (as_values and name[0] == "0"):
            return False
        if as_values not in self._key_sets:
            self._key_sets[as_values] = frozenset([*self._keyed(as_values)[0].to_pylist(), *_NO_CATEGORY])
        return name not in self._key_sets[as_values]

    def are_known(self, names: Iterable[str | None]) -> bool:
        """Arrow would build its set of the categories anew for each batch, however small."""
        return self._known.issuperset(names)

    def unseen(
        self, cells: pa.Array | pa.ChunkedArray, most_examples: int, is_counted: Callable[[str], bool] | None = None
    ) -> tuple[int, list[str]]:
        """How many cells mean no category and are not missing, and the commonest of them.

        A name that `is_counted` in label statistics is not unseen either.
        """
        coded = by_name(cells)
        if self.are_known(spelt := coded.dictionary.to_pylist()):
            return 0, []
        names = self.respelled(coded, as_values=holds_values(cells.type)).dictionary.to_pylist()
        is_new = [
            name not in self._known and not (is_counted and is_counted(own))
            for own, name in zip(spelt, names, strict=True)
        ]
        if not any(is_new):
            return 0, []
        indices = coded.indices.drop_null().to_numpy()
        rows = collections.Counter(indices[np.array(is_new)[indices]].tolist())
        return rows.total(), [names[at] for at, _ in rows.most_common(most_examples)]

    @cached_property
    def _is_yes_or_no(self) -> bool:
        return len(self._names) == 2 and {_TRUTH.get(name.lower()) for name in self._names.to_pylist()} == {"0", "1"}

    def _keys(self, names: pa.Array, as_values: bool) -> pa.Array:
        keys = folded(names, as_values=as_values)
        if not self._is_yes_or_no:
            return keys
        return pc.coalesce(
            pa.array(_TRUTH.values()).take(pc.index_in(pc.ascii_lower(keys), pa.array(list(_TRUTH)))), keys
        )

    def _keyed(self, as_values: bool) -> tuple[pa.Array, pa.Array]:
        """Categories that look alike are left out, since a cell could mean either."""
        if as_values not in self._by_key:
            keys = self._keys(self._names, as_values)
            distinct, copies = pc.value_counts(keys).flatten()
            is_alone = pc.is_in(keys, distinct.filter(pc.equal(copies, 1)))
            self._by_key[as_values] = keys.filter(is_alone), self._names.filter(is_alone)
        return self._by_key[as_values]


class Classes:
    """A label's classes so far, in the spellings that they keep. `are_values` is as for `Categories`."""

    def __init__(self, label: str, names: Iterable[str] = (), *, are_values: bool = False) -> None:
        self._label, self._are_values = label, are_values
        self.names = dict.fromkeys(names)
        # What has become of other spellings: a class, or None for a missing label.
        self.respellings: dict[str, str | None] = {}

    def meant_by(self, names: Sequence[str], *, as_values: bool = False) -> list[str | None]:
        """For each, its class, or None if it spells "missing", or itself if it is a new class."""
        if all(name in self.names for name in names):
            return list(names)
        keys = self._keys([*self.names, *names], as_values)
        by_key = {keys[name]: name for name in reversed(self.names)}
        return [self._meant(name, keys[name], by_key, self.names) for name in names]

    def admit(self, rows_by_name: Mapping[str, int]) -> None:
        """Takes on the new classes, each in its commonest spelling."""
        new = sorted(rows_by_name.keys() - self.names.keys(), key=lambda name: (-rows_by_name[name], name))
        keys = self._keys([*self.names, *new], False) if new else {}
        by_key = {keys[name]: name for name in reversed(self.names)} if new else {}
        for name in new:
            if (meant := self._meant(name, keys[name], by_key, keys)) == name:
                self.names[name], by_key[keys[name]] = None, name
            else:
                self.respellings[name] = meant

    def conformed(self, cells: pa.Array | pa.ChunkedArray) -> pa.Array:
        """For labels that come in order. The first spelling of a class stands, however the rows are batched."""
        cells = plain(cells)
        if cells.type != pa.string():
            return cells
        coded = cells.dictionary_encode()
        names = coded.dictionary.to_pylist()
        self.admit({name: -place for place, name in enumerate(names) if name not in self.respellings})
        meant = [self.respellings.get(name, name) for name in names]
        return cells if meant == names else pa.array(meant, pa.string()).take(coded.indices)

    def notices(self) -> list[Notice]:
        """What was merged or passed over, and what may need to be."""
        spelt: dict[str | None, list[str]] = {}
        for name, meant in self.respellings.items():
            spelt.setdefault(meant, [] if meant is None else [meant]).append(name)
        texts = [
            f"has {listing(sorted(names), 6)}, which "
            + ("counts as no label" if meant is None else "are taken as spellings of one class")
            for meant, names in spelt.items()
        ]
        if alike := self._look_alikes():
            texts.append(f"has {listing(alike, 6)} as separate classes. If some are one, give them one spelling")
        if doubtful := [name for name in self.names if may_be_missing(name) and "+" not in self.names]:
            texts.append(f"has {listing(doubtful)} as a class. If it means no label, leave those cells empty")
        return [warning(text, column=self._label) for text in sorted(texts)[:_MOST_NOTICES]]

    def _look_alikes(self) -> list[str]:
        """Classes that may be spellings of one, but are too short or too different to be sure."""
        keys = {name: _loose_key(key) for name, key in self._keys(list(self.names), False).items()}
        if all(key in _TRUTH for key in keys.values()):
            keys = {name: _TRUTH[key] for name, key in keys.items()}
        copies = collections.Counter(keys.values())
        return sorted((name for name, key in keys.items() if copies[key] > 1), key=keys.__getitem__)

    def _keys(self, names: Sequence[str], as_values: bool) -> dict[str, str]:
        keys = folded(pa.array(names, pa.string()), as_values=as_values or self._are_values).to_pylist()
        return {name: _class_key(key) for name, key in zip(names, keys, strict=True)}

    def _meant(self, name: str, key: str, by_key: Mapping[str, str], others: Iterable[str]) -> str | None:
        if name in self.names:
            return name
        if key in by_key:
            return by_key[key]
        if truth := _TRUTH.get(name.strip().lower()):
            # `Y` is `Yes`, but among the letters or digits it is neither `T` nor `1`.
            alike = (each for each in self.names if _TRUTH.get(each.strip().lower()) == truth)
            return next((each for each in alike if max(len(each.strip()), len(name.strip())) > 1), name)
        return None if self._is_missing(name.strip(), others) else name

    def _is_missing(self, name: str, others: Iterable[str]) -> bool:
        if name in _NO_CLASS:
            return True
        if name not in spellings.MISSING_VALUES:
            return False
        rest = [each.strip() for each in others if not may_be_missing(each)]
        if rest and all(map(is_value, rest)):
            return True
        is_code = spellings.PLACE.search(self._label) or any(re.match(spellings.ABBREVIATION, each) for each in rest)
        return name == "NA" and not is_code


def is_value(name: str) -> bool:
    """Whether a number or a boolean could stand for it."""
    return name.lower() in _TRUTH or bool(_NUMBER.fullmatch(name))


def may_be_missing(name: str) -> bool:
    return name.strip() in spellings.MISSING_VALUES


def _loose_key(name: str) -> str:
    return _class_key(_DECORATION.sub("", unicodedata.normalize("NFKC", name).casefold()) or name)


def _class_key(name: str) -> str:
    lower = name.casefold()
    if len(name) > 1 and lower in _TRUTH:
        return _TRUTH[lower]
    return lower if len(name) >= _LETTERS_TO_IGNORE_CASE else name
