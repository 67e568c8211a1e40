"""The examples in the models' docstrings run as they are shown."""

import doctest

import pytest

from incdt_core.models import ensemble_model, model, rules_model, tree_model


@pytest.mark.parametrize("module", [model, tree_model, ensemble_model, rules_model], ids=lambda each: each.__name__)
def test_the_example_runs(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
