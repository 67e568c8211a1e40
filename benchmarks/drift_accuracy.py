"""Prequential accuracy of the drift learners beside MOA's three trees, all with their defaults, on the same rows.

    scripts/fetch_peers.sh
    python benchmarks/drift_accuracy.py [--parts generators real threshold causes] [--seed N]

Accuracy does not need an idle machine. All parts take about 5 minutes of one core.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from drift_peers import MOA_TREES, TABLES, generated, markdown, public_table, run_moa, run_ours

from incdt_core.learners.adaptive.leaf_models import NUMERIC_CELLS

LEARNERS = ("adaptive", "hat", "efdt", "cvfdt")
ARTICLE_LEARNERS = ("sliding-box", "health-point", "window-c45")
PARTS = ("generators", "real", "threshold", "causes")
GENERATOR_ROWS = 100_000


def generator_streams(seed: int) -> Iterator[tuple[str, pa.Table]]:
    """Each concept comes once, or each of the first few comes back every 10,000 rows."""
    for kind, concepts in (("sea", 4), ("hyperplane", 4), ("stagger", 3), ("agrawal", 10)):
        own = {"concept_seed": seed} if kind == "hyperplane" else {}
        for drift in ("abrupt", "gradual"):
            period = -(-GENERATOR_ROWS // concepts)
            yield f"{kind}, {drift}", generated(kind, GENERATOR_ROWS, seed, drift=drift, period=period, **own)
        returning = {"concepts": "1,2,5,7"} if kind == "agrawal" else own
        yield f"{kind}, recurring", generated(kind, GENERATOR_ROWS, seed, drift="recurring", period=10_000, **returning)
    yield "coin flips", generated("sea", GENERATOR_ROWS, seed, noise=0.5)


def figure(accuracy: float) -> str:
    return f"{accuracy:.4f}".removeprefix("0")


def repeat_accuracy(table: pa.Table) -> float:
    labels = np.asarray(table["label"])
    return float((labels[1:] == labels[:-1]).mean())


def beside_moa(streams: dict[str, pa.Table]) -> str:
    rows = [
        [
            name,
            *(figure(run_ours(table, learner).accuracy) for learner in LEARNERS),
            figure(run_ours(table, "adaptive", leaves="majority").accuracy),
            *(figure(run.accuracy) for run in peers.values()),
            figure(repeat_accuracy(table)),
        ]
        for (name, table), peers in zip(streams.items(), run_moa(streams.values()), strict=True)
    ]
    ours = [*(f"`{learner}`" for learner in LEARNERS), "`adaptive`, majority leaves"]
    return markdown(["Stream", *ours, *(f"MOA {tree}" for tree in MOA_TREES), "Last label"], rows)


def moving_threshold(seed: int) -> str:
    rows, learners = [], LEARNERS + ARTICLE_LEARNERS
    for drift in ("abrupt", "gradual"):
        table = generated("threshold", 500_000, seed, drift=drift)
        rows.append([f"threshold, {drift}", *(figure(run_ours(table, learner).accuracy) for learner in learners)])
    return markdown(["Stream", *(f"`{learner}`" for learner in learners)], rows)


def rounded(table: pa.Table) -> pa.Table:
    """Each fraction becomes the mean of its quantile, which is about what our naive Bayes leaves see of it."""
    for position, field in enumerate(table.schema):
        if pa.types.is_floating(field.type):
            values = table[position].to_numpy()
            steps = np.searchsorted(np.quantile(values, np.arange(1, NUMERIC_CELLS) / NUMERIC_CELLS), values)
            means = np.bincount(steps, values) / np.bincount(steps).clip(1)
            table = table.set_column(position, field, pa.array(means[steps]))
    return table


def hat_causes(electricity: pa.Table) -> str:
    """One run moves by half a point with any small change, so each figure is a mean over ten first rows."""
    undated = electricity.drop_columns("date")
    rows = []
    for name, table in {"as it is": electricity, "without `date`": undated, "and rounded": rounded(undated)}.items():
        tables = [table[first:] for first in range(0, 1000, 100)]
        ours = np.mean([run_ours(table, "hat").accuracy for table in tables])
        peer = np.mean([runs["hat"].accuracy for runs in run_moa(tables, ["hat"])])
        rows.append([f"electricity, {name}", figure(ours), figure(peer)])
    return markdown(["Stream", "`hat`", "MOA hat"], rows)


def efdt_cause(covertype: pa.Table) -> str:
    """MOA fits a normal curve to a column of 0 and 1, unless it is told that those are categories."""
    flags = [name for name in covertype.column_names if len(covertype[name].unique()) == 2]
    table = covertype.cast(
        pa.schema(field.with_type(pa.string()) if field.name in flags else field for field in covertype.schema)
    )
    ours, peer = run_ours(table, "efdt"), run_moa([table], ["efdt"])[0]["efdt"]
    row = [f"covertype, {len(flags)} flags as categories", figure(ours.accuracy), figure(peer.accuracy)]
    return markdown(["Stream", "`efdt`", "MOA efdt"], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tables", type=Path, default=TABLES, help="holds electricity.parquet and covertype.parquet")
    arguments = parser.parse_args()

    def public(name: str) -> pa.Table:
        return public_table(name, arguments.tables)

    tables = {
        "generators": lambda: beside_moa(dict(generator_streams(arguments.seed))),
        "real": lambda: beside_moa({name: public(name) for name in ("electricity", "covertype")}),
        "threshold": lambda: moving_threshold(arguments.seed),
        "causes": lambda: "\n\n".join([hat_causes(public("electricity")), efdt_cause(public("covertype"))]),
    }
    for part in arguments.parts:
        print(tables[part](), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
