"""Workers share the counts that need all rows, and the model is that of one worker."""

import collections

import numpy as np
import pytest

from incdt_core import load_model
from incdt_core.training.tables import count_steps
from incdt_schemas.sources import table as tables
from support.command import succeed, train
from support.orders import orders
from support.tables import write


@pytest.fixture
def tasks_run(monkeypatch):
    """By step. A short table is cut up as a long one would be."""
    monkeypatch.setattr(count_steps, "_ROWS_LIKE_A_TASK", 100)
    monkeypatch.setattr(tables, "_LEAST_TASK_CELLS", 100)
    counted = collections.Counter()
    for step in count_steps.CountCategoriesStep, count_steps.CountLabelsStep:
        run = step.run
        monkeypatch.setattr(step, "run", lambda self, task, run=run: counted.update([self.name]) or run(self, task))
    return counted


@pytest.mark.parametrize(
    ("step", "options"),
    [
        ("DraftCountCategories", ["--set=derive=off"]),
        pytest.param("DraftCountLabels", ["--id", "customer"], marks=pytest.mark.slow),
        pytest.param("DraftCountLabels", ["--time", "placed"], marks=pytest.mark.slow),
    ],
)
def test_shared_counts_give_the_model_of_one_worker(step, options, tasks_run, tmp_path):
    def day(rows, seed):
        stores = np.random.default_rng(seed).zipf(1.1, rows) % 2000
        table = orders(rows, seed).append_column("customer", [np.arange(rows) // 2 + rows * seed])
        table = table.append_column("store", [[f"store {each}" for each in stores]])
        return write(tmp_path / f"{seed}.parquet", table, row_group_size=500)

    first, night, found = day(4000, 0), day(2000, 1), set()
    for shards in 1, 3:
        model = tmp_path / f"model{shards}"
        trained = train(first, model, *options, "--shards", shards)["fingerprint"]
        assert tasks_run == ({} if shards == 1 else {step: 3})
        succeed("retrain", first, night, "--model", model, "--shards", shards, "--set=gate_metric=none")
        found.add((trained, load_model(model).fingerprint))
    assert tasks_run[step] == 6
    assert len(found) == 1
