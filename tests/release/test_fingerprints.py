"""The same rows give the model that was pinned, unless a commit has changed that on purpose."""

import json

import numpy as np
import pytest
from pin_release import CASES, FINGERPRINTS

from support.command import succeed
from support.shared_data import shared_file

PINNED = json.loads(FINGERPRINTS.read_text())


def test_every_case_is_pinned():
    assert PINNED.keys() == CASES.keys()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name.startswith("mixed/") else pytest.mark.slow)
        for name in CASES
        # test_stored_models.py runs these.
        if not name.startswith("stored/")
    ],
)
@pytest.mark.some_cases
def test_the_fingerprint_is_the_pinned_one(name, tmp_path):
    if name.startswith("shared/"):
        shared_file("tables")
    remedy = f"If the model is meant to change, run `python scripts/pin_release.py fingerprints {name}`."
    assert CASES[name](tmp_path, succeed) == PINNED[name], remedy


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("mixed/") and "/partial_fit/" not in name])
@pytest.mark.slow
@pytest.mark.some_cases
def test_a_processor_whose_logarithms_differ_in_the_last_bit_gives_the_same_model(name, tmp_path, monkeypatch):
    def nudged(function):
        def call(*arguments, **options):
            exact = function(*arguments, **options)
            return np.where(exact == np.round(exact), exact, np.nextafter(exact, np.inf))[()]

        return call

    # This also compiles the kernels, which must not see the stand-ins.
    fingerprint = CASES[name](tmp_path, succeed)
    for function in "log", "log2", "log1p", "exp":
        monkeypatch.setattr(np, function, nudged(getattr(np, function)))
    (again := tmp_path / "again").mkdir()
    assert CASES[name](again, succeed) == fingerprint
