"""Starts `incdt` again and again without paying for its imports and kernels each time.

For each line of standard input it forks the command in its own arguments, and prints the child's id, then its status.
"""

import os
import sys

import pyarrow as pa

import incdt_pipelines.jobs.stream  # noqa: F401
from incdt_core.learners.registry import resolve_settings
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_pipelines.cli import app

if __name__ == "__main__":
    online = OnlineLearner(resolve_settings({"label": "label"}), ["number", "name"])
    table = pa.table({"label": [0, 1] * 100, "number": [0.5, 1.5] * 100, "name": ["a", "b"] * 100})
    online.learn(table)
    online.model().predict(table)
    for _ in sys.stdin:
        if not (child := os.fork()):
            os.dup2(2, 1)
            os._exit(app.run(sys.argv[1:]))
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
