"""Each public class and function says what it takes, and shows an example that runs."""

import doctest
import inspect

import pytest

import incdt_core
import incdt_transforms

# A `Model` is loaded, not constructed.
PUBLIC = [
    getattr(package, name) for package in (incdt_core, incdt_transforms) for name in package.__all__ if name != "Model"
]


@pytest.mark.parametrize("subject", PUBLIC, ids=lambda subject: subject.__name__)
def test_a_docstring_lists_the_parameters_and_its_example_runs(subject, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = inspect.getdoc(subject).splitlines()
    listed = [line.partition(" : ")[0].lstrip("*") for line in lines if " : " in line or line.startswith("*")]
    assert listed == list(inspect.signature(subject).parameters)
    (examples,) = doctest.DocTestFinder(recurse=False).find(subject)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted and not failed
