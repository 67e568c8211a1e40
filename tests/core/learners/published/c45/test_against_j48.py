import re
from pathlib import Path

import numpy as np
import pytest

from incdt_core.learners.published.c45.fitting import C45Settings
from support.j48 import branches, learn_arff, printed_branches, run_j48
from support.shared_data import shared_file

EXAMPLES = ["credit-g", "diabetes", "iris", "labor", "soybean", "vote", "weather.nominal", "weather.numeric"]
SEEDS = range(50)
OPTIONS = {
    "": C45Settings(),
    "-U": C45Settings(prune=False),
    "-U -O": C45Settings(prune=False, collapse=False),
    "-S -C 0.1": C45Settings(raise_subtrees=False, confidence=0.1),
    "-M 1 -C 0.5": C45Settings(min_rows=1, confidence=0.5),
    "-M 7": C45Settings(min_rows=7),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_wekas_examples(name):
    report = shared_file(f"j48/{name}.j48.txt").read_text()
    model, rows, _ = learn_arff(shared_file(f"j48/{name}.arff"), C45Settings())
    assert branches(model) == printed_branches(report)
    correct = model.predict_proba(rows).argmax(axis=1) == model.encoding.label.positions(rows.columns[-1])
    figures = ["Number of Leaves", "Size of the tree", "Correctly Classified Instances"]
    expected = [int(re.search(rf"{figure}\D+(\d+)", report)[1]) for figure in figures]
    assert [model.tree.is_leaf.sum(), model.tree.node_count, correct.sum()] == expected


def random_arff(seed):
    """Numbers with ties, unused and many-valued categories, unsorted classes, and gaps in cells and labels."""
    random = np.random.default_rng(seed)
    rows, classes = random.choice([20, 80, 300, 900]), random.permutation(list("abcde"))[: random.integers(2, 6)]
    header, columns, signal = ["@relation random"], [], random.normal(size=rows) * 0.7
    for position in range(random.integers(2, 9)):
        if random.random() < 0.5:
            cells = (random.normal(size=rows) * 2).round(random.integers(0, 4)) + 0.0
            signal += np.sin(cells * random.random())
            header.append(f"@attribute x{position} numeric")
        else:
            count = random.choice([2, 2, 3, 6, 30])
            cells = random.integers(count, size=rows)
            signal += random.normal(size=count)[cells]
            declared = random.permutation(count + random.integers(2))
            header.append(f"@attribute x{position} {{{','.join(map(str, declared))}}}")
        columns.append(np.where(random.random(rows) < random.choice([0, 0, 0.05, 0.3]), "?", cells.astype(str)))
    columns[0][0] = "?"
    labels = classes[np.floor(signal / 1.5).astype(int) % len(classes)]
    columns.append(np.where(random.random(rows) < 0.05 * (seed % 3 == 0), "?", labels))
    header += [f"@attribute class {{{','.join(classes)}}}", "@data"]
    return "\n".join([*header, *map(",".join, zip(*columns, strict=True))])


@pytest.fixture(scope="module")
def j48_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("j48")
    paths = {(seed, options): folder / f"{seed}{options}.arff" for seed in SEEDS for options in OPTIONS}
    for (seed, _), path in paths.items():
        path.write_text(random_arff(seed))
    run_j48([path, *options.split()] for (_, options), path in paths.items())
    return paths


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.some_cases
def test_random_tables(j48_runs, seed):
    for options, settings in OPTIONS.items():
        path = j48_runs[seed, options]
        model, rows, order = learn_arff(path, settings)
        assert branches(model) == printed_branches(Path(f"{path}.tree").read_text()), options
        scores = [line.strip("[]").split(",") for line in Path(f"{path}.scores").read_text().splitlines()]
        np.testing.assert_allclose(model.predict_proba(rows)[:, order], np.array(scores, float), atol=1e-6)
