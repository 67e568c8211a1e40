"""The package as users get it: built, installed outside the checkout, and run there."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ["incdt_core", "incdt_pipelines", "incdt_schemas", "incdt_transforms"]


def call(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_trains_and_predicts(customers, tmp_path, source):
    copy, site = tmp_path / "source", tmp_path / "site"
    for name in ("incdt_core", "pipelines", "schemas", "transforms"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("README.md", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        # Through a source distribution, so that a file which that leaves out shows here.
        call(sys.executable, "-m", "build", "--no-isolation", copy)
        (requirement,) = (copy / "dist").glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init"], ["add", "."], ["commit", "--message=Test"]):
            call("git", *identity, *step, cwd=copy)
        requirement = f"git+file://{copy}"
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    call(sys.executable, "-m", "pip", "install", *offline, "--target", site, requirement)
    shutil.rmtree(copy)

    assert sorted(path.parent.name for path in site.glob("*/__init__.py")) == PACKAGES
    installed = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = call(sys.executable, "-c", "import incdt_pipelines; print(incdt_pipelines.__file__)", **installed)
    assert where.startswith(str(site))
    call(site / "bin" / "incdt", "train", customers, "--label", "label", "--model", "m", **installed)
    call(site / "bin" / "incdt", "predict", customers, "--model", "m", "--output", "out", **installed)
    assert pq.read_table(tmp_path / "out").num_rows == 30_000
