"""The tables, written into the docs."""

import re
from collections.abc import Sequence
from pathlib import Path

from .bench import INTERFACES, Line

DOCS = Path(__file__).resolve().parents[2] / "docs"


def markdown(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *lines])


def put(page: Path, name: str, text: str) -> None:
    """Replaces what stands between the page's two marks of that name."""
    marked = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)", re.DOTALL)
    content, found = marked.subn(lambda _: f"\n{text}\n\n", page.read_text())
    if not found:
        raise SystemExit(f"{page} has no marks <!-- {name} --> and <!-- /{name} -->.")
    page.write_text(content)


def table_of(lines: Sequence[Line]) -> str:
    """A cell has our time, and in brackets the peer's time over that."""
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for line in lines:
        cells = rows.setdefault(line[:3], {"Aim": _rounded(line.aim) if line.aim else ""})
        time = f"{_rounded(1000 * line.seconds)} ms" if line.seconds < 0.1 else f"{_rounded(line.seconds)} s"
        cells[line.interface] = f"{time} ({_rounded(line.peer_seconds / line.seconds)})"
    columns = [*INTERFACES, "Aim"]
    body = [[*names, *(cells.get(column, "") for column in columns)] for names, cells in rows.items()]
    return markdown(["Task", "Rows", "Peer", *columns], body)


def _rounded(number: float) -> str:
    return f"{number:.0f}" if number >= 10 else f"{number:.1f}" if number >= 2 else f"{number:.2f}"
