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

LEARNERS = ("adaptive", "hat", "efdt", "cvfdt")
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
            *(figure(run.accuracy) for run in peers.values()),
            figure(repeat_accuracy(table)),
        ]
        for (name, table), peers in zip(streams.items(), run_moa(streams.values()), strict=True)
    ]
    ours = [f"`{learner}`" for learner in LEARNERS]
    return markdown(["Stream", *ours, *(f"MOA {tree}" for tree in MOA_TREES), "Last label"], rows)


def moving_threshold(seed: int) -> str:
    rows = []
    for drift in ("abrupt", "gradual"):
        table = generated("threshold", 500_000, seed, drift=drift)
        rows.append([f"threshold, {drift}", *(figure(run_ours(table, learner).accuracy) for learner in LEARNERS)])
    return markdown(["Stream", *(f"`{learner}`" for learner in LEARNERS)], rows)


def without_bayes(streams: dict[str, pa.Table]) -> str:
    """Tells a difference that comes from the leaves from one that comes from the splits."""
    peers = run_moa(streams.values(), [f"{MOA_TREES[learner]} -l MC" for learner in ("hat", "efdt")])
    rows = [
        [
            f"{name}, majority leaves",
            *(figure(run_ours(table, learner, leaves="majority").accuracy) for learner in LEARNERS[:3]),
            *(figure(run.accuracy) for run in runs.values()),
        ]
        for (name, table), runs in zip(streams.items(), peers, strict=True)
    ]
    return markdown(["Stream", *(f"`{learner}`" for learner in LEARNERS[:3]), "MOA hat", "MOA efdt"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tables", type=Path, default=TABLES, help="holds electricity.parquet and covertype.parquet")
    arguments = parser.parse_args()

    def real_streams() -> dict[str, pa.Table]:
        return {name: public_table(name, arguments.tables) for name in ("electricity", "covertype")}

    tables = {
        "generators": lambda: beside_moa(dict(generator_streams(arguments.seed))),
        "real": lambda: beside_moa(real_streams()),
        "threshold": lambda: moving_threshold(arguments.seed),
        "causes": lambda: without_bayes(real_streams()),
    }
    for part in arguments.parts:
        print(tables[part](), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
