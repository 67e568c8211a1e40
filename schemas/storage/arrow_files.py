"""A version's Arrow files. A few compressed bytes can stand for terabytes, so each is measured before it is read."""

import struct

import pyarrow as pa

from incdt_schemas.errors import InputError

_FILE_START = b"ARROW1\0\0"
# Fields of the tables Message and RecordBatch, in Arrow's Message.fbs.
_HEADER = 2
_ROWS, _BUFFERS, _COMPRESSION = 0, 2, 3


def read_rows(content: bytes) -> pa.Table:
    """An IPC file or stream. A file's footer is passed over, since it could name other bytes than were measured."""
    # Each of Arrow's threads would keep the memory that it has used.
    rows = pa.ipc.open_stream(_messages(content), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
    rows.validate(full=True)
    return rows


def rows_to_bytes(rows: pa.Table) -> bytes:
    """A compressed IPC file."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(
        sink, rows.schema, options=pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    ) as writer:
        writer.write_table(rows)
    return sink.getvalue().to_pybytes()


def unpacked_bytes(content: bytes) -> int:
    """What the batches say that they hold, and a byte for each row, since a column of nulls takes none.

    Raises ValueError for damage, or for dictionaries, whose size does not show what they stand for.
    """
    total = 0
    try:
        for message in pa.ipc.MessageReader.open_stream(_messages(content)):
            if message.type == "record batch":
                total += _batch_bytes(message.metadata.to_pybytes(), message.body)
            elif message.type != "schema":
                raise ValueError(f"it holds a {message.type}")
    except (pa.ArrowException, OSError, struct.error, OverflowError) as error:
        raise ValueError(f"it cannot be read: {error}") from error
    return total


def damaged(name: str) -> InputError:
    return InputError(f"The model's {name} is damaged. Delete it, or restore it.")


def _messages(content: bytes) -> pa.Buffer:
    return pa.py_buffer(content).slice(len(_FILE_START) * content.startswith(_FILE_START))


def _batch_bytes(metadata: bytes, body: pa.Buffer) -> int:
    """pyarrow does not show a batch's buffers before it unpacks them, so this reads their list from the FlatBuffer."""

    def number(code: str, at: int) -> int:
        return struct.unpack_from(f"<{code}", metadata, at)[0]

    def field(table: int, index: int) -> int | None:
        offsets, entry = table - number("i", table), 4 + 2 * index
        offset = number("H", offsets + entry) if entry < number("H", offsets) else 0
        return table + offset if offset else None

    def followed(at: int | None) -> int:
        if at is None:
            raise ValueError("a batch lacks its description")
        return at + number("I", at)

    batch = followed(field(followed(0), _HEADER))
    total = 0 if (rows := field(batch, _ROWS)) is None else number("Q", rows)
    buffers, is_compressed = followed(field(batch, _BUFFERS)), field(batch, _COMPRESSION) is not None
    for start, size in struct.iter_unpack("<QQ", metadata[buffers + 4 : buffers + 4 + 16 * number("I", buffers)]):
        # A compressed buffer starts with its full length.
        total += max(size, struct.unpack_from("<q", body, start)[0]) if is_compressed and size else size
    return total
