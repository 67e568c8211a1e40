"""The commands on stores that are slow, fail, refuse keys or are shared, through stand-ins on loopback."""

import dataclasses
import itertools
import time
import uuid

import pytest

from incdt_core.store.versions import ModelStore
from incdt_core.training.tables.job import Plan
from incdt_pipelines.jobs import work_folders
from incdt_schemas.errors import InputError
from incdt_schemas.storage import files
from incdt_schemas.storage.remote import schemes, services
from support import clusters, command
from support.service_fixtures import file_system_flags
from support.stores import Answer, Proxy, gcs_server, serving

FAULTS = {
    1: Answer(503, b"<Error><Code>SlowDown</Code></Error>"),
    2: Answer(403, b"<Error><Code>ExpiredToken</Code></Error>"),
}


@pytest.fixture
def proxy(s3, monkeypatch):
    """Every fault outlasts the retries."""
    monkeypatch.setitem(services.RETRIES, "max_retries", 0)
    schemes._bucket.cache_clear()
    proxy = Proxy(s3.port)
    with serving(proxy) as port, file_system_flags(flags := dataclasses.replace(s3, port=port).flags):
        proxy.folder, proxy.flags = f"s3://{s3.bucket}/{uuid.uuid4().hex}", ["--", *flags]
        yield proxy
    schemes._bucket.cache_clear()


def fail_reads(proxy, name, answer, after):
    reads = itertools.count()
    proxy.respond = lambda request: (
        answer if request.method == "GET" and name in request.path and next(reads) >= after else proxy.forward(request)
    )


@pytest.mark.s3
def test_every_command_is_right_when_a_tenth_of_the_requests_fail(s3):
    found = clusters.through_an_unreliable_store(s3, seconds=0, failing_share=0.1, rows=2000)
    assert all(each["failed"] for each in found.values())


@pytest.mark.s3
@pytest.mark.parametrize("status", FAULTS)
def test_a_file_that_cannot_be_read_just_now_is_no_dead_letter(proxy, status):
    clusters.put_table(f"{proxy.folder}/in", 0, 3000, count=3)
    stream = [
        "stream",
        f"{proxy.folder}/in",
        "--label",
        "label",
        "--model",
        f"{proxy.folder}/model",
        "--stop-after-idle",
        0,
    ]
    fail_reads(proxy, "000001000.parquet", FAULTS[status], after=2)
    assert command.run(*stream, *proxy.flags).status == status
    proxy.respond = proxy.forward
    facts = command.succeed(*stream, *proxy.flags)
    assert (facts["rows"], facts["dead_letters"]) == (3000, 0)


@pytest.mark.s3
@pytest.mark.parametrize("status", FAULTS)
def test_training_keeps_its_work_through_an_outage_and_through_expired_keys(proxy, status):
    clusters.put_table(f"{proxy.folder}/in", 0, 3000)
    training = [*clusters.training(f"{proxy.folder}/in", f"{proxy.folder}/model", 3000, 1), *proxy.flags]
    fail_reads(proxy, "/rows/", FAULTS[status], after=0)
    assert command.run(*training).status == status
    proxy.respond = proxy.forward
    outcome = command.run(*training)
    assert outcome.status == 0 and "Resuming" in outcome.err


@pytest.mark.s3
def test_keys_that_are_confined_to_a_folder_train_within_it(s3, proxy):
    own = proxy.folder.rpartition("/")[2]
    clusters.put_table(f"{proxy.folder}/day=1", 0, 1000)

    def respond(request):
        is_own = any(
            f"{own}{slash}{name}{slash}" in request.path
            for slash in ("/", "%2F")
            for name in ("day=1", "day%3D1", "model")
        )
        return proxy.forward(request) if is_own or "?delete" in request.path else Answer(403)

    proxy.respond = respond
    assert command.train(f"{proxy.folder}/day=1", f"{proxy.folder}/model", *proxy.flags)["rows"] == 1000


@pytest.fixture
def gcs(monkeypatch):
    """A bucket, and the writes to it."""
    with gcs_server(writes := []) as endpoint:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", endpoint)
        yield f"gs://{uuid.uuid4().hex}/", writes


def test_a_stream_from_the_top_of_a_bucket_writes_no_name_twice_in_a_second(gcs):
    bucket, writes = gcs
    clusters.put_table(bucket[:-1], 0, 400)
    facts = command.succeed("stream", bucket, "--label", "label", "--model", f"{bucket}_model", "--stop-after-idle", 0)
    assert facts["rows"] == 400
    gaps = [later - earlier for (name, earlier), (other, later) in itertools.pairwise(sorted(writes)) if name == other]
    assert len(gaps) > 2 and min(gaps) >= 1


def test_a_run_leaves_a_live_runs_work_alone_and_removes_a_dead_ones(gcs, monkeypatch):
    store = ModelStore(f"{gcs[0]}model")
    parent = f"{store.folder}/_work"
    with work_folders.resumable_job(store, parent, "first") as first:
        files.write(first.path("rows"), b"1")
        written = files.info(first.path("rows")).modified
        for seconds, is_kept in ((60, True), (7200, False)):
            with monkeypatch.context() as patch:
                patch.setattr(time, "time", lambda seconds=seconds: written + seconds)
                work_folders.remove_old_work(store, parent)
            assert files.exists(first.path("rows")) == is_kept


def test_a_run_of_the_same_files_takes_over_and_the_first_leaves_it_the_work(gcs):
    store = ModelStore(f"{gcs[0]}model")
    later = work_folders.resumable_job(store, f"{store.folder}/_work", "same")
    with (
        pytest.raises(InputError, match="taken this run over"),
        work_folders.resumable_job(store, f"{store.folder}/_work", "same") as first,
    ):
        files.write(first.path("records", "plan.json"), b"{}")
        second = later.__enter__()
        first.require_own()
    assert second.has(Plan) and second.is_own()
    later.__exit__(None, None, None)
    assert not files.list_files(store.folder)
