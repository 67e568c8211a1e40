"""Holds the code to docs/public-surface.md, and that page to the code."""

import json
import re
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from support import surface
from support.command import run
from support.days import day, with_shuffled_labels
from support.shared_data import REPOSITORY
from support.tables import write


@pytest.mark.parametrize("section", surface.SECTIONS)
def test_the_page_lists_what_the_code_has_and_nothing_else(section):
    listed, actual = surface.listed(section), surface.SECTIONS[section]()
    faults = []
    for row in {**listed, **actual}:
        promised, present = (
            {(title, name) for title, names in rows.get(row, {}).items() for name in names} for rows in (listed, actual)
        )
        if lost := promised - present:
            faults.append(f"{row} has lost or changed {sorted(name for _, name in lost)}, which users rely on.")
        if present - promised:
            faults.append(f"Make what is new private, or list it:\n{surface.table_row(row, actual[row])}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("section", surface.SECTIONS)
def test_another_page_explains_each_listed_name(section):
    manual = "\n".join(page.read_text() for page in REPOSITORY.glob("docs/**/*.md") if page != surface.PAGE)
    spans = (span for row in surface.listed(section).values() for spans in row.values() for span in spans)
    names = {re.match(r"[\w-]+", span)[0] for span in spans}
    assert not [name for name in sorted(names) if not re.search(rf"(?<![\w-]){name}(?![\w-])", manual)]


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    """The folder in which each command has run once, and each one's exit status and JSON."""
    folder = tmp_path_factory.mktemp("tour")
    good = write(folder / "good/day.parquet", day(0))
    bad = write(folder / "bad.parquet", with_shuffled_labels(day(1)))
    model, label = ["--model", folder / "model"], ["--label", "label"]
    steps = {
        "generate": ["customers", "--rows", 10, "--output", folder / "generated"],
        "train": [good, *model, *label],
        "describe": model,
        "predict": [good, *model, "--output", folder / "predict"],
        "predict --explain": [good, *model, "--output", folder / "predict --explain"],
        "evaluate": [bad, *model],
        "report": [*model, "--output", folder / "report.html"],
        "export": [*model, "--format", "rules"],
        "retrain": [bad, *model],
        "promote": [2, *model],
        "rollback": model,
        "exclude": [bad, *model],
        "versions": model,
        "stream": [good.parent, "--model", folder / "m", *label, "--output", folder / "stream", "--stop-after-idle", 0],
        "backtest": [good, *label, "--time", "noise", "--every", 5],
        "prequential": [good, *label],
        "compare": [good, *label, "--learners", "hoeffding,vfdt"],
    }
    outcomes = {name: run(*name.split(), *arguments, "--json") for name, arguments in steps.items()}
    assert all(outcome.out for outcome in outcomes.values()), outcomes
    return folder, {name: (outcome.status, json.loads(outcome.out)) for name, outcome in outcomes.items()}


def test_each_commands_json_has_the_listed_keys(tour):
    listed = {command: set(row["Keys"]) for command, row in surface.listed("JSON").items()}
    assert listed.keys() == surface.commands().keys() - {"incdt", "compile", "experiment", "mlflow"}
    for command, keys in listed.items():
        of_version = listed["describe"] if command in ("train", "retrain", "stream") else set()
        assert keys | of_version <= tour[1][command][1].keys(), command


def test_predictions_have_the_listed_columns_and_files(tour):
    for command, row in surface.listed("Output").items():
        folder = tour[0] / command
        names = "\n".join(pq.read_schema(max(folder.glob("part-*.parquet"))).names)
        names = re.sub("probability_.*", "probability_<class>", names)
        names = re.sub("contribution_.*", "contribution_<column>", names)
        assert list(dict.fromkeys(names.split())) == row["Columns"]
        assert all((folder / name).exists() for name in row["Files"])


def test_each_way_of_ending_has_its_listed_status(tour):
    folder, outcomes = tour
    export = ["export", "--model", folder / "model", "--format"]
    statuses = {
        "Done": outcomes["train"][0],
        "A failure": run(*export, "sql", "--output", folder / "bad.parquet/below-a-file.sql").status,
        "Bad usage": run(*export, "cobol").status,
        "held back": outcomes["retrain"][0],
    }
    assert sorted(map(str, statuses.values())) == list(surface.listed("Exit status"))
    for meaning, status in statuses.items():
        assert re.search(rf"^\| {status} \|.*{meaning}", surface.PAGE.read_text(), re.MULTILINE)


def test_help_and_describe_load_neither_beam_nor_numba():
    models = [str(path.parent) for path in REPOSITORY.glob("tests/fixtures/format-*/*/current.json")]
    calls = [["--help"], ["--version"], *([name, "--help"] for name in surface.commands() if name != "incdt")]
    calls += [["describe", "--model", model, *form] for model in models for form in ([], ["--json"])]
    script = (
        "import json, sys\n"
        "from incdt_pipelines.cli.app import run\n"
        "for call in json.loads(sys.argv[1]):\n"
        "    assert run(call) == 0, call\n"
        "    assert not {'apache_beam', 'llvmlite', 'numba'} & set(sys.modules), call\n"
    )
    finished = subprocess.run([sys.executable, "-c", script, json.dumps(calls)], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("fingerprint") == 2 * len(models) > 0
