"""Sorts tests into tiers by what they guard, so that the everyday suite and CI stay within their time.

CI runs every case of the three main learners, and of all that is no learner. Only the further cases of the published
algorithms are `thorough`, which `./run_local.sh --test -m thorough` runs.
"""

import collections
import re

import pytest

from incdt_core.learners.registry import LEARNERS

_MAIN_LEARNERS = {"hoeffding", "boosted", "adaptive"}
# The cases that name these two also guard naive Bayes leaves and the reservoir's driver.
_OF_DRIVERS = {"vfdt", "c45"}
_PUBLISHED = re.compile(rf"(?<![\w-])(format-\d-)?({'|'.join(LEARNERS.keys() - _MAIN_LEARNERS - _OF_DRIVERS)})(?!\w)")
# Here every learner has its own tests, its stored model and its contract.
_FOR_EVERY_LEARNER = ("tests/core/learners/", "tests/release/test_stored_models.py")
_OF_PUBLISHED = ("tests/core/learners/published/", "tests/pipelines/experiments/")
# Compiling these learners' kernels would take a third of the everyday suite.
_SLOW_TO_COMPILE = re.compile(
    r"tests/pipelines/experiments/|tests/core/learners/published/(test_)?(cart|id4|iti|olin|pools|rule_learners)\b"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    cases_before = collections.Counter()
    for item in items:
        test, _, case = item.nodeid.partition("[")
        names_published, is_slow = bool(_PUBLISHED.search(case)), bool(item.get_closest_marker("slow"))
        is_further = bool(item.get_closest_marker("some_cases") and cases_before[test] % 3)
        cases_before[test] += not names_published
        if names_published and (is_slow or not test.startswith(_FOR_EVERY_LEARNER)):
            item.add_marker(pytest.mark.thorough)
        elif is_further:
            item.add_marker(pytest.mark.thorough if test.startswith(_OF_PUBLISHED) else pytest.mark.slow)
        elif names_published or _SLOW_TO_COMPILE.match(test):
            item.add_marker(pytest.mark.slow)
