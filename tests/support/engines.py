"""Runs an export on a real engine. Each function takes Arrow rows with a rising column `row`, and returns Arrow."""

import base64
import contextlib
import os
import re
import sqlite3
import uuid
from unittest import mock

import duckdb
import numpy as np
import onnx
import onnxruntime
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import sqlglot

from incdt_schemas.columns.values import to_numbers, to_text

TABLE = "my table"


def _name(text):
    return '"' + text.replace('"', '""') + '"'


def _fetched(cursor):
    names, rows = [column[0] for column in cursor.description], cursor.fetchall()
    kept = (at for at, name in enumerate(names) if name in ("row", "prediction") or name.startswith("probability_"))
    return pa.table({names[at]: [row[at] for row in rows] for at in kept}).sort_by("row")


def in_duckdb(query, rows, zone="Asia/Tokyo"):
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as connection:
        connection.execute(f"SET TimeZone = '{zone}'")
        connection.register(TABLE, rows)
        return connection.sql(query).to_arrow_table().sort_by("row")


def in_duckdb_as_bigquery(query, rows):
    """DuckDB has no function for a list of bytes, so Python makes those."""
    pattern = r"TO_CODE_POINTS\(FROM_BASE64\('(.*?)'\)\)"
    listed = re.sub(pattern, lambda text: f"CAST({[*base64.b64decode(text[1])]} AS ARRAY<INT64>)", query)
    return in_duckdb(sqlglot.transpile(listed, "bigquery", "duckdb")[0], rows)


def in_sqlite(query, rows):
    def stored(value):
        return str(value) if hasattr(value, "isoformat") else value

    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"CREATE TABLE {_name(TABLE)} ({', '.join(map(_name, rows.column_names))})")
        values = ([*map(stored, row.values())] for row in rows.to_pylist())
        connection.executemany(f"INSERT INTO {_name(TABLE)} VALUES ({', '.join('?' * rows.num_columns)})", values)
        return _fetched(connection.execute(query))


def in_postgresql(server, query, rows, zone="America/Lima"):
    with postgresql_with(server, rows, zone) as cursor:
        return _fetched(cursor.execute(query))


@contextlib.contextmanager
def postgresql_with(server, rows, zone="America/Lima"):
    types = {"double": "float8", "float": "float4", "int64": "bigint", "string": "text", "date32[day]": "date"}
    types |= {"bool": "bool", "timestamp[us]": "timestamp", "timestamp[us, tz=UTC]": "timestamptz"}
    columns = ", ".join(f"{_name(field.name)} {types[str(field.type)]}" for field in rows.schema)
    with psycopg.connect(server) as connection, connection.cursor() as cursor:
        cursor.execute(f"SET TimeZone = '{zone}'")
        cursor.execute(f"CREATE TEMPORARY TABLE {_name(TABLE)} ({columns})")
        with cursor.copy(f"COPY {_name(TABLE)} FROM STDIN") as copy:
            for row in rows.to_pylist():
                copy.write_row(list(row.values()))
        cursor.execute(f"ANALYZE {_name(TABLE)}")
        yield cursor


@contextlib.contextmanager
def spark_session(folder):
    from pyspark.sql import SparkSession

    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.warehouse.dir": str(folder),
    }
    with (
        mock.patch.dict(os.environ, SPARK_LOCAL_IP="127.0.0.1"),
        SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session,
    ):
        yield session


def in_spark(session, folder, query, rows):
    path = folder / f"{uuid.uuid4().hex}.parquet"
    pq.write_table(rows, path)
    session.read.parquet(str(path)).createOrReplaceTempView(f"`{TABLE}`")
    scored = session.sql(query)
    scored = scored.drop(*rows.column_names[1:])
    return pa.Table.from_pylist([row.asDict() for row in scored.collect()]).sort_by("row")


def in_onnxruntime(content, rows, names):
    onnx.checker.check_model(content, full_check=True)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    missing = session.get_modelmeta().custom_metadata_map["missing_text"]
    feed = {
        wanted.name: to_text(rows[wanted.name]).fill_null(missing).to_numpy(zero_copy_only=False)
        if wanted.type == "tensor(string)"
        else to_numbers(rows[wanted.name])
        for wanted in session.get_inputs()
    }
    prediction, probabilities = session.run(["prediction", "probabilities"], feed)
    return pa.table([prediction, *probabilities.T], names=names)


def assert_agrees(found, expected):
    """On every row: the same prediction, and the same probabilities but for rounding."""
    assert found["prediction"].to_pylist() == expected["prediction"].to_pylist()
    for name in expected.column_names:
        if name.startswith("probability_"):
            np.testing.assert_allclose(found[name].to_numpy(), expected[name].to_numpy(), rtol=0, atol=1e-12)
