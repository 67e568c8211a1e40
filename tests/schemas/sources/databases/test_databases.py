"""Tables in a real DuckDB and a real PostgreSQL, as the input of commands."""

import collections
import contextlib
import decimal
import sqlite3
import subprocess
import uuid
from datetime import date

import duckdb
import psycopg
import pyarrow.parquet as pq
import pytest

from incdt_core.store.versions import ModelStore
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.databases import source, watermarks
from incdt_schemas.sources.databases.connections import address_of
from incdt_schemas.sources.databases.source import Read, watermarks_after
from support.command import command_line, refuse, run, succeed, train
from support.service_fixtures import require_extra

# As a URL has it, and as SQL does.
TABLE, IN_SQL = "my%20t%3B%20DROP%20'x'", "\"my t; DROP 'x'\""
TIME = 'seen "at"'
COLUMNS = 'id INT, "seen ""at""" TIMESTAMPTZ, x FLOAT8, plan TEXT, label TEXT'


class Database:
    def __init__(self, connect, location):
        self.connect, self.location, self.url = connect, location, f"{location}?table={TABLE}"
        self.ids = 0

    def execute(self, *statements):
        with self.connect() as connection:
            for statement in statements:
                connection.execute(statement.replace("$T", IN_SQL))

    def insertion(self, count, day):
        self.ids += count
        return (
            f"INSERT INTO {IN_SQL} SELECT i, TIMESTAMPTZ '2026-01-01 00:00Z' + INTERVAL '{day} days', i % 7, "
            "'plan ' || i % 3, CASE WHEN i % 7 > 3 OR i % 11 = 0 THEN 'a' ELSE 'b' END "
            f"FROM generate_series({self.ids - count}, {self.ids - 1}) AS s (i)"
        )

    def insert(self, count, day):
        self.execute(self.insertion(count, day))
        return list(range(self.ids - count, self.ids))


@pytest.fixture
def duck(tmp_path):
    database = Database(lambda: duckdb.connect(tmp_path / "w.duckdb"), str(tmp_path / "w.duckdb"))
    database.execute(f"CREATE TABLE $T ({COLUMNS})")
    return database


@pytest.fixture
def server(postgresql):
    require_extra("adbc_driver_postgresql", "postgresql")
    parts = psycopg.conninfo.conninfo_to_dict(postgresql) | {"dbname": f"d{uuid.uuid4().hex}"}
    with psycopg.connect(postgresql, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {parts['dbname']}")
    url = "postgresql://{user}:{password}@{host}:{port}/{dbname}".format(**parts)
    database = Database(lambda: psycopg.connect(url), url)
    database.password = parts["password"]
    database.execute(f"CREATE TABLE $T ({COLUMNS})")
    return database


@pytest.fixture(params=["duck", pytest.param("server", marks=pytest.mark.postgresql)])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def night(database, tmp_path):
    """Gives the ids of the rows that are new since its last call, and the warnings."""
    marks = []

    def read(**settings):
        reading = Read(address_of(database.url), TrainSettings(label="label", time=TIME, **settings), *marks)
        warnings = reading.copy(target := str(tmp_path / "rows.parquet"))
        marks[:] = watermarks_after([reading.part()._replace(parquet_path=target)], marks)
        return sorted(pq.read_table(target)["id"].to_pylist()), " ".join(warnings)

    return read


def test_a_table_trains_and_scores_as_its_rows_in_a_file_do(database, tmp_path):
    database.insert(600, 0)
    with database.connect() as connection:
        rows = connection.execute(f"SELECT id, x, plan, label FROM {IN_SQL}").fetchall()
    (file := tmp_path / "rows.csv").write_text("id,x,plan,label\n" + "".join("{},{},{},{}\n".format(*r) for r in rows))
    facts = train(database.url, model := tmp_path / "m", "--columns", "x,plan", "--validation", database.url)
    assert facts["fingerprint"] == train(file, tmp_path / "n", "--columns", "x,plan")["fingerprint"]
    for name, rows in (("a", database.url), ("b", file)):
        succeed("predict", rows, "--model", model, "--output", tmp_path / name, "--keep", "id")
    assert pq.read_table(tmp_path / "a").to_pylist() == pq.read_table(tmp_path / "b").to_pylist()
    assert succeed("evaluate", database.url, "--model", model)["rows"] == 600
    assert succeed("prequential", database.url, "--label", "label")["rows"] == 600
    assert "trained without --time" in refuse("retrain", database.url, "--model", model)
    assert "Only files" in refuse("exclude", database.url, "--model", model)
    assert succeed("retrain", database.url, "--model", model, "--set", "on_correction=rebuild")["rows"] == 600


def test_the_databases_own_types_arrive_as_numbers_text_and_dates(database, tmp_path):
    key = str(uuid.uuid4())
    database.execute(
        "CREATE TYPE mood AS ENUM ('sad', 'glad')",
        f"CREATE VIEW v AS SELECT 1.25::NUMERIC(9, 2) AS a, 'glad'::mood AS b, '{key}'::UUID AS c, "
        "INTERVAL '1 day 1 second' AS d, 'infinity'::DATE AS e, DATE '2026-01-02' AS f, ARRAY[1, 2] AS g, "
        "'-infinity'::TIMESTAMP AS h, 9007199254740993::NUMERIC(20, 0) AS i",
    )
    Read(address_of(f"{database.location}?table=v")).copy(str(tmp_path / "rows.parquet"))
    (row,) = pq.read_table(tmp_path / "rows.parquet").to_pylist()
    assert decimal.Decimal(row.pop("i")) == 2**53 + 1
    assert list(row.values()) == [1.25, "glad", key, 86_401, None, date(2026, 1, 2), [1, 2], None]


def test_late_and_tied_rows_are_read_once_or_named(database, night, monkeypatch):
    monkeypatch.setattr(watermarks, "_RECENT_ROWS", 25)
    first = [*database.insert(10, 1), *database.insert(10, 2), *database.insert(10, 3), *database.insert(10, 4)]
    assert night() == (first, "")
    assert night() == ([], "")
    new = [*database.insert(2, 4), *database.insert(1, 3), *database.insert(3, 5)]
    database.execute("INSERT INTO $T SELECT * FROM $T WHERE id = 39")
    assert night() == ([39, *new], "")
    database.insert(4, 1)
    ids, warning = night()
    assert not ids
    assert "gained 4 of the rows" in warning
    # A day that has more rows than are kept is kept whole.
    for count in (40, 5):
        new = database.insert(count, 6)
        assert night() == (new, "")


def test_a_row_arrives_with_its_label_and_an_updated_one_is_not_read_again(database, night):
    database.insert(10, 1)
    database.execute("UPDATE $T SET label = NULL WHERE id = 3")
    night(id="id")
    database.execute("UPDATE $T SET label = 'a' WHERE id = 3", "UPDATE $T SET x = 99 WHERE id = 5")
    database.execute("DELETE FROM $T WHERE id = 6")
    late = database.insert(1, 0)
    ids, warning = night(id="id")
    assert ids == [3, *late]
    assert "changed in 1 rows" in warning
    late = database.insert(1, 1)
    database.execute("ALTER TABLE $T ADD COLUMN more INT")
    assert night(id="id")[0] == late


def test_a_rollback_takes_the_watermark_back_and_another_address_is_refused(duck, tmp_path):
    duck.insert(300, 0)
    train(duck.url, model := tmp_path / "m", "--id", "id", "--time", TIME, gate_metric="none")
    duck.insert(200, 1)
    assert succeed("retrain", duck.url, "--model", model)["rows"] == 500
    assert succeed("retrain", duck.url, "--model", model)["status"] == "nothing new"
    succeed("rollback", "--model", model)
    assert succeed("retrain", duck.url, "--model", model)["rows"] == 500
    assert succeed("retrain", duck.url, "--model", model, "--full")["rows"] == 500
    assert succeed("retrain", duck.url, "--model", model)["status"] == "nothing new"
    (moved := tmp_path / "moved.db").write_bytes((tmp_path / "w.duckdb").read_bytes())
    assert "at that address" in refuse("retrain", f"{moved}?table={TABLE}", "--model", model)


@pytest.mark.postgresql
def test_ten_nights_learn_each_row_once_through_inserts_and_a_kill(server, tmp_path, monkeypatch):
    read, write, model = collections.Counter(), source._write, tmp_path / "m"
    with server.connect() as slow:

        def write_amid_inserts(batches, schema, target):
            """One transaction that began before the read ends during it, and one begins and ends."""

            def disturbed():
                for batch in batches:
                    slow.commit()
                    server.insert(3, day)
                    read.update(batch["id"].to_pylist())
                    yield batch

            write(disturbed(), schema, target)

        monkeypatch.setattr(source, "_write", write_amid_inserts)
        for day in range(10):
            slow.execute(server.insertion(5, day - 0.5))
            server.insert(300, day)
            if day == 4:
                command = command_line("retrain", server.url, "--model", model)
                with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as killed:
                    assert any(line.startswith("surveying") for line in killed.stderr)
                    killed.kill()
                assert ModelStore(model).current_version() == 4
                work = b"".join(path.read_bytes() for path in model.rglob("*") if path.is_file())
                assert b"postgresql://" in work
                assert server.password.encode() not in work
            first = ("train", "--label", "label", "--id", "id", "--time", TIME, "--set", "gate_metric=none")
            outcome = run(*(("retrain",) if day else first), server.url, "--model", model, "--json")
            assert outcome.status == 0, outcome.err
            assert server.password not in outcome.out + outcome.err
    monkeypatch.setattr(source, "_write", lambda rows, *rest: write(map(counted, rows), *rest))

    def counted(batch):
        read.update(batch["id"].to_pylist())
        return batch

    assert succeed("retrain", server.url, "--model", model)["rows"] == server.ids
    assert read == collections.Counter(range(server.ids))


@pytest.mark.postgresql
def test_no_error_shows_the_password(server, tmp_path):
    wrong = server.url.replace(server.password, "se%zzc@ret")
    for url, cause in [
        (wrong, "password authentication failed"),
        (wrong.replace("@ret", "/ret"), "percent-encode"),
        (server.url.replace(f":{server.password}", "") + "&password=se%zzcret", "password authentication failed"),
        (f"{server.location}?table=absent", "does not exist"),
        (server.location, "Name one table"),
    ]:
        message = refuse("train", url, "--label", "label", "--model", tmp_path / "m")
        assert cause in message
        assert "zzc" not in message
        assert server.password not in message


def test_what_cannot_be_read_is_named_for_what_it_is(duck, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "rows.db")) as connection:
        connection.execute("CREATE TABLE t (x)")
    (tmp_path / "file.csv").write_text("x,label\n1,a\n")
    for command, name, cause in [
        ("train", duck.location, "Add ?table=NAME to it, for one of \"my t; DROP 'x'\""),
        ("train", f'{duck.location}?table="{tmp_path}/file.csv"', "There is no table"),
        ("train", duck.url, "no rows"),
        ("train", tmp_path / "absent.duckdb?table=t", "no DuckDB file"),
        ("train", tmp_path / "rows.db", "SQLite database"),
        ("train", "mysql://me:secret@127.0.0.1/db", "mysql:// address"),
        ("stream", "postgresql://me:secret@127.0.0.1/db?table=t", "postgresql:// address"),
    ]:
        message = refuse(command, name, "--label", "label", "--model", tmp_path / "m")
        assert cause in message
        assert "secret" not in message


def test_rows_that_the_gate_holds_are_learnt_once_they_are_corrected(duck, tmp_path):
    flip = "UPDATE $T SET label = CASE label WHEN 'a' THEN 'b' ELSE 'a' END WHERE id BETWEEN 1000 AND 1499"
    duck.insert(1000, 0)
    train(duck.url, model := tmp_path / "m", "--id", "id", "--time", TIME)
    duck.insert(500, 1)
    duck.execute(flip)
    assert run("retrain", duck.url, "--model", model).status == 3
    duck.execute(flip)
    duck.insert(500, 2)
    facts = succeed("retrain", duck.url, "--model", model)
    assert (facts["status"], facts["rows"]) == ("promoted", 2000)
    assert succeed("versions", "--model", model)["quarantined"] == []


def test_backtest_and_a_window_of_time_read_a_table(duck, tmp_path):
    for day in range(4):
        duck.insert(300, day)
    assert run("backtest", duck.url, "--label", "label", "--id", "id", "--time", TIME, "--every", "1d").status == 0
    train(duck.url, model := tmp_path / "m", "--id", "id", "--time", TIME)
    assert succeed("retrain", duck.url, "--model", model, "--last", "2d")["rows"] == 600
    duck.insert(300, 4)
    assert succeed("retrain", duck.url, "--model", model)["rows"] == 900
