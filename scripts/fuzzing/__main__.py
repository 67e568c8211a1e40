"""usage: PYTHONPATH=scripts:tests python -m fuzzing TARGET... [--seconds 600] [--seed 0] [--case N]

Seconds are CPU time. A case depends on its seed and number alone, so `--case` repeats a find. Exits 1 after a find.
"""

import argparse
import faulthandler
import itertools
import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

# Before numba is imported.
os.environ["NUMBA_BOUNDSCHECK"] = "1"

from fuzzing.models import StoredModels
from fuzzing.targets import TARGETS, run_case

# Enough for a kernel to compile.
_MOST_CPU_SECONDS = 90
_MOST_WAITING_SECONDS = 900
_MOST_EXIT_SECONDS = 60


class HangError(BaseException):
    pass


def _hang(*_: object) -> None:
    raise HangError


def fuzz(name: str, seed: int, seconds: float, only: int | None, learners: list[str] | None) -> int:
    finds: set[tuple[object, ...]] = set()
    cases = refused = 0
    with tempfile.TemporaryDirectory(prefix="incdt-fuzzing-") as folder:
        target = (
            StoredModels(Path(folder), tuple(learners)) if name == "model" and learners else TARGETS[name](Path(folder))
        )
        started, cpu_started = time.monotonic(), time.process_time()
        for case in itertools.count() if only is None else [only]:
            if time.process_time() - cpu_started > seconds:
                break
            # A crash of the interpreter leaves this file behind.
            Path(folder, "case").write_text(f"{name} --seed {seed} --case {case}")
            signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
            faulthandler.dump_traceback_later(_MOST_WAITING_SECONDS, exit=True)
            cases += 1
            try:
                refused += not run_case(target, seed, case)
            except (Exception, HangError) as error:
                ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "-packages" not in frame[0]]
                if (place := (type(error), *ours[-1][:2])) not in finds:
                    finds.add(place)
                    print(f"FIND: {name} --seed {seed} --case {case}: {target.last_input!r:.600}")
                    print(*traceback.format_list(ours[-3:]), f"{error!r:.300}\n", sep="", flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)
    took, cpu = time.monotonic() - started, time.process_time() - cpu_started
    print(f"{name}: {cases:,} cases in {took:.0f} s ({cpu:.0f} s of CPU), {refused:,} refused, {len(finds)} finds")
    return len(finds)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("targets", nargs="+", choices=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--case", type=int)
    parser.add_argument("--learners", nargs="+", help="for the target `model`; all by default")
    given = parser.parse_args()
    faulthandler.enable()
    signal.signal(signal.SIGPROF, _hang)
    finds = sum(fuzz(name, given.seed, given.seconds, given.case, given.learners) for name in given.targets)
    sys.stdout.flush()
    # A library's stuck thread shows only when the process ends, and the alarm then kills it.
    signal.alarm(_MOST_EXIT_SECONDS)
    sys.exit(bool(finds))


main()
