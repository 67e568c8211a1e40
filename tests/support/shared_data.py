"""Public data sets, which live beside the repository and not in it."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
_SHARED = REPOSITORY.parent / "shared"


def shared_file(relative: str) -> Path:
    """A path below ../shared/data. Where it is absent the test skips, or fails if CI has that folder."""
    path = _SHARED / "data" / relative
    if not path.exists():
        reason = f"the public data at {path} is absent"
        if os.environ.get("CI") and _SHARED.exists():
            pytest.fail(reason)
        pytest.skip(reason)
    return path
