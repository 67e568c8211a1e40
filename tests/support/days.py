"""Daily files for tests of retraining."""

import json

import numpy as np
import pyarrow as pa

from support.command import run, succeed, train
from support.tables import write


def day(seed, rows=2000):
    """A label that depends on a number and on a category, with noise."""
    random = np.random.default_rng(seed)
    amount, plan = random.random(rows), random.choice(["basic", "plus", "family"], rows)
    chance = np.where(amount > 0.6, 0.8, 0.1) + 0.15 * (plan == "plus")
    label = np.where(random.random(rows) < chance, "yes", "no")
    return pa.table({"amount": amount, "plan": plan, "noise": random.integers(0, 10, rows), "label": label})


def replaced(table, name, cells):
    return table.set_column(table.schema.get_field_index(name), name, pa.array(cells))


def with_shuffled_labels(table, label="label"):
    return replaced(table, label, table[label].combine_chunks().take(np.random.default_rng(0).permutation(len(table))))


class Nights:
    """A folder of daily files, and a model that follows it."""

    def __init__(self, folder):
        self.data, self.model, self._days = folder / "data", folder / "model", 0

    def add(self, table):
        self._days += 1
        return write(self.data / f"day-{self._days:03d}.parquet", table)

    def start(self, table=None, **settings):
        self.add(day(0) if table is None else table)
        return train(self.data, self.model, **settings)

    def retrain_arguments(self, *arguments):
        return ["retrain", self.data, "--model", self.model, *arguments]

    def retrain(self, *arguments):
        return succeed(*self.retrain_arguments(*arguments))

    def held_back(self, *arguments):
        """The JSON of a retrain that exits 3."""
        outcome = run(*self.retrain_arguments("--json", *arguments))
        assert outcome.status == 3, outcome
        return json.loads(outcome.out)

    def run(self, command, *arguments):
        return succeed(command, *arguments, "--model", self.model)
