"""The thesis's baseline: C4.5 on a uniform sample of the rows seen."""

from incdt_core.learners.published.c45.fitting import grow_c45
from incdt_core.learners.published.c45.settings import C45Settings
from incdt_core.learners.sample_learner import SampleLearner
from incdt_core.models.tree import Tree
from incdt_core.rows.labelled import Rows


class C45Learner(SampleLearner):
    settings_type = C45Settings

    def fit(self, rows: Rows, class_order: list[int]) -> None:
        settings = C45Settings.parse(self.setup.settings.learner_settings)
        self._tree = grow_c45(rows.encoding, rows.values, rows.labels, settings, class_order)

    def tree(self) -> Tree:
        return self._tree
