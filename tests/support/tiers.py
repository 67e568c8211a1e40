"""Marks the further cases of long tests `thorough`, so that the everyday suite and CI stay within their time.

`./run_local.sh --test -m thorough` runs them.
"""

import collections
import re

import pytest

from incdt_core.learners.registry import LEARNERS

_MAIN_LEARNERS = {"hoeffding", "boosted", "adaptive", "vfdt", "c45"}
_REFERENCES = re.compile(rf"(?<![\w-])(format-\d-)?({'|'.join(sorted(LEARNERS.keys() - _MAIN_LEARNERS))})(?!\w)")
# Here every learner has its own tests, its stored model and its contract.
_FOR_EVERY_LEARNER = ("tests/core/learners/", "tests/release/test_stored_models.py")
# Compiling the reference learners' kernels would take a third of the everyday suite.
_OF_REFERENCES = re.compile(
    r"tests/pipelines/experiments/|tests/core/learners/published/(test_)?(cart|id4|iti|olin|pools|rule_learners)\b"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    cases_before, slow_tests = collections.Counter(), set()
    for item in items:
        test, _, case = item.nodeid.partition("[")
        is_reference = bool(_REFERENCES.search(case))
        if is_reference and not test.startswith(_FOR_EVERY_LEARNER):
            item.add_marker(pytest.mark.thorough)
        elif item.get_closest_marker("slow"):
            if test in slow_tests:
                item.add_marker(pytest.mark.thorough)
            slow_tests.add(test)
        else:
            if item.get_closest_marker("some_cases") and cases_before[test] % 3:
                item.add_marker(pytest.mark.thorough)
            if is_reference or _OF_REFERENCES.match(test):
                item.add_marker(pytest.mark.slow)
            cases_before[test] += 1
