"""Kills streams while rows arrive, and checks that each row was learnt once and predicted once.

    scripts/install_services.sh kafka flink
    python benchmarks/stream_kills.py [folder] [kafka] [flink] [--kills 20] [--worker-kills 1] [--shards N]

`folder` and `kafka` SIGKILL a local stream. `flink` reads 4 Kafka partitions on Flink, and SIGKILLs its workers.
Kafka's topic gains two partitions on the way. Any loss or repeat ends the script with an error.
"""

import argparse
import contextlib
import re
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path += [str(REPOSITORY / "scripts"), str(REPOSITORY / "tests")]

import services  # noqa: E402
from support import streams  # noqa: E402


def run_case(case: str, options: argparse.Namespace) -> dict[str, int]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="incdt-kills-")))
        target = (
            streams.Folder(folder / "input")
            if case == "folder"
            else streams.Topic(stack.enter_context(services.kafka_broker()))
        )
        if case != "flink":
            return {"kills": options.kills} | streams.survive_kills(target, folder, options.kills, options.shards or 1)
        flags = stack.enter_context(services.flink_job_server(log=folder / "flink.log"))
        counts = streams.survive_worker_kills(target, folder, flags, options.worker_kills, options.shards or 2)
        log = (folder / "flink.log").read_text(errors="replace")
        completed, restored = (
            len(re.findall(text, log)) for text in ("Completed checkpoint", "Restoring job .* from Checkpoint")
        )
        print(
            f"Flink completed {completed} checkpoints, and restored the job from one {restored} times.", file=sys.stderr
        )
        return {"kills": options.worker_kills} | counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["folder", "kafka", "flink"])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--worker-kills", type=int, default=1)
    parser.add_argument("--shards", type=int)
    options = parser.parse_args()
    if unknown := set(options.cases) - {"folder", "kafka", "flink"}:
        parser.error(f"there is no case {unknown.pop()}")
    for at, case in enumerate(options.cases):
        counts = run_case(case, options)
        if not at:
            print(f"| case | {' | '.join(counts)} |\n|---|{'---:|' * len(counts)}")
        print(f"| {case} | {' | '.join(f'{count:,}' for count in counts.values())} |", flush=True)


if __name__ == "__main__":
    main()
