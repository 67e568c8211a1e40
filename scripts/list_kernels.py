"""Writes incdt_core/runtime/kernels.json: the kernels that a first training calls, which helpers compile ahead.

    python scripts/list_kernels.py

Run it after a kernel on that path has been added, renamed or given other arguments.
"""

import json
import multiprocessing
from typing import Any

import pyarrow as pa
from numba.core.dispatcher import Dispatcher

TARGETS = {
    "classes": {"label": "label"},
    "regression": {"label": "usage_gb", "task": "regression"},
    "weights": {"label": "label", "class_weight": "balanced"},
}
JOBS = [(learner, target) for learner in ("hoeffding", "boosted") for target in TARGETS]
ROWS = 5000


def kernels_of(learner: str, target: str) -> tuple[str, list[Any]]:
    """The job's name and its list. It needs a new process, in which no kernel has been called yet."""
    called, compile_for = [], Dispatcher._compile_for_args

    def noting(kernel: Any, *arguments: Any) -> Any:
        known = set(kernel.signatures)
        compiled = compile_for(kernel, *arguments)
        called.extend((kernel.py_func, signature) for signature in kernel.signatures if signature not in known)
        return compiled

    Dispatcher._compile_for_args = noting
    from incdt_core.learners.registry import resolve_settings
    from incdt_core.research.generators import make_generator
    from incdt_core.runtime.compiling_ahead import described, job_name, name_of
    from incdt_core.training.tables.in_process import train_frame

    rows = pa.Table.from_batches(make_generator("customers", 0, {}).batches(range(ROWS)))
    settings = resolve_settings({"id": "customer_id", "learner": learner, **TARGETS[target]})
    train_frame(rows, settings)
    return job_name(settings), [[name_of(kernel), *map(described, signature)] for kernel, signature in called]


def main() -> None:
    from incdt_core.runtime.compiling_ahead import KERNEL_LISTS

    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        lists = pool.starmap(kernels_of, JOBS, chunksize=1)
    jobs = (f'"{name}": [\n' + ",\n".join(map(json.dumps, kernels)) + "\n]" for name, kernels in lists)
    KERNEL_LISTS.write_text("{\n" + ",\n".join(jobs) + "\n}\n")


if __name__ == "__main__":
    main()
