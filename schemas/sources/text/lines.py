"""Any text file as blocks of whole lines in UTF-8, whatever its compression, encoding and line ends."""

import codecs
import contextlib
import gzip
import itertools
import json
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import Any

from incdt_schemas.errors import InputError
from incdt_schemas.limits import MOST_LINE_BYTES
from incdt_schemas.storage import files

BLOCK_BYTES = 1 << 21

_UTF_8 = "utf-8"
_WINDOWS = "windows-1252"
_GZIP = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook in the old .xls format or with a password",
    b"Obj\x01": "an Avro file",
    b"ORC\n": "an ORC file",
    b"ARROW1": "an Arrow file",
    b"SQLite format": "an SQLite database",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
}


@contextlib.contextmanager
def decompressed(path: str) -> Iterator[Any]:
    """A seekable reader of the file's bytes, gzipped or not."""
    try:
        with files.reading(path) as stored:
            is_gzipped = stored.read(len(_GZIP)) == _GZIP
            stored.seek(0)
            yield gzip.GzipFile(fileobj=stored) if is_gzipped else stored
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{path} is gone or may not be read. Check the file, and run again.") from error
    except (EOFError, UnicodeError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Write it again.") from error


class TextFile:
    """`encoding` is for a file that is not Unicode. A lenient reader passes on the bytes that it cannot decode."""

    def __init__(self, path: str, encoding: str | None = None, *, is_lenient: bool = False) -> None:
        self.path = path
        self._named_encoding = encoding
        self._is_lenient = is_lenient
        # None while all that was read is ASCII.
        self._encoding: str | None = None
        self._is_gzipped = False
        self._lines = 0

    def facts(self) -> list[str]:
        return [(self._encoding or _UTF_8).upper().replace("WINDOWS", "Windows"), *["gzip"] * self._is_gzipped]

    def blocks(self, rewrite: Callable[[Iterator[bytes]], Iterator[bytes]] = iter) -> Generator[bytes, None, None]:
        """Every line ends in a line feed, the last one too. `rewrite` gets the bytes before they are cut into lines."""
        self._lines = 0
        for block in self._whole_lines(rewrite(self._chunks())):
            yield block if block.isascii() else self._as_utf_8(block)
            self._lines += block.count(b"\n")

    def _chunks(self) -> Iterator[bytes]:
        """Bytes in which a line feed is one byte."""
        with decompressed(self.path) as source:
            self._is_gzipped = isinstance(source, gzip.GzipFile)
            start = source.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
            for magic, description in _OTHER_FORMATS.items():
                if start.startswith(magic):
                    raise InputError(f"{self.path} is {description}. Save the table as CSV, .csv.gz or Parquet.")
            chunks = itertools.chain([start], iter(lambda: source.read(BLOCK_BYTES), b""))
            if (encoding := json.detect_encoding(start)) == _UTF_8:
                yield from chunks
            else:
                self._encoding = encoding
                yield from map(str.encode, codecs.iterdecode(chunks, encoding))

    def _whole_lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        rest = b""
        ended_in_return = False
        for chunk in chunks:
            if ended_in_return:
                chunk = chunk.removeprefix(b"\n")
            ended_in_return = chunk.endswith(b"\r")
            if b"\r" in chunk:
                chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            end = chunk.rfind(b"\n") + 1
            if len(rest) + (chunk.find(b"\n") if end else len(chunk)) > MOST_LINE_BYTES:
                raise InputError(
                    f"Line {self._lines + 1:,} of {self.path} passes {MOST_LINE_BYTES:,} bytes, which is the limit. "
                    "Write one row a line, and leave very long cells out."
                )
            if end:
                yield b"".join([rest, memoryview(chunk)[:end]])
            rest = chunk[end:] if end else rest + chunk
        # DOS ends a file with this character.
        if rest.removesuffix(b"\x1a"):
            yield rest + b"\n"

    def _as_utf_8(self, block: bytes) -> bytes:
        if self._encoding is None:
            # A few stray bytes in UTF-8 are refused, since reading it as Windows-1252 would garble every accent.
            valid = block.decode(errors="ignore")
            valid_bytes = len(valid.encode())
            is_utf_8 = len(block) - valid_bytes <= (0 if self._named_encoding else valid_bytes - len(valid))
            self._encoding = _UTF_8 if is_utf_8 else self._named_encoding or _WINDOWS
        is_unicode = self._encoding.startswith("utf")
        try:
            text = block.decode(_UTF_8 if is_unicode else self._encoding)
        except UnicodeDecodeError as error:
            if self._is_lenient:
                return block
            line = self._lines + block.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"Line {line:,} of {self.path} is not text in {self.facts()[0]}. "
                "Save the file as UTF-8, or name its encoding, as in --set encoding=shift_jis or cp1250."
            ) from error
        return block if is_unicode else text.encode()
