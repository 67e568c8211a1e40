"""Weka's J48, run from its jar, and our trees in the form that it prints."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest

from incdt_core.learners.published.c45.fitting import grow_c45
from incdt_core.models.tree import Tree
from incdt_core.models.tree_model import TreeModel
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.declared import DECLARED_KEY
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.sources.text import arff
from support.shared_data import REPOSITORY

_JAR = REPOSITORY / ".services/peers/moa.jar"


def run_j48(jobs):
    """Each job is an ARFF file and J48's options. Leaves FILE.tree and FILE.scores."""
    if not _JAR.exists() or not shutil.which("javac"):
        reason = "J48 needs a JDK and the jar from scripts/fetch_peers.sh"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    command = ["java", "-cp", _JAR, REPOSITORY / "benchmarks/peers/RunJ48.java"]
    lines = "".join("\t".join(map(str, job)) + "\n" for job in jobs)
    finished = subprocess.run(command, input=lines, text=True, capture_output=True)
    assert finished.returncode == 0, finished.stderr


def learn_arff(path, settings):
    """The model, the file's rows, and the positions of the classes in declared order."""
    rows = pa.Table.from_batches(arff.read_batches(str(path)))
    declared = {field.name: json.loads(field.metadata[DECLARED_KEY]) for field in rows.schema if field.metadata}
    *features, target = rows.column_names
    kinds = {name: "category" if name in declared else "number" for name in features}
    columns = [Column(name=n, kind=k, source_kind=k, categories=declared.get(n, ())) for n, k in kinds.items()]
    encoding = Encoding(label=Label.of(target, pa.string(), declared[target]), columns=columns)
    order = [encoding.label.classes.index(name) for name in declared[target]]
    tree = grow_c45(encoding, encoding.values(rows), encoding.label.positions(rows[target]), settings, order)
    return TreeModel(encoding, Tree.from_arrays(tree.to_arrays(), encoding)), rows, order


def printed_branches(report):
    """The lines of the tree in J48's output, without the leaves' weights."""
    tree = re.search(r"-{10,}\n(.*?)\n\nNumber of Leaves", report, re.DOTALL)[1]
    return [re.sub(r" \([\d./]+\)$", "", line) for line in tree.strip().splitlines()]


def branches(model, node=0, depth=0):
    tree, encoding = model.tree, model.encoding
    if tree.is_leaf[node]:
        return [f": {encoding.label.classes[tree.probabilities[node].argmax()]}"]
    column = encoding.columns[tree.column[node]]
    cut = np.format_float_positional(tree.threshold[node], precision=6, trim="-")
    tests = [f"= {name}" for name in column.categories] or [f"<= {cut}", f"> {cut}"]
    lines = []
    for test, child in zip(tests, tree.children(node), strict=True):
        line, lower = f"{'|   ' * depth}{column.name} {test}", branches(model, child, depth + 1)
        lines += [line + lower[0]] if tree.is_leaf[child] else [line, *lower]
    return lines
