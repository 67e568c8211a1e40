"""What a job knows of its input before it reads any: the user's overrides, and what a model has learnt."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import Kind, kind_of
from incdt_schemas.records.settings import ReadSettings, TrainSettings
from incdt_schemas.sources.column_names import aligned, renamed


@dataclass(frozen=True)
class Expected:
    given: ReadSettings = field(default_factory=ReadSettings)
    # The overrides that a model was trained with. What a file itself shows goes before them.
    remembered: ReadSettings = field(default_factory=ReadSettings)
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Columns whose values are names, such as the label. Any text will do for them, and 1, 1.0 and "1" are one name.
    named: frozenset[str] = frozenset()
    # Those of them that are read as numbers only if no spelling is lost by it.
    exact: frozenset[str] = frozenset()
    # Columns in which a model knows the empty text and no gap. A text file cannot tell the two apart.
    blank_is_category: frozenset[str] = frozenset()
    # By a name that a column once had, its name now.
    renamed: Mapping[str, str] = field(default_factory=dict)
    # Columns that a model has been told to do without. They are missing where a table lacks them.
    dropped: frozenset[str] = frozenset()
    # Columns that are only copied to the output, so that a UUID need not become text.
    copied: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        settings: TrainSettings,
        encoding: Encoding | None = None,
        overrides: Mapping[str, str] | None = None,
    ) -> Self:
        """For a first training, or with `encoding` for any later use of its model."""
        named = frozenset([settings.label, *filter(None, [settings.id]), *settings.categorical, *settings.text])
        named |= set(settings.ignore)
        named -= {settings.label} if settings.task == "regression" else set()
        stored = ReadSettings(**{name: getattr(settings, name) for name in ReadSettings.model_fields})
        exact = frozenset([*filter(None, [settings.id]), *settings.categorical])
        first = cls(stored, named=named, exact=exact, renamed=settings.rename)
        if encoding is None:
            return first
        label = encoding.label
        inputs = encoding.inputs.values()
        kinds = {column.name: column.source_kind for column in inputs}
        kinds[label.name] = kind_of(label.arrow_type) or Kind.CATEGORY
        categories = {column.name: column.names_at(range(len(column.categories))) for column in inputs} | {
            label.name: () if label.regression else label.classes
        }
        given = ReadSettings.parse(overrides or {})
        remembered = stored.model_copy(update=dict.fromkeys(given.model_fields_set))
        blank = frozenset(each.name for each in inputs if "" in each.categories and not each.has_missing)
        dropped = frozenset(each.name for each in inputs if settings.drops(each.name))
        return cls(given, remembered, kinds, categories, named, exact, blank, settings.rename, dropped)

    @classmethod
    def of_fields(cls, settings: TrainSettings, fields: Mapping[str, pa.Field]) -> Self:
        """For rows that must fit the table of a training that is under way."""
        kinds = {name: kind for name, each in fields.items() if (kind := kind_of(each.type))}
        return replace(cls.of(settings), kinds=kinds)

    @property
    def settings(self) -> ReadSettings:
        return self.remembered.model_copy(update=self.given.model_dump(exclude_none=True))

    @property
    def names(self) -> list[str]:
        """The spellings that a file's columns are matched to."""
        return list(dict.fromkeys([*self.kinds, *sorted(self.named)])) if self.kinds else []

    def aligned(self, names: Sequence[str], also_known: Iterable[str] = ()) -> list[str]:
        """A file's names for its columns as the job spells them."""
        return aligned(renamed(names, self.renamed), dict.fromkeys([*self.names, *also_known]))
