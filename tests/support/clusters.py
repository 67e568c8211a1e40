"""Jobs that meet lost machines and failing stores. The tests run small cases, and benchmarks/ the full ones.

As a program, it runs the small case on several hosts, and prints what it found.
"""

import contextlib
import dataclasses
import json
import subprocess
import tempfile
import time
import uuid

import services
from incdt_core import load_model
from incdt_core.store.versions import ModelStore
from incdt_schemas.storage import files
from services.hosts import move_into_private_network, other_hosts
from support import command, streams
from support.service_fixtures import file_system_flags
from support.stores import UnreliableProxy, serving


@contextlib.contextmanager
def unreliable(s3, seconds=0.0, failing_share=0.0):
    """Yields a proxy, whose `flags` lead through it. This process keeps the direct way."""
    proxy = UnreliableProxy(s3.port, seconds, failing_share)
    with serving(proxy) as port, file_system_flags(s3.flags):
        proxy.flags = dataclasses.replace(s3, port=port).flags
        yield proxy


def put_table(folder, first, rows, count=2):
    for start in range(first, first + rows, rows // count):
        streams.put(f"{folder}/{start:09d}.parquet", streams.rows(start, rows // count))


def training(table, model, rows, rounds, shards=2):
    settings = ["--set", f"head_rows={rows // 2**rounds + 1}", "--set", "round_growth=1"]
    return ["train", table, "--label", "label", "--id", "id", "--model", model, "--json", *settings, "--shards", shards]


def facts_of(*arguments):
    outcome = command.run_process(*arguments, timeout=1200)
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def local_fingerprint(rows, rounds):
    with tempfile.TemporaryDirectory() as folder:
        put_table(f"{folder}/table", 0, rows)
        return facts_of(*training(f"{folder}/table", f"{folder}/model", rows, rounds, shards=1))["fingerprint"]


def train_through_a_kill(cluster, folder, flags, rows, rounds):
    """SIGKILLs a task manager and its workers once the first round is done, and starts another."""
    put_table(f"{folder}/table", 0, rows)
    arguments = [*training(f"{folder}/table", f"{folder}/model", rows, rounds), "--", *cluster.flags, *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command.command_line(*arguments), **pipes) as launcher:
        try:
            work = ModelStore(f"{folder}/model").work_folder
            streams.wait_for(
                lambda: any(file.path.endswith("/snapshots/1") for file in files.list_files(work)), launcher
            )
            cluster.task_managers[1].kill()
            cluster.task_managers[1].start()
            out, err = launcher.communicate(timeout=streams.PATIENCE_SECONDS)
        finally:
            launcher.kill()
    assert launcher.returncode == 0 and "Going on in a new job" in err, err
    counted = int(load_model(f"{folder}/model").tree.counts[0].sum())
    return {"fingerprint": json.loads(out)["fingerprint"], "rows counted": counted}


def stream_through_failures(cluster, topic, folder, proxy, outage_seconds):
    """While rows arrive: a task manager is killed, the store goes down, and the launcher is killed."""
    feeder, model = streams.Feeder(topic, f"{folder}/model"), f"{folder}/model"
    arguments = [*streams.stream_arguments(topic, folder, 2), "--", *cluster.flags, *proxy.flags]

    def learn_more(launcher, unlike=None):
        """Until a merger other than that one has had all that was sent so far, and the warm-up is over."""
        goal = max(feeder.sent, 10_000)

        def is_there(status):
            return status.get("scored_rows", 0) >= goal and status["incarnation"] != unlike and status

        return streams.wait_for(lambda: is_there(streams.live_status(model)), launcher)["incarnation"]

    with contextlib.ExitStack() as stack:
        with feeder.running():
            with streams.started(*arguments) as launcher:
                merger = learn_more(launcher)
                cluster.task_managers[0].kill()
                cluster.task_managers[0].start()
                learn_more(launcher, unlike=merger)
                proxy.down_until = time.monotonic() + outage_seconds
                time.sleep(outage_seconds)
                merger = learn_more(launcher)
            launcher = stack.enter_context(streams.started(*arguments))
            learn_more(launcher, unlike=merger)
        learn_more(launcher)
        launcher.terminate()
        assert launcher.wait(streams.PATIENCE_SECONDS) == 0
    assert cluster.job_states()[-2:] == ["CANCELED"] * 2 and proxy.failed
    return feeder.check(f"{folder}/output")


def on_several_hosts(rows, rounds, outage_seconds, logs=None):
    """The launcher, the job manager, S3 and Kafka are on one host, and each task manager on another."""
    with contextlib.ExitStack() as stack:
        s3, hosts = stack.enter_context(services.s3_server()), stack.enter_context(other_hosts(2))
        cluster, proxy = stack.enter_context(services.flink_cluster(hosts, logs)), stack.enter_context(unreliable(s3))
        folder = f"s3://{s3.bucket}/{uuid.uuid4().hex}"
        trained = train_through_a_kill(cluster, f"{folder}/table", s3.flags, rows, rounds)
        topic = streams.Topic(stack.enter_context(services.kafka_broker()))
        streamed = stream_through_failures(cluster, topic, f"{folder}/stream", proxy, outage_seconds)
        return {"addresses": [host.address for host in hosts], "train": trained, "stream": streamed}


def through_an_unreliable_store(s3, seconds, failing_share, rows):
    """Each command must give on the store what it gives on a local disk."""
    with tempfile.TemporaryDirectory() as local, unreliable(s3, seconds, failing_share) as proxy:
        remote, found = f"s3://{s3.bucket}/{uuid.uuid4().hex}", {}

        def both(name, arguments):
            started, served, failed = time.monotonic(), proxy.served, proxy.failed
            there = facts_of(*arguments(remote), "--", *proxy.flags)
            found[name] = {"seconds": round(time.monotonic() - started), "rows": there["rows"]}
            found[name] |= {"served": proxy.served - served, "failed": proxy.failed - failed}
            here = facts_of(*arguments(local))
            assert (there["fingerprint"], there["rows"]) == (here["fingerprint"], here["rows"]), name

        for folder in (local, remote):
            put_table(f"{folder}/table", 0, rows)
            put_table(f"{folder}/later", rows, rows)
        both("train", lambda at: training(f"{at}/table", f"{at}/model", rows, 2))
        both(
            "retrain",
            lambda at: ["retrain", f"{at}/later", "--model", f"{at}/model", "--json", "--set", "gate_tolerance=1"],
        )
        both(
            "predict",
            lambda at: ["predict", f"{at}/later", "--model", f"{at}/model", "--output", f"{at}/out", "--json"],
        )
        assert streams.predictions(f"{remote}/out") == streams.predictions(f"{local}/out")
        stream = ["--model", "{}/model", "--output", "{}/live", "--stop-after-idle", "0", "--json"]
        for folder in (local, remote):
            put_table(f"{folder}/arrivals", 2 * rows, rows, count=4)
        both("stream", lambda at: ["stream", f"{at}/arrivals", *(each.format(at) for each in stream)])
        assert streams.predictions(f"{remote}/live")["id"].to_pylist() == list(range(2 * rows, 3 * rows))
        assert not streams.dead_letters(f"{remote}/model")
    return found


if __name__ == "__main__":
    move_into_private_network()
    print(json.dumps(on_several_hosts(rows=40_000, rounds=5, outage_seconds=3)))
