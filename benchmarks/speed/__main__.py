"""Times each feature through each interface beside the fastest peer, and writes the table in docs/.

    ../scripts/fetch_peers.sh && pip install lightgbm river
    python -m speed --data DIR [SECTION...]

DIR keeps the generated tables, 27 GB, and each section's last figures.
"""

import argparse
import json
import tempfile
from pathlib import Path

from . import features, large, small
from .bench import Bench, Line
from .pages import DOCS, put, table_of

SECTIONS = {
    "adult": features.on_small_table,
    "flights": features.on_large_table,
    "fit": small.fitting,
    "frames": small.scoring_frames,
    "loop": small.looping,
    "start": small.starting,
    "binary": large.binary,
    "numeric": large.numeric,
    "wide": large.wide,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scale", type=float, default=1, help="shortens the large tables, and leaves the docs alone")
    parser.add_argument("--repeats", type=int, default=1, help="each time is the median of this many runs")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"There is no section {min(unknown)}.")
    options.data.mkdir(parents=True, exist_ok=True)
    for name in options.sections or SECTIONS:
        runs = []
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory(dir=options.data) as scratch:
                runs.append(list(SECTIONS[name](Bench(options.data, Path(scratch), options.scale))))
        lines = list(map(Line.median, zip(*runs, strict=True)))
        print(f"{name}\n{table_of(lines)}\n", flush=True)
        if options.scale == 1:
            (options.data / f"{name}.json").write_text(json.dumps(lines))
            write_docs(options.data)


def write_docs(data: Path) -> None:
    stored = [path for name in SECTIONS if (path := data / f"{name}.json").exists()]
    lines = [Line(*line) for path in stored for line in json.loads(path.read_text())]
    put(DOCS / "reference/benchmarks.md", "speed", table_of(lines))


if __name__ == "__main__":
    main()
