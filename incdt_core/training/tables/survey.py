"""Reads the label and id columns in full."""

import collections
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.features.profiling import check_classes, label_of, with_classes
from incdt_core.features.target_scaling import (
    learnt_targets,
    limit_notices,
    regression_label,
    require_learnable,
    require_some_weight,
    tail_notices,
    with_weights,
)
from incdt_core.rows.clusters import ID_SAMPLE_FILE, ClusterSample, id_notices
from incdt_core.runtime.hashing import id_hashes
from incdt_core.runtime.steps import Step
from incdt_core.training.tables.job import Survey, TrainingJob
from incdt_core.training.tables.label_sample import LabelSample
from incdt_schemas.arrays import Array
from incdt_schemas.columns.declared import declared_in
from incdt_schemas.columns.label import MOST_CLASSES, REGRESSION_CLASS, Label
from incdt_schemas.columns.names import Classes
from incdt_schemas.columns.outcomes import targets_of
from incdt_schemas.columns.spellings import present
from incdt_schemas.columns.values import positions_among, to_text
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.notices import Notice
from incdt_schemas.sources.table import Slice

SURVEYING = "surveying"


@dataclass
class Findings:
    rows_by_class: collections.Counter[str] = field(default_factory=collections.Counter)
    first_rows: dict[str, tuple[int, int]] = field(default_factory=dict)
    checksums: dict[int, str] = field(default_factory=dict)
    ids: ClusterSample = field(default_factory=lambda: ClusterSample(ID_SAMPLE_FILE))
    labels: LabelSample = field(default_factory=LabelSample)
    # For regression: the sampled ids' hashes and targets, which wait for the label's middle.
    targets_by_id: list[tuple[Array, Array]] = field(default_factory=list)


@dataclass
class SurveyStep(Step[list[Slice], Findings]):
    job: TrainingJob
    # Encoding takes them where it runs, since it reads the same bytes next and finds them in the system's cache.
    takes_checksums: bool = True

    def is_done(self) -> bool:
        return self.job.has(Survey)

    def tasks(self) -> list[list[Slice]]:
        return self.job.plan.table.tasks(len(self.job.plan.features))

    def run(self, task: list[Slice]) -> Findings:
        settings, table = self.job.plan.settings, self.job.plan.table
        findings = Findings()
        others = filter(None, [settings.id, settings.weight, settings.exposure])
        for place, batch in table.read(task, [settings.label, *others]):
            cells = batch.column(0)
            if settings.task == "regression":
                targets = targets_of(cells, settings.label)
                cells = pa.DictionaryArray.from_arrays(
                    pa.array(np.zeros(len(cells), np.int32), mask=np.isnan(targets)), [REGRESSION_CLASS]
                )
            if not settings.has_plain_labels:
                findings.labels.add(self.job.plan, place, batch, np.asarray(present(to_text(cells)).is_valid()))
            distinct, rows = pc.value_counts(cells).flatten()
            if len(distinct) - distinct.null_count > MOST_CLASSES:
                check_classes(settings.label, len(distinct), table.rows)
            for name, count in zip(to_text(distinct).to_pylist(), rows.to_pylist(), strict=True):
                if name is not None:
                    findings.rows_by_class[name] += count
            if new := [name for name in findings.rows_by_class if name not in findings.first_rows]:
                positions = positions_among(cells, pa.array(new), unknown=-1, missing=-1)
                for position, name in enumerate(new):
                    findings.first_rows[name] = place.file, place.rows[(positions == position).argmax()]
            check_classes(settings.label, len(findings.first_rows), table.rows)
            if settings.id is not None:
                self._sample_ids(batch.column(settings.id), batch.column(0), findings)
        if self.takes_checksums:
            findings.checksums = self.job.plan.checksums_of(task)
        self.job.progress.mark(SURVEYING, f"{task[0].file}-{task[0].rows.start}", sum(len(rows) for _, rows in task))
        return findings

    def _sample_ids(self, ids: pa.Array, labels: pa.Array, findings: Findings) -> None:
        sample, settings = findings.ids, self.job.plan.settings
        hashes, rows = id_hashes(self.job.plan.settings.seed, ids), self.job.plan.rows_so_far
        is_sampled = (hashes <= sample.limit(rows)) & np.asarray(ids.is_valid())
        if settings.task == "regression":
            findings.targets_by_id.append((hashes[is_sampled], targets_of(labels.filter(is_sampled), settings.label)))
            return
        names = to_text(labels.filter(is_sampled))
        # Whether such a name is a class shows only once all the labels are known.
        sample.add(hashes[is_sampled], pc.if_else(present(names).is_valid(), names, None), rows)

    def _label(self, names: Iterable[str]) -> Label:
        plan = self.job.plan
        label = label_of(plan.table.fields[plan.settings.label], names)
        if not plan.builds_on_version:
            return label
        known = self.job.current.model.encoding.label
        check_classes(label.name, len({*known.classes, *label.classes}), plan.rows_before + plan.table.rows)
        # A new class may need the wider type that the new files have.
        joined = with_classes(known, label.classes)
        return joined if joined.type == known.type else with_classes(label, known.classes)

    def _measured(self, rows_by_class: Mapping[str, int], results: list[Findings]) -> tuple[Label, list[Notice]]:
        """A run that builds on a version keeps the scales of its targets and weights."""
        plan, settings = self.job.plan, self.job.plan.settings
        if settings.has_plain_labels:
            return self._label(rows_by_class), []
        sample, extremes = LabelSample.joined([findings.labels for findings in results])
        known = self.job.current.model.encoding.label if plan.builds_on_version else None
        if settings.task == "regression":
            require_learnable(settings, learnt_targets(settings, extremes))
            label = known or regression_label(settings, sample, extremes)
        else:
            label = self._label(rows_by_class)
        if known:
            label = label.replace(weights=known.weights)
        else:
            label = with_weights(
                label, settings, sample, extremes, np.array([rows_by_class[name] for name in label.classes])
            )
            require_some_weight(label, pa.concat_tables([sample, extremes]))
        for findings in results:
            for hashes, targets in findings.targets_by_id:
                halves = label.strata.positions(pa.array(targets))
                findings.ids.add(
                    hashes, pa.array(label.strata.classes).take(pa.array(halves, mask=halves < 0)), plan.rows_so_far
                )
        limits = limit_notices(label, settings, label.outcomes(extremes, label.positions(extremes[label.name])))
        return label, [*limits, *tail_notices(label, settings, sample, extremes, sum(rows_by_class.values()))]

    def _classes(self, rows_by_name: Mapping[str, int]) -> Classes:
        plan, name = self.job.plan, self.job.plan.settings.label
        known = self.job.current.model.encoding.label.known() if plan.builds_on_version else Classes(name)
        known.names |= dict.fromkeys(declared_in(plan.table.fields[name]))
        known.admit(rows_by_name)
        return known

    def _design_effect(self, samples: list[ClusterSample], label: Label) -> tuple[float, float]:
        """Over all rows so far. Leaves their sample in the work folder."""
        job = self.job
        if job.plan.settings.id is None:
            return 1.0, 1.0
        rows_an_id, effect = job.joined_sample(ID_SAMPLE_FILE, samples, label).design_effect(
            label, job.plan.rows_so_far
        )
        if job.plan.builds_on_version and not job.earlier_raw_rows(ID_SAMPLE_FILE):
            effect = max(effect, job.current.manifest.training.design_effect)
        return rows_an_id, effect

    def finish(self, results: list[Findings]) -> None:
        settings, table = self.job.plan.settings, self.job.plan.table
        rows_by_class: collections.Counter[str] = collections.Counter()
        for findings in results:
            rows_by_class.update(findings.rows_by_class)
        first_rows = dict(collections.ChainMap(*(findings.first_rows for findings in results)))
        classes = self._classes(rows_by_class)
        for name, meant in classes.respellings.items():
            rows, place = rows_by_class.pop(name), first_rows.pop(name)
            if meant is not None:
                rows_by_class[meant] += rows
                first_rows[meant] = min(place, first_rows.get(meant, place))
        if not rows_by_class:
            raise InputError(f"No row has a value in the label {quoted(settings.label)}. Check --label.")
        check_classes(settings.label, len(rows_by_class), rows_by_class.total())
        label, notices = self._measured(rows_by_class, results)
        weighted = settings.class_weight if isinstance(settings.class_weight, dict) else ()
        for name in [*settings.sampling_rates, *weighted, *filter(None, [settings.positive])]:
            label.require(name)
        checksums = collections.ChainMap(*(findings.checksums for findings in results))
        rows_an_id, effect = self._design_effect([findings.ids for findings in results], label)
        is_allowed_for = self.job.plan.learner_type.reads_codes()
        by_rarity = sorted(filter(rows_by_class.get, label.classes), key=rows_by_class.__getitem__)
        survey = Survey(
            label=label,
            rows=rows_by_class.total(),
            first_rows=tuple(first_rows[name] for name in by_rarity),
            # A file with no rows is in no task.
            checksums={
                **checksums,
                **{at: table.part_id(at) for at, file in enumerate(table.files) if not file.rows},
            },
            design_effect=effect,
            notices=(
                *classes.notices(),
                *notices,
                *id_notices(settings, rows_an_id, effect, is_allowed_for=is_allowed_for),
            ),
        )
        self.job.save(survey)
