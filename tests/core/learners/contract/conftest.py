"""Runs each case for every registered learner: in order, and in rounds too if its statistics can be merged."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pytest

from incdt_core.learners.registry import LEARNERS, learner_type, resolve_settings
from incdt_core.learners.rounds import RoundsLearner
from incdt_core.store.versions import ModelStore
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_schemas.columns.selection import choose_features
from support.command import train
from support.exemptions import EXEMPTIONS
from support.tables import write

WAYS = [(name, False) for name in LEARNERS]
WAYS += [(name, True) for name in LEARNERS if issubclass(learner_type(name), RoundsLearner)]
# By default these search after every row or every few, or grow hundreds of trees.
# Their own tests and the fingerprints run the defaults.
_QUICK = {
    "boosted": {"learning_rate": 0.4},
    "id4": {"n_min": 50},
    "cart": {"recheck": 2},
    "olin": {"min_step": 250, "max_step": 1000},
    "iolin": {"min_step": 250, "max_step": 1000},
    "aq11": {"max_rules": 8, "beam": 1},
}


@dataclass
class Subject:
    learner: str
    in_rounds: bool
    folder: Path

    def __post_init__(self):
        self._numbers = itertools.count()

    def online(self, table, **settings):
        settings = _QUICK.get(self.learner, {}) | settings
        resolved = resolve_settings({"label": "label", "learner": self.learner, "keep_order": True, **settings})
        return OnlineLearner(resolved, *choose_features({field.name: field for field in table.schema}, resolved))

    def stored(self, trained):
        """The same version after a trip through a store."""
        store = ModelStore(self.folder / f"model-{next(self._numbers)}")
        with store.writing():
            return store.trained(store.publish(trained))

    def learn(self, table, **settings):
        """The stored version. In rounds, the head is half of the table, so that both ways of growing take part."""
        table = pa.table(table)
        if not self.in_rounds:
            online = self.online(table, **settings)
            online.learn(table)
            return self.stored(online.trained())
        number = next(self._numbers)
        path, store = write(self.folder / f"{number}.parquet", table), ModelStore(self.folder / f"model-{number}")
        schedule = {"head_rows": max(table.num_rows // 2, 100), "round_growth": 0.5}
        train(path, store.folder, learner=self.learner, **schedule | settings)
        return store.trained(store.manifest())


@pytest.fixture(params=WAYS, ids=[f"{name}-{'rounds' if in_rounds else 'ordered'}" for name, in_rounds in WAYS])
def subject(request, tmp_path):
    learner, in_rounds = request.param
    if reason := EXEMPTIONS.get(request.node.originalname, {}).get(learner):
        pytest.skip(f"{learner} {reason}")
    return Subject(learner, in_rounds, tmp_path)
