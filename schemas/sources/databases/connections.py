"""The address of a database's table, and a transaction in which every query sees the same rows."""

import contextlib
import csv
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import pyarrow as pa

from incdt_schemas.errors import InputError, JobError, listing, quoted, require_known
from incdt_schemas.storage import files

# Runs a query, and gives its rows in batches. Each result must be read before the next query.
Query = Callable[[str], pa.RecordBatchReader]

_POSTGRESQL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_SAMPLE = "postgresql://USER@HOST/DATABASE?table=NAME"
_DUCKDB_BATCH_ROWS = 20_000
_DUCKDB_SETTINGS = {"autoinstall_known_extensions": False, "memory_limit": "400MB", "threads": 2}
_POSTGRESQL_SETTINGS = (
    "TimeZone = 'UTC'",
    "DateStyle = 'ISO'",
    "extra_float_digits = 3",
    # The same table then gives its rows in the same order, and so the same model.
    "synchronize_seqscans = off",
    "max_parallel_workers_per_gather = 0",
)


@dataclass(frozen=True)
class Address:
    # With no user or password, so that it may be stored and shown.
    path: str
    table: str
    # What opens the database. Only the launcher has it.
    location: str = field(repr=False)

    @property
    def table_sql(self) -> str:
        return ".".join(map(identifier, next(csv.reader([self.table], delimiter="."))))


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def address_of(name: str) -> Address | None:
    """None for an input that is no database."""
    if _POSTGRESQL.match(name):
        return _postgresql_address(name)
    path, _, table = name.partition("?table=")
    if not os.path.isfile(path := files.absolute(path)):
        if path.endswith(".duckdb") and not os.path.isdir(path):
            raise InputError(f"There is no DuckDB file at {path} on this machine. Check the path, or copy it here.")
        return None
    start = files.read(path, 0, 16) if os.access(path, os.R_OK) else b""
    if start.startswith(b"SQLite format 3"):
        raise InputError(f"{path} is an SQLite database, which incdt does not read. Export its table as CSV.")
    return Address(f"{path}?table={unquote(table)}", unquote(table), path) if start[8:12] == b"DUCK" else None


def _postgresql_address(name: str) -> Address:
    """No message quotes `name`, which may hold a password."""
    try:
        url = urlsplit(name)
        options = [option for option in url.query.split("&") if option]
        # A bare / ? # or & would end a password early, and its rest would pass for a part that is shown.
        is_clear = "@" not in url.path + url.query and "#" not in name and all("=" in option for option in options)
    except ValueError:
        is_clear = False
    if not is_clear:
        raise InputError(f"Write a PostgreSQL input as {_SAMPLE}, and percent-encode any @ / ? # & [ or ] in a part.")
    tables = [unquote(option.removeprefix("table=")) for option in options if option.startswith("table=")]
    if len(tables) != 1 or not tables[0]:
        raise InputError(f"Name one table of the PostgreSQL database, as in {_SAMPLE}.")
    user, at, host = url.netloc.rpartition("@")
    # Encoded afresh, since libpq quotes in its errors what it cannot decode.
    user = quote(unquote(user), safe=":")
    others = "&".join(quote(unquote(each), safe="=") for each in options if not each.startswith("table="))
    location = f"postgresql://{user}{at}{host}{url.path}?{others}"
    place = "".join(f"&{each}" for each in options if each.startswith(("host=", "port=", "dbname=", "service=")))
    return Address(f"postgresql://{host}{url.path}?table={tables[0]}{place}", tables[0], location)


def snapshot(address: Address) -> contextlib.AbstractContextManager[Query]:
    return (_postgresql if _POSTGRESQL.match(address.path) else _duckdb)(address)


@contextlib.contextmanager
def _postgresql(address: Address) -> Iterator[Query]:
    try:
        from adbc_driver_postgresql import dbapi
    except ImportError as error:
        raise _needs("PostgreSQL", "adbc-driver-postgresql") from error
    try:
        with dbapi.connect(address.location, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            for setting in _POSTGRESQL_SETTINGS:
                cursor.execute(f"SET LOCAL {setting}")
            yield lambda sql: cursor.execute(sql).fetch_record_batch()
    except (dbapi.Error, pa.ArrowException, OSError) as error:
        if "[libpq]" not in str(error) and not isinstance(error, dbapi.Error):
            raise
        # A server that is down may be back for the next attempt. A wrong name or password will still be wrong.
        is_refused = isinstance(error, dbapi.ProgrammingError) or re.search("password|not exist|invalid", str(error))
        raise _failure(address, error, InputError if is_refused else JobError) from None


@contextlib.contextmanager
def _duckdb(address: Address) -> Iterator[Query]:
    try:
        import duckdb
    except ImportError as error:
        raise _needs("DuckDB", "duckdb") from error
    try:
        with tempfile.TemporaryDirectory(prefix="incdt-") as spilled:
            settings: dict[str, Any] = _DUCKDB_SETTINGS | {"temp_directory": spilled}
            # A read-only file has no writer, so it needs no transaction.
            with duckdb.connect(address.location, read_only=True, config=settings) as connection:
                connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                # DuckDB would take any other name for a file's or a URL.
                found = connection.execute("SELECT table_schema, table_name FROM information_schema.tables").fetchall()
                names = [name if schema == "main" else f"{schema}.{name}" for schema, name in found]
                if not address.table:
                    raise InputError(
                        f"{address.location} is a DuckDB database. Add ?table=NAME to it, for one of {listing(names)}."
                    )
                wanted = ".".join(next(csv.reader([address.table], delimiter="."))).removeprefix("main.")
                require_known("table", wanted, names)
                yield lambda sql: connection.sql(sql).to_arrow_reader(_DUCKDB_BATCH_ROWS)
    except duckdb.Error as error:
        raise _failure(address, error, InputError) from None


def _needs(database: str, package: str) -> InputError:
    return InputError(f"Reading {database} needs incdt's {database.lower()} extra. Run `pip install {package}`.")


def _failure(address: Address, error: Exception, kind: type[Exception]) -> Exception:
    reason = " ".join(str(error).partition("Query was")[0].split()).rstrip(".")[:300]
    return kind(f"{address.path} cannot be read: {quoted(reason)}. Check the database, and run again.")
