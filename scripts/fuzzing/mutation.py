"""Small random changes to bytes."""

import gzip
import random
from collections.abc import Sequence

_COMMON = [bytes([byte]) for byte in b"\0\t\n\r \"'\\,;|.-:?%{}[]0\x1a\x1e\x80\x81\xff"]


def mutated(chance: random.Random, content: bytes, tokens: Sequence[str]) -> bytes:
    for _ in range(chance.choice([1, 1, 1, 2, 3, 8])):
        start = chance.randint(0, len(content))
        stop = min(start + chance.choice([0, 0, 1, 1, 3, 12, 80]), len(content))
        elsewhere = chance.randint(0, len(content))
        token = chance.choice(tokens).encode()
        pieces = [
            *(b"", token, token, token, chance.choice(_COMMON), chance.choice(_COMMON), chance.randbytes(1)),
            content[elsewhere : elsewhere + chance.randint(1, 60)],
            chance.choice([token, content[start:stop], chance.choice(_COMMON)]) * chance.choice([2, 3, 20, 600]),
        ]
        content = content[:start] + chance.choice(pieces) + (content[stop:] if chance.random() > 0.03 else b"")
    return content


def resaved(chance: random.Random, content: bytes) -> bytes:
    """Now and then in another encoding or compressed, and perhaps damaged after that."""
    if chance.random() < 0.85:
        return content
    encoding = chance.choice(["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252", "shift_jis"])
    content = content.decode(errors="replace").encode(encoding, "replace")
    content = gzip.compress(content, mtime=0) if chance.random() < 0.3 else content
    return mutated(chance, content, ["x"]) if chance.random() < 0.3 else content
