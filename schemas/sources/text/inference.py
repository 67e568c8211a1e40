"""Infers each column's type from the evidence of all of a table's text files, and says where it is ambiguous."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass, field

from incdt_schemas.columns.spellings import RIVALS, TRUE_WORDS, TYPES, Spelling
from incdt_schemas.columns.values import Kind, kind_of
from incdt_schemas.errors import listing, quoted
from incdt_schemas.records.settings import ReadSettings
from incdt_schemas.sources.column_names import aligned
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.text.evidence import ColumnType, Evidence

# By spelling: the setting that chooses it.
_CONVENTIONS = {
    Spelling.POINT: ("decimal", "point"),
    Spelling.COMMA: ("decimal", "comma"),
    Spelling.DAY_FIRST: ("date_order", "dmy"),
    Spelling.DAY_FIRST_TIME: ("date_order", "dmy"),
    Spelling.MONTH_FIRST: ("date_order", "mdy"),
    Spelling.MONTH_FIRST_TIME: ("date_order", "mdy"),
}
_FACTS = {"comma": "decimal commas", "dmy": "dates with the day first", "mdy": "dates with the month first"}
_DOUBTS = {
    "decimal": "may have a decimal mark or a thousands mark. Pass --set decimal=point or --set decimal=comma",
    "date_order": "may have the day or the month first. Pass --set date_order=dmy or --set date_order=mdy",
}


@dataclass
class FileEvidence:
    path: str
    # Semicolons are the delimiter of the countries that write a decimal comma.
    has_semicolons: bool = False
    columns: dict[str, Evidence] = field(default_factory=dict)


@dataclass
class Inferred:
    """For one file."""

    types: dict[str, ColumnType] = field(default_factory=dict)
    # Why a column cannot be used. That matters only if a job needs the column.
    faults: dict[str, str] = field(default_factory=dict)
    facts: dict[str, list[str]] = field(default_factory=lambda: collections.defaultdict(list))
    warnings: dict[str, str] = field(default_factory=dict)

    def described(self) -> list[str]:
        return [f"{fact} in {listing(names, 3)}" for fact, names in self.facts.items()]


def infer_types(found: Sequence[FileEvidence], expected: Expected) -> list[Inferred]:
    results = [Inferred() for _ in found]
    places: dict[str, list[tuple[int, str]]] = {}
    for position, file in enumerate(found):
        for name, common_name in zip(file.columns, aligned(list(file.columns), places), strict=True):
            places.setdefault(common_name, []).append((position, name))
    shown = [_conventions_shown(file) for file in found]
    shown_by_any = set().union(*shown)
    for column in places.values():
        evidence = [found[position].columns[name] for position, name in column]
        drops_na = expected.settings.missing is None and not any(each.na_may_be_value for each in evidence)
        is_nested = any(each.is_nested for each in evidence)
        fittings = _fitting(evidence, expected.kinds.get(column[0][1]), column[0][1] in expected.exact)
        for (position, name), fitting in zip(column, fittings, strict=True):
            file, inferred = found[position], results[position]
            spelling = _choose(name, fitting, file, inferred, expected, [shown[position], shown_by_any])
            chosen = inferred.types[name] = ColumnType(spelling, spelling is Spelling.TEXT and drops_na, is_nested)
            if chosen.drops_na and file.columns[name].has_na:
                inferred.facts["NA as missing"].append(name)
            if spelling is Spelling.TEXT:
                _note_stray(name, file, inferred, expected)
    return results


def _conventions_shown(file: FileEvidence) -> set[tuple[str, str]]:
    """By the columns that only one of two rivals fits."""
    leading = ((each.fitting[0], each) for each in file.columns.values() if each.fitting[0] in _CONVENTIONS)
    return {
        _CONVENTIONS[first]
        for first, each in leading
        if RIVALS.get(first) not in each.fitting or (each.has_floats and not each.contested)
    }


def _fitting(evidence: list[Evidence], kind: Kind | None, is_exact: bool) -> list[list[Spelling]]:
    """For each file, the spellings that are left once the other files have had their say."""
    words = set().union(*(each.words for each in evidence))
    # `Yes` and `No` stay as they are, since they name classes. Only a mix of spellings is worth the loss of them.
    truths = [word.lower() in TRUE_WORDS for word in words]
    is_mixed = len(truths) > len(set(truths)) and any(len(word) > 1 for word in words)
    unwanted = None if kind is Kind.BOOLEAN or is_mixed else Spelling.YES_OR_NO
    own = [[spelling for spelling in each.fitting if spelling is not unwanted] for each in evidence]
    common = [spelling for spelling in own[0] if all(spelling in fitting for fitting in own)]
    kinds = {kind_of(TYPES[fitting[0]]) for fitting in own} - {Kind.EMPTY}
    # Files from two countries or two programs may each be clear, in different ways.
    if common == [Spelling.TEXT] and (kinds <= {Kind.NUMBER, Kind.BOOLEAN} or kinds <= {Kind.DATE, Kind.TIMESTAMP}):
        return own
    # One file's `90210.0` must become the `90210` that another holds among text.
    if common == [Spelling.TEXT] and is_exact:
        return [fitting if fitting[0] is Spelling.POINT else common for fitting in own]
    # Where its own spelling gives the same kind of value, a file need not be converted again.
    return [fitting if fitting[0] not in _CONVENTIONS and common[0] is not Spelling.TEXT else common for fitting in own]


def _choose(
    name: str,
    fitting: list[Spelling],
    file: FileEvidence,
    inferred: Inferred,
    expected: Expected,
    shown: list[set[tuple[str, str]]],
) -> Spelling:
    spelling, evidence = fitting[0], file.columns[name]
    if spelling not in _CONVENTIONS:
        return spelling
    setting = _CONVENTIONS[spelling][0]
    if RIVALS.get(spelling) in fitting:
        cell = evidence.contested.get(spelling) or evidence.contested.get(Spelling.DAY_FIRST)
        if cell is None:
            return spelling
        decided = _convention(setting, expected.given, shown, expected.remembered)
        if decided is None and setting == "decimal" and not file.has_semicolons and "," not in cell.text:
            inferred.facts["the point taken as decimal"].append(name)
        elif decided is None:
            if name not in expected.named:
                inferred.faults[name] = (
                    f"{quoted(cell.text)} in column {quoted(name)}, row {cell.row:,} of the data in {file.path}, "
                    f"is ambiguous: it {_DOUBTS[setting]}."
                )
            return Spelling.TEXT
        elif decided != _CONVENTIONS[spelling][1]:
            spelling = RIVALS[spelling]
    if fact := _FACTS.get(_CONVENTIONS[spelling][1]):
        inferred.facts[fact].append(name)
    return spelling


def _convention(
    setting: str, given: ReadSettings, shown: list[set[tuple[str, str]]], remembered: ReadSettings
) -> str | None:
    if stated := getattr(given, setting):
        return stated
    for conventions in shown:
        if values := [value for key, value in conventions if key == setting]:
            return values[0] if len(values) == 1 else getattr(remembered, setting)
    return getattr(remembered, setting)


def _note_stray(name: str, file: FileEvidence, inferred: Inferred, expected: Expected) -> None:
    evidence, kind = file.columns[name], expected.kinds.get(name, Kind.EMPTY)
    if evidence.stray is None or name in inferred.faults:
        return
    cell = f"{quoted(evidence.stray.text)} in row {evidence.stray.row:,} of the data in {file.path}"
    remedy = "Correct the cell or, if it means a missing value, name it in --set missing=A,B"
    if kind.family is Kind.TIMESTAMP and evidence.stray.text.replace(".", "").isdecimal():
        remedy = "If these are a spreadsheet's serial numbers, format them as dates and save the file again"
    if kind not in (Kind.EMPTY, Kind.CATEGORY) and name not in expected.named:
        inferred.faults[name] = f"Column {quoted(name)} must hold {kind}s, but it has {cell}. {remedy}."
    elif evidence.is_stray_rare and name not in expected.named:
        inferred.warnings[name] = f"looks like numbers or dates, but is read as text since it has {cell}. {remedy}"
