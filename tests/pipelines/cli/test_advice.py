"""Does what each refusal advises, to see that it then works."""

import ast
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from support.command import refuse, run, train
from support.days import day, replaced
from support.tables import write

ROOT = Path(__file__).parents[3]
ROWS = day(0, 400)
TEXTS = {
    "marks.csv": "x;label\n1.234;a\n2.345;b\n",
    "dates.csv": "x,label\n01/02/2024,a\n03/04/2024,b\n",
    "colons.csv": "x:label\n1,5:a\n2:b\n3:a\n",
    "stray.csv": "amount,plan,noise,label\n0.5,plus,1,yes\nunknown,plus,2,no\n",
    "long.csv": f"x,note,label\n1,{'a' * 1_000_001},a\n2,b,b\n",
}
TRAIN, MODEL = "train --label label --model new", "--model model"
# The command, words of its advice, and the commands that follow it. `+` stands for the refused command.
CASES = [
    ("train rows.parquet --model new", "Pass --label", ["+ --label label"]),
    ("train rows.parquet --model new --label Label", 'mean "label"', ["+ --label label"]),
    (f"{TRAIN} marks.csv", "--set decimal=comma", ["+ --set decimal=comma"]),
    (f"{TRAIN} dates.csv", "--set date_order=dmy", ["+ --set date_order=dmy"]),
    (f"{TRAIN} colons.csv", "--set delimiter=", ["+ --set delimiter=:"]),
    (f"{TRAIN} japanese.csv", "--set encoding=shift_jis", ["+ --set encoding=shift_jis"]),
    (f"{TRAIN} long.csv", "--ignore", ["+ --ignore note"]),
    (
        f"{TRAIN} rows.parquet worded.parquet",
        "--categorical or --ignore",
        ["+ --categorical noise", "+ --ignore noise"],
    ),
    (f"{TRAIN} rows.parquet --memory 1KB --label noise", "Raise --memory", ["+ --memory 1MB"]),
    (f"{TRAIN} rows.parquet --memory 1KB --learner hat", "Raise --memory", ["+ --memory 1MB"]),
    (f"{TRAIN} rows.parquet --learner c45 --set reservoir=off", "Do not switch", ["+ --set reservoir=1MB"]),
    (f"{TRAIN} rows.parquet --set bin=8", 'mean "bins"', [f"{TRAIN} rows.parquet --set bins=8"]),
    (f"{TRAIN} rows.parquet --set positive=yess", 'mean "yes"', ["+ --set positive=yes"]),
    (f"{TRAIN} parts --where month=9", "Widen", ["+ --where month<9"]),
    (f"{TRAIN} parts --where month", '"month>=2026-01 and', ["+ --where 'month>=1 and month<9'"]),
    (f"{TRAIN} rows.parquet --id plan --columns plan,noise", "out of --columns", ["+ --columns noise"]),
    (f"evaluate stray.csv {MODEL}", "--set missing=", ["+ --set missing=unknown"]),
    (f"evaluate rows.parquet {MODEL} --version 7", "one of 1", ["+ --version 1"]),
    (f"evaluate rows.parquet {MODEL} --weight plan", "0 or more", ["+ --weight noise"]),
    (f"predict rows.parquet {MODEL} --output parts", "--overwrite", ["+ --overwrite"]),
    (f"predict rows.parquet {MODEL} --output out --keep plan,plan", "out of --keep", ["+ --keep plan"]),
    ("describe --model new", "`incdt train`", [f"{TRAIN} rows.parquet", "+"]),
    (f"export {MODEL} --format onnx", "--output", ["+ --output m.onnx"]),
    (f"report {MODEL} --output r.html --weight noise", "Name an INPUT", ["+ rows.parquet"]),
    (f"report {MODEL} --output r.html --against 7", "one of 1", ["+ --against 1"]),
    (f"promote {MODEL}", "incdt promote 7", ["+ 1"]),
    (f"promote 7 {MODEL}", "`incdt versions`", [f"versions {MODEL}", f"promote 1 {MODEL}"]),
    (f"exclude {MODEL}", "the files to exclude", ["+ worded.parquet"]),
    (f"retrain learnt.parquet {MODEL}", "--rows-are-new", ["+ --rows-are-new --no-promote", "+ --full"]),
    (f"retrain renamed.parquet {MODEL}", "--rename noise=din", ["+ --rename noise=din"]),
    (f"retrain renamed.parquet {MODEL}", "--ignore noise", ["+ --ignore noise"]),
    (
        f"retrain renamed.parquet {MODEL}",
        "--full to start afresh. If that version is held back, accept it with `incdt promote`",
        ["+ --full", f"promote 2 {MODEL}"],
    ),
    (
        f"retrain worded.parquet {MODEL}",
        "--full to start afresh. If that version is held back, accept it with `incdt promote`",
        ["+ --full", f"promote 2 {MODEL}"],
    ),
    (
        f"retrain rows.parquet {MODEL} --set bins=8",
        "pass --full",
        ["+ --full"],
    ),
    ("prequential rows.parquet --label label --delay 400", "Lower --delay", ["+ --delay 10"]),
    ("compare rows.parquet --label label --learners vfdt", "two or more", ["+ --learners vfdt,hoeffding"]),
    ("generate sea --rows 10 --output parts", "another --output", ["+ --output made"]),
    ("stream rows.parquet --label label --model new --stop-after-idle 0", "`incdt train`", [f"{TRAIN} rows.parquet"]),
    ("stream parts --label label --model new --stop-after-idle 0 --keep plan", "--output", ["+ --output out"]),
    (f"stream parts {MODEL} --stop-after-idle 0 --seed 3", "new --model", ["+ --model new --label label"]),
]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("advice")
    train(write(folder / "learnt.parquet", day(1, 400)), folder / "model")
    write(folder / "rows.parquet", ROWS)
    write(folder / "parts" / "month=1" / "a.parquet", ROWS)
    write(folder / "renamed.parquet", ROWS.rename_columns({"noise": "din"}))
    write(folder / "worded.parquet", replaced(ROWS, "noise", pa.array(np.resize(["low", "high"], 400))))
    write(folder / "learnt.parquet", day(2, 400))
    for name, text in TEXTS.items():
        (folder / name).write_text(text)
    (folder / "japanese.csv").write_text("x,label\n、東京,a\n、大阪,b\n", "shift_jis")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("command", "advice", "remedies"), CASES, ids=[f"{case[0]}: {case[1]}" for case in CASES])
def test_following_the_advice_works(command, advice, remedies, prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "copy"))
    # The ledger knows a file by its full path.
    command = command.replace("learnt.parquet", str(prepared / "learnt.parquet"))
    assert advice in refuse(*shlex.split(command))
    for remedy in remedies:
        outcome = run(*shlex.split(remedy.replace("+", command)))
        may_be_held = "promote" in advice and remedy != remedies[-1]
        assert outcome.status == 0 or (may_be_held and outcome.status == 3), outcome.err


def test_every_option_and_setting_that_a_refusal_names_exists():
    # Another test holds that page to the code.
    surface = (ROOT / "docs" / "public-surface.md").read_text()
    beams_own = {"--runner", "--temp_location", "--s3_endpoint_url"}
    for package in ("schemas", "incdt_core", "transforms", "pipelines"):
        for path in (ROOT / package).rglob("*.py"):
            raised = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Raise))
            text = " ".join(map(ast.unparse, raised))
            named = re.findall(r"--[a-z][\w-]+|(?<=--set )\w+(?==)|(?<=`incdt )\w+", text)
            assert [name for name in named if f"`{name}" not in surface and name not in beams_own] == [], path
