"""Kills a stream whose labels all come after all of its rows, shuffled, and checks that each row counts once."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

sys.path += [str(Path(__file__).resolve().parents[1] / name) for name in ("scripts", "tests")]

import services
from support import streams


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=["folder", "kafka"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--kills", type=int, default=10)
    asked = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if asked.source == "kafka":
            broker = stack.enter_context(services.kafka_broker())
            sources = [streams.Topic(broker), streams.Topic(broker)]
        else:
            sources = [streams.Folder(folder / "rows"), streams.Folder(folder / "labels")]
        peaks = streams.survive_kills_with_late_labels(*sources, folder, asked.rows, asked.kills)
        size = next(folder.glob("model.private/*/waiting.sqlite")).stat().st_size
    print("| Kill | Rows waiting | Rows learnt | Peak memory, MB |\n|---:|---:|---:|---:|")
    for number, (waiting, learnt, memory) in enumerate(peaks, start=1):
        print(f"| {number} | {waiting:,} | {learnt:,} | {memory} |")
    print(f"Each of {asked.rows:,} rows was predicted once and learnt once. The database has {size // 10**6} MB.")


if __name__ == "__main__":
    main()
