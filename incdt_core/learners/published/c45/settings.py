"""C4.5's settings, with J48's defaults."""

from pydantic import Field

from incdt_core.learners.limits import SizeSettings


class C45Settings(SizeSettings):
    # J48's -C. Lower prunes more; above one half the bound on a leaf's error would fall below the error itself.
    confidence: float = Field(default=0.25, ge=1e-9, le=0.5)
    # -M: a test needs two branches with this many rows.
    min_rows: int = Field(default=2, ge=1, lt=2**31)
    # Off with -U, -S and -O.
    prune: bool = True
    raise_subtrees: bool = True
    collapse: bool = True
