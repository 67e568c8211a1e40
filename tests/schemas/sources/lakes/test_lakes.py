"""Delta and Iceberg tables, against what their own libraries read."""

import datetime
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from incdt_schemas.sources.inputs import find_inputs
from incdt_schemas.sources.table import Table
from incdt_schemas.storage import files
from support.command import refuse, run, succeed, train
from support.days import day, replaced

pytestmark = pytest.mark.slow


def read(path, where=None):
    table = Table.open(find_inputs([str(path)], where).files)
    batches = [batch for _, batch in table.read(table.first_rows(table.rows), list(table.fields))]
    return in_order(pa.Table.from_batches(batches))


def in_order(rows):
    return sorted(rows.to_pylist(), key=lambda row: row["amount"])


def dated(seed, rows=500):
    return day(seed, rows).append_column("day", pa.array([datetime.date(2024, 1, 1 + seed)] * rows))


def test_retraining_follows_appends_a_compaction_a_new_column_and_a_delete(lake, tmp_path):
    model = ["--model", tmp_path / "model"]

    def retrain(*arguments):
        facts = succeed("retrain", lake.path, *model, "--set", "gate_metric=none", *arguments)
        assert facts["rows"] == lake.rows().num_rows
        assert read(lake.path) == in_order(lake.rows())
        return facts

    # The same bytes twice are twice the rows.
    lake.append(day(0, 500))
    lake.append(day(0, 500))
    facts = train(lake.path, tmp_path / "model")
    assert (facts["rows"], facts["snapshots"][0]["snapshot"]) == (1000, lake.snapshot())
    lake.compact()
    assert retrain()["status"] == "nothing new"
    # These rows are new, and are compacted together with learnt ones before the night.
    lake.append(day(1, 500))
    lake.compact()
    lake.append(day(2, 500).append_column("region", pa.array(["north"] * 500)))
    facts = retrain()
    assert (len(facts["new_files"]), facts["snapshots"][0]["snapshot"]) == (2, lake.snapshot())
    assert retrain()["status"] == "nothing new"
    assert len(succeed("evaluate", lake.path, *model)["learnt_files"]) == 2
    lake.delete("noise = 3")
    message = refuse("retrain", lake.path, *model)
    assert f"Snapshot {lake.snapshot()} " in message and "deleted or updated" in message and "--full" in message
    assert retrain("--set", "on_correction=rebuild")["rows"] < 2000
    assert succeed("predict", lake.path, *model, "--output", tmp_path / "out")["rows"] == lake.rows().num_rows


def test_a_compaction_whose_history_is_gone_is_refused(lake, tmp_path):
    lake.append(day(0, 500))
    train(lake.path, tmp_path / "model")
    lake.append(day(1, 500))
    lake.compact()
    lake.forget()
    assert "history" in refuse("retrain", lake.path, "--model", tmp_path / "model")


def test_partitions_come_from_the_log(lake, tmp_path):
    for seed in range(3):
        lake.append(dated(seed), "day")
    assert read(lake.path) == in_order(lake.rows())
    assert read(lake.path, "day>=2024-01-03") == in_order(dated(2))
    train(lake.path, tmp_path / "model", "--where", "day<2024-01-03", "--ignore", "day")
    assert succeed("retrain", lake.path, "--model", tmp_path / "model", "--where", "", "--last", "2d")["rows"] == 1000


def test_odd_partition_values_of_delta(delta):
    delta.append(replaced(day(0, 40), "plan", ["a b", "50%/x=y", None, "é+"] * 10), "plan")
    assert read(delta.path) == in_order(delta.rows())
    assert len(read(delta.path, "plan='a b'")) == 10


def test_icebergs_columns_go_by_their_ids(iceberg):
    iceberg.append(day(0, 50))
    older = iceberg.table.metadata_location.removeprefix("file://")
    with iceberg.table.update_schema() as schema:
        schema.rename_column("plan", "tariff").delete_column("noise")
    iceberg.append(day(1, 50).rename_columns({"plan": "tariff"}))
    rows = read(iceberg.path)
    assert rows == in_order(iceberg.rows()) and sum(row["noise"] is None for row in rows) == 50
    assert read(older) == in_order(day(0, 50))


@pytest.mark.parametrize(("content", "name"), [(1, "position deletes"), (2, "equality deletes")])
def test_icebergs_delete_files_are_refused_by_name(iceberg, content, name):
    from pyiceberg import manifest

    iceberg.append(day(0, 50))
    (task,) = iceberg.table.scan().plan_files()
    marks = manifest.DataFile.from_args(
        content=manifest.DataFileContent(content),
        file_path=f"file://{iceberg.path}/data/deletes.parquet",
        file_format=manifest.FileFormat.PARQUET,
        partition=task.file.partition,
        record_count=1,
        file_size_in_bytes=1,
    )
    marks.spec_id = 0
    with iceberg.table.transaction() as transaction, transaction.update_snapshot().fast_append() as commit:
        commit.append_data_file(marks)
    assert name in refuse("prequential", iceberg.path, "--label", "label")


def test_deltas_deletion_vectors_and_column_mapping_are_refused_by_name(delta):
    delta.append(day(0, 50), configuration={"delta.enableDeletionVectors": "true"})
    assert len(read(delta.path)) == 50
    log = delta.path / "_delta_log"
    lines = (log / f"{0:020d}.json").read_text().splitlines()
    first = {kind: body for line in lines for kind, body in json.loads(line).items()}
    # deltalake writes no vector, so this commit adds one inline.
    vector = {"storageType": "i", "pathOrInlineDv": "wi5b=000010000siXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"}
    marked = first["add"] | {"deletionVector": vector | {"sizeInBytes": 40, "cardinality": 6}}
    removal = {"path": marked["path"], "dataChange": True}
    (log / f"{1:020d}.json").write_text(f"{json.dumps({'remove': removal})}\n{json.dumps({'add': marked})}")
    assert "deletion vectors" in refuse("prequential", delta.path, "--label", "label")
    delta.path = delta.path.with_name("mapped")
    delta.append(day(0, 50), configuration={"delta.columnMapping.mode": "name"})
    assert "column mapping" in refuse("prequential", delta.path, "--label", "label")


def test_a_stream_does_not_watch_a_tables_files(lake, tmp_path):
    lake.append(day(0, 50))
    outcome = run("stream", lake.path, "--label", "label", "--model", tmp_path / "model", "--stop-after-idle", 0)
    assert outcome.status == 2 and "retrain" in outcome.err


@pytest.mark.s3
def test_a_delta_table_on_an_object_store(delta, s3_folder):
    for seed in range(4):
        delta.append(day(seed, 50))
        delta.table.create_checkpoint()
    delta.delete("noise = 3")
    for file in files.list_files(str(delta.path)):
        files.write(files.join(s3_folder, files.relative(file.path, str(delta.path))), files.read(file.path))
    assert read(s3_folder) == in_order(delta.rows())


def regional(seed, *regions):
    return day(seed, 60 * len(regions)).append_column("region", pa.array(regions * 60))


def retrained_rows(lake, model, *options):
    return succeed("retrain", lake.path, "--model", model, "--set", "gate_metric=none", *options)["rows"]


def test_where_holds_through_a_compaction_and_can_be_widened_after_it(lake, tmp_path):
    for seed in range(2):
        lake.append(regional(seed, "north", "south", "south"), "region")
    assert train(lake.path, tmp_path / "model", "--where", "region=north")["rows"] == 120
    lake.append(regional(2, "north"), "region")
    lake.compact()
    assert retrained_rows(lake, tmp_path / "model") == 180
    assert retrained_rows(lake, tmp_path / "model", "--where", "") == 420


def test_where_compares_timestamps_as_times(lake):
    days = [datetime.datetime(2026, 1, 1 + row % 3, tzinfo=datetime.UTC) for row in range(30)]
    lake.append(day(0, 30).append_column("at", pa.array(days)), "at")
    filters = {"at<='2026-01-02 00:00:00'": 20, "at>2026-01-02": 10, "at=2026-01-02T01:00+01:00": 10}
    assert {where: len(read(lake.path, where)) for where in filters} == filters
    assert "Write a timestamp" in refuse("prequential", lake.path, "--label", "label", "--where", "at>yesterday")


def test_where_goes_by_the_partitioning_that_wrote_each_file(iceberg, tmp_path):
    from pyiceberg.transforms import MonthTransform

    def append(seed):
        days = pa.array([datetime.date(2026, 1 + row % 3, 9) for row in range(120)])
        iceberg.append(regional(seed, "north", "south").append_column("day", days))

    def scanned(condition):
        return in_order(iceberg.table.scan(condition).to_arrow())

    append(0)
    with iceberg.table.update_spec() as spec:
        spec.add_field("day", MonthTransform(), "month")
    # pyiceberg writes such partitions only with another package, but can adopt a file that fits one.
    march = regional(1, "north", "south").append_column("day", pa.array([datetime.date(2026, 3, 1)] * 120))
    pq.write_table(march, tmp_path / "march.parquet")
    iceberg.table.add_files([f"file://{tmp_path}/march.parquet"])
    with iceberg.table.update_spec() as spec:
        spec.remove_field("month").add_identity("region")
    append(2)
    assert read(iceberg.path, "region=north") == scanned("region = 'north'")
    assert read(iceberg.path, "month>=2026-02 and region!=north") == scanned("day >= '2026-02-01' and region = 'south'")
    assert train(iceberg.path, model := tmp_path / "model", "--where", "region=north")["rows"] == 180
    assert "Another --where" in refuse("retrain", iceberg.path, "--model", model, "--where", "")
    append(3)
    iceberg.compact()
    assert retrained_rows(iceberg, model) == 240
    assert retrained_rows(iceberg, model, "--where", "") == 480


@pytest.mark.parametrize("commits", [1, 3])
def test_a_dropped_iceberg_table_gives_way_to_its_successor(iceberg, commits):
    for seed in range(commits):
        iceberg.append(day(seed, 30))
    iceberg.drop()
    iceberg.append(day(9, 50))
    assert read(iceberg.path) == in_order(day(9, 50))


@pytest.mark.parametrize(
    ("is_compacted_with_learnt", "options"), [(False, ()), (True, ("--set", "on_correction=rebuild"))]
)
def test_purged_deletion_vectors_do_not_block_retrain(delta, tmp_path, is_compacted_with_learnt, options):
    def commit(version, removed, added, **facts):
        actions = [{"remove": file | facts} for file in removed] + [{"add": file | facts} for file in added]
        (delta.path / f"_delta_log/{version:020d}.json").write_text("\n".join(map(json.dumps, actions)))

    def written(name, *tables):
        pq.write_table(pa.concat_tables(tables), path := delta.path / name)
        return {"path": name, "partitionValues": {}, "size": path.stat().st_size, "modificationTime": 0}

    delta.append(day(0, 50), configuration={"delta.enableDeletionVectors": "true"})
    train(delta.path, tmp_path / "model")
    (learnt,) = pa.table(delta.table.get_add_actions(flatten=True))["path"].to_pylist()
    clean, new = written("clean.parquet", day(1, 50)), written("new.parquet", day(2, 50))
    vector = {"storageType": "i", "pathOrInlineDv": "wi5b=000010000siXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"}
    marked = new | {"deletionVector": vector | {"sizeInBytes": 40, "cardinality": 6}}
    commit(1, [], [clean, new], dataChange=True)
    commit(2, [new], [marked], dataChange=True)
    commit(3, [{"path": learnt}, clean], [both := written("both.parquet", day(0, 50), day(1, 50))], dataChange=False)
    if is_compacted_with_learnt:
        commit(4, [both, marked], [written("all.parquet", day(0, 50), day(1, 50), day(2, 50)[6:])], dataChange=False)
        assert "--full" in refuse("retrain", delta.path, "--model", tmp_path / "model")
    else:
        commit(4, [marked], [written("purged.parquet", day(2, 50)[6:])], dataChange=False)
    assert retrained_rows(delta, tmp_path / "model", *options) == 144
